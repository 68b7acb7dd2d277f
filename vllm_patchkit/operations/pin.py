"""`pin`: writes the manifest for a new image, after the example of an older one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.table import FORMAT
from vllm_patchkit.catalog.writing import catalog_so_far, destination, to_toml
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, StrPath, silent
from vllm_patchkit.model.patches import Manifest
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.operations.planning import (
    Request,
    error_report,
    judge,
    refuse_conflicts,
)
from vllm_patchkit.operations.sources import open_request
from vllm_patchkit.planner.selection import Selection, check_options, select
from vllm_patchkit.runtime.errors import Problem, UsageError, did_you_mean
from vllm_patchkit.runtime.file_io import save
from vllm_patchkit.runtime.store.baseline import Baseline


def pin(
    target: StrPath, options: Options, *, like: str, name: str, progress: Progress = silent
) -> Report:
    """Saves the manifest in the last of `options.catalogs`; the report's `saved` is its file."""
    with error_report(Report()):
        path = destination(options, "manifests", name)
        catalog = catalog_so_far(options)
        example = _example(catalog, like, options)
    with open_request(os.fspath(target), catalog, options, progress) as (request, tree):
        baseline = Baseline(tree)
        identity = request.identify(baseline)
        with error_report(request.report(Selection(identity))):
            results = _judge_example(request, baseline, example)

    judged = request.report(Selection(identity), results.values())
    refuse_conflicts(judged)
    with error_report(judged):
        manifest = _new_manifest(example, results, identity, options, path)
        selection = _selected_with(manifest, catalog, identity)
        save(path, _as_toml(manifest).encode())

    notes = list(judged.notes)
    for result in results.values():
        if result.state is State.UNKNOWN:
            notes.append(f"{result.id} is kept, but could not be checked")
    if name in catalog.manifests:
        notes.append(f"it replaces {catalog.manifests[name].origin}")
    return replace(
        judged, manifest=name, matched_by=selection.matched_by, notes=notes, saved=str(path)
    )


def _example(catalog: Catalog, like: str, options: Options) -> Manifest:
    """The manifest that --like names, with its lists adjusted by --with and --without."""
    if like not in catalog.manifests:
        message = f"--like names the unknown manifest {like!r}"
        raise UsageError(Problem(message, did_you_mean(like, catalog.manifests)))
    if options.patches or options.manifest:
        remedy = "start from --like, and adjust it with --with and --without"
        raise UsageError(Problem("pin takes no --patch or --manifest", remedy))
    check_options(catalog, options)
    manifest = catalog.manifests[like]
    if lacking := set(options.profiles) - manifest.profiles.keys():
        message = f"manifest {like} has no profile {min(lacking)!r}"
        raise UsageError(Problem(message, "drop --profile"))

    def wanted(ids: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys(ids) if name not in options.without_patches)

    return replace(
        manifest,
        patches=wanted([*manifest.patches, *options.with_patches]),
        profiles={profile: wanted(ids) for profile, ids in manifest.profiles.items()},
    )


def _judge_example(
    request: Request, baseline: Baseline, example: Manifest
) -> dict[str, PatchResult]:
    """The results of the example's patches, and of each profile's together with those.

    A profile's overlays are downloaded only if --profile names it.
    """
    results = judge(request, baseline, example.patches, download=True)
    needed = _not_fixed(example.patches, results)
    local = [name for name in needed if not request.catalog.patches[name].downloads]
    for profile, ids in example.profiles.items():
        if profile in request.options.profiles:
            together = judge(request, baseline, [*needed, *ids], download=True)
        else:
            together = judge(request, baseline, [*local, *ids])
        for name, result in together.items():
            if name not in results or result.problems:
                results[name] = result
    return results


def _not_fixed(ids: Iterable[str], results: Mapping[str, PatchResult]) -> tuple[str, ...]:
    return tuple(name for name in ids if results[name].state is not State.FIXED)


def _new_manifest(
    example: Manifest,
    results: Mapping[str, PatchResult],
    identity: Identity,
    options: Options,
    path: Path,
) -> Manifest:
    """The example less its fixed patches, matched as narrowly as the identity allows."""
    image = identity.image
    if identity.image_is_hint and identity.commit:
        image = None  # a container's own word is too loose to pin
    if not (image or identity.commit or identity.version):
        raise UsageError(Problem("the target has no version or commit", "name it with --image"))
    layer = len(options.catalogs) - 1  # that of the last catalog
    if options.builtin_catalog:
        layer += 1
    return Manifest(
        name=path.stem,
        summary=f"{identity.image or f'vLLM {identity.version}'}, pinned like {example.name}",
        patches=_not_fixed(example.patches, results),
        origin=str(path),
        layer=layer,
        images=(image.removeprefix("docker://"),) if image else (),
        commits=(identity.commit,) if identity.commit else (),
        versions=None if image or identity.commit else f"==={identity.version}",
        arch=identity.arch,
        profiles={profile: _not_fixed(ids, results) for profile, ids in example.profiles.items()},
    )


def _selected_with(manifest: Manifest, catalog: Catalog, identity: Identity) -> Selection:
    """What the build selects once the manifest is in the catalog. Raises if another would win."""
    extended = Catalog(catalog.patches, {**catalog.manifests, manifest.name: manifest})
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
                "images": manifest.images or None,
                "commits": manifest.commits or None,
                "versions": manifest.versions,
                "arch": manifest.arch,
            },
            "profiles": {name: {"patches": ids} for name, ids in manifest.profiles.items()},
        }
    )
