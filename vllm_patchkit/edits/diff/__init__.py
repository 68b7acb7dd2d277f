"""The diff edit: what a unified or git diff does to a tree. See docs/diffs.md.

A diff passes through these modules in order:

    parser    turns its text into the Hunk and FileDiff of `values`
    paths     works out which installed file each name means
    commits   creates, deletes, moves and edits those files, commit by commit
    hunks     places the hunks of one file

`hunks` has four helpers: `matching` searches, `headings` says under which definition a hunk must
stay, `evidence` whether its result is really there, and `messages` why it has no place.

`writing` goes the other way, from changed files to a diff, with the line comparison of `comparing`.
"""

from __future__ import annotations

import glob
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from vllm_patchkit.edits.diff.commits import apply_commits, changes_nothing, group_by_file
from vllm_patchkit.edits.diff.hunks import apply_hunks
from vllm_patchkit.edits.diff.matching import FileLines
from vllm_patchkit.edits.diff.parser import LARGEST_DIFF, parse
from vllm_patchkit.edits.diff.paths import FLASHINFER_DATA, Scope, find_scope
from vllm_patchkit.edits.diff.values import FileDiff, MalformedError, matches_blob
from vllm_patchkit.model.patches import Diff
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree, folders_above

__all__ = [
    "LARGEST_DIFF",
    "USUAL_ROOTS",
    "DiffResult",
    "apply",
    "earlier_versions",
    "finds_its_files",
    "fits_in_place",
    "is_made_on",
    "leads_to_a_release",
    "named_files",
    "only_creates_outside_vllm",
    "validate",
]

USUAL_ROOTS = ("vllm", FLASHINFER_DATA)
_MOST_PATHS_LISTED = 5
_FILES_OF_A_RELEASE = 100


class DiffResult(NamedTuple):
    """What a diff would do to a tree.

    A diff that changes nothing has its files in `changes` as they are. So it applies, as in git,
    and is not taken for a change that upstream has made.
    """

    paths: tuple[str, ...]  # the installed files that the diff is about
    changes: dict[str, File | None]  # None deletes a file; empty if the diff is applied already
    left_out: tuple[str, ...]  # the files that are excluded, or are no part of an installation
    warnings: tuple[str, ...] = ()


def validate(edit: Diff) -> None:
    """Raises UsageError if the diff is malformed, or has a path that no patch may name."""
    _read(edit)


def named_files(edit: Diff) -> tuple[str, ...]:
    """The installed files that the diff is about, as paths within site-packages."""
    return _paths_of(_read(edit).installed)


def apply(edit: Diff, tree: Tree, made_by_hand: Collection[str] = ()) -> DiffResult:
    """The changes that the diff would make to the tree, which is only read.

    Raises ConflictError, with every problem, where the diff neither fits nor is applied already.
    In the files where it is known to be `made_by_hand`, a hunk's result needs no other proof.
    """
    scope = _read(edit)
    top_names = set(tree.names(""))
    problems = _scope_problems(scope, edit.source)
    changes: dict[str, File | None] = {}
    entries = [
        entry._replace(needs_proof=entry.name not in made_by_hand) for entry in scope.installed
    ]
    groups = group_by_file(entries)
    for group in groups:
        try:
            _check_patchable(group, top_names)
            changes.update(_changed_files(group, tree))
        except ConflictError as error:
            problems.extend(error.problems)
    problems.extend(_blocked_paths(changes, tree))
    if problems:
        raise ConflictError(*_with_better_root(problems, edit, tree))
    warnings: tuple[str, ...] = ()
    if edit.root is None and only_creates_outside_vllm(edit):
        _check_new_files(scope, tree, edit.source)
    if not changes and all(changes_nothing(group, _files_of(group, tree)) for group in groups):
        changes = _files_of(entries, tree)
        warnings += (f"{edit.source} changes nothing, since it adds the lines that it deletes",)
    left_out = tuple(dict.fromkeys(scope.left_out))
    return DiffResult(_paths_of(scope.installed), changes, left_out, warnings)


def earlier_versions(edit: Diff, path: str, data: bytes) -> Iterator[bytes]:
    """The file with the diff's hunks undone, if it has their results."""
    with suppress(ConflictError):
        earlier = data
        for entry in reversed(_read(edit).installed):
            if entry.names == (path,):
                earlier = apply_hunks(entry.reversed()._replace(needs_proof=False), earlier)
        if earlier != data:
            yield earlier


def is_made_on(edit: Diff, path: str, data: bytes) -> bool:
    """Whether git's hash in the diff shows that it was made on this very file."""
    entries = [entry for entry in _read(edit).installed if entry.old == path]
    return bool(entries) and matches_blob(data, entries[0].old_blob)


