"""Removals: which files a glob takes away."""

from __future__ import annotations

from collections.abc import Iterable

from vllm_patchkit.runtime.globs import covers, files_matching

found_in = files_matching


def matching(pattern: str, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if covers(pattern, path)]
