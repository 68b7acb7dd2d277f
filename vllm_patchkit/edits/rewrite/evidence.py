"""Decides whether a rewrite that has no open match was really made, or only looks so by chance.

`fixed` tells a user to delete a patch. But `return False` stands in many functions, so finding it
does not show that upstream has replaced the anchor with it. A result is proof only if it is
*distinctive*: it keeps a name of the anchor that says where it stands, or it is too long to be
there by chance. docs/rewrites.md has the main rules.

The result of an addition holds its anchor, and is in doubt only if it may be the anchor's sibling.

Throughout, `find` is the pattern of the old code, or *anchor*, and `code` that of the new. `others`
are the nodes of the searched scopes outside the results: what the anchor may have become instead.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.source import Source
from vllm_patchkit.edits.rewrite import entries
from vllm_patchkit.edits.rewrite.actions import BaseAction
from vllm_patchkit.edits.rewrite.actions.add_item import container_of, entries_of
from vllm_patchkit.edits.rewrite.actions.replace_entry import ReplaceEntry
from vllm_patchkit.edits.rewrite.matching import Match, Matcher, search
from vllm_patchkit.edits.rewrite.pattern import Pattern, is_capture, parse_pattern, run_name
from vllm_patchkit.edits.rewrite.rule import Action

_MIN_WORDS_OF_LONG_RESULT = 10  # a word is a name or a constant
_CHARACTERS_OF_A_WORD = 40  # a long string counts as several words
_LOOK_ALIKE_SHARE = 0.8  # of the words that the anchor and the result have in common
_SHORTEST_NAME_PART = 4  # `Linear` is a part of `RowLinear`; `to` is no part of `tolist`
_USUAL_DEFAULTS = ("None", "True", "False", "0", "1", "-1", "0.0", "1.0", "''", "()", "[]", "{}")
_IGNORED_NAMES = ("self", "cls", "_")


class Doubt(NamedTuple):
    """Why a result is no proof. `line` is where it stands, and `reason` completes "it ..."."""

    line: int
    reason: str


class _Mention(NamedTuple):
    """A name in one role: "assigns" (by any means), "calls", "passes" (as a keyword) or "reads"."""

    role: str
    name: str


def doubt_about(action: BaseAction) -> Doubt | None:
    """Why the results of this surveyed action prove nothing, or None if they are proof."""
    edit, results = action.rewrite, action.results
    if not action.has_find or not results:
        return None
    scopes = scope.lookup(action.source, edit.inside)
    if edit.repeats and not _repeats_its_code(action, scopes):
        return Doubt(results[0].line, "may have been there all along, as the edit has `repeats`")
    if isinstance(action, ReplaceEntry):
        return _doubt_about_entry(action, scopes)
    if ReplaceEntry.can_make(edit, ()):
        for entry in entries.search_entries(edit.find or "", scopes):
            if entry.nodes[0] not in nodes.descendants(chain(*(each.nodes for each in results))):
                return Doubt(
                    results[0].line, f"is an assignment, and `find` may mean line {entry.line}"
                )
    others = _other_nodes(action, scopes)
    for result in results:
        if renamed := _renamed_sibling(action, result, others):
            return Doubt(result.line, _look_alike_reason(renamed))
    if edit.action is Action.REPLACE:
        return _doubt_about_replacement(action, scopes, others)
    return None


def _doubt_about_replacement(
    action: BaseAction, scopes: Sequence[ast.AST], others: list[ast.AST]
) -> Doubt | None:
    """Why the results of a `replace`, which need not hold its anchor, prove nothing."""
    results, module = action.results, action.source.tree
    find = parse_pattern(action.rewrite.find or "")
    code = parse_pattern(action.rewrite.code)
    for result in results:
        if reason := _why_it_may_be_a_default(find, code, result, scopes, module):
            return Doubt(result.line, reason)
        if _sets_a_constant_in_one_branch(result, action.source):
            return Doubt(result.line, "is in one of two branches, which need not be that of `find`")
    if left := _undeleted(find, code, others):
        return Doubt(results[0].line, f"does not show that line {left.lineno} was deleted")
    if reason := _why_it_is_not_distinctive(find, code, results[0], others):
        return Doubt(results[0].line, reason)
    return None


def _doubt_about_entry(action: ReplaceEntry, scopes: Sequence[ast.AST]) -> Doubt | None:
    """Why a keyword argument or a parameter, which names no call or function, proves nothing."""
    line = action.results[0].line
    old = entries.entry_in(action.find.text)
    assert old
    results = {result.nodes[0] for result in action.results}
    for moved in entries.search_entries(action.find.text, [action.source.tree]):
        if moved.nodes[0] not in results:
            return Doubt(line, f"may be other code, since `find` matches line {moved.line}")

    holders = [node for node in _walk(scopes) if isinstance(node, ast.Call | nodes.Function)]
    own = [node for node in holders if results & set(_entry_nodes(node))]
    callees = {_dotted(node.func) for node in own if isinstance(node, ast.Call)}
    functions = {_function_around(node, action.source) for node in own}
    for node in holders:
        if node in own:
            continue
        is_sibling = isinstance(node, ast.Call) and _dotted(node.func) in callees
        if is_sibling or _function_around(node, action.source) not in functions:
            return Doubt(line, f"does not say whose it is, and `find` may mean line {node.lineno}")

    is_keyword = isinstance(action.results[0].nodes[0], ast.keyword)
    in_results = nodes.descendants(results)
    for other in _walk(scopes):
        if other in in_results or not isinstance(other, ast.keyword | ast.arg | ast.expr):
            continue
        # A function that hands its parameter on, as `timeout=timeout`, is no reason for doubt.
        is_handed_on = isinstance(other, ast.keyword) and _dotted(other.value) == old.name
        if getattr(other, "arg", None) == old.name and (is_keyword or not is_handed_on):
            return Doubt(line, f"keeps `{old.name}`, but line {other.lineno} has that too")
        if is_keyword and nodes.same(other, old.value):
            return Doubt(line, f"may be other code, since the old value is at line {other.lineno}")
    return None


def _entry_nodes(holder: ast.Call | nodes.Function) -> Sequence[ast.AST | None]:
    """The nodes of a call's keyword arguments, or of a function's parameters."""
    if isinstance(holder, ast.Call):
        return holder.keywords
    return [parameter.key for parameter in nodes.parameters(holder.args)]


def _function_around(node: ast.AST, source: Source) -> ast.AST:
    """The innermost function that is or holds the node, or else the module."""
    while node is not source.tree and not isinstance(node, nodes.Function):
        node = source.parents[node]
    return node


def _repeats_its_code(action: BaseAction, scopes: Sequence[ast.AST]) -> bool:
    """Whether the scope has an insertion's code elsewhere too, which explains its `repeats`."""
    if not action.adds_statements:
        return False
    found = search(parse_pattern(action.rewrite.code), scopes, as_statements=True)
    return len(found) > len(action.results)


