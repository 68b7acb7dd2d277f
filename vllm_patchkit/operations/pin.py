"""Writes the manifest for a new image, after the example of an older one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.table import FORMAT
from vllm_patchkit.catalog.writing import catalog_so_far, destination, to_toml
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options, Progress, StrPath, silent
from vllm_patchkit.model.patches import Manifest
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.operations.judging import judge
from vllm_patchkit.operations.opening import opened
from vllm_patchkit.operations.reporting import reporting
from vllm_patchkit.operations.run import Run
from vllm_patchkit.planner.selection import check_options, select
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError, did_you_mean
from vllm_patchkit.runtime.file_io import save
from vllm_patchkit.runtime.store.baseline import Baseline


def pin(
    target: StrPath, options: Options, *, like: str, name: str, progress: Progress = silent
) -> Report:
    """Saves the manifest in the last of `options.catalogs`; the report's `saved` is its file."""
    with reporting() as report:
        path = destination(options, "manifests", name)
        catalog = catalog_so_far(options)
        model = _model(catalog, like, options)
        with opened(os.fspath(target), catalog, options, report, progress) as (run, baseline):
            identity = run.identify(baseline)
            patches, profiles = _still_needed(run, baseline, model)
        manifest = replace(
            _matching(
                identity, name, str(path), layer=len(options.catalogs) - 1 + options.builtin_catalog
            ),
            summary=f"{identity.image or f'vLLM {identity.version}'}, pinned like {like}",
            patches=patches,
            profiles=profiles,
        )
        report.manifest, report.matched_by = name, _proven_to_win(manifest, catalog, identity)
        save(path, _as_toml(manifest).encode())
        report.saved = str(path)
        if name in catalog.manifests:
            report.notes.append(f"it replaces {catalog.manifests[name].origin}")
        return report


def _model(catalog: Catalog, like: str, options: Options) -> Manifest:
    if like not in catalog.manifests:
        message = f"--like names the unknown manifest {like!r}"
        raise UsageError(Problem(message, did_you_mean(like, catalog.manifests)))
    if options.patches or options.manifest:
        remedy = "start from --like, and adjust it with --with and --without"
        raise UsageError(Problem("pin takes no --patch or --manifest", remedy))
    check_options(catalog, options)
    if lacking := set(options.profiles) - catalog.manifests[like].profiles.keys():
        raise UsageError(
            Problem(f"manifest {like} has no profile {min(lacking)!r}", "drop --profile")
        )
    return catalog.manifests[like]


def _still_needed(
    run: Run, baseline: Baseline, model: Manifest
) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
    """The model's patches and profiles, less the fixed. A profile is judged with the patches."""
    options, results = run.options, dict[str, PatchResult]()

    def needed(ids: Iterable[str], beside: Sequence[str], download: bool) -> tuple[str, ...]:
        wanted = [name for name in dict.fromkeys(ids) if name not in options.without_patches]
        for name, result in judge(run, baseline, [*beside, *wanted], download=download).items():
            if name not in results or result.problems:
                results[name] = result
        return tuple(name for name in wanted if results[name].state is not State.FIXED)

    patches = needed([*model.patches, *options.with_patches], (), download=True)
    local = [name for name in patches if not run.catalog.patches[name].downloads]
    profiles = {
        key: needed(ids, patches if key in options.profiles else local, key in options.profiles)
        for key, ids in model.profiles.items()
    }
    run.report.patches = tuple(results.values())
    if run.report.conflicts:
        raise ConflictError(*run.report.conflicts)
    unknown = (result for result in results.values() if result.state is State.UNKNOWN)
    run.report.notes += [f"{result.id} is kept, but could not be checked" for result in unknown]
    return patches, profiles


def _matching(identity: Identity, name: str, origin: str, layer: int) -> Manifest:
    """As narrow as the identity allows. A container's own word is too loose to pin."""
    image = None if identity.image_is_hint and identity.commit else identity.image
    if not (image or identity.commit or identity.version):
        raise UsageError(Problem("the target has no version or commit", "name it with --image"))
    return Manifest(
        *(name, "", (), origin, layer),
        images=(image.removeprefix("docker://"),) if image else (),
        commits=(identity.commit,) if identity.commit else (),
        versions=None if image or identity.commit else f"==={identity.version}",
        arch=identity.arch,
    )


def _proven_to_win(manifest: Manifest, catalog: Catalog, identity: Identity) -> str | None:
    with_it = Catalog(catalog.patches, {**catalog.manifests, manifest.name: manifest})
    selection = select(with_it, identity, Options())
    if selection.manifest is not manifest:
        winner = selection.manifest.origin if selection.manifest else "none"
        message = f"a new manifest would never be selected: {winner} matches more closely"
        raise UsageError(Problem(message, "edit that manifest, or name the image with --image"))
    return selection.matched_by


def _as_toml(manifest: Manifest) -> str:
    match = {
        key: getattr(manifest, key) or None for key in ("images", "commits", "versions", "arch")
    }
    profiles = {key: {"patches": ids} for key, ids in manifest.profiles.items()}
    head = {"format": FORMAT, "summary": manifest.summary, "patches": manifest.patches}
    return to_toml({**head, "match": match, "profiles": profiles})
