"""Runs a rewrite on a file's bytes, and proves the outcome before it is returned."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vllm_patchkit.edits.compiling import compile_error
from vllm_patchkit.edits.rewrite import (
    add_entry,
    add_import,
    add_parameter,
    insert,
    replace,
    scope,
    standing,
)
from vllm_patchkit.edits.rewrite.matching import search
from vllm_patchkit.edits.rewrite.pattern import parse_pattern
from vllm_patchkit.edits.rewrite.refusal import RefusalError
from vllm_patchkit.edits.rewrite.source import load
from vllm_patchkit.model.patches import Action, Rewrite
from vllm_patchkit.runtime.errors import ConflictError, Problem

_SURVEYS = {
    Action.REPLACE: replace.survey,
    Action.INSERT_BEFORE: insert.survey_beside,
    Action.INSERT_AFTER: insert.survey_beside,
    Action.APPEND: insert.survey_append,
    Action.ADD_ARGUMENT: add_entry.survey,
    Action.ADD_ITEM: add_entry.survey,
    Action.ADD_PARAMETER: add_parameter.survey,
    Action.ADD_IMPORT: add_import.survey,
}


@contextmanager
def _as_conflict(file: str) -> Iterator[None]:
    try:
        yield
    except RefusalError as e:
        problem = Problem(e.message, e.remedy, file=file, line=e.line, excerpt=e.excerpt)
        raise ConflictError(problem) from None
    except (RecursionError, MemoryError):
        message = "the file is nested too deeply for Python to parse"
        raise ConflictError(Problem(message, "use a diff or an overlay", file=file)) from None


def contains(source: bytes, file: str, find: str, inside: str | None) -> bool:
    """Whether the pattern matches. A missing scope holds nothing."""
    with _as_conflict(file):
        return bool(search(parse_pattern(find), scope.lookup(load(source), inside)))


def is_present(edit: Rewrite, source: bytes, neighbours: Sequence[Rewrite] = ()) -> bool:
    """True if the result is there, False if the edit applies; otherwise ConflictError."""
    with _as_conflict(edit.file):
        parsed = load(source)
        return standing.is_present(edit, parsed, _SURVEYS[edit.action](edit, parsed, neighbours))


def apply(edit: Rewrite, source: bytes, neighbours: Sequence[Rewrite] = ()) -> bytes:
    """The edited file, or `source` itself if the result is there. Raises ConflictError."""
    with _as_conflict(edit.file):
        parsed = load(source)
        survey = _SURVEYS[edit.action](edit, parsed, neighbours)
        if standing.is_present(edit, parsed, survey):
            return source
        edited = parsed.spliced(survey.splices())
        _require_compiles(edit, source, edited)
        _require_settled(edit, edited, neighbours)
        return edited


def draft(edit: Rewrite, source: bytes, neighbours: Sequence[Rewrite] = ()) -> bytes | None:
    """What `apply` would write, unproved and so much cheaper; None unless the edit applies."""
    with _as_conflict(edit.file):
        parsed = load(source)
        survey = _SURVEYS[edit.action](edit, parsed, neighbours)
        return parsed.spliced(survey.splices()) if len(survey.anchors) == edit.count else None


def _require_compiles(edit: Rewrite, source: bytes, edited: bytes) -> None:
    if (error := compile_error(edited)) is None:
        return
    message, remedy = "the edited file would not compile", f"correct `{edit.action}` or `find`"
    if earlier := compile_error(source):
        error, message, remedy = earlier, "the file does not compile", "reinstall the package"
    line, text = getattr(error, "lineno", None), getattr(error, "text", None)
    excerpt = f"{line:4} | {text.rstrip()[:160]}" if line and text else None
    raise RefusalError(f"{message}: {getattr(error, 'msg', error)}", remedy, line, excerpt)


def _require_settled(edit: Rewrite, edited: bytes, neighbours: Sequence[Rewrite]) -> None:
    parsed = load(edited)
    if lines := _SURVEYS[edit.action](edit, parsed, neighbours).anchors:
        message = "the edit would apply a second time: `find` still matches after it"
        remedy = "write a longer `find`, which the edited code does not match"
        raise RefusalError(message, remedy, lines[0], parsed.excerpt(lines))