def _undeleted(find: Pattern, code: Pattern, others: list[ast.AST]) -> ast.stmt | None:
    """A statement that the edit deletes from the start or the end of `find`, if it is still there.

    The new code matches with or without such a statement beside it.
    """
    old, new = find.statements, code.statements
    deleted = []
    # An end is deleted if the new code has one of the other old statements at that end.
    for edge, rest in ((0, old[1:]), (-1, old[:-1])):
        if not nodes.same(old[edge], new[edge]) and any(nodes.same(new[edge], s) for s in rest):
            deleted.append(old[edge])
    matcher = Matcher(find)
    for node in others:
        if isinstance(node, ast.stmt) and any(matcher.node(each, node, {}) for each in deleted):
            return node
    return None


def _look_alike_reason(node: ast.stmt | ast.expr) -> str:
    return f"has a look-alike at line {node.lineno}, which may be what became of `find`"


def _renamed_sibling(action: BaseAction, result: Match, others: list[ast.AST]) -> ast.expr | None:
    """A call or a literal so like the result's that it may be the anchor, under a new name.

    There is none if `find` assigns to a name which the scope assigns nowhere else.
    """
    find = parse_pattern(action.rewrite.find or "")
    wanted, found = container_of(find.statements[0]), container_of(result.nodes[0])
    if len(find.statements) > 1 or type(wanted) is not type(found):
        return None
    if not isinstance(found, ast.Call | ast.List | ast.Tuple | ast.Set | ast.Dict):
        return None
    targets = {each for each in _mentions(_walk(find.statements)) if each.role == "assigns"}
    if targets - _mentions(others).keys():
        return None
    for node in others:
        if not isinstance(node, ast.expr) or type(node) is not type(found):
            continue
        has_the_change = not action.adds_statements and _entries(found) <= _entries(node)
        if not has_the_change and _is_like(node, found, action.source):
            return node
    return None


