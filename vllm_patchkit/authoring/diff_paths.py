"""Works out a diff's `root` and `strip` from the files that a target has.

A reading of a diff is that diff with one choice of `root` and `strip`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from vllm_patchkit.edits import diff
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import package_of, path_fault
from vllm_patchkit.runtime.trees import Tree, walk

_MOST_STRIPPED = 12
_MOST_CHOICES_LISTED = 5


def fitting_edit(edit: Diff, tree: Tree, packages: Sequence[str]) -> Diff:
    """The diff with the only `root` and `strip` that fit, where it has none of its own.

    Its files may lie in any of `packages`. If no reading fits, the diff stays as it is. Raises
    ConflictError if several fit.
    """
    fitting = _fitting_readings(edit, tree, packages)
    if not fitting:
        return edit
    if len(fitting) > 1:
        fitting = [reading for reading in fitting if _applies(reading, tree)] or fitting
    if len(fitting) > 1:
        choices = " or ".join(f"`{as_flags(each)}`" for each in fitting[:_MOST_CHOICES_LISTED])
        message = f"its paths fit the target in {len(fitting)} ways"
        raise ConflictError(Problem(message, f"say which with {choices}", file=edit.source))
    return fitting[0]


def as_flags(edit: Diff) -> str:
    """The options of `new` that give a diff its `root` and `strip`."""
    flags = {"--root": edit.root, "--strip": edit.strip}
    return " ".join(f"{flag} {value}" for flag, value in flags.items() if value is not None)


def normalized_root(root: str) -> str:
    """The value of --root, without `./` at its start or a slash at its end."""
    folder = root.strip().removeprefix("./").rstrip("/")
    if not folder:
        folder = root.strip()[:1]  # "./" becomes ".", and "/" stays so that it is refused
    if folder != "." and (fault := path_fault(folder)):
        raise UsageError(Problem(f"--root {root!r} {fault}", "name a folder such as vllm"))
    return folder


def _fitting_readings(edit: Diff, tree: Tree, packages: Sequence[str]) -> list[Diff]:
    """The simplest readings under which the tree has the diff's files."""
    if edit.finds_its_files(tree):
        if edit.root is None and edit.only_creates_outside_vllm():
            return _distinct((replace(edit, root=root) for root in (".", "vllm")), tree)
        return [edit]
    if edit.root is not None:
        return _unusual_readings(edit, [edit.root], tree)

    paths = _named_files(edit)
    if any(package_of(path) in packages for path in paths):
        return []  # It names its package, so a file that is missing is a conflict.
    usual_roots = list(dict.fromkeys([*diff.USUAL_ROOTS, *packages]))
    if usual := _distinct((replace(edit, root=root) for root in usual_roots), tree):
        return usual
    roots = [None, *usual_roots]
    if paths:
        roots += _folders_with(paths[0], tree, packages)
    return _unusual_readings(edit, roots, tree)


def _unusual_readings(edit: Diff, roots: Sequence[str | None], tree: Tree) -> list[Diff]:
    """The readings with one of these roots, and with any `strip` unless the diff has its own."""
    strips = [edit.strip]
    if edit.strip is None:
        strips += range(_MOST_STRIPPED)
    readings = (replace(edit, root=root, strip=strip) for strip in strips for root in roots)
    # A short end of a path is easily found by chance, so the diff must also apply there.
    return [each for each in _distinct(readings, tree) if _edits_a_file(each, tree)]


def _distinct(readings: Iterable[Diff], tree: Tree) -> list[Diff]:
    """The first reading for each set of files that the tree has."""
    by_files: dict[tuple[str, ...], Diff] = {}
    for reading in readings:
        if reading.finds_its_files(tree):
            by_files.setdefault(reading.files, reading)
    return list(by_files.values())


def _named_files(edit: Diff) -> tuple[str, ...]:
    """The files that the diff names, or none if its paths cannot be read as they are."""
    try:
        return edit.files
    except UsageError:  # such as an absolute path, which `strip` may correct
        return ()


def _folders_with(path: str, tree: Tree, packages: Sequence[str]) -> Iterator[str]:
    """Each folder within the packages from which this path leads to a file."""
    for package in packages:
        for file in walk(tree, package):
            if file.endswith(f"/{path}"):
                yield file.removesuffix(f"/{path}")


def _applies(edit: Diff, tree: Tree) -> bool:
    try:
        edit.apply(tree)
    except ConflictError:
        return False
    return True


def _edits_a_file(edit: Diff, tree: Tree) -> bool:
    """Whether the diff applies, and not only by making new files."""
    return any(map(tree.read, edit.files)) and _applies(edit, tree)
