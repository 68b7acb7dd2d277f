"""Lists that commas separate (arguments, items, parameters, names), in one form for all kinds.

libcst keeps the commas and the whitespace of each kind in other fields. `read` gathers them in a
`Layout`, and `write` puts a changed one back. For `f( a,  b )`, the layout's `lead` is one space,
and its entries are `a` with a comma and two spaces, and `b` with no comma and one space.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import dropwhile
from typing import Any

import libcst as cst

from vllm_patchkit.edits.rewrite.cst import trees
from vllm_patchkit.edits.rewrite.cst.trees import NO_SPACE, SPACE

ABSENT = cst.MaybeSentinel.DEFAULT

# For each kind of node, the field that holds its entries.
_LIST_FIELDS: dict[type, str] = {
    cst.Call: "args",
    cst.ClassDef: "bases",
    cst.FunctionDef: "params",
    cst.Lambda: "params",
    cst.List: "elements",
    cst.Set: "elements",
    cst.Dict: "elements",
    cst.Tuple: "elements",
    cst.Subscript: "slice",
    cst.Del: "target",
    cst.Import: "names",
    cst.ImportFrom: "names",
    cst.With: "items",
}
# The fields with the whitespace after an opening bracket, where no node stands for the bracket.
_LEAD_FIELDS = ("whitespace_before_args", "whitespace_before_params")
# The fields in which an entry keeps the whitespace that follows it.
_OWN_SPACE = ("whitespace_after_arg", "whitespace_after_param", "whitespace_after")


@dataclass(frozen=True)
class Entry:
    """One entry, its comma if it has one, and the whitespace and comments that follow both."""

    node: Any
    comma: cst.Comma | None = None
    space: Any = NO_SPACE

    def holding(self, node: Any) -> Entry:
        """Another entry, with this one's comma and whitespace."""
        return replace(self, node=node)

    def followed_by(self, space: Any) -> Entry:
        """The entry with a comma, and then that whitespace."""
        return Entry(self.node, self.comma or cst.Comma(), space)


@dataclass
class Layout:
    """What stands between two brackets. `lead` is the whitespace after the first."""

    lead: Any = NO_SPACE
    entries: list[Entry] = field(default_factory=list)

    def space_before(self, index: int) -> Any:
        """The whitespace before an entry; past the last one, before the closing bracket."""
        return self.entries[index - 1].space if index else self.lead

    def set_space_before(self, index: int, space: Any) -> None:
        """Replaces the whitespace that `space_before` gives."""
        if index:
            self.entries[index - 1] = replace(self.entries[index - 1], space=space)
        else:
            self.lead = space

    def starts_line(self, index: int) -> bool:
        """Whether an entry, or the closing bracket, is the first thing on its line."""
        return breaks_line(self.space_before(index))

    def append_in_line(self, node: Any, gap: Any = SPACE) -> None:
        """Adds an entry at the end. It takes over the comma and the whitespace of the last."""
        last = self.entries.pop()
        self.entries += [Entry(last.node, cst.Comma(), gap), last.holding(node)]


def breaks_line(space: Any) -> bool:
    """Whether the whitespace has a line end."""
    return isinstance(space, cst.ParenthesizedWhitespace)


def has_comment(space: Any) -> bool:
    """Whether the whitespace has a comment."""
    return breaks_line(space) and any(ln.comment for ln in [space.first_line, *space.empty_lines])


def comment_lines(space: Any) -> Any:
    """The whitespace from its first comment line on, without the comment beside the code above."""
    if not breaks_line(space):
        return NO_SPACE
    lines = list(dropwhile(lambda line: not line.comment, space.empty_lines))
    line_end = cst.TrailingWhitespace(newline=space.first_line.newline)
    return space.with_changes(first_line=line_end, empty_lines=lines)


def joined(first: Any, second: Any) -> Any:
    """One whitespace after another. Two line ends that meet become one."""
    if second.empty:
        return first
    if not breaks_line(first):
        if breaks_line(second):
            return second
        return cst.SimpleWhitespace(first.value + second.value)
    if not breaks_line(second):
        return first
    lines = list(first.empty_lines)
    if comment := second.first_line.comment:
        lines.append(cst.EmptyLine(first.indent, first.last_line, comment))
    return second.with_changes(
        first_line=first.first_line, empty_lines=[*lines, *second.empty_lines]
    )


