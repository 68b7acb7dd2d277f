"""Decides from the anchors and the results whether a rewrite applies, is there, or conflicts."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vllm_patchkit.edits.rewrite import lexical, scope
from vllm_patchkit.edits.rewrite.matching import Match
from vllm_patchkit.edits.rewrite.refusal import RefusalError, quote
from vllm_patchkit.edits.rewrite.source import Source, Splice
from vllm_patchkit.model.patches import Rewrite


class Survey(NamedTuple):
    """What an action found. `splices` makes the edit; nothing else may need libcst."""

    anchors: Sequence[int]
    results: Sequence[int]
    splices: Callable[[], list[Splice]]


def lines_of(matches: Sequence[Match]) -> list[int]:
    return [match.line for match in matches]


def single(present: bool, splices: Callable[[], list[Splice]]) -> Survey:
    """The survey of an action without `find`, which has exactly one place."""
    return Survey([], [1], splices) if present else Survey([1], [], splices)


def is_present(edit: Rewrite, source: Source, survey: Survey) -> bool:
    if len(survey.anchors) == edit.count:
        return False
    if not survey.anchors and len(survey.results) == edit.count:
        return True
    if survey.anchors or survey.results:
        raise _miscount(edit, source, survey)
    raise _absent(edit, source)


def _subject(edit: Rewrite) -> tuple[str, str]:
    return quote(edit.find or ""), f" inside `{edit.inside.strip()}`" if edit.inside else ""


def _places(lines: Sequence[int]) -> str:
    listed = ", ".join(map(str, lines[:12])) + (", ..." if len(lines) > 12 else "")
    return f"once (line {listed})" if len(lines) == 1 else f"{len(lines)} times (lines {listed})"


def _miscount(edit: Rewrite, source: Source, survey: Survey) -> RefusalError:
    find, where = _subject(edit)
    found = f"matches {_places(survey.anchors)}" if survey.anchors else "has no match left to edit"
    done = f" and its result stands {_places(survey.results)}" if survey.results else ""
    message = f"{find} {found}{where}{done}, but `count` is {edit.count}"
    lines = [*survey.anchors, *survey.results]
    remedy = f"narrow the edit with `inside` or a longer `find`, or set `count = {len(lines)}`"
    if len(lines) <= edit.count:
        remedy = "compare these lines with the patch, and correct `find` or `count`"
    return RefusalError(message, remedy, lines[0], source.excerpt(lines))


def _absent(edit: Rewrite, source: Source) -> RefusalError:
    find, where = _subject(edit)
    message = f"{find} is not found{where}"
    remedy = "update `find` for this version; if upstream has the fix, add a `fixed_when`"
    line = _nearest_line(edit, source)
    if line is None:
        return RefusalError(message, remedy)
    excerpt = source.excerpt(range(line - 1, line + 4))
    return RefusalError(f"{message}; the nearest code is at line {line}", remedy, line, excerpt)


def _nearest_line(edit: Rewrite, source: Source) -> int | None:
    """The line of the scope that has most in common with the start of `find`."""
    wanted = _trigrams(re.sub(r"\$+\w*", "", lexical.clean(edit.find or "").split("\n")[0]))
    roots = scope.lookup(source, edit.inside)
    code = (n for root in roots for n in ast.walk(root) if isinstance(n, ast.stmt | ast.expr))

    def likeness(line: int) -> float:
        found = _trigrams(source.lines[line - 1])
        return len(wanted & found) / (len(wanted) + len(found - wanted) / 4 + 1)

    return max(sorted({node.lineno for node in code}), key=likeness, default=None)


def _trigrams(text: str) -> set[str]:
    packed = "^" + "".join(text[:300].split())
    return {packed[start : start + 3] for start in range(len(packed))}
