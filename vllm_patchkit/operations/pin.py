"""`pin`: writes the manifest for a new image, starting from an older manifest."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.toml_text import to_toml
from vllm_patchkit.catalog.transaction import Transaction
from vllm_patchkit.catalog.writing import catalog_so_far, destination, last_catalog
from vllm_patchkit.edits.overlay import downloads_of
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, StrPath, silent
from vllm_patchkit.model.patches import Manifest
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.model.table import FORMAT
from vllm_patchkit.operations.lock import lock_path, update_entry
from vllm_patchkit.operations.planning import (
    Request,
    baseline_of,
    error_report,
    judge,
    refuse_conflicts,
)
from vllm_patchkit.operations.sources import open_request
from vllm_patchkit.planner.lock_check import manifest_now, overlaid_without_base
from vllm_patchkit.planner.selection import (
    Selection,
    check_options,
    chosen_patches,
    how_matched,
    select,
    servers_for,
    servers_of_patches,
)
from vllm_patchkit.runtime.errors import (
    ConflictError,
    NoManifestError,
    Problem,
    UsageError,
    did_you_mean,
)
from vllm_patchkit.runtime.images import without_login
from vllm_patchkit.runtime.locate import names_of
from vllm_patchkit.runtime.store.baseline import Baseline


def pin(
    target: StrPath,
    options: Options,
    *,
    like: str | None = None,
    name: str,
    progress: Progress = silent,
) -> Report:
    """Saves the manifest in the last of `options.catalogs`; the report's `saved` is its file.

    Without `like`, it starts from the manifest that matches the target now, or from none.
    """
    with error_report(Report()), Transaction(last_catalog(options), f"pin {name}") as writes:
        return _pin(os.fspath(target), options, like, name, progress, writes)


def _pin(
    target: str,
    options: Options,
    like: str | None,
    name: str,
    progress: Progress,
    writes: Transaction,
) -> Report:
    path = destination(options, "manifests", name)
    catalog = catalog_so_far(options)
    _check_request(catalog, like, options)
    servers = [*servers_for(catalog, options), *servers_of_patches(catalog, options.with_patches)]
    if like:
        servers = [catalog.manifests[like].package]
    with open_request(target, catalog, options, progress, servers) as request:
        baseline = baseline_of(request)
        identity = request.identify(baseline)
        with error_report(request.report(Selection(identity))):
            start = catalog.manifests[like] if like else _matching_now(catalog, identity)
            template = _template(start, options)
            for ids in (template.patches, *template.profiles.values()):
                chosen_patches(catalog, ids, options)  # raises if --without names a required patch
            results = _judge_template(request, baseline, template)

        judged = request.report(Selection(identity), results.values())
        refuse_conflicts(judged)
        with error_report(judged):
            _refuse_unchecked_overlays(request, identity, results)
            manifest = _new_manifest(template, results, identity, options, path)
            manifest, narrowing_notes = _narrowed_if_commit_is_shared(manifest, catalog, identity)
            extended = replace(catalog, manifests={**catalog.manifests, manifest.name: manifest})
            selection = _selected_with(manifest, extended, identity)
            _refuse_taking_locked_builds(manifest, extended, identity)
            writes.save(path, _as_toml(manifest).encode())
            request = replace(request, catalog=extended)
            lock_notes = update_entry(writes, lock_path(options), request, baseline)
            writes.commit()

    notes = [*judged.notes, *narrowing_notes, *lock_notes]
    if like is None:
        notes.append(_note_on_start(start))
    for result in results.values():
        if result.state is State.UNKNOWN:
            notes.append(f"{result.id} is kept, but could not be checked")
    if name in catalog.manifests:
        notes.append(f"it replaces {catalog.manifests[name].origin}")
    return replace(
        judged, manifest=name, matched_by=selection.matched_by, notes=notes, saved=str(path)
    )


def _check_request(catalog: Catalog, like: str | None, options: Options) -> None:
    if like is not None and like not in catalog.manifests:
        message = f"--like names the unknown manifest {like!r}"
        raise UsageError(Problem(message, did_you_mean(like, catalog.manifests)))
    if options.patches or options.manifest:
        remedy = "start from --like, and adjust it with --with and --without"
        raise UsageError(Problem("pin takes no --patch or --manifest", remedy))
    _check_image(options.image)
    check_options(catalog, options)


def _check_image(image: str | None) -> None:
    """Refuses a name that no container would ever be known by."""
    if image and not image.isprintable():
        message = f"the image's name {without_login(image)!r} has a line end or a control character"
        raise UsageError(Problem(message, "give --image the name alone"))


def _matching_now(catalog: Catalog, identity: Identity) -> Manifest | None:
    try:
        return select(catalog, identity, DEFAULT_OPTIONS).manifest
    except NoManifestError:  # also for a tag that has moved, which is a reason to pin
        return None


def _note_on_start(start: Manifest | None) -> str:
    if start:
        return f"it starts from {start.name}, which matches this build now"
    return "it starts from no manifest, since none matches this build; --like names one"


def _template(start: Manifest | None, options: Options) -> Manifest:
    """The manifest to start from, with its lists adjusted by --with and --without."""
    manifest = start or Manifest(name="", summary="", patches=(), origin="")
    if lacking := set(options.profiles) - manifest.profiles.keys():
        message = f"the manifest to start from has no profile {min(lacking)!r}"
        raise UsageError(Problem(message, "drop --profile"))

    def wanted(ids: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys(ids) if name not in options.without_patches)

    return replace(
        manifest,
        patches=wanted([*manifest.patches, *options.with_patches]),
        profiles={profile: wanted(ids) for profile, ids in manifest.profiles.items()},
    )


def _judge_template(
    request: Request, baseline: Baseline, template: Manifest
) -> dict[str, PatchResult]:
    """The results of the template's patches, and of each profile's together with those.

    A profile's overlays are downloaded only if --profile names it.
    """
    results = judge(request, baseline, template.patches, download=True)
    needed = _not_fixed(template.patches, results)
    local = [name for name in needed if not downloads_of(request.catalog.patches[name])]
    for profile, ids in template.profiles.items():
        if profile in request.options.profiles:
            together = judge(request, baseline, [*needed, *ids], download=True)
        else:
            together = judge(request, baseline, [*local, *ids])
        for name, result in together.items():
            if name not in results or result.problems:
                results[name] = result
    return results


def _refuse_unchecked_overlays(
    request: Request, identity: Identity, results: Mapping[str, PatchResult]
) -> None:
    """Refuses an overlay that names no base, even where the planner could not judge it.

    The new manifest names the build, and would so stand in for a base that nobody has checked.
    """
    pinned = request.rules(identity).pinned
    for name in _not_fixed(results, results):
        paths = overlaid_without_base(request.catalog.patches[name].for_build(identity))
        if paths and name not in pinned:
            message = "the overlay does not say which file it replaces, so it cannot be pinned"
            remedy = (
                "add base_sha256 with the hash of the file that it was made from, or "
                "creates = true for a new file; or `port` the patch to this build"
            )
            raise ConflictError(Problem(message, remedy, patch=name, file=paths[0]))


def _not_fixed(ids: Iterable[str], results: Mapping[str, PatchResult]) -> tuple[str, ...]:
    return tuple(name for name in ids if results[name].state is not State.FIXED)


def _new_manifest(
    template: Manifest,
    results: Mapping[str, PatchResult],
    identity: Identity,
    options: Options,
    path: Path,
) -> Manifest:
    """The template less its fixed patches, matched as narrowly as the identity allows."""
    image = identity.image
    _check_image(image)
    if identity.image_is_hint and identity.commit:
        image = None  # the name that a container gives itself is too unreliable to pin
    if not (image or identity.commit or identity.version):
        raise UsageError(Problem("the target has no version or commit", "name it with --image"))
    layer = len(options.catalogs) - 1  # that of the last catalog
    if options.builtin_catalog:
        layer += 1
    build = identity.version or f"at commit {identity.commit}"
    summary = identity.image or f"{names_of([identity.package])} {build}"
    if template.name:
        summary += f", pinned like {template.name}"
    return Manifest(
        name=path.stem,
        summary=summary,
        patches=_not_fixed(template.patches, results),
        origin=str(path),
        layer=layer,
        images=(image.removeprefix("docker://"),) if image else (),
        commits=(identity.commit,) if identity.commit else (),
        versions=None if image or identity.commit else f"==={identity.version}",
        arch=identity.arch,
        package=identity.package,
        profiles={profile: _not_fixed(ids, results) for profile, ids in template.profiles.items()},
    )


def _narrowed_if_commit_is_shared(
    manifest: Manifest, catalog: Catalog, identity: Identity
) -> tuple[Manifest, list[str]]:
    """The manifest, narrowed to its image if another has its commit, with a note on that.

    Otherwise a container whose image is not known would match both, or switch to the new one.
    """
    unnamed = replace(identity, image=None, image_is_hint=False, hints=())
    others = [other for other in catalog.manifests.values() if other.name != manifest.name]
    of_this_image = [other for other in others if how_matched(other, identity) == "image+commit"]
    of_this_commit = [other for other in others if how_matched(other, unnamed) == "commit"]
    rivals = of_this_image or of_this_commit
    if not rivals:
        return manifest, []
    image = manifest.images[0] if manifest.images else identity.image
    if image and not of_this_image:
        note = (
            f"{rivals[0].name} has the same commit, so this manifest counts only where the image "
            f"is known to be {image}: by `submit`, --image or enroot's provenance"
        )
        images = (image.removeprefix("docker://"),)
        return replace(manifest, images=images, match_all=True), [note]
    if ties := [other for other in rivals if other.layer == manifest.layer]:
        message = f"{ties[0].origin} is for this commit too, and nothing tells the two apart"
        remedy = "name this image with --image if it is another, or else edit that manifest"
        raise UsageError(Problem(message, remedy))
    return manifest, []  # the rivals are in earlier catalogs, so this one wins


def _refuse_taking_locked_builds(manifest: Manifest, extended: Catalog, identity: Identity) -> None:
    """Refuses a manifest that another locked build would select in place of its own."""
    for build in extended.locks.values():
        if build.manifest == manifest.name or build.is_for(identity):
            continue
        if manifest_now(extended, build) == manifest.name:
            message = f"the locked {build.identity.label} would get the new manifest too"
            raise UsageError(Problem(message, "pin that build first, and name each with --image"))


def _selected_with(manifest: Manifest, extended: Catalog, identity: Identity) -> Selection:
    """What the build selects once the manifest is in the catalog. Raises if another would win."""
    selection = select(extended, identity, DEFAULT_OPTIONS)
    if selection.manifest is not manifest:
        winner = selection.manifest.origin if selection.manifest else "none"
        message = f"a new manifest would never be selected: {winner} matches more closely"
        raise UsageError(Problem(message, "edit that manifest, or name the image with --image"))
    return selection


def _as_toml(manifest: Manifest) -> str:
    return to_toml(
        {
            "format": FORMAT,
            "summary": manifest.summary,
            "patches": manifest.patches,
            "match": {
                "package": None if manifest.package == "vllm" else manifest.package,
                "images": manifest.images or None,
                "commits": manifest.commits or None,
                "versions": manifest.versions,
                "arch": manifest.arch,
                "all": manifest.match_all or None,
            },
            "profiles": {name: {"patches": ids} for name, ids in manifest.profiles.items()},
        }
    )