def _is_like(other: ast.expr, result: ast.expr, source: Source) -> bool:
    """Whether they have like names, or one target, or much the same entries and the same use."""
    if isinstance(other, ast.Call) and isinstance(result, ast.Call):
        if _dotted(other.func) == _dotted(result.func):
            return False  # `find` tells the two apart by their arguments
        names = [_dotted(call.func).rpartition(".")[2].lower() for call in (other, result)]
        shorter, longer = sorted(names, key=len)
        if len(shorter) >= _SHORTEST_NAME_PART and shorter in longer:
            return True
    targets = [getattr(source.parents[each], "targets", None) for each in (other, result)]
    if targets[0] and nodes.same(*targets):
        return True
    theirs, ours = _entries(other), _entries(result)
    shares_two_thirds = bool(theirs) and 3 * len(theirs & ours) >= 2 * len(theirs)
    if not shares_two_thirds or len(ours - theirs) > 1:
        return False
    return type(source.parents[other]) is type(source.parents[result])


def _entries(container: ast.expr) -> set[object]:
    """The arguments or items, in a form to compare."""
    return set(map(nodes.fingerprint, entries_of(container)))


def _why_it_is_not_distinctive(
    find: Pattern, code: Pattern, result: Match, others: list[ast.AST]
) -> str | None:
    """Why neither a kept name nor its length makes the result distinctive; None if one does."""
    replaced = _replaced_parts(find, code)
    locating = _locating_statements(find, code)
    leftovers = nodes.descendants(new for old, new in replaced if _is_part_of(new, old))
    reason = _why_no_name_places_it(find, locating, others, leftovers)
    reason = reason or _why_the_old_value_remains(replaced, others)
    is_long = _words(locating).total() >= _MIN_WORDS_OF_LONG_RESULT
    if reason is None or not is_long:
        return reason
    # A long result is not there by chance, unless other code is much like it.
    if similar := _look_alike(find, code, result, others):
        return _look_alike_reason(similar)
    return None


def _other_nodes(action: BaseAction, scopes: Sequence[ast.AST]) -> list[ast.AST]:
    """The nodes outside the results that may be what became of the anchor."""
    edit = action.rewrite
    find = parse_pattern(edit.find or "")
    others = _walk(scopes)
    if edit.inside and edit.action is Action.REPLACE and not _assigns_only_locals(find):
        # The anchor may have moved to another function, where a local would be another variable.
        for moved in search(find, [action.source.tree]):
            others += _walk(moved.nodes)
    in_results = nodes.descendants(chain(*(each.nodes for each in action.results), *action.added))
    return [node for node in others if node not in in_results]


def _walk(roots: Iterable[ast.AST]) -> list[ast.AST]:
    """The roots and all nodes within them, in a fixed order, so that messages do not vary."""
    return [node for root in roots for node in nodes.walk(root)]


