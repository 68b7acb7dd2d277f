"""The diff as a kind of edit."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

from vllm_patchkit.edits.diff import applying
from vllm_patchkit.edits.diff.hunks import apply_hunks
from vllm_patchkit.edits.diff.matching import FileLines
from vllm_patchkit.edits.diff.parser import LARGEST_DIFF, parse
from vllm_patchkit.edits.diff.paths import FLASHINFER_DATA, DiffScope, find_scope
from vllm_patchkit.edits.diff.survival import lines_survive
from vllm_patchkit.edits.diff.values import FileDiff, MalformedError, matches_blob
from vllm_patchkit.edits.python.duplicates import Duplicate
from vllm_patchkit.edits.python.items import Kind
from vllm_patchkit.edits.text_edit import TextEdit
from vllm_patchkit.model.edit import Edit, EditContext, Effect, FileHistory
from vllm_patchkit.model.keys import key, read_keys
from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree

USUAL_ROOTS = ("vllm", FLASHINFER_DATA)
_FILES_OF_A_RELEASE = 100


def _read_root(table: Table, name: str) -> str | None:
    """The `root` of a diff: a folder in site-packages, or "." for site-packages itself."""
    root = table.text(name)
    if root is None:
        return None
    folder = root.rstrip("/")
    if folder == ".":
        return folder
    return table.site_path(name, folder or root)  # "/" is reported as absolute


@dataclass(frozen=True)
class Diff(TextEdit):
    """A unified or git diff. `source` is its file's name, and `exclude` holds globs.

    Its paths start from the folder `root` in site-packages, once `strip` names are taken off.
    """

    source: str = field(metadata=key(Table.text, name="diff"))
    text: bytes
    exclude: tuple[str, ...] = field(default=(), metadata=key(Table.texts))
    base_sha256: tuple[str, ...] = field(default=(), metadata=key(Table.hashes))
    root: str | None = field(default=None, metadata=key(_read_root))
    strip: int | None = field(default=None, metadata=key(Table.number))
    repeats: bool = field(default=False, metadata=key(Table.flag))

    kind = "diff"

    @property
    def files(self) -> tuple[str, ...]:
        return applying.paths_of(self.parse().installed)

    @property
    def attachments(self) -> tuple[str, ...]:
        return (self.source,)

    @classmethod
    def read(cls, table: Table) -> Self | None:
        problems_before = len(table.problems)
        values = read_keys(cls, table)
        if values["source"]:
            values["text"] = table.attachment("diff", values["source"], LARGEST_DIFF)
        if len(table.problems) > problems_before:
            return None
        edit = cls(**values)
        table.check(edit.parse)
        if len(table.problems) > problems_before:
            return None
        if edit.base_sha256 and len(edit.files) != 1:
            remedy = "split the diff, or remove the key"
            table.fail("base_sha256 goes with an edit of one file", remedy)
        return edit

    def parse(self) -> DiffScope:
        """Its files, sorted into those to patch and the rest.

        Raises UsageError if it is malformed, or has a path that no patch may name.
        """
        try:
            return _parse_text(self.text, self.exclude, self.root, self.strip)
        except MalformedError as error:
            problem = Problem(error.message, error.remedy, file=self.source, line=error.line)
            raise UsageError(problem) from None

    def effect(self, tree: Tree, context: EditContext) -> Effect:
        try:
            effect = self.apply(tree)
        except ConflictError:
            by_hand = [path for path in self.files if context.is_made_by_hand(self, path)]
            if not by_hand:
                raise
            effect = self.apply(tree, by_hand)
        for path in effect.changes:
            context.check_base(path, self.base_sha256)
        return effect

    def apply(self, tree: Tree, made_by_hand: Collection[str] = ()) -> Effect:
        """The changes that it would make to the tree, which is only read.

        Raises ConflictError, with every problem, where it neither fits nor is applied already.
        In the files where it is known to be `made_by_hand`, a hunk's result needs no other proof.
        """
        scope = self.parse()
        entries = [
            entry._replace(needs_proof=entry.name not in made_by_hand) for entry in scope.installed
        ]
        changes, problems = applying.apply_entries(entries, tree)
        if problems := applying.scope_problems(scope, self.source) + problems:
            raise ConflictError(*self._with_better_root(problems, tree))
        if self.root is None and self.only_creates_outside_vllm():
            applying.check_new_files(scope, tree, self.source)
        warnings: tuple[str, ...] = ()
        if not changes and applying.adds_what_it_deletes(entries, tree):
            # It applies, as in git, and is not taken for a change that upstream has made.
            changes = applying.files_of(entries, tree)
            warnings = (f"{self.source} changes nothing, since it adds the lines that it deletes",)
        left_out = tuple(dict.fromkeys(scope.left_out))
        return Effect(self.files, changes, warnings=warnings, left_out=left_out)

    def finds_its_files(self, tree: Tree) -> bool:
        """Whether it parses, and the tree has a place for each of its installed files."""
        try:
            return applying.finds_its_files(self.parse(), tree)
        except UsageError:
            return False

    def only_creates_outside_vllm(self) -> bool:
        """Whether it only makes files, none in vllm/, so that no path shows where it belongs."""
        return all(
            applying.may_create(entry) and not entry.name.startswith("vllm/")
            for entry in self.parse().installed
        )

    def is_made_on(self, path: str, data: bytes) -> bool:
        """Whether git's hash in the diff shows that it was made on this very file."""
        entry = self._first_entry(path)
        return entry is not None and matches_blob(data, entry.old_blob)

    def earlier_versions(self, path: str, data: bytes, edits: Sequence[Edit]) -> Iterator[bytes]:
        with suppress(ConflictError):
            earlier = data
            for entry in reversed(self.parse().installed):
                if entry.names == (path,):
                    earlier = apply_hunks(entry.reversed()._replace(needs_proof=False), earlier)
            if earlier != data:
                yield earlier

    def may_be_in(self, path: str, data: bytes) -> bool:
        return self.undo(path, File(data)).data != data

    def survives(self, history: FileHistory, context: EditContext) -> bool | None:
        if history.is_discarded:
            return None
        if history.is_changed:
            return history.is_untouched() or lines_survive(
                history.before, history.after, history.final
            )
        # The target had its result already.
        if history.after and (earlier := self.undo(history.path, history.after)) != history.after:
            return lines_survive(earlier, history.after, history.final)
        return None

    def needs_checks(self, path: str, before: bytes, *, is_alone: bool) -> bool:
        """Whether its result must be checked for duplicates and dead code.

        A diff between two releases need not: it gives a release's file, whose flaws are upstream's.
        """
        if not path.endswith((".py", ".pyi")):
            return False
        entries = self.parse().installed
        if not is_alone or len(entries) < _FILES_OF_A_RELEASE:
            return True
        own = [entry for entry in entries if entry.names == (path,)]
        both_ways = [*own, *(entry.reversed() for entry in own)]
        return not any(_fits_in_place(entry, before) for entry in both_ways)

    def may_add(self, duplicate: Duplicate, path: str, before: bytes) -> bool:
        entry = self._first_entry(path)
        # Its context keeps it from repeating a statement, unless that context is the statement's.
        if not duplicate.is_in_a_row and not duplicate.overrides:
            return True
        if entry is None:
            return False
        if duplicate.is_in_a_row:
            return _fits_in_place(entry, before)
        return _is_usual_rebinding(duplicate, entry, before)

    def _first_entry(self, path: str) -> FileDiff | None:
        """The first of its entries that starts from this file."""
        return next((entry for entry in self.parse().installed if entry.old == path), None)

    def _with_better_root(self, problems: list[Problem], tree: Tree) -> list[Problem]:
        """The problems, with the `root` to add as their remedy if its files lie under one."""
        if self.root is not None or self.finds_its_files(tree):
            return problems
        if self.parse().build_inputs and any(path.startswith("vllm/") for path in self.files):
            return problems  # its csrc/ is vLLM's, and not FlashInfer's
        for root in USUAL_ROOTS:
            if replace(self, root=root).finds_its_files(tree):
                remedy = f'its paths start within {root}/, so add root = "{root}" to this [[edit]]'
                return [problem.changed(remedy=remedy) for problem in problems]
        return problems


