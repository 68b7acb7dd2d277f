"""The engine form: the planner with libcst, the catalog, and the overlays that it can reach."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from vllm_patchkit.catalog import Catalog, overlays
from vllm_patchkit.edits import overlay
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patches import Manifest, Patch
from vllm_patchkit.operations.bundle.contents import Contents
from vllm_patchkit.operations.bundle.engine_entry import CATALOG, overlay_entry
from vllm_patchkit.operations.bundle.libraries import libcst_files, packaging_files
from vllm_patchkit.operations.bundle.script import PACKAGE, own_sources
from vllm_patchkit.planner.selection import reachable
from vllm_patchkit.runtime.text import one_line

_NOT_CARRIED = {"builtin", "cli"}


def engine_contents(pythons: Sequence[str], catalog: Catalog, options: Options) -> Contents:
    manifests, patches = reachable(catalog, options)
    remote = [(patch, edit) for patch in patches for edit in patch.downloads]
    files = {overlay_entry(edit): overlays.content(edit) for _, edit in remote}
    pins = ((p.id, overlay.pin_warning(e, files[overlay_entry(e)])) for p, e in remote)
    modules = PACKAGE.rglob("*.py")
    code = own_sources(m for m in modules if m.relative_to(PACKAGE).parts[0] not in _NOT_CARRIED)
    libraries = {**packaging_files(), **libcst_files(pythons)}
    portable = _without_local_paths(catalog)
    return Contents(
        head=list(_head(pythons, manifests, patches)),
        settings={
            "pythons": list(pythons),
            # For `verify`, which must not unpickle a file that it was merely pointed at.
            "manifests": [asdict(each) for each in portable.manifests.values()],
            "requires": {name: patch.requires for name, patch in catalog.patches.items()},
        },
        packed={CATALOG: _pickled(portable), **files, **code, **libraries},
        warnings=[f"{name}: {warning}" for name, warning in pins if warning],
    )


def _without_local_paths(catalog: Catalog) -> Catalog:
    return Catalog(
        {name: patch.portable() for name, patch in catalog.patches.items()},
        {n: replace(m, origin=f"manifests/{n}.toml") for n, m in catalog.manifests.items()},
    )


def _pickled(catalog: Catalog) -> bytes:
    """It is read and checked already, so the hook spends no time on that."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=4)
    pickler.fast = True  # otherwise the bytes depend on which equal strings are one object
    pickler.dump(catalog)
    return stream.getvalue()


def _head(pythons: Sequence[str], manifests: list[Manifest], patches: list[Patch]) -> Iterator[str]:
    yield f"python    {', '.join(pythons)}, on x86_64 and aarch64"
    yield ""
    for manifest in manifests:
        known = [*manifest.images, *manifest.commits, manifest.versions, manifest.arch]
        yield f"manifest  {manifest.name}: {one_line(', '.join(filter(None, known)))}"
    yield from (f"patch     {patch.id}: {one_line(patch.summary)}" for patch in patches)
