"""The actions that add to a call or a literal: `add_argument` and `add_item`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

from vllm_patchkit.edits.rewrite import brackets, lexical, nodes, scope
from vllm_patchkit.edits.rewrite.matching import Captures, Match, Matcher
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern, run_name
from vllm_patchkit.edits.rewrite.refusal import RefusalError, quote
from vllm_patchkit.edits.rewrite.source import Source, Splice
from vllm_patchkit.edits.rewrite.standing import Survey, lines_of
from vllm_patchkit.edits.rewrite.template import Template, fitted
from vllm_patchkit.model.patches import Action, Rewrite

CONTAINERS: dict[Action, tuple[type[ast.expr], ...]] = {
    Action.ADD_ARGUMENT: (ast.Call,),
    Action.ADD_ITEM: (ast.List, ast.Tuple, ast.Set, ast.Dict),
}


class Addition(NamedTuple):
    """The one argument or item that a rewrite adds."""

    pattern: Pattern
    node: Any
    frame: tuple[str, str]

    def is_in(self, entry: ast.AST, known: Captures) -> bool:
        return bool(Matcher(self.pattern).node(self.node, entry, known))

    def has_name_of(self, entry: ast.AST, known: Captures) -> bool:
        if isinstance(self.node, ast.keyword) and isinstance(entry, ast.keyword):
            return bool(Matcher(self.pattern).node(self.node.arg, entry.arg, known))
        if isinstance(self.node, nodes.Pair) and isinstance(entry, nodes.Pair) and entry.key:
            return bool(Matcher(self.pattern).node(self.node.key, entry.key, known))
        return False

    @property
    def spelt(self) -> str:
        return without_comma(self.pattern.spelt)


def without_comma(text: str) -> str:
    """An entry's code, less the comma and the comments around it."""
    found = list(lexical.code_tokens(text))
    return text[found[0].start() : found[-2 if found[-1][0] == "," else -1].end()]


def parse_addition(edit: Rewrite) -> Addition:
    is_argument = edit.action == Action.ADD_ARGUMENT
    frame = ("_(", "\n)") if is_argument else ("{", "\n}")
    pattern = parse_pattern(edit.code, *frame)
    whole = pattern.expression
    entries = nodes.fields(whole).get("elts", []) if whole else []
    if run_name(entries[0] if entries else None) or not _is_plain(whole):
        entries = []
    if is_argument and (len(entries) != 1 or not getattr(entries[0], "arg", None)):
        raise RefusalError("is not one keyword argument", "write `name=value`, one to an edit")
    if len(entries) != 1:
        raise RefusalError("is not one item", "write `item` or `key: value`, one to an edit")
    return Addition(pattern, entries[0], frame)


def _is_plain(whole: ast.expr | None) -> bool:
    """Whether the code stayed within the brackets that were put around it."""
    is_call = isinstance(whole, ast.Call) and isinstance(whole.func, ast.Name)
    return is_call or isinstance(whole, ast.Set | ast.Dict)


def container_of(node: Any) -> Any:
    """The call or literal itself, or the value of a statement such as `NAMES = [...]`."""
    return getattr(node, "value", None) if isinstance(node, ast.stmt) else node


def _without(node: Any, entries: Sequence[Any]) -> Any:
    lesser = copy(node)
    if isinstance(node, ast.stmt):
        lesser.value = _without(container_of(node), entries)
    elif isinstance(node, ast.Call):
        lesser.keywords = [keyword for keyword in node.keywords if keyword not in entries]
    elif isinstance(node, ast.Dict):
        values = [entry.value for entry in entries]
        lesser.keys = [k for k, v in zip(node.keys, node.values, strict=True) if v not in values]
        lesser.values = [value for value in node.values if value not in values]
    else:
        lesser.elts = [item for item in node.elts if item not in entries]
    return lesser


