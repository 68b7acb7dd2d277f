"""Guesses how a file read before a rewrite's result was put in, whoever put it in."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.source import Source, load
from vllm_patchkit.edits.python.tokens import comments_in
from vllm_patchkit.edits.rewrite import state
from vllm_patchkit.edits.rewrite.actions.replace import Replace
from vllm_patchkit.edits.rewrite.matching import Match
from vllm_patchkit.edits.rewrite.rule import RewriteRule
from vllm_patchkit.edits.rewrite.splices import spliced
from vllm_patchkit.edits.rewrite.validation import validate
from vllm_patchkit.runtime.errors import UsageError


def earlier_versions(
    edit: RewriteRule, data: bytes, neighbours: Sequence[RewriteRule]
) -> Iterator[bytes]:
    """The file with the edit undone, in each likely layout. It has none while the edit applies."""
    with suppress(RefusalError, UsageError, RecursionError, MemoryError):
        source = load(data)
        action = state.surveyed(edit, source, neighbours)
        if action.anchors:
            return
        if isinstance(action, Replace):
            yield from _with_old_code(edit, source, type(action))
            for unmarked in _without_markers(source, action.results):
                yield from _with_old_code(edit, load(unmarked), type(action))
            return
        for chosen in combinations(action.added, edit.count):
            for cuts in zip(*(_cuts(source, added) for added in chosen), strict=False):
                yield _without(source, cuts)


def _with_old_code(edit: RewriteRule, source: Source, kind: type[Replace]) -> Iterator[bytes]:
    """The file with `find` in place of each choice of `count` matches of the new code."""
    # Imported late, so that a run with no edit to make does not load libcst.
    from vllm_patchkit.edits.rewrite.cst.draft import splices_of

    reverse = replace(edit, find=edit.code, code=edit.find or "")
    validate(reverse)
    action = kind(reverse, source, ())
    matches = action.matches_of(action.find, scope.lookup(source, edit.inside))
    for chosen in combinations(matches, edit.count):
        action.anchors = list(chosen)
        yield spliced(source, splices_of(source, action.edit))


def _without_markers(source: Source, results: Sequence[Match]) -> Iterator[bytes]:
    """The file without a comment such as `# patched`, which scripts leave at a result."""
    for result in results:
        end = source.end(result.nodes[-1])
        rest = source.text[end : source.line_end(end)]
        for comment in comments_in(rest):
            code = rest[: comment.start].rstrip()
            yield _without(source, [range(end + len(code), end + len(rest))])
        statement = source.statement_of(result.clause)
        line = source.first_line(statement)
        for top in range(source.top_of_comments(statement), line):
            yield _without(source, [range(source.offset_of_line(top), source.offset_of_line(line))])


def _cuts(source: Source, added: Sequence[Any]) -> list[range]:
    """The stretches of text that these statements, or this entry, may have come with."""
    if isinstance(added[0], ast.stmt):
        cuts = _cuts_of_lines(source, source.first_line(added[0]), source.last_line(added[-1]))
        # A definition usually comes with the blank lines above it.
        if isinstance(added[0], nodes.Definition):
            cuts.sort(key=lambda cut: cut.start)
        return cuts
    parts = [added[0]]
    if isinstance(added[0], nodes.Pair):
        parts = [part for part in (added[0].key, added[0].value) if part]
    start, end = source.start(parts[0]), source.end(parts[-1])
    above = source.text[:start].rstrip()
    below = source.text[end:].lstrip()
    cuts = []
    if source.starts_line(start):
        cuts += _cuts_of_lines(source, parts[0].lineno, parts[-1].end_lineno)
    if above.endswith(","):
        cuts.append(range(len(above) - 1, end))
    if below.startswith(","):
        cuts.append(range(start, len(source.text) - len(below[1:].lstrip())))
    return cuts or [range(start, end)]


def _cuts_of_lines(source: Source, first: int, last: int) -> list[range]:
    """These lines, with any number of the comments and blank lines around them."""
    tops = [first]
    while tops[-1] > 1 and source.line_text(tops[-1] - 1).lstrip()[:1] in ("", "#"):
        tops.append(tops[-1] - 1)
    bottoms = [last]
    while bottoms[-1] < len(source.lines) and not source.line_text(bottoms[-1] + 1).strip():
        bottoms.append(bottoms[-1] + 1)
    ends = [source.next_line(source.offset_of_line(line)) for line in bottoms]
    return [range(source.offset_of_line(top), end) for top in tops for end in ends]


def _without(source: Source, cuts: Sequence[range]) -> bytes:
    text = source.text
    for cut in sorted(cuts, key=lambda cut: cut.start, reverse=True):
        text = text[: cut.start] + text[cut.stop :]
    return text.replace("\n", source.newline(1)).encode(source.encoding)