def _new_statements(find: Pattern, code: Pattern) -> list[ast.stmt]:
    """The statements of the new code, at any depth, that `find` does not have."""
    old = [node for node in nodes.descendants(find.statements) if isinstance(node, ast.stmt)]
    new = [node for node in _walk(code.statements) if isinstance(node, ast.stmt)]
    return [node for node in new if not any(nodes.same(node, other) for other in old)]


def _locating_statements(find: Pattern, code: Pattern) -> list[ast.stmt]:
    """The statements of the new code that can say where the change stands.

    Where a change follows a run, what is above the run says nothing of it: in a `def` with
    `$$$BODY` and then `return True`, the run may hold what became of the old `return`.
    """
    new = _new_statements(find, code)
    blocks = [code.statements]
    for node in nodes.descendants(code.statements):
        blocks += nodes.blocks(node)
    after_runs: list[ast.stmt] = []
    for block in blocks:
        for index in range(1, len(block)):
            if run_name(block[index - 1]) and block[index] in new:
                after_runs += block[index:]
    return after_runs or code.statements


def _why_it_may_be_a_default(
    find: Pattern, code: Pattern, result: Match, scopes: Sequence[ast.AST], module: ast.Module
) -> str | None:
    """Why a new value such as `None` may be a mere default, with the real value elsewhere.

    Upstream often turns `x = a if c else None` into `x = None` and a later `x = a`. That first
    statement looks just like the patch's own change, even with its neighbours.
    """
    keyword = _keyword_turned_default(find, code)
    if keyword and _is_alone_in_a_branch(result, scopes):
        return f"passes `{keyword}` in one branch, which need not be that of `find`"
    in_anchor = _mentions(nodes.descendants(find.statements))
    for statement in _new_statements(find, code):
        target = _target_of_default(statement)
        if target is None:
            continue
        name = _dotted(target)
        if _Mention("assigns", name) not in in_anchor:
            continue
        if _is_alone_in_a_branch(result, scopes):
            return f"sets `{name}` in one branch, which need not be that of `find`"
        written = _assignments_like(target, code.statements)
        if isinstance(target, ast.Attribute):  # Any code that has the object can set it.
            found = _assignments_like(target, [module])
        else:
            found = [line for line in _assignments_like(target, scopes) if line >= result.line]
        if len(found) > len(written):  # the file assigns it more often than the new code does
            lines = ", ".join(map(str, found))
            return f"may only be a default, since lines {lines} all assign `{name}`"
    return None


def _sets_a_constant_in_one_branch(result: Match, source: Source) -> bool:
    """Whether the result is one `NAME = constant` directly under an `if` that has an `else`."""
    match result.nodes:
        case [ast.Assign(value=ast.Constant()) as statement]:
            owner = source.owner(statement)
            return isinstance(owner, ast.If) and bool(owner.orelse)
    return False


def _target_of_default(statement: ast.stmt) -> ast.expr | None:
    """What the statement assigns to, if it assigns one of the usual defaults."""
    match statement:
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            if ast.unparse(value) in _USUAL_DEFAULTS:
                return target
    return None


def _keyword_turned_default(find: Pattern, code: Pattern) -> str | None:
    """A keyword of `find` that the new code passes with one of the usual defaults instead."""
    old = [node for node in nodes.descendants(find.statements) if isinstance(node, ast.keyword)]
    for node in _walk(code.statements):
        if isinstance(node, ast.keyword) and ast.unparse(node.value) in _USUAL_DEFAULTS:
            same_name = [other for other in old if other.arg == node.arg]
            if same_name and not any(nodes.same(node, other) for other in same_name):
                return node.arg
    return None


def _is_alone_in_a_branch(result: Match, scopes: Sequence[ast.AST]) -> bool:
    """Whether the result is one simple statement or expression under an `if`, a loop or such."""
    [first, *rest] = result.nodes
    if rest or any(nodes.blocks(first)):
        return False
    for node in nodes.descendants(scopes):
        if isinstance(node, ast.Module | nodes.Definition):
            continue
        if any(first in nodes.descendants(block) for block in nodes.blocks(node)):
            return True
    return False