def fits_in_place(edit: Diff, path: str, data: bytes) -> bool:
    """Whether the diff may be made on this file: by its hash, or else by its line numbers."""
    entry = next((entry for entry in _read(edit).installed if entry.old == path), None)
    return entry is not None and _fits_in_place(entry, data)


def leads_to_a_release(edit: Diff, path: str, data: bytes) -> bool:
    """Whether the diff is as large as one between two releases, and this file is of one of them."""
    entries = _read(edit).installed
    if len(entries) < _FILES_OF_A_RELEASE:
        return False
    own = [entry for entry in entries if entry.names == (path,)]
    return any(_fits_in_place(side, data) for entry in own for side in (entry, entry.reversed()))


def _fits_in_place(entry: FileDiff, data: bytes) -> bool:
    if entry.old_blob:
        return matches_blob(data, entry.old_blob)
    file = FileLines(data, entry.hunks)
    return all(file.has_at(file.keys_of(hunk.old_lines()), hunk.old_start) for hunk in entry.hunks)


def finds_its_files(edit: Diff, tree: Tree) -> bool:
    """Whether the tree has a place for each installed file of the diff: the file, or its folder."""
    try:
        scope = _read(edit)
    except UsageError:
        return False
    if scope.build_inputs or not scope.installed:
        return False
    made = {entry.name for entry in scope.installed if _may_create(entry) or entry.move}
    needed = {entry.old for entry in scope.installed if entry.old} - made
    if needed:
        return all(_is_listed(path, tree) for path in needed)
    return all(tree.names(path.rpartition("/")[0]) for path in made)


def only_creates_outside_vllm(edit: Diff) -> bool:
    """Whether the diff only makes files, none in vllm/, so that no path shows where it belongs."""
    entries = _read(edit).installed
    return all(_may_create(entry) and not entry.name.startswith("vllm/") for entry in entries)


def _may_create(entry: FileDiff) -> bool:
    """Whether the entry makes a file, or would do so if the file is absent."""
    return entry.old is None or entry.starts_from_nothing()


def _is_listed(path: str, tree: Tree) -> bool:
    folder, _, name = path.rpartition("/")
    return name in tree.names(folder)


def _with_better_root(problems: list[Problem], edit: Diff, tree: Tree) -> list[Problem]:
    """The problems, with the `root` to add as their remedy if the diff's files lie under one."""
    if edit.root is None and not finds_its_files(edit, tree):
        for root in USUAL_ROOTS:
            if finds_its_files(replace(edit, root=root), tree):
                remedy = f'its paths start within {root}/, so add root = "{root}" to this [[edit]]'
                return [problem.changed(remedy=remedy) for problem in problems]
    return problems


def _check_new_files(scope: Scope, tree: Tree, source: str) -> None:
    """Raises ConflictError for a new file that may as well belong in vllm/."""
    remedy = 'add root = "vllm" if they belong in vLLM, and otherwise root = "."'
    for path in _paths_of(scope.installed):
        if _is_listed(path, tree):
            continue
        folder = path.rpartition("/")[0]
        if folder and tree.names(f"vllm/{folder}"):
            message = f"makes {path}, and both site-packages and vllm/ have a folder for it"
            raise ConflictError(Problem(message, remedy, file=source))
        # sitecustomize.py and usercustomize.py do belong beside the packages.
        if not folder and path.endswith(".py") and not path.endswith("customize.py"):
            raise ConflictError(Problem(f"makes {path} beside the packages", remedy, file=source))


def _read(edit: Diff) -> Scope:
    """The diff's files, sorted into those to patch and the rest. Raises UsageError."""
    try:
        return _read_text(edit.text, edit.exclude, edit.root, edit.strip)
    except MalformedError as error:
        problem = Problem(error.message, error.remedy, file=edit.source, line=error.line)
        raise UsageError(problem) from None


@lru_cache(maxsize=16)  # One run asks about the same diff several times.
def _read_text(text: bytes, exclude: tuple[str, ...], root: str | None, strip: int | None) -> Scope:
    return find_scope(parse(text), exclude, root, strip)


def _paths_of(entries: Iterable[FileDiff]) -> tuple[str, ...]:
    """Each path that the entries name, once and in order."""
    return tuple(dict.fromkeys(name for entry in entries for name in entry.names))


def _scope_problems(scope: Scope, source: str) -> list[Problem]:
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


def _files_of(entries: list[FileDiff], tree: Tree) -> dict[str, File | None]:
    """The tree's files at the paths that the entries name."""
    return {path: tree.read(path) for path in _paths_of(entries)}


def _changed_files(entries: list[FileDiff], tree: Tree) -> dict[str, File | None]:
    """The files that differ from the tree's once the entries are applied."""
    before = _files_of(entries, tree)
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
