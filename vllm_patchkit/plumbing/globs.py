"""Path patterns: `*`, `?` and `[...]` stay within one name, and `**` stands for any folders."""

from __future__ import annotations

from fnmatch import fnmatchcase


def matches(pattern: str, path: str) -> bool:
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


def fixed_folder(pattern: str) -> str:
    """The deepest folder that holds every match."""
    folders = pattern.split("/")[:-1]
    wild = (n for n, name in enumerate(folders) if any(sign in name for sign in "*?["))
    return "/".join(folders[: next(wild, len(folders))])