def is_list(node: Any) -> bool:
    """Whether the node is of a kind that has entries."""
    is_star_import = isinstance(getattr(node, "names", None), cst.ImportStar)
    return type(node) in _LIST_FIELDS and not is_star_import


def _bracket_fields(node: Any) -> tuple[str, str]:
    """The fields with the node's own brackets."""
    if isinstance(node, cst.List | cst.Subscript):
        return "lbracket", "rbracket"
    if isinstance(node, cst.Set | cst.Dict):
        return "lbrace", "rbrace"
    return "lpar", "rpar"


def _lead_field(node: Any) -> str | None:
    """The one of `_LEAD_FIELDS` that the node has, if any."""
    for name in _LEAD_FIELDS:
        if hasattr(node, name):
            return name
    return None


def _brackets(node: Any) -> tuple[Any, Any] | None:
    """The nodes of the brackets around the entries, if there are such nodes."""
    if _lead_field(node) or isinstance(node, cst.Lambda):
        return None
    opening, closing = (getattr(node, name, None) for name in _bracket_fields(node))
    if isinstance(opening, list | tuple) and opening and closing:
        return opening[-1], closing[0]  # the innermost pair
    if isinstance(opening, cst.CSTNode):
        return opening, closing
    return None


def listed(node: Any) -> list[Any]:
    """The nodes of the entries."""
    if isinstance(node, cst.FunctionDef | cst.Lambda):
        params = node.params
        positional = [*params.posonly_params, params.posonly_ind, *params.params]
        others = [params.star_arg, *params.kwonly_params, params.star_kwarg]
        return [entry for entry in positional + others if isinstance(entry, cst.CSTNode)]
    if isinstance(node, cst.ClassDef):
        return [*node.bases, *node.keywords]
    if not isinstance(node, cst.Subscript | cst.Del):
        return list(getattr(node, _LIST_FIELDS[type(node)]))
    whole = node.target if isinstance(node, cst.Del) else index_of(node)
    if isinstance(whole, cst.Tuple) and not whole.lpar:
        return list(whole.elements)
    return [whole if isinstance(whole, cst.StarredElement) else cst.Element(whole)]


def index_of(subscript: cst.Subscript) -> Any:
    """All that stands in a subscript's brackets, as the one node that `pairing.parse` makes it."""
    inner = subscript.slice[0].slice
    return inner.value if isinstance(inner, cst.Index) else inner


def read(node: Any) -> Layout:
    """The layout of the node's entries."""
    layout = Layout()
    for item in listed(node):
        comma = item.comma if isinstance(item.comma, cst.Comma) else None
        space = comma.whitespace_after if comma else NO_SPACE
        for name in _OWN_SPACE:
            space = joined(space, getattr(item, name, NO_SPACE))
        layout.entries.append(Entry(item, comma, space))
    if lead := _lead_field(node):
        layout.lead = getattr(node, lead)
    elif pair := _brackets(node):
        opening, closing = pair
        layout.lead = opening.whitespace_after
        end = len(layout.entries)
        layout.set_space_before(end, joined(layout.space_before(end), closing.whitespace_before))
    return layout


def write(node: Any, layout: Layout) -> Any:
    """The node with these entries. It gains parentheses if it needs them to hold line ends."""
    entries = layout.entries
    has_lines = any(map(layout.starts_line, range(len(entries) + 1)))
    changes = _with_brackets(node, layout, has_lines)
    if has_lines and not changes:
        entries = on_one_line([entry.node for entry in entries])  # it cannot have brackets
    if isinstance(node, cst.Tuple) and len(entries) == 1:
        entries = [entries[0].followed_by(entries[0].space)]  # the comma of `(a,)`
    items = [_with_comma(entry, is_last=entry is entries[-1]) for entry in entries]
    if items and _lead_field(node):
        items[-1] = _with_closing_space(items[-1], entries[-1].space)
    if isinstance(node, cst.Set) and items and isinstance(items[0], cst.BaseDictElement):
        # The pattern `{$$$}` parses as a set, whatever it holds.
        node = cst.Dict([], node.lbrace, node.rbrace, node.lpar, node.rpar)
    return node.with_changes(**changes, **_with_items(node, items))


