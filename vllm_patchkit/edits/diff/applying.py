"""Applies a parsed diff to a tree, and checks that each of its files has a place there."""

from __future__ import annotations

import glob
from collections.abc import Iterable

from vllm_patchkit.edits.diff.commits import apply_commits, changes_nothing, group_by_file
from vllm_patchkit.edits.diff.paths import DiffScope
from vllm_patchkit.edits.diff.values import FileDiff
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree, folders_above, is_listed

_MOST_PATHS_LISTED = 5


def apply_entries(
    entries: list[FileDiff], tree: Tree
) -> tuple[dict[str, File | None], list[Problem]]:
    """The files that the entries change, and the problems of those that do not fit."""
    top_names = set(tree.names(""))
    changes: dict[str, File | None] = {}
    problems: list[Problem] = []
    for group in group_by_file(entries):
        try:
            _check_patchable(group, top_names)
            changes.update(_changed_files(group, tree))
        except ConflictError as error:
            problems.extend(error.problems)
    return changes, problems + _blocked_paths(changes, tree)


def adds_what_it_deletes(entries: list[FileDiff], tree: Tree) -> bool:
    """Whether the entries fit the tree, and leave every file as it is."""
    return all(changes_nothing(group, files_of(group, tree)) for group in group_by_file(entries))


def finds_its_files(scope: DiffScope, tree: Tree) -> bool:
    """Whether the tree has a place for each installed file of the diff: the file, or its folder."""
    if scope.build_inputs or not scope.installed:
        return False
    made = {entry.name for entry in scope.installed if may_create(entry) or entry.move}
    needed = {entry.old for entry in scope.installed if entry.old} - made
    if needed:
        return all(is_listed(path, tree) for path in needed)
    return all(tree.names(path.rpartition("/")[0]) for path in made)


def may_create(entry: FileDiff) -> bool:
    """Whether the entry makes a file, or would do so if the file is absent."""
    return entry.old is None or entry.starts_from_nothing()


def check_new_files(scope: DiffScope, tree: Tree, source: str) -> None:
    """Raises ConflictError for a new file that may as well belong in vllm/."""
    remedy = 'add root = "vllm" if they belong in vLLM, and otherwise root = "."'
    for path in paths_of(scope.installed):
        if is_listed(path, tree):
            continue
        folder = path.rpartition("/")[0]
        if folder and tree.names(f"vllm/{folder}"):
            message = f"makes {path}, and both site-packages and vllm/ have a folder for it"
            raise ConflictError(Problem(message, remedy, file=source))
        # sitecustomize.py and usercustomize.py do belong beside the packages.
        if not folder and path.endswith(".py") and not path.endswith("customize.py"):
            raise ConflictError(Problem(f"makes {path} beside the packages", remedy, file=source))


def paths_of(entries: Iterable[FileDiff]) -> tuple[str, ...]:
    """Each path that the entries name, once and in order."""
    return tuple(dict.fromkeys(name for entry in entries for name in entry.names))


def scope_problems(scope: DiffScope, source: str) -> list[Problem]:
    """The problems that show in the paths alone: parts that cannot be applied, or nothing left."""
    problems = []
    for path in dict.fromkeys(scope.build_inputs):
        folder, slash, _ = path.partition("/")
        pattern = f"{folder}/**" if slash and folder not in ("python", "src") else glob.escape(path)
        message = "goes into the build of a binary or the image, so this change needs a rebuild"
        remedy = f'rebuild the image; or, if the rest works without it, add exclude = ["{pattern}"]'
        problems.append(Problem(message, remedy, file=path))
    for path in dict.fromkeys(scope.only_named):
        message = f"differs, but {source} only names it, and lacks the change"
        remedy = (
            "make the diff again with `diff -ruN` or `git diff`; or, if the rest works without "
            f'it, add exclude = ["{glob.escape(path)}"]'
        )
        problems.append(Problem(message, remedy, file=path))
    if not scope.installed and not problems:
        listed = ", ".join(scope.left_out[:_MOST_PATHS_LISTED])
        if len(scope.left_out) > _MOST_PATHS_LISTED:
            listed += ", ..."
        message = f"changes no installed file: all are left out ({listed})"
        problems.append(Problem(message, "check its paths and `exclude`, or drop it", file=source))
    return problems


def _check_patchable(entries: list[FileDiff], top_names: set[str]) -> None:
    """Raises ConflictError for files that are not text, or whose package is not installed.

    `top_names` lists site-packages, with a slash after each folder.
    """
    problems = []
    for entry in entries:
        if entry.unsupported:
            message = f"is {entry.unsupported}, which a diff cannot change"
            remedy = "list it under `exclude`; an overlay can replace a whole file"
            problems.append(Problem(message, remedy, file=entry.name))
        for path in entry.names:
            package, slash, _ = path.partition("/")
            if slash and f"{package}/" not in top_names:
                message = f"belongs to the package {package}, which is not installed in this target"
                remedy = f'install it, correct the path, or add exclude = ["{package}/**"]'
                problems.append(Problem(message, remedy, file=path))
    if problems:
        raise ConflictError(*problems)


def files_of(entries: list[FileDiff], tree: Tree) -> dict[str, File | None]:
    """The tree's files at the paths that the entries name."""
    return {path: tree.read(path) for path in paths_of(entries)}


def _changed_files(entries: list[FileDiff], tree: Tree) -> dict[str, File | None]:
    """The files that differ from the tree's once the entries are applied."""
    before = files_of(entries, tree)
    after = apply_commits(entries, before)
    return {path: file for path, file in after.items() if file != before[path]}


def _blocked_paths(changes: dict[str, File | None], tree: Tree) -> list[Problem]:
    """A problem for each file that needs a folder where there is a file."""
    problems = []
    listings: dict[str, set[str]] = {}
    for path, file in changes.items():
        if file is None:
            continue
        for folder, parent, name in folders_above(path):
            if parent not in listings:
                listings[parent] = set(tree.names(parent))
            # A listing has a slash after each folder, so the bare name is a file's.
            if changes.get(folder) or name in listings[parent]:
                message = f"cannot be created: {folder} is a file, not a folder"
                remedy = "make this change when the image is built"
                problems.append(Problem(message, remedy, file=path))
    return problems
