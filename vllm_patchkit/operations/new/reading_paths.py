"""Works out a diff's `root` and `strip` from the files that a target has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from vllm_patchkit.edits import diff
from vllm_patchkit.model.patches import Diff
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import package_of
from vllm_patchkit.runtime.trees import Tree, walk

_MOST_STRIPPED = 12


def with_fitting_paths(edit: Diff, tree: Tree, packages: Sequence[str]) -> Diff:
    """The diff with the `root` and `strip` of the only reading that fits, where they are not given.

    It stays as it is if that fits, or nothing does. Raises ConflictError if several readings fit.
    """
    fitting = _fitting_readings(edit, tree, packages)
    if len(fitting) > 1:
        fitting = [reading for reading in fitting if _applies(reading, tree)] or fitting
    if len(fitting) > 1:
        choices = " or ".join(f"`{as_flags(reading)}`" for reading in fitting[:5])
        message = f"its paths fit the target in {len(fitting)} ways"
        raise ConflictError(Problem(message, f"say which with {choices}", file=edit.source))
    return fitting[0] if fitting else edit


def as_flags(edit: Diff) -> str:
    """The options of `new` that give a diff its `root` and `strip`."""
    flags = {"--root": edit.root, "--strip": edit.strip}
    return " ".join(f"{flag} {value}" for flag, value in flags.items() if value is not None)


def _fitting_readings(edit: Diff, tree: Tree, packages: Sequence[str]) -> list[Diff]:
    """The plainest readings under which the tree has the diff's files."""
    if diff.finds_its_files(edit, tree):
        if edit.root is None and diff.only_creates_outside_vllm(edit):
            return _distinct((replace(edit, root=root) for root in (".", "vllm")), tree)
        return [edit]
    paths = _paths(edit)
    if any(package_of(path) in packages for path in paths) and edit.root is None:
        return []  # it names its package, so a file that is missing is a conflict
    roots: list[str | None] = [edit.root]
    if edit.root is None:
        roots += dict.fromkeys([*diff.USUAL_ROOTS, *packages])
        if usual := _distinct((replace(edit, root=root) for root in roots[1:]), tree):
            return usual
        roots += _folders_with(paths[:1], tree, packages)
    # A short end of a path is found by chance too easily, so these must prove themselves.
    strips = [edit.strip] if edit.strip is not None else [None, *range(_MOST_STRIPPED)]
    unusual = (replace(edit, root=root, strip=strip) for strip in strips for root in roots)
    return [each for each in _distinct(unusual, tree) if _edits_a_file(each, tree)]


def _distinct(readings: Iterable[Diff], tree: Tree) -> list[Diff]:
    """The first reading for each set of files that the tree has."""
    by_files: dict[tuple[str, ...], Diff] = {}
    for reading in readings:
        if diff.finds_its_files(reading, tree):
            by_files.setdefault(diff.named_files(reading), reading)
    return list(by_files.values())


def _paths(edit: Diff) -> tuple[str, ...]:
    with suppress(UsageError):  # such as an absolute path, which `strip` may mend
        return diff.named_files(edit)
    return ()


def _folders_with(paths: Sequence[str], tree: Tree, packages: Sequence[str]) -> Iterator[str]:
    """Each folder within the packages from which one of these paths leads to a file."""
    for package in packages:
        for file in walk(tree, package):
            yield from (
                file.removesuffix(f"/{path}") for path in paths if file.endswith(f"/{path}")
            )


def _applies(edit: Diff, tree: Tree) -> bool:
    with suppress(ConflictError):
        diff.apply(edit, tree)
        return True
    return False


def _edits_a_file(edit: Diff, tree: Tree) -> bool:
    """Whether the diff applies, and not only by making new files."""
    return any(map(tree.read, diff.named_files(edit))) and _applies(edit, tree)