def _assignments_like(target: ast.expr, roots: Sequence[ast.AST]) -> list[int]:
    """The lines that assign this target; for an attribute, that attribute of any object."""
    lines = []
    for node in nodes.descendants(roots):
        if not isinstance(node, ast.expr) or not isinstance(getattr(node, "ctx", None), ast.Store):
            continue
        if isinstance(target, ast.Attribute) and isinstance(node, ast.Attribute):
            is_alike = node.attr == target.attr
        else:
            is_alike = _dotted(node) == _dotted(target)
        if is_alike:
            lines.append(node.lineno)
    return sorted(lines)


def _replaced_parts(find: Pattern, code: Pattern) -> list[tuple[ast.expr, ast.expr]]:
    """Each smallest expression that an edit of one statement replaces, with its new one."""
    if len(find.statements) != 1 or len(code.statements) != 1:
        return []
    replaced = []
    pending: list[tuple[ast.AST, ast.AST]] = [(find.statements[0], code.statements[0])]
    while pending:
        old, new = pending.pop()
        if nodes.same(old, new):
            continue
        old_children = list(ast.iter_child_nodes(old))
        new_children = list(ast.iter_child_nodes(new))
        if type(old) is type(new) and len(old_children) == len(new_children):
            pending += zip(old_children, new_children, strict=True)
        elif isinstance(old, ast.expr) and isinstance(new, ast.expr):
            replaced.append((old, new))
    return replaced


def _is_part_of(new: ast.expr, old: ast.expr) -> bool:
    """Whether the new expression stands within the old one, or is some of its clauses."""
    parts = new.values if isinstance(new, ast.BoolOp) else [new]
    return all(any(nodes.same(part, node) for node in ast.walk(old)) for part in parts)


def _why_the_old_value_remains(
    replaced: list[tuple[ast.expr, ast.expr]], others: list[ast.AST]
) -> str | None:
    """The reason for doubt if `others` still has a call or operation that the edit takes away."""
    for old, new in replaced:
        is_computed = isinstance(old, ast.Call | ast.BinOp | ast.BoolOp | ast.Compare | ast.IfExp)
        if is_computed and not _is_part_of(old, new):
            for node in others:
                if isinstance(node, ast.expr) and nodes.same(node, old):
                    return f"may be other code, since the old value is at line {node.lineno}"
    return None


def _why_no_name_places_it(
    find: Pattern, code: list[ast.stmt], others: list[ast.AST], leftovers: set[ast.AST]
) -> str | None:
    """Why no name that `code` keeps of the anchor says where it stands; None if one does.

    A name says so if `others` does not have it in the same role. `leftovers` are what the edit
    leaves of a larger expression: their names say what the result is, and not where it stands.
    """
    in_code = nodes.descendants(code)
    elsewhere = _mentions(others)
    kept = _mentions(nodes.descendants(find.statements)).keys() & _mentions(in_code).keys()
    usable = _mentions(in_code - _in_repeated_assignments(code, elsewhere) - leftovers)
    if any(mention in usable and mention not in elsewhere for mention in kept):
        return None
    if shared := kept & elsewhere.keys():
        first = min(shared)
        return f"keeps `{first.name}`, but line {elsewhere[first]} {first.role} that too"
    return "is short, and keeps no name of `find` that says where it stands"


def _in_repeated_assignments(code: list[ast.stmt], elsewhere: dict[_Mention, int]) -> set[ast.AST]:
    """The nodes of each assignment whose target is assigned elsewhere too.

    Nothing in such an assignment shows which of the two places it is.
    """
    found: set[ast.AST] = set()
    for node in nodes.descendants(code):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            within = nodes.descendants([node])
            if any(each.role == "assigns" and each in elsewhere for each in _mentions(within)):
                found |= within
    return found


