"""Looks through the other files of the new build, and reads as few as it can."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial

from vllm_patchkit.authoring.merge.checks import traceable
from vllm_patchkit.authoring.merge.text_file import TextFile, likeness, shared_text_file
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.files import package_of
from vllm_patchkit.runtime.record import canonical, project_of, record_rows
from vllm_patchkit.runtime.trees import Tree, folders_above, walk

# A read may cost a request, so moved code is looked for in this many files, the nearest first.
_MOST_FILES = 200
# Code moves only between files of one language.
_LANGUAGES = ((".py",), (".cu", ".cuh", ".h", ".hpp", ".cpp", ".cc", ".c", ".inl"))


class Search:
    """Reads the files of the two builds, each once. It lists the old one only to find RECORD."""

    def __init__(self, base: Tree, new: Tree) -> None:
        # Each gives the text file at a path of its build, or None.
        self.old = cache(partial(_read_text, base))
        self.new = cache(partial(_read_text, new))
        self._changed_in = cache(partial(_changed_files, base, new))

    def others(self, path: str, limit: int | None = _MOST_FILES) -> Iterator[TextFile]:
        """The files of the new build that code from `path` may have gone to, the nearest first."""
        for other in self._nearest(path)[:limit]:
            if file := self.new(other):
                yield file

    def renamed(self, old: TextFile) -> list[TextFile]:
        """The new files that the old one may have become. More than one is a doubt."""
        lines = old.significant_lines()
        found = []
        for other in self.others(old.path):
            share = likeness(lines, other.significant_lines())
            # Models share much of their code, so a Python file must also keep its names.
            alike = share >= 0.9 or (share >= 0.5 and _keeps_names(old, other))
            if alike and self.old(other.path) is None:
                found.append(other)
        return found

    def path_that_gained(self, old: TextFile, new: TextFile | None, lines: set[str]) -> str:
        """The path of a file that has gained most of these lines, which `old` has lost; or "".

        It decides whether deleted code is really gone, so it reads every file that has changed.
        """
        lines = set(traceable(lines))
        if not lines:
            return ""
        if new:
            growth = Counter(new.stripped)
            growth.subtract(old.stripped)
            kept = [line for line in lines if growth[line] >= 0]
            if 2 * len(kept) >= len(lines):
                return new.path
        for other in self.others(old.path, limit=None):
            found = {line for line in lines if line in other.text}
            if other is new or 2 * len(found) < len(lines):
                continue
            counts = Counter(other.stripped)
            if before := self.old(other.path):
                counts.subtract(before.stripped)
            gained = [line for line in found if counts[line] > 0]
            if 2 * len(gained) >= len(lines):
                return other.path
        return ""

    def _nearest(self, path: str) -> list[str]:
        """The changed files of the same package and language, with the likeliest first."""
        suffix = posixpath.splitext(path)[1]
        suffixes = next((language for language in _LANGUAGES if suffix in language), (suffix,))
        changed = self._changed_in(package_of(path))
        imported = self._imported_by(path)
        folders = [folder for folder, _, _ in folders_above(path)]

        def distance(other: str) -> tuple[bool, int, str]:
            steps = len([folder for folder in folders if not other.startswith(f"{folder}/")])
            if _stem(other) == _stem(path):
                steps -= 2
            if changed[other]:  # It is a new file.
                steps -= 2
            return other not in imported, steps, other

        paths = [each for each in changed if posixpath.splitext(each)[1] in suffixes]
        return sorted((each for each in paths if each != path), key=distance)

    def _imported_by(self, path: str) -> set[str]:
        """The paths of the modules that the file imports from in the new build."""
        found: set[str] = set()
        if file := self.new(path):
            for dots, module in re.findall(r"(?m)^\s*(?:from|import) (\.*)([\w.]*)", file.text):
                parts = module.split(".")
                if dots:
                    parts = path.split("/")[: -len(dots)] + parts
                stem = "/".join(filter(None, parts))
                found |= {f"{stem}.py", f"{stem}/__init__.py"}
        return found


def _changed_files(base: Tree, new: Tree, package: str) -> dict[str, bool]:
    """The package's files that may differ from the old build, and whether each is new."""
    before = _checksums(base, package)
    after = _checksums(new, package) or dict.fromkeys(walk(new, package), "")
    return {
        path: bool(before) and path not in before
        for path, checksum in after.items()
        if not checksum or before.get(path) != checksum
    }


def _checksums(tree: Tree, package: str) -> dict[str, str]:
    """The checksum of each file of the package, as its RECORD spells it. Empty without one."""
    found = {}
    for name in tree.names(""):
        if (project_of(name) or "").startswith(canonical(package)):
            for path, checksum, _ in record_rows(tree, name):
                if path.startswith(f"{package}/"):
                    found[path] = checksum
    return found


def _read_text(tree: Tree, path: str) -> TextFile | None:
    try:
        file = tree.read(path)
    except ConflictError:  # a folder, a broken link or a huge file holds no moved code
        return None
    if file is None or b"\0" in file.data:
        return None
    return shared_text_file(path, file.data)


def _stem(path: str) -> str:
    """The name of a module or file, without its folder and suffix."""
    return posixpath.splitext(posixpath.basename(path.removesuffix("/__init__.py")))[0]


def _keeps_names(old: TextFile, new: TextFile) -> bool:
    """Whether at least half of the old file's own classes and functions are in the new one."""
    names = [name for name in old.definitions if len(name) == 1]
    kept = [name for name in names if new.defines(name)]
    return 2 * len(kept) >= len(names)