@lru_cache(maxsize=16)  # One run asks about the same diff several times.
def _parse_text(
    text: bytes, exclude: tuple[str, ...], root: str | None, strip: int | None
) -> DiffScope:
    return find_scope(parse(text), exclude, root, strip)


def _fits_in_place(entry: FileDiff, data: bytes) -> bool:
    """Whether the entry may be made on this file: by its hash, or else by its line numbers."""
    if entry.old_blob:
        return matches_blob(data, entry.old_blob)
    file = FileLines(data, entry.hunks)
    return all(file.has_at(file.keys_of(hunk.old_lines()), hunk.old_start) for hunk in entry.hunks)


def _is_usual_rebinding(duplicate: Duplicate, entry: FileDiff, data: bytes) -> bool:
    """Whether a diff binds a name a second time in a way that is usual, and so is taken as meant.

    vLLM's own code assigns to a name again, and replaces a definition or an import under a
    condition. Either counts only in the file that the diff was made on.
    """
    first, second = duplicate.first, duplicate.second
    if first.kind is Kind.ASSIGNMENT:
        is_usual = not isinstance(first.holder, ast.ClassDef) or first.branches != second.branches
    else:
        is_usual = first.kind is not second.kind and first.branches != second.branches
    if not is_usual:
        return False
    # Line numbers say nothing of what upstream has added further down.
    if duplicate.is_first_new and (first.kind, second.kind) != (Kind.ASSIGNMENT, Kind.DEFINITION):
        return matches_blob(data, entry.old_blob)
    return _fits_in_place(entry, data)
