"""Finds the prebuilt kernels that would run in place of a patched source."""

from __future__ import annotations

import glob
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.runtime import globs
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.trees import Tree


class _Library(NamedTuple):
    """A library that does not compile a kernel that is installed prebuilt. The fields are globs."""

    sources: tuple[str, ...]  # what its kernels are built from
    loaders: tuple[str, ...]  # those of these files that take effect without compiling
    kernel_folders: tuple[str, ...]  # the folders that hold the prebuilt kernels, each a NAME.so


_LIBRARIES = (
    _Library(
        sources=("flashinfer/data", "flashinfer/jit"),
        loaders=(
            "flashinfer/jit/__init__.py",
            "flashinfer/jit/env.py",
            "flashinfer/jit/*_loader.py",
        ),
        kernel_folders=(
            "flashinfer_jit_cache/jit_cache/**",
            "flashinfer_jit_cache/providers/**",
            "flashinfer/data/aot/**",
        ),
    ),
    _Library(
        sources=("aiter_meta/csrc", "aiter_meta/3rdparty"),
        loaders=(),
        kernel_folders=("aiter/jit",),
    ),
)
_IN_USE = (State.APPLIES, State.APPLIED)
_MOST_NAMED = 3


def prebuilt_folders(paths: Iterable[str]) -> list[str]:
    """The folders in which a prebuilt kernel of one of these files would lie."""
    paths = list(paths)
    libraries = [library for library in _LIBRARIES if _sources_among(paths, library)]
    return [
        folder.removesuffix("/**") for library in libraries for folder in library.kernel_folders
    ]


def prebuilt_globs(
    patches: Sequence[Patch], results: Sequence[PatchResult]
) -> dict[str, list[str]]:
    """For each patch's id, the globs of the prebuilt kernels that may run in place of its sources.

    Nothing says which kernels a source goes into, so by default every kernel counts. A patch that
    removes some kernels, or requires a patch that does, is taken to know their names. Then only
    other copies of those count, and kernels that are named after a patched source.
    """
    touched: dict[str, list[str]] = {}  # the files of each patch and of those that it requires
    found: dict[str, list[str]] = {}
    for patch, result in zip(patches, results, strict=True):
        required = [path for name in patch.requires for path in touched[name]]
        touched[patch.id] = list(dict.fromkeys([*result.files, *required]))
        if patch.allow_prebuilt or result.state not in _IN_USE:
            continue
        for library in _LIBRARIES:
            sources = _sources_among(result.files, library)
            if not sources:
                continue
            names = ["*"]
            if removed := [path for path in touched[patch.id] if _is_kernel(path, library)]:
                names = sorted({_stem(path) for path in [*removed, *sources]})
            patterns = [
                f"{folder}/{name}.so" for folder in library.kernel_folders for name in names
            ]
            found.setdefault(patch.id, []).extend(patterns)
    return found


def with_conflicts(
    patches: Sequence[Patch], results: Sequence[PatchResult], baseline: Tree
) -> tuple[PatchResult, ...]:
    """The results, with a conflict for each patch that a prebuilt kernel may hide."""
    patterns = prebuilt_globs(patches, results)
    # Some patch removes or replaces these.
    gone = {path for result in results if result.state in _IN_USE for path in result.files}
    checked_results = []
    for result in results:
        kernels = {
            path
            for pattern in patterns.get(result.id, ())
            for path in globs.files_matching(baseline, pattern)
        }
        if left := sorted(kernels - gone):
            problem = _problem(left).changed(patch=result.id)
            result = replace(result, state=State.CONFLICT, reason=None, problems=(problem,))
        checked_results.append(result)
    return tuple(checked_results)


def _problem(kernels: list[str]) -> Problem:
    named = ", ".join(kernels[:_MOST_NAMED])
    if len(kernels) > _MOST_NAMED:
        named += f" and {len(kernels) - _MOST_NAMED} more"
    folders = [folder for library in _LIBRARIES for folder in library.kernel_folders]
    examples = [
        f'"{folder}/NAME.so"'
        for folder in folders
        if any(globs.matches(f"{folder}/*.so", path) for path in kernels)
    ]
    remedy = (
        f"add an [[edit]] with remove = [{', '.join(examples)}] for each kernel that the patch "
        "changes, or with * as NAME for all; if it changes none of them, add allow_prebuilt = true"
    )
    return Problem(f"a prebuilt kernel may run in place of the patched source: {named}", remedy)


def _sources_among(paths: Iterable[str], library: _Library) -> list[str]:
    others = (*library.loaders, *library.kernel_folders)
    return [
        path
        for path in paths
        if any(globs.covers(source, path) for source in library.sources)
        and not any(globs.covers(other, path) for other in others)
    ]


def _is_kernel(path: str, library: _Library) -> bool:
    return any(globs.matches(f"{folder}/*.so", path) for folder in library.kernel_folders)


def _stem(path: str) -> str:
    """A file's name without its suffix, as a glob."""
    return glob.escape(posixpath.splitext(posixpath.basename(path))[0])