class _Judge:
    """Sorts calls or literals into anchors, results, and those with a clashing entry."""

    def __init__(self, edit: Rewrite, neighbours: Sequence[Rewrite]) -> None:
        find = parse_pattern(edit.find or "")
        self.wanted = find.expression or find.statements[0]
        self.addition = parse_addition(edit)
        self._matcher = Matcher(find)
        self._others = [parse_addition(n) for n in neighbours if n.action == edit.action]
        self.anchors: list[Match] = []
        self.results: list[Match] = []
        self.clashes: list[tuple[Any, bool]] = []

    def _ways(self, node: Any, entries: list[Any], own: list[Any]) -> Iterator[Captures]:
        """How `find` matches the node as it was before this edit, or before its neighbours too."""
        yield from self._matcher.node(self.wanted, _without(node, own) if own else node, {})
        if theirs := [e for e in entries if any(other.is_in(e, {}) for other in self._others)]:
            for start in reversed(range(len(theirs))):
                lesser = _without(node, own + theirs[start:])
                yield from self._matcher.node(self.wanted, lesser, {})

    def sort(self, node: Any) -> None:
        entries, addition = nodes.fields(container_of(node))["elts"], self.addition
        direct = next(self._ways(node, entries, []), None)
        is_unique = not isinstance(container_of(node), ast.List | ast.Tuple)
        for entry in reversed(entries):
            if not (addition.is_in(entry, {}) or addition.has_name_of(entry, {})):
                continue
            way = next(self._ways(node, entries, [entry]), direct if is_unique else None)
            if way is not None and addition.is_in(entry, way):
                return self.results.append(Match([node], way))
            if way is not None and addition.has_name_of(entry, way):
                return self.clashes.append((entry, direct is not None))
        return None if direct is None else self.anchors.append(Match([node], direct))


def survey(edit: Rewrite, source: Source, neighbours: Sequence[Rewrite]) -> Survey:
    judge = _Judge(edit, neighbours)
    kind = type(judge.wanted) if isinstance(judge.wanted, ast.stmt) else ast.expr
    for root in scope.require(source, edit.inside):
        for node in ast.walk(root):
            if isinstance(node, kind) and isinstance(container_of(node), CONTAINERS[edit.action]):
                judge.sort(node)
    added = _added_nodes(judge)
    anchors = [anchor for anchor in judge.anchors if anchor.nodes[0] not in added]
    for entry, is_direct in judge.clashes:
        if entry.value not in added and (is_direct or not (anchors or judge.results)):
            raise _clash(source, entry)
    return Survey(
        sorted(lines_of(anchors)),
        sorted(lines_of(judge.results)),
        lambda: [splice for a in anchors for splice in _add(source, judge.addition, a)],
    )


def _added_nodes(judge: _Judge) -> set[ast.AST]:
    """What the results were given: a call within the new argument is not another anchor."""
    return nodes.descendants(
        entry
        for result in judge.results
        for entry in nodes.fields(container_of(result.nodes[0]))["elts"]
        if judge.addition.is_in(entry, result.captures)
    )


def _clash(source: Source, entry: Any) -> RefusalError:
    name = str(entry.arg) if isinstance(entry, ast.keyword) else source.code(entry.key)
    message = f"{quote(name)} is already there, with the value {quote(source.code(entry.value))}"
    remedy = "use `replace` to change the value, or retire the patch if that value is right"
    return source.refusal(entry.value, message, remedy)


def _add(source: Source, addition: Addition, anchor: Match) -> list[Splice]:
    node = container_of(anchor.nodes[0])
    if isinstance(node, ast.Dict) != isinstance(addition.node, nodes.Pair):
        message = f"{quote(addition.pattern.text)} does not fit a {type(node).__name__.lower()}"
        raise source.refusal(node, message, "give a dict `key: value`, and the others one item")
    layout, bare = brackets.read(source, node), brackets.is_bare_tuple(source, node)
    template = Template(source, layout.start, anchor.captures)
    text, entries = template.fragment(addition.spelt, "", addition.frame), layout.entries
    if isinstance(node, ast.Tuple):
        text = fitted("_ = _, ", text, "") if bare else text + "," * (not entries)
        if len(entries) == 1 and entries[0].comma and not source.starts_line(entries[0].start):
            return [Splice(entries[0].comma, entries[0].comma, f" {text}")]
    if isinstance(node, ast.Call) and node.args and source.start(node.args[0]) < layout.start:
        start, end, _ = entries[0]  # A lone generator borrows the call's parentheses.
        return [Splice(start, start, "("), Splice(end, end, f"), {text}")]
    return brackets.insert(source, layout, _index(node), text, bare=bare)


def _index(node: ast.AST) -> int:
    """At the end, but before a call's last `**kwargs`."""
    entries = nodes.fields(node)["elts"]
    while entries and isinstance(entries[-1], ast.keyword) and entries[-1].arg is None:
        entries = entries[:-1]
    return len(entries)
