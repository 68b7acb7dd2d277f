"""Removals: which files a glob takes away."""

from __future__ import annotations

from vllm_patchkit.plumbing.globs import fixed_folder, matches
from vllm_patchkit.trees.walk import walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from vllm_patchkit.trees.base import Tree


def matching(pattern: str, paths: Iterable[str]) -> list[str]:
    """A pattern that names a folder takes all that is in it."""
    return [path for path in paths if matches(f"{pattern}/**", path)]


def found_in(tree: Tree, pattern: str) -> list[str]:
    return matching(pattern, walk(tree, fixed_folder(pattern)))
