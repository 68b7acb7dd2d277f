"""Decides from the anchors and the results whether a rewrite applies, is there, or conflicts."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.refusal import RefusalError, quote
from vllm_patchkit.edits.python.source import Source, load
from vllm_patchkit.edits.rewrite.actions import BaseAction, action_for
from vllm_patchkit.edits.rewrite.actions.replace_entry import ReplaceEntry
from vllm_patchkit.edits.rewrite.entries import search_entries
from vllm_patchkit.edits.rewrite.matching import Match
from vllm_patchkit.edits.rewrite.narrowing import narrowed
from vllm_patchkit.edits.rewrite.pattern import parse_pattern
from vllm_patchkit.edits.rewrite.rule import RewriteRule

_UPDATE_FIND = "update `find` for this version; if upstream has the fix, add a `fixed_when`"


def surveyed(edit: RewriteRule, source: Source, neighbours: Sequence[RewriteRule]) -> BaseAction:
    """The edit's action on this source, with its anchors and results found."""
    action = action_for(edit.action)(edit, source, neighbours)
    try:
        action.survey()
    except RefusalError:
        if action.has_find and not scope.lookup(source, edit.inside):
            _refuse_if_moved(action, f"`inside` names `{edit.inside}`, which is not defined")
        raise
    if action.anchors or action.results:
        return action
    if ReplaceEntry.can_make(edit, scope.lookup(source, edit.inside)):
        as_entry = ReplaceEntry(edit, source, neighbours)
        as_entry.survey()
        if as_entry.anchors or as_entry.results:
            return as_entry
    return action


def is_present(action: BaseAction) -> bool:
    """True if the result is there, and False if the edit applies. Anything else is refused."""
    count = action.rewrite.count
    if len(action.anchors) == count:
        return False
    if action.anchors:
        raise _miscount(action)
    if len(action.results) == count:
        return True
    _refuse_if_moved(action, _not_found(action.rewrite))
    if action.results:
        raise _look_alikes(action)
    _refuse_if_entry(action.rewrite, action.source)
    raise _absent(action.rewrite, action.source)


def lines_of(source: Source, matches: Sequence[Match]) -> list[int]:
    """The lines on which the matches start, in order."""
    lines = []
    for match in matches:
        if match.clause is source.tree:
            lines.append(1)
        else:
            lines.append(match.nodes[0].lineno)
    return sorted(lines)


def _where(edit: RewriteRule) -> str:
    return f" inside `{edit.inside.strip()}`" if edit.inside else ""


def _not_found(edit: RewriteRule) -> str:
    return f"{quote(edit.find or '')} is not found{_where(edit)}"


def _places(lines: Sequence[int]) -> str:
    """Words such as "2 times (lines 4, 9)"."""
    listed = ", ".join(map(str, lines[:12]))
    if len(lines) > 12:
        listed += ", ..."
    if len(lines) == 1:
        return f"once (line {listed})"
    return f"{len(lines)} times (lines {listed})"


def _miscount(action: BaseAction) -> RefusalError:
    """The error for anchors that are more or fewer than `count`."""
    edit = action.rewrite
    anchors = lines_of(action.source, action.anchors)
    results = lines_of(action.source, action.results)
    message = f"{quote(edit.find or '')} matches {_places(anchors)}{_where(edit)}"
    if results:
        message += f" and its result stands {_places(results)}"
    message += f", but `count` is {edit.count}"
    found = len(anchors)
    if found > edit.count:
        remedy = f"narrow the edit with `inside` or a longer `find`, or set `count = {found}`"
    else:
        remedy = "compare these lines with the patch, and correct `find` or `count`"
    return RefusalError(message, remedy, anchors[0], action.source.excerpt(anchors + results))


def _look_alikes(action: BaseAction) -> RefusalError:
    """The error for no anchor and the wrong number of results.

    Another `count` would make them pass for the fix, so that is never the advice.
    """
    lines = lines_of(action.source, action.results)
    message = (
        f"{_not_found(action.rewrite)}; code like its result stands {_places(lines)}, "
        "which does not show that the change was made"
    )
    remedy = f"read what became of the code that `find` matched, and {_UPDATE_FIND}"
    return RefusalError(message, remedy, lines[0], action.source.excerpt(lines))


def _refuse_if_moved(action: BaseAction, message: str) -> None:
    """Refuses, naming the new place, if the anchors now stand in just one other definition."""
    edit = action.rewrite
    source = action.source
    if edit.inside is None:
        return
    unscoped = replace(edit, inside=None)
    source = load(
        narrowed(unscoped, "".join(source.lines).encode(source.encoding), action.neighbours)
    )
    anywhere = type(action)(unscoped, source, action.neighbours)
    try:
        anywhere.survey()
    except RefusalError:
        return
    paths = {scope.enclosing(source, anchor.clause) for anchor in anywhere.anchors}
    if len(anywhere.anchors) != edit.count or len(paths) != 1:
        return
    (path,) = paths
    lines = lines_of(source, anywhere.anchors)
    if path:
        place = f"in `{path}`"
        advice = f'write `inside = "{path}"`'
    else:
        place = "at the top level"
        advice = "remove `inside`"
    message += f", but `find` matches {_places(lines)} {place}"
    remedy = f"if the code has moved there, {advice}; otherwise {_UPDATE_FIND}"
    raise RefusalError(message, remedy, lines[0], source.excerpt(lines))


def _refuse_if_entry(edit: RewriteRule, source: Source) -> None:
    """Refuses, saying what to write, if `find` is an entry that this edit cannot take as one."""
    found = search_entries(edit.find or "", scope.lookup(source, edit.inside))
    if not found:
        return
    lines = lines_of(source, found)
    message = f"{_not_found(edit)} as a statement, but {_places(lines)} as an argument or parameter"
    remedy = (
        "if you mean that, spell both as `name=value` or `name: type = value`, use `replace`, keep "
        "the name, and name the function in `inside`; or write out the call, as in "
        f"`f($$$, name=value, $$$)`; otherwise {_UPDATE_FIND}"
    )
    raise RefusalError(message, remedy, lines[0], source.excerpt(lines))


def _absent(edit: RewriteRule, source: Source) -> RefusalError:
    """The error for no anchor and no result."""
    line = _nearest_line(edit, source)
    if line is None:
        return RefusalError(_not_found(edit), _UPDATE_FIND)
    message = f"{_not_found(edit)}; the nearest code is at line {line}"
    return RefusalError(message, _UPDATE_FIND, line, source.excerpt(range(line - 1, line + 4)))


def _nearest_line(edit: RewriteRule, source: Source) -> int | None:
    """The line of the scope that has most in common with the start of `find`."""
    first_line = parse_pattern(edit.find or "").text.partition("\n")[0]
    wanted = _trigrams(re.sub(r"\$+\w*", "", first_line))
    lines: set[int] = set()
    for root in scope.lookup(source, edit.inside):
        for clause in nodes.all_clauses(root):
            code = [n for n in nodes.header_nodes(clause) if isinstance(n, ast.stmt | ast.expr)]
            lines.update(node.lineno for node in code)

    def similarity(line: int) -> float:
        # What a line has besides counts a quarter, since a capture may stand for it.
        found = _trigrams(source.line_text(line))
        return len(wanted & found) / (len(wanted) + len(found - wanted) / 4 + 1)

    return max(sorted(lines), key=similarity, default=None)


def _trigrams(text: str) -> set[str]:
    packed = "^" + "".join(text[:300].split())
    return {packed[start : start + 3] for start in range(len(packed))}