def _with_brackets(node: Any, layout: Layout, has_lines: bool) -> dict[str, Any]:
    """The changes that give a node's brackets the layout's whitespace; none if it has none."""
    if name := _lead_field(node):
        return {name: layout.lead}
    left, right = _bracket_fields(node)
    pair = _brackets(node)
    if pair is None:
        may_gain = isinstance(node, cst.Tuple | cst.ClassDef | cst.ImportFrom | cst.With)
        if not may_gain or (layout.entries and not has_lines):
            return {}
        pair = cst.LeftParen(), cst.RightParen()
    opening = pair[0].with_changes(whitespace_after=layout.lead)
    last_space = layout.entries[-1].space if layout.entries else NO_SPACE
    closing = pair[1].with_changes(whitespace_before=last_space)
    if isinstance(node, cst.Tuple):  # it may have several pairs, as `((a, b))` has
        return {left: [*node.lpar[:-1], opening], right: [closing, *node.rpar[1:]]}
    return {left: opening, right: closing}


def _with_comma(entry: Entry, *, is_last: bool) -> Any:
    """The entry's node with its comma. The whitespace after the last belongs to the bracket."""
    changes: dict[str, Any] = {name: NO_SPACE for name in _OWN_SPACE if hasattr(entry.node, name)}
    changes["comma"] = ABSENT
    if entry.comma or not is_last:
        space = NO_SPACE if is_last else entry.space
        changes["comma"] = (entry.comma or cst.Comma()).with_changes(whitespace_after=space)
    return entry.node.with_changes(**changes)


def _with_closing_space(item: Any, space: Any) -> Any:
    """The last entry with the whitespace before `)`, where no node stands for that bracket."""
    if isinstance(item.comma, cst.Comma):
        return item.with_changes(comma=item.comma.with_changes(whitespace_after=space))
    return item.with_changes(**{name: space for name in _OWN_SPACE if hasattr(item, name)})


def _with_items(node: Any, items: list[Any]) -> dict[str, Any]:
    """The changes that make these the node's entries."""
    if isinstance(node, cst.FunctionDef | cst.Lambda):
        return {"params": _parameters(items)}
    if isinstance(node, cst.ClassDef):
        count = next((n for n, item in enumerate(items) if item.keyword), len(items))
        return {"bases": items[:count], "keywords": items[count:]}
    if isinstance(node, cst.Del):
        return {"target": as_one(items)}
    if isinstance(node, cst.Subscript):
        return {"slice": [cst.SubscriptElement(cst.Index(as_one(items)))]}
    return {_LIST_FIELDS[type(node)]: items}


def as_one(elements: list[Any]) -> Any:
    """The expression that these elements make without brackets: a tuple, unless it is just one."""
    if not elements:
        return cst.Tuple([])
    first = elements[0]
    if len(elements) == 1 and isinstance(first, cst.Element) and first.comma is ABSENT:
        return first.value
    return cst.Tuple(elements, lpar=[], rpar=[])


def _parameters(items: list[Any]) -> cst.Parameters:
    """A flat list of parameters, sorted into libcst's groups."""
    groups: dict[str, Any] = {"params": []}
    current = groups["params"]
    for item in items:
        if isinstance(item, cst.ParamSlash):
            groups.update(posonly_params=current, posonly_ind=item)
            current = groups["params"] = []
        elif isinstance(item, cst.ParamStar) or item.star == "*":
            groups["star_arg"] = item
            current = groups["kwonly_params"] = []
        elif item.star == "**":
            groups["star_kwarg"] = item
        else:
            current.append(item)
    return cst.Parameters(**groups)


def on_one_line(items: list[Any]) -> list[Entry]:
    """The items with a comma and a space between them."""
    entries = [Entry(item, cst.Comma(), SPACE) for item in items[:-1]]
    return entries + [Entry(item) for item in items[-1:]]


# A generator that borrows the parentheses of a call, as in `f(x for x in y)`


