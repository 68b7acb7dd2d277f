"""What a diff does to a tree."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from vllm_patchkit.edits.diff.parts import FileDiff, MalformedError
from vllm_patchkit.edits.diff.scope import Scope, scope_of
from vllm_patchkit.edits.diff.series import after_series, families
from vllm_patchkit.model.patches import Diff
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree, folders_above


class DiffResult(NamedTuple):
    """`paths` are the files that the diff is about. No `changes` means that its result is there."""

    paths: tuple[str, ...]
    changes: dict[str, File | None]
    left_out: tuple[str, ...]


def validate(edit: Diff) -> None:
    """Raises UsageError if the diff is of no use on any target."""
    _scope(edit)


def named_files(edit: Diff) -> tuple[str, ...]:
    return _paths(_scope(edit).installed)


def apply(edit: Diff, tree: Tree) -> DiffResult:
    """Raises ConflictError, with every problem, where the diff neither applies nor is there."""
    scope, packages = _scope(edit), set(tree.names(""))
    problems = list(_scope_problems(edit, scope))
    changes: dict[str, File | None] = {}
    for family in families(scope.installed):
        try:
            changes.update(_changes(family, tree, packages))
        except ConflictError as error:
            problems += error.problems
    if problems := [*problems, *_blocked_paths(changes, tree)]:
        raise ConflictError(*problems)
    return DiffResult(_paths(scope.installed), changes, tuple(dict.fromkeys(scope.left_out)))


def _scope(edit: Diff) -> Scope:
    try:
        return scope_of(edit.text, edit.exclude)
    except MalformedError as error:
        problem = Problem(error.message, error.remedy, file=edit.source, line=error.line)
        raise UsageError(problem) from None


def _paths(entries: Iterable[FileDiff]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for entry in entries for name in entry.names))


def _scope_problems(edit: Diff, scope: Scope) -> Iterator[Problem]:
    for path in dict.fromkeys(scope.compiled):
        message = "is compiled into a binary, so this change needs a rebuild"
        remedy = 'rebuild the image; or, if the rest works without it, add exclude = ["csrc/**"]'
        yield Problem(message, remedy, file=path)
    if not scope.installed and not scope.compiled:
        listed = ", ".join(scope.left_out[:5]) + ", ..." * (len(scope.left_out) > 5)
        message = f"changes no installed file: all are left out ({listed})"
        yield Problem(message, "check its paths and `exclude`, or drop it", file=edit.source)


def _changes(family: list[FileDiff], tree: Tree, packages: set[str]) -> dict[str, File | None]:
    if problems := [problem for entry in family for problem in _obstacles(entry, packages)]:
        raise ConflictError(*problems)
    before = {path: tree.read(path) for path in _paths(family)}
    return {path: f for path, f in after_series(family, before).items() if f != before[path]}


def _obstacles(entry: FileDiff, packages: set[str]) -> Iterator[Problem]:
    if entry.unsupported:
        message = f"is {entry.unsupported}, which a diff cannot change"
        remedy = "list it under `exclude`; an overlay can replace a whole file"
        yield Problem(message, remedy, file=entry.name)
    for path in entry.names:
        package, slash, _ = path.partition("/")
        if slash and f"{package}/" not in packages:
            message = f"belongs to the package {package}, which is not installed in this target"
            remedy = f'install it, correct the path, or add exclude = ["{package}/**"]'
            yield Problem(message, remedy, file=path)


def _blocked_paths(changes: dict[str, File | None], tree: Tree) -> Iterator[Problem]:
    entries = cache(lambda folder: set(tree.names(folder)))
    for path in (path for path, file in changes.items() if file):
        for folder, parent, name in folders_above(path):
            if changes.get(folder) or name in entries(parent):
                message = f"cannot be created: {folder} is a file, not a folder"
                yield Problem(message, "make this change when the image is built", file=path)
