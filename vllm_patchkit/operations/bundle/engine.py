"""The engine form: the planner with libcst, the catalog, and the overlays that it can select."""

from __future__ import annotations

import io
import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from vllm_patchkit.catalog import Catalog, overlays
from vllm_patchkit.edits.overlay import downloads_of, no_hash_warning
from vllm_patchkit.model.lock import LOCK_FILE
from vllm_patchkit.model.patch_digest import patch_digest
from vllm_patchkit.model.patches import Manifest, Patch
from vllm_patchkit.operations.bundle.engine_job import CATALOG, overlay_entry
from vllm_patchkit.operations.bundle.libraries import libcst_files, packaging_files
from vllm_patchkit.operations.bundle.script import PACKAGE, BundleContents, own_sources
from vllm_patchkit.operations.planning import planner_hash
from vllm_patchkit.planner.lock_check import catalog_problems
from vllm_patchkit.planner.selection import StoredSelection, requirements_of
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.text import one_line

DEFAULT_PYTHONS = ("3.12", "3.14")

# The large folders that `apply` has no use for.
_NOT_CARRIED = (
    "vllm_patchkit/authoring/",
    "vllm_patchkit/builtin/",
    "vllm_patchkit/cli/",
    "vllm_patchkit/operations/audit/",
    "vllm_patchkit/operations/explain/",
    "vllm_patchkit/operations/new.py",
    "vllm_patchkit/operations/port/",
    "vllm_patchkit/operations/submit/",
    "vllm_patchkit/operations/verify/",
    "vllm_patchkit/srtctl/",
    "vllm_patchkit/targets/git/",
    "vllm_patchkit/targets/image/",
    "vllm_patchkit/targets/wheel/",
)
# What it needs of those folders all the same, to read staged wheels.
_FOR_WHEELS = tuple(
    f"vllm_patchkit/targets/wheel/{name}.py" for name in ("__init__", "archive", "installable")
)


def engine_contents(
    pythons: Sequence[str],
    servers: Sequence[str],
    catalog: Catalog,
    manifests: list[Manifest],
    patches: list[Patch],
    submitted: Sequence[StoredSelection] = (),
) -> BundleContents:
    """The contents of an engine bundle that can select these manifests and patches.

    With `submitted`, it runs on those builds alone, and selects nothing itself.
    """
    pythons = checked_pythons(pythons)
    # Submitted builds need no check against the lock here: they were planned just now.
    if not submitted and (problems := catalog_problems(catalog)):
        raise ConflictError(*problems)
    portable = _without_local_paths(catalog)
    packed = {CATALOG: _pickled(portable)}
    warnings = []
    for patch in patches:
        for edit in downloads_of(patch):
            data = packed[overlay_entry(edit)] = overlays.content(edit)
            if warning := no_hash_warning(edit, data):
                warnings.append(f"{patch.id}: {warning}")
    for name, source in own_sources(PACKAGE).items():
        if name in _FOR_WHEELS or not name.startswith(_NOT_CARRIED):
            packed[name] = source
    settings: dict[str, Any] = {
        "pythons": list(pythons),
        "servers": list(dict.fromkeys(servers)),
        "planner": planner_hash(),
        # For `verify`, which must not run a pickle in a file that it was merely pointed at.
        "manifests": [asdict(manifest) for manifest in portable.manifests.values()],
        "requires": requirements_of(catalog),
    }
    with_variants = [patch for patch in catalog.patches.values() if patch.variants]
    if with_variants:
        settings["variants"] = {patch.id: _variants_of(patch) for patch in with_variants}
    head = list(_head(pythons, manifests, patches))
    if submitted:
        settings["pins"] = list(submitted)
    for stored in submitted:
        head.append(f"build     {stored['build']}: {', '.join(stored['patches']) or 'none'}")
    return BundleContents(
        form="engine",
        head=head,
        settings=settings,
        packed=packed | packaging_files() | libcst_files(pythons),
        warnings=tuple(warnings),
    )


def checked_pythons(given: Sequence[str]) -> list[str]:
    """The versions of Python for an engine bundle, sorted."""
    for python in given:
        if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", python.strip()):
            message = f"--python {python!r} is not 3.11 or later"
            raise UsageError(Problem(message, "write it as 3.12"))
    return sorted({python.strip() for python in given})


def _variants_of(patch: Patch) -> list[dict[str, Any]]:
    """For each variant, the builds that it names and the digest of its form."""
    return [
        {"commits": variant.commits, "versions": variant.versions, "digest": patch_digest(form)}
        for variant, form in zip(patch.variants, patch.forms[1:], strict=True)
    ]


def _without_local_paths(catalog: Catalog) -> Catalog:
    patches = {name: patch.portable() for name, patch in catalog.patches.items()}
    manifests = {
        name: replace(manifest, origin=f"manifests/{name}.toml")
        for name, manifest in catalog.manifests.items()
    }
    locks = {key: build._replace(origin=LOCK_FILE) for key, build in catalog.locks.items()}
    return replace(catalog, patches=patches, manifests=manifests, notes=[], locks=locks)


def _pickled(catalog: Catalog) -> bytes:
    """The catalog as a pickle. It is checked already, so the job spends no time on that."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=4)
    pickler.fast = True  # otherwise the bytes depend on which equal strings are one object
    pickler.dump(catalog)
    return stream.getvalue()


def _head(pythons: Sequence[str], manifests: list[Manifest], patches: list[Patch]) -> Iterator[str]:
    """The comments that tell a reviewer what the bundle can select."""
    yield f"python    {', '.join(pythons)}, on x86_64 and aarch64"
    yield ""
    for manifest in manifests:
        known = [*manifest.images, *manifest.commits, manifest.versions, manifest.arch]
        yield f"manifest  {manifest.name}: {one_line(', '.join(filter(None, known)))}"
    for patch in patches:
        yield f"patch     {patch.id}: {one_line(patch.summary)}"
        if patch.setup:
            yield f"setup     {one_line(patch.setup.source)}: sha256 {patch.setup.sha256}"
        if patch.install:
            yield f"install   {', '.join(map(str, patch.install))}"