def borrows_parentheses(node: Any) -> bool:
    """Whether the node is a generator that has no parentheses of its own."""
    return isinstance(node, cst.GeneratorExp) and not node.lpar


def generator_of(call: cst.Call) -> Any:
    """The call's generator, with the parentheses and their whitespace as its own."""
    (argument,) = call.args
    opening = cst.LeftParen(call.whitespace_before_args)
    closing = cst.RightParen(argument.whitespace_after_arg)
    return argument.value.with_changes(lpar=[opening], rpar=[closing])


def with_only_argument(call: cst.Call, value: Any) -> cst.Call:
    """The call with this one argument. A generator's parentheses become those of the call."""
    lead: Any = NO_SPACE
    space: Any = NO_SPACE
    if isinstance(value, cst.GeneratorExp) and len(value.lpar) == 1:
        lead = value.lpar[0].whitespace_after
        space = value.rpar[0].whitespace_before
        value = value.with_changes(lpar=[], rpar=[])
    argument = cst.Arg(value, whitespace_after_arg=space)
    return call.with_changes(args=[argument], whitespace_before_args=lead)


# Adding an entry


def insert(layout: Layout, index: int, item: Any, indents: trees.Indents, unit: str) -> None:
    """Makes `item` the entry at `index`: on a line of its own, if the others have theirs."""
    entries = layout.entries
    if not entries:
        _insert_first(layout, item, indents, unit)
        return
    neighbour = min(index, len(entries) - 1)
    if any(map(breaks_line, trees.walk(item))):
        item = trees.shifted(item, "", _indent_at(layout, neighbour, indents))
    last = entries[-1]
    has_own_lines = layout.starts_line(len(entries) - 1) and (len(entries) > 1 or last.comma)
    gap = SPACE  # between the new entry and its neighbour
    if has_own_lines and layout.starts_line(neighbour):
        gap = layout.space_before(neighbour).with_changes(
            first_line=cst.TrailingWhitespace(), empty_lines=[]
        )

    if index < len(entries):
        if breaks_line(gap):
            gap = _taking_comments_above(layout, index, gap)
        entries.insert(index, Entry(item, cst.Comma(), gap))
    elif breaks_line(gap) and breaks_line(last.space):
        # A comment beside the last entry stays there.
        entries[-1] = last.followed_by(gap.with_changes(first_line=last.space.first_line))
        closing = last.space.with_changes(
            first_line=cst.TrailingWhitespace(newline=last.space.first_line.newline)
        )
        comma = cst.Comma() if last.comma else None
        entries.append(Entry(item, comma, closing))
    else:
        layout.append_in_line(item, gap)


def _indent_at(layout: Layout, index: int, indents: trees.Indents) -> str:
    """The indent of the line on which an entry starts."""
    space = layout.space_before(index)
    if breaks_line(space):
        return str(space.last_line.value) if space.indent else ""
    return indents.of(layout.entries[index].node)


def _taking_comments_above(layout: Layout, index: int, gap: Any) -> Any:
    """Takes the comment lines directly above an entry out of the layout, and adds them to `gap`."""
    space = layout.space_before(index)
    lines = list(space.empty_lines)
    count = len(lines)
    while count and lines[count - 1].comment:
        count -= 1
    layout.set_space_before(index, space.with_changes(empty_lines=lines[:count]))
    following = layout.entries[index].space
    if breaks_line(following):  # the new line ends as that of the entry does
        end = cst.TrailingWhitespace(newline=following.first_line.newline)
        gap = gap.with_changes(first_line=end)
    return gap.with_changes(empty_lines=lines[count:])


def _insert_first(layout: Layout, item: Any, indents: trees.Indents, unit: str) -> None:
    """Adds the only entry of a layout that has none."""
    lead = layout.lead
    if not breaks_line(lead):
        layout.entries.append(Entry(trees.shifted(item, "", indents.of(lead)), None, lead))
        layout.lead = NO_SPACE
        return
    indent = lead.last_line.value + unit
    closing = lead.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
    layout.entries.append(Entry(trees.shifted(item, "", indent), cst.Comma(), closing))
    layout.lead = lead.with_changes(last_line=cst.SimpleWhitespace(indent))
