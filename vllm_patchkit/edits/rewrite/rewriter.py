"""Runs a rewrite on the bytes of a file, and checks the result."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.compiling import compile_error
from vllm_patchkit.edits.python.dead_code import has_dead_code
from vllm_patchkit.edits.python.duplicates import has_overrides
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.source import Source, load, split_lines
from vllm_patchkit.edits.rewrite import entries, evidence, expected, state
from vllm_patchkit.edits.rewrite.actions import BaseAction
from vllm_patchkit.edits.rewrite.actions.replace import Replace
from vllm_patchkit.edits.rewrite.actions.replace_entry import ReplaceEntry
from vllm_patchkit.edits.rewrite.matching import search
from vllm_patchkit.edits.rewrite.narrowing import narrowed, narrowed_for_proof
from vllm_patchkit.edits.rewrite.pattern import parse_pattern
from vllm_patchkit.edits.rewrite.rule import Action, RewriteRule
from vllm_patchkit.edits.rewrite.splices import Splice, spliced
from vllm_patchkit.runtime.errors import ConflictError, Problem


def apply(edit: RewriteRule, data: bytes, neighbours: Sequence[RewriteRule] = ()) -> bytes:
    """The edited file, or `data` itself if the result is there. Raises ConflictError.

    `neighbours` are the other rewrites of that file.
    """
    with _as_conflict(edit.file):
        short = narrowed(edit, data, neighbours)
        if short != data:
            with suppress(RefusalError):  # the whole file gives the better message
                return _applied(edit, data, short, neighbours)
        return _applied(edit, data, data, neighbours)


def _applied(
    edit: RewriteRule, data: bytes, short: bytes, neighbours: Sequence[RewriteRule]
) -> bytes:
    """The edited file. The edit is made and checked on `short`, which has its line numbers."""
    source = load(short)
    action = state.surveyed(edit, source, neighbours)
    if state.is_present(action):
        return data
    splices = _splices(action)
    edited = spliced(source, splices)
    _require_compiles(edit, short, edited)
    after = load(edited)
    _require_as_expected(action, after)
    _require_no_anchors(state.surveyed(edit, after, neighbours))
    all_lines = split_lines(data.decode(source.encoding))
    return spliced(Source(all_lines, source.encoding, source.tree), splices)


def is_present(edit: RewriteRule, data: bytes, neighbours: Sequence[RewriteRule] = ()) -> bool:
    """True if the result is there, False if the edit applies; otherwise ConflictError."""
    with _as_conflict(edit.file):
        with suppress(RefusalError):  # the whole file gives the better message
            short = narrowed(edit, data, neighbours)
            return state.is_present(state.surveyed(edit, load(short), neighbours))
        return state.is_present(state.surveyed(edit, load(data), neighbours))


def result_lines(
    edit: RewriteRule, data: bytes, neighbours: Sequence[RewriteRule] = ()
) -> list[int]:
    """The lines on which the edit's result stands, whether or not `find` matches too."""
    try:
        action = state.surveyed(edit, load(narrowed(edit, data, neighbours)), neighbours)
    except RefusalError:
        return []
    return state.lines_of(action.source, action.results)


def doubt_about(
    edit: RewriteRule, data: bytes, neighbours: Sequence[RewriteRule] = ()
) -> evidence.Doubt | None:
    """Why the result of an edit that `is_present` may be chance, or None if it is proof."""
    with _as_conflict(edit.file):
        short = narrowed_for_proof(edit, data)
        return evidence.doubt_about(state.surveyed(edit, load(short), neighbours))


def is_sure_to_count(edit: RewriteRule, data: bytes, neighbours: Sequence[RewriteRule]) -> bool:
    """Whether the file has results of the edit, none of which may be overridden or dead."""
    try:
        source = load(narrowed_for_proof(edit, data))
        action = state.surveyed(edit, source, neighbours)
    except (RefusalError, RecursionError, MemoryError):
        return False
    if action.anchors or not action.results:
        return False
    # Undoing takes away only what was added or matched, so a new duplicate must be in that code.
    code = nodes.descendants(chain(*action.added or [each.nodes for each in action.results]))
    for result in action.results:
        code.update(nodes.header_nodes(result.clause), source.ancestors(result.clause))
    return not has_overrides(source, code) and not has_dead_code(source)


