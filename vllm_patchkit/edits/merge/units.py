"""Statements and the items between brackets, as the pieces that `neighbours` merges."""

from __future__ import annotations

import keyword
import tokenize
from io import StringIO
from itertools import accumulate
from typing import NamedTuple

_OPENERS = ("(", "[", "{")
_CLOSERS = (")", "]", "}")


class NoMergeError(Exception):
    """The merge of units cannot be sure of its answer."""


class Token(NamedTuple):
    """A token, its place in the text, and the number of brackets around it."""

    text: str
    start: int
    stop: int
    depth: int

    @property
    def is_comment(self) -> bool:
        return self.text.startswith("#")


class Unit(NamedTuple):
    """A statement, the header of a block, a comment line, a blank line, or an item in brackets."""

    lead: str  # a statement's indent; for an item, the space and comments before it
    text: str
    note: str  # the comment after an item's comma
    indent: str  # "" for an item, whose indent means nothing
    code: tuple[str, ...]  # its tokens, without comments
    comments: tuple[str, ...]

    @property
    def key(self) -> tuple[object, ...]:
        """What two units share if they differ in layout alone."""
        return self.indent, self.code, self.comments

    @property
    def label(self) -> tuple[str, ...]:
        """What a unit keeps when it is edited: its target, its callee or its keyword."""
        code = self.code
        if not code:
            return tuple(comment[:1] for comment in self.comments)
        if code[0] == "from" and "import" in code:
            return code[: code.index("import")]
        if keyword.iskeyword(code[0]) and code[0] not in ("def", "class", "async", "import"):
            return code[:1]
        for index, token in enumerate(code):
            if token in ("=", ":", "(", "+=", "-=", "*=", "|="):
                return code[: max(index, 1)]
        return code


class Group(NamedTuple):
    """A pair of brackets. `start` and `stop` enclose what is between them."""

    start: int
    stop: int
    items: list[Unit]
    has_last_comma: bool
    tail: str  # the space and comments before the closing bracket
    is_tuple: bool  # or a subscript: there, one item means something else than two


def statement(text: str) -> Unit:
    """The unit for the lines of one statement."""
    body = text.lstrip(" \t")
    indent = text.removesuffix(body)
    found = tokens(body)
    code = _code(found)
    comments = tuple(token.text for token in found if token.is_comment)
    return Unit(indent, body, "", indent if code else "", code, comments)


def tokens(text: str) -> list[Token]:
    """The tokens of a statement or an item, with its comments. An f-string is one token."""
    wrapped = f"({text}\n)"  # in brackets, the tokenizer takes any indent
    lines = StringIO(wrapped, newline="\n").readlines()
    # Both start at -1, so that the added bracket does not count.
    offsets = list(accumulate(map(len, lines), initial=-1))
    depth = -1
    found = []
    open_strings: list[int] = []
    try:
        for token in tokenize.generate_tokens(iter(lines).__next__):
            if not token.string.strip() and not open_strings:
                continue
            start = offsets[token.start[0] - 1] + token.start[1]
            stop = offsets[token.end[0] - 1] + token.end[1]
            kind = tokenize.tok_name[token.type]
            if kind.endswith("STRING_START"):
                open_strings.append(start)
            elif kind.endswith("STRING_END"):
                start = open_strings.pop()
            if not open_strings:
                spelling = wrapped[start + 1 : stop + 1].rstrip("\r")
                if spelling in _CLOSERS:
                    depth -= 1
                found.append(Token(spelling, start, start + len(spelling), depth))
                if spelling in _OPENERS:
                    depth += 1
    except (tokenize.TokenError, SyntaxError, ValueError) as error:
        raise NoMergeError from error
    return found[1:-1]


def split(text: str) -> tuple[list[str], list[Group]]:
    """The tokens that stand outside all brackets, and the outermost groups."""
    found = tokens(text)
    outside = []
    groups = []
    opener = 0
    for index, token in enumerate(found):
        if token.depth > 0:
            continue
        outside.append(token.text)
        if token.text in _OPENERS:
            opener = index
        elif token.text in _CLOSERS:
            groups.append(_group(text, found[opener : index + 1], _is_tuple(found, opener)))
    return outside, groups


def _is_tuple(found: list[Token], opener: int) -> bool:
    """Whether the bracket opens a tuple, a subscript or an expression in parentheses."""
    before = ""
    if opener > 0:
        before = found[opener - 1].text
    follows_value = before in _CLOSERS or (before.isidentifier() and not keyword.iskeyword(before))
    if found[opener].text == "(":
        return not follows_value and before != "import"
    return found[opener].text == "[" and follows_value


def _code(found: list[Token]) -> tuple[str, ...]:
    """The tokens without comments, and without the commas that a formatter adds."""
    found = [token for token in found if not token.is_comment]
    code: list[str] = []
    openers = []
    for index, token in enumerate(found):
        if token.text in _OPENERS:
            openers.append(index)
        elif token.text in _CLOSERS and openers:
            opener = openers.pop()
            if code[-1] == "," and not _is_tuple(found, opener):
                code.pop()
        code.append(token.text)
    return tuple(code)


def _group(text: str, found: list[Token], is_tuple: bool) -> Group:
    """The group for these tokens, of which the first and last are its brackets."""
    inner = found[1:-1]
    items = []
    position = found[0].stop
    has_last_comma = False
    for part in _split_at_commas(inner):
        code = [token for token in part if not token.is_comment]
        if not code:
            break
        stop = code[-1].stop
        has_last_comma = code[-1].text == ","
        if has_last_comma:
            code.pop()
        if not code or text[code[-1].stop : stop].strip() not in ("", ","):
            raise NoMergeError  # a comment stands before the comma
        rest = text[stop : found[-1].start].partition("\n")[0].rstrip("\r")
        note = rest if rest.lstrip().startswith("#") else ""
        end = stop + len(note)
        comments = tuple(t.text for t in inner if t.is_comment and position <= t.start < end)
        body = text[code[0].start : code[-1].stop]
        items.append(Unit(text[position : code[0].start], body, note, "", _code(code), comments))
        position = end
    tail = text[position : found[-1].start]
    return Group(found[0].stop, found[-1].start, items, has_last_comma, tail, is_tuple)


def _split_at_commas(inner: list[Token]) -> list[list[Token]]:
    """The tokens between two brackets, item by item. Each item keeps its comma."""
    # The commas of a comprehension or a lambda do not separate items.
    if any(token.depth == 1 and token.text in ("for", "lambda") for token in inner):
        return [inner]
    parts: list[list[Token]] = [[]]
    for token in inner:
        parts[-1].append(token)
        if token.depth == 1 and token.text == ",":
            parts.append([])
    return parts