def _mentions(every_node: Iterable[ast.AST]) -> dict[_Mention, int]:
    """Each name that these nodes mention, with its first line. `a.b.c` is one name."""
    every_node = list(every_node)
    called = {node.func for node in every_node if isinstance(node, ast.Call)}
    owners = {node.value for node in every_node if isinstance(node, ast.Attribute)}
    lines: dict[_Mention, int] = {}
    for node in every_node:
        if node in owners:
            continue  # the `a.b` of `a.b.c`
        if mention := _mention(node, is_called=node in called):
            line = getattr(node, "lineno", 0)
            lines[mention] = min(line, lines.get(mention, line))
    return lines


def _mention(node: ast.AST, *, is_called: bool) -> _Mention | None:
    """The name that this very node mentions; None for a capture, and for any other node."""
    role = "reads"
    if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        if not isinstance(node.ctx, ast.Load):
            role = "assigns"
        elif is_called:
            role = "calls"
        elif isinstance(node, ast.Subscript):
            return None
        name = _dotted(node)
    elif isinstance(node, nodes.Definition):
        role, name = "assigns", node.name
    elif isinstance(node, ast.keyword):
        role, name = "passes", node.arg or ""
    elif isinstance(node, ast.ImportFrom):
        name = node.module or ""
    elif isinstance(node, ast.alias):
        role, name = "assigns", node.asname or node.name
    else:
        return None
    if not name or name in _IGNORED_NAMES or any(map(is_capture, name.split("."))):
        return None
    return _Mention(role, name)


def _dotted(node: ast.expr) -> str:
    """The name `a.b.c`. Of `f().c` it is `.c`, and of `a["k"]` it is `a['k']`."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        if is_capture(owner):
            owner = ""
        return f"{owner}.{node.attr}"
    if isinstance(node, ast.Subscript):
        owner = _dotted(node.value)
        if not owner or is_capture(owner):
            return ""
        key = repr(node.slice.value) if isinstance(node.slice, ast.Constant) else ""
        return f"{owner}[{key}]"
    return ""


def _assigns_only_locals(pattern: Pattern) -> bool:
    """Whether the pattern assigns a plain name, and no attribute."""
    targets = [
        node
        for node in nodes.descendants(pattern.statements)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
    ]
    return bool(targets) and all(isinstance(node, ast.Name) for node in targets)


def _look_alike(
    find: Pattern, code: Pattern, result: Match, others: list[ast.AST]
) -> ast.stmt | ast.expr | None:
    """Other code with most of the words that the edit keeps. A run of statements has none."""
    kept = _words(find.statements) & _words(code.statements)
    if len(result.nodes) > 1 or not kept:
        return None
    # A whole function or block has all of those words, and is nothing like the result.
    largest = 2 * max(_words(find.statements).total(), _words(result.nodes).total())
    for node in others:
        if isinstance(node, ast.stmt | ast.expr) and type(node) is type(result.nodes[0]):
            words = _words([node])
            shared = (words & kept).total()
            if shared >= _LOOK_ALIKE_SHARE * kept.total() and words.total() <= largest:
                return node
    return None


def _words(roots: Sequence[ast.AST]) -> Counter[str]:
    """How often each name and constant stands in this code. Captures are not counted."""
    found = (word for node in nodes.descendants(roots) for word in _own_words(node))
    return Counter(word for word in found if word not in _IGNORED_NAMES and not is_capture(word))


def _own_words(node: ast.AST) -> Iterator[str]:
    """The names or the constant of this very node, without those of its children."""
    if isinstance(node, ast.Constant):
        text = repr(node.value)
        for start in range(0, len(text), _CHARACTERS_OF_A_WORD):
            yield text[start : start + _CHARACTERS_OF_A_WORD]
        return
    for field in ("id", "attr", "arg", "name", "module"):
        if isinstance(word := getattr(node, field, None), str):
            yield word
