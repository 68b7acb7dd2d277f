"""Path patterns: `*`, `?` and `[...]` stay within one name, and `**` stands for any folders."""

from __future__ import annotations

from fnmatch import fnmatchcase

from vllm_patchkit.runtime.trees import Tree, walk


def matches(pattern: str, path: str) -> bool:
    """Whether the pattern matches the whole path."""
    names = path.split("/")
    reached = {0}  # how many names the pattern so far can have matched
    for part in pattern.split("/"):
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and fnmatchcase(names[n], part)}
        if not reached:
            return False
    return len(names) in reached


def covers(pattern: str, path: str) -> bool:
    """Whether the pattern matches the path, or a folder that holds it."""
    return matches(f"{pattern}/**", path)


def fixed_folder(pattern: str) -> str:
    """The deepest folder that holds every match."""
    fixed = []
    for name in pattern.split("/")[:-1]:
        if any(sign in name for sign in "*?["):
            break
        fixed.append(name)
    return "/".join(fixed)


def files_matching(tree: Tree, pattern: str) -> list[str]:
    """The tree's files that the pattern matches, or that lie in a folder that it matches."""
    return [path for path in walk(tree, fixed_folder(pattern)) if covers(pattern, path)]
