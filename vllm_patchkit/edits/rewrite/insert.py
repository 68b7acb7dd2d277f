"""The actions that add statements: `insert_before`, `insert_after` and `append`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial

from vllm_patchkit.edits.rewrite import lexical, margins, nodes, scope, statements
from vllm_patchkit.edits.rewrite.matching import Captures, Match, search, statements_at
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern, run_name
from vllm_patchkit.edits.rewrite.source import Source, Splice
from vllm_patchkit.edits.rewrite.standing import Survey, lines_of, single
from vllm_patchkit.edits.rewrite.template import Template
from vllm_patchkit.model.patches import Action, Rewrite

_ADDING = (Action.INSERT_BEFORE, Action.INSERT_AFTER, Action.APPEND, Action.ADD_IMPORT)


class _Side:
    """Looks along a block from a gap between two of its statements."""

    def __init__(self, neighbours: Sequence[Rewrite], *, forwards: bool) -> None:
        self._others = [parse_pattern(edit.code) for edit in neighbours if edit.action in _ADDING]
        self._forwards = forwards

    def result(
        self, code: Pattern, block: list[ast.stmt], gap: int, known: Captures
    ) -> Match | None:
        """The code, if only the code of neighbours stands between it and the gap."""
        gaps, seen = [gap], {gap}
        for at in gaps:
            if found := self._beside(code, block, at, known):
                return found
            skipped = filter(None, (self._beside(other, block, at, {}) for other in self._others))
            further = {at + len(m.nodes) * (1 if self._forwards else -1) for m in skipped}
            gaps += sorted(further - seen)
            seen |= further
        return None

    def _beside(
        self, code: Pattern, block: list[ast.stmt], gap: int, known: Captures
    ) -> Match | None:
        if self._forwards:
            return statements_at(code, block, gap, known)
        elastic = any(map(run_name, code.statements))
        for start in range(gap) if elastic else [gap - len(code.statements)]:
            found = statements_at(code, block, start, known) if start >= 0 else None
            if found and start + len(found.nodes) == gap:
                return found
        return None


def survey_beside(edit: Rewrite, source: Source, neighbours: Sequence[Rewrite]) -> Survey:
    code, after = parse_pattern(edit.code), edit.action == Action.INSERT_AFTER
    matches = search(parse_pattern(edit.find or ""), scope.require(source, edit.inside))
    side = _Side(neighbours, forwards=after)
    anchors, results, inserted = [], [], set[ast.AST]()
    for match in matches if after else reversed(matches):
        statement = _edge(source, match, after)
        block = source.block_of(statement)
        if statement in inserted:
            continue
        if found := side.result(code, block, block.index(statement) + after, match.captures):
            results.append(match)
            inserted |= nodes.descendants(found.nodes)
        else:
            anchors.append(match)
    edit_all = partial(_insert, source, edit.code, anchors, after)
    return Survey(sorted(lines_of(anchors)), sorted(lines_of(results)), edit_all)


def _edge(source: Source, match: Match, after: bool) -> ast.stmt:
    return source.statement_of(match.nodes[-1 if after else 0])


def _insert(source: Source, raw: str, anchors: list[Match], after: bool) -> list[Splice]:
    splices, code, blank_lines = [], parse_pattern(raw), margins.blank_lines(raw)
    for anchor in anchors:
        statement = _edge(source, anchor, after)
        template = Template(source, source.start(statement), anchor.captures)
        put = statements.insert_after if after else statements.insert_before
        splices += put(source, statement, partial(template.statements, code), *blank_lines)
    return splices


def survey_append(edit: Rewrite, source: Source, neighbours: Sequence[Rewrite]) -> Survey:
    code, owner = parse_pattern(edit.code), scope.require_one(source, edit.inside)
    present = _is_appended(code, owner.body, _Side(neighbours, forwards=False))
    if not present:
        _refuse_redefinition(source, code, owner.body)
    return single(present, lambda: _append(source, code, owner))


def _is_appended(code: Pattern, body: list[ast.stmt], side: _Side) -> bool:
    if side.result(code, body, len(body), {}):
        return True
    definitions = [node for node in code.statements if isinstance(node, nodes.Definition)]
    twins = [_twin(node, body) for node in definitions]
    if not definitions or None in twins:
        return False
    others = [code.source.code(node) for node in code.statements if node not in definitions]
    rest = [node for node in body if node not in twins]
    return not others or bool(side.result(Pattern("\n".join(others)), rest, len(rest), {}))


def _namesakes(new: nodes.Definition, body: list[ast.stmt]) -> list[nodes.Definition]:
    return [old for old in body if isinstance(old, nodes.Definition) and old.name == new.name]


def _twin(new: nodes.Definition, body: list[ast.stmt]) -> ast.stmt | None:
    return next((old for old in _namesakes(new, body) if nodes.same(old, new)), None)


def _extends(new: nodes.Definition) -> bool:
    """A property's setter, and a function named `_`, repeat a name on purpose."""
    roots = (d.value for d in new.decorator_list if isinstance(d, ast.Attribute))
    return new.name == "_" or any(getattr(root, "id", None) == new.name for root in roots)


def _refuse_redefinition(source: Source, code: Pattern, body: list[ast.stmt]) -> None:
    for new in (node for node in code.statements if isinstance(node, nodes.Definition)):
        for old in _namesakes(new, body):
            if _extends(new) and not nodes.same(old.decorator_list, new.decorator_list):
                continue
            how = "without the rest of `append`" if nodes.same(old, new) else "with another body"
            remedy = "use `replace` to change it, or append each statement in an edit of its own"
            raise source.refusal(old, f"`{old.name}` is already defined, {how}", remedy)


def _append(source: Source, code: Pattern, owner: scope.Scope) -> list[Splice]:
    render = partial(Template(source, len(source.text), {}).statements, code)
    if not owner.body:
        return [at_end_of_file(source, render(""))]
    last, is_module = owner.body[-1], isinstance(owner, ast.Module)
    apart = any(isinstance(node, nodes.Definition) for node in (last, code.statements[0]))
    blank_lines = (2 if is_module else 1) if apart else 0
    if is_module and lexical.comments(source.text[source.next_line(source.end(last)) :]):
        return [at_end_of_file(source, source.newline(0) * blank_lines + render(""))]
    render = partial(Template(source, source.end(last), {}).statements, code)
    return statements.insert_after(source, last, render, blank_lines)


def at_end_of_file(source: Source, text: str) -> Splice:
    end = len(source.text)
    newline = source.newline(end)
    return Splice(end, end, newline + text if source.lines[-1] else text + newline)