def repeated_entry(edit: RewriteRule, data: bytes) -> ast.expr | None:
    """An argument, base or item of the file that a `replace` which applies would add once more."""
    if edit.action is not Action.REPLACE or "$$$" not in edit.code:
        return None
    action = Replace(edit, load(narrowed(edit, data, ())), ())
    action.survey()
    return action.repeated_entry()


def contains(data: bytes, file: str, find: str, inside: str | None) -> bool:
    """Whether the pattern matches."""
    return count_matches(data, file, find, inside) > 0


def count_matches(data: bytes, file: str, find: str, inside: str | None) -> int:
    """How often the pattern matches. A missing scope holds nothing."""
    with _as_conflict(file):
        scopes = scope.lookup(load(data), inside)
        if found := search(parse_pattern(find), scopes):
            return len(found)
        entry = entries.entry_in(find)
        if entry is None or not entries.may_mean_entry(find, scopes):
            return 0
        # A probe for a new field must not take any method's parameter for it.
        found = entries.search_entries(find, scopes)
        return sum(entry.annotation is None or match.clause in scopes for match in found)


def unedited_entries(edit: RewriteRule, data: bytes) -> list[int]:
    """The lines of the arguments and parameters that `find` matches besides an assignment."""
    if not ReplaceEntry.can_make(edit, ()):
        return []
    action = state.surveyed(edit, load(narrowed(edit, data, ())), ())
    if isinstance(action, ReplaceEntry):
        return []
    found = entries.search_entries(edit.find or "", scope.lookup(action.source, edit.inside))
    return state.lines_of(action.source, found)


@contextmanager
def _as_conflict(file: str) -> Iterator[None]:
    """Turns the engine's refusals into conflicts in that file."""
    try:
        yield
    except RefusalError as e:
        problem = Problem(e.message, e.remedy, file=file, line=e.line, excerpt=e.excerpt)
        raise ConflictError(problem) from None
    except (RecursionError, MemoryError):
        message = "the file is nested too deeply for Python to parse"
        raise ConflictError(Problem(message, "use a diff or an overlay", file=file)) from None


def _splices(action: BaseAction) -> list[Splice]:
    # Imported late, so that a run with no edit to make does not load libcst.
    from vllm_patchkit.edits.rewrite.cst.draft import splices_of

    return splices_of(action.source, action.edit)


def _require_compiles(edit: RewriteRule, data: bytes, edited: bytes) -> None:
    error = compile_error(edited)
    if error is None:
        return
    if earlier := compile_error(data):
        raise _compile_refusal(earlier, "the file does not compile", "reinstall the package")
    remedy = f"correct `{edit.action}` or `find`"
    raise _compile_refusal(error, "the edited file would not compile", remedy)


def _compile_refusal(error: Exception, message: str, remedy: str) -> RefusalError:
    line = getattr(error, "lineno", None)
    text = getattr(error, "text", None)
    excerpt = f"{line:4} | {text.rstrip()[:160]}" if line and text else None
    return RefusalError(f"{message}: {getattr(error, 'msg', error)}", remedy, line, excerpt)


def _require_as_expected(action: BaseAction, after: Source) -> None:
    """Refuses new text that does not parse as the old tree with just this change."""
    expectation = expected.Expectation(action.source)
    action.expect(expectation)
    if not expectation.is_met_by(after):
        lines = state.lines_of(action.source, action.anchors)
        message = "the edited code would not mean what the edit says"
        remedy = "write out the code in place of the captures, or use a diff"
        raise RefusalError(message, remedy, lines[0], action.source.excerpt(lines))


def _require_no_anchors(again: BaseAction) -> None:
    """Refuses an edit that has anchors in its own result."""
    if lines := state.lines_of(again.source, again.anchors):
        message = "the edit would apply a second time: `find` still matches after it"
        remedy = "write a longer `find`, which the edited code does not match"
        raise RefusalError(message, remedy, lines[0], again.source.excerpt(lines))
