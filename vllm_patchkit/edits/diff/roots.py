"""Takes off what stands before a path in a diff: `a/`, `old/`, or the way to site-packages."""

from __future__ import annotations

import re
from collections.abc import Iterator

from vllm_patchkit.edits.diff.parts import FileDiff

_INSTALLED = r"(?:^|/)(?:site|dist)-packages/"
_SIDE_FOLDER = (
    r"^(?:(?:[ab]|old|new|orig|original|before|after|patched|modified)/|vllm[-.][^/]*/(?=vllm/))"
)


def rooted(entries: list[FileDiff]) -> list[FileDiff]:
    """The entries, with paths from the top of the repository or of site-packages."""
    entries = [
        entry._replace(old=entry.old and _tidy(entry.old), new=entry.new and _tidy(entry.new))
        for entry in entries
    ]
    roots = dict(_roots(entries))
    return [_rooted(entry, roots) for entry in entries]


def _tidy(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    return "/" * name.startswith("/") + "/".join(parts)


def _roots(entries: list[FileDiff]) -> Iterator[tuple[str, str]]:
    """The pairs of folders that were compared, each with what stands in its place."""
    tops: dict[tuple[str, str], set[str]] = {}
    for entry in entries:
        if entry.old and entry.new and entry.old != entry.new and not entry.move:
            old, new, shared = _parted(entry.old, entry.new)
            if shared:
                tops.setdefault((old, new), set()).add(shared[0])
    for (old, new), found in tops.items():
        kept = _kept_folder(old, new, found)
        yield from ((root, kept) for root in (old, new) if root)


def _parted(old: str, new: str) -> tuple[str, str, list[str]]:
    olds, news = old.split("/"), new.split("/")
    shared = []
    while olds and news and olds[-1] == news[-1]:
        shared.append(olds.pop())
        news.pop()
    return "".join(f"{part}/" for part in olds), "".join(f"{part}/" for part in news), shared[::-1]


def _kept_folder(old: str, new: str, tops: set[str]) -> str:
    """`vllm.orig/` against `vllm/` compares the package itself, unless it holds the package."""
    first, second = sorted((old, new), key=len)
    if "vllm" in tops or first[:-1] in tops:
        return ""
    if _is_backup(second[:-1], first[:-1]):
        return first
    return next((root for root in (new, old) if re.search(f"^vllm/|{_INSTALLED}.", root)), "")


def _is_backup(name: str, of: str) -> bool:
    return bool(of) and name.startswith(of) and name[len(of) : len(of) + 1] in tuple(".~-_")


def _rooted(entry: FileDiff, roots: dict[str, str]) -> FileDiff:
    old, new = (name and _without_root(name, roots) for name in (entry.old, entry.new))
    if old and new and not entry.move and ".." not in f"{old}/{new}".split("/"):
        old = new = _meant(old, new)
    return entry._replace(old=old, new=new)


def _without_root(name: str, roots: dict[str, str]) -> str:
    if ".." in name.split("/"):
        return name
    if not re.search(_INSTALLED, name):
        folders = (name[: slash.end()] for slash in re.finditer("/", name))
        root = max((folder for folder in folders if folder in roots), key=len, default="")
        name = roots[root] + name[len(root) :] if root else re.sub(_SIDE_FOLDER, "", name)
    return re.split(_INSTALLED, name)[-1]


def _meant(old: str, new: str) -> str:
    """Of a file and its copy, the one that is installed."""
    if _is_backup(new, old) or (new.startswith("/") and not old.startswith("/")):
        return old
    return old if old.startswith("vllm/") and not new.startswith("vllm/") else new
