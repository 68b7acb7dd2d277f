"""The rewrite as a kind of edit: it runs the engine, and asks for proof of what it finds."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any, Self

from vllm_patchkit.edits import repeats
from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.duplicates import Duplicate
from vllm_patchkit.edits.python.items import Kind
from vllm_patchkit.edits.rewrite import rewriter, undoing, validation
from vllm_patchkit.edits.rewrite.pattern import parse_pattern
from vllm_patchkit.edits.rewrite.rule import Action, RewriteRule
from vllm_patchkit.edits.text_edit import TextEdit
from vllm_patchkit.model.edit import Edit, EditContext, Effect, FileHistory
from vllm_patchkit.model.keys import given_keys, read_keys
from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree


class Rewrite(RewriteRule, TextEdit):
    """A structural edit of one Python file."""

    @property
    def kind(self) -> str:
        return self.action.value

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,)

    @classmethod
    def read(cls, table: Table) -> Self:
        """Its patterns are checked only if its keys have no problem."""
        problems_before = len(table.problems)
        [action] = [action for action in Action if action.value in table]
        edit = cls(action=action, code=table.code(action.value) or "", **read_keys(cls, table))
        if len(table.problems) == problems_before:
            table.check(lambda: validation.validate(edit))
        return edit

    def to_table(self) -> dict[str, Any]:
        in_reading_order = dict.fromkeys(["file", "inside", "find"])
        return {**in_reading_order, self.kind: self.code, **given_keys(self)}

    def effect(self, tree: Tree, context: EditContext) -> Effect:
        file = tree.read(self.file)
        if file is None:
            remedy = "correct the path if the file has moved, or leave the patch out with --without"
            raise ConflictError(Problem("does not exist in this target", remedy, file=self.file))
        results = self._baseline_results(file, context)
        try:
            data = rewriter.apply(self, file.data, self._neighbours(context))
            if data == file.data and results:
                self._require_proof(file, context)
        except ConflictError:
            is_intact = results or file == context.baseline.read(self.file)
            if not is_intact or not context.is_made_by_hand(self, self.file):
                raise
            data = file.data
        if data == file.data:
            return Effect(self.files)
        # A result with no name in it, such as `False`, is everywhere, and says nothing of upstream.
        if results and not self.repeats and self._result_has_a_name():
            raise ConflictError(repeats.result_and_match(self.file, file.data, results))
        context.check_base(self.file, self.base_sha256)
        warnings = tuple(
            f"{self.file}:{line}: `find` is read as an assignment, so the argument or parameter "
            "in this line is not edited; if you mean that, write out its call or narrow `inside`"
            for line in rewriter.unedited_entries(self, file.data)
        )
        return Effect(self.files, {self.file: file.with_data(data)}, warnings=warnings)

    def is_present(self, file: File, context: EditContext) -> bool | None:
        """True if its result is in the file, False if it applies, and None if neither."""
        try:
            return rewriter.is_present(self, file.data, self._neighbours(context))
        except ConflictError:
            return None

    def may_be_in(self, path: str, data: bytes) -> bool:
        if not self.code.strip():
            return True  # deleted code leaves nothing to find
        return bool(rewriter.result_lines(self, data, ()))

    def survives(self, history: FileHistory, context: EditContext) -> bool:
        if history.after is None or history.final is None:
            return False
        # Some results, such as a deletion, are never recognised, so compare the two answers.
        is_present = self.is_present(history.final, context)
        return bool(is_present) or is_present == self.is_present(history.after, context)

    def earlier_versions(self, path: str, data: bytes, edits: Sequence[Edit]) -> Iterator[bytes]:
        return undoing.earlier_versions(self, data, self._other_rewrites(edits))

    @property
    def has_parts(self) -> bool:
        return self.action is Action.ADD_IMPORT and "," in self.code

    def is_sure_to_count(self, data: bytes, edits: Sequence[Edit]) -> bool:
        return rewriter.is_sure_to_count(self, data, self._other_rewrites(edits))

    def needs_checks(self, path: str, before: bytes, *, is_alone: bool) -> bool:
        # These add no statement, and themselves refuse a keyword or a parameter that is there.
        return self.action not in (Action.ADD_ARGUMENT, Action.ADD_PARAMETER)

    def may_add(self, duplicate: Duplicate, path: str, before: bytes) -> bool:
        if self.action is Action.ADD_IMPORT:  # it leaves out the names that are imported in time
            return not duplicate.overrides
        if duplicate.first.kind is duplicate.second.kind is Kind.ASSIGNMENT:
            # Whoever quotes an assignment in `find` knows of it.
            quoted = ast.walk(parse_pattern(self.find or "").tree)
            targets = (node for node in quoted if isinstance(getattr(node, "ctx", None), ast.Store))
            return str(duplicate.first.label) in map(ast.unparse, targets)
        return False

    def repeated_entry(self, before: bytes) -> ast.expr | None:
        return rewriter.repeated_entry(self, before)

    def _neighbours(self, context: EditContext) -> list[Rewrite]:
        """The selection's other rewrites of the same file."""
        return self._other_rewrites(context.edits_by_file[self.file])

    def _other_rewrites(self, edits: Sequence[Edit]) -> list[Rewrite]:
        return [other for other in edits if other is not self and isinstance(other, Rewrite)]

    def _baseline_results(self, file: File, context: EditContext) -> list[int]:
        """The lines of its results in the file, unless this plan has put them there."""
        neighbours = self._neighbours(context)
        lines = rewriter.result_lines(self, file.data, neighbours)
        if not lines:
            return []
        original = context.baseline.read(self.file)
        if original == file:
            return lines
        if original and rewriter.result_lines(self, original.data, neighbours):
            return lines
        return []

    def _require_proof(self, file: File, context: EditContext) -> None:
        """Refuses a result that may be there by chance."""
        doubt = rewriter.doubt_about(self, file.data, self._neighbours(context))
        if doubt is None:
            return
        message = (
            f"`find` has no open match, and the new code at line {doubt.line} does not prove that "
            f"this change was made: it {doubt.reason}"
        )
        remedy = (
            "read that code; if upstream has the fix, add a `fixed_when` that shows it, and "
            "otherwise update `find` for this version"
        )
        if context.record.shows_change(self.file, context.baseline.read(self.file)):
            message += "; the file differs from RECORD, and by more than the selected edits"
            remedy = f"if a script has made this change, drop it from the script; or {remedy}"
        text = file.data.splitlines()[doubt.line - 1].decode(errors="replace")
        excerpt = f"{doubt.line:4} | {text[:160]}"
        problem = Problem(message, remedy, file=self.file, line=doubt.line, excerpt=excerpt)
        raise ConflictError(problem)

    def _result_has_a_name(self) -> bool:
        if self.action is not Action.REPLACE:
            return True  # the result of an addition holds its anchor
        clauses = nodes.all_clauses(parse_pattern(self.code).tree)
        return any(isinstance(word, str) for each in clauses for word in nodes.header_words(each))
