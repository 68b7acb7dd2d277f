"""Leaves out the definitions that a question is not about, so that little of a file is parsed.

In an abridged file, an empty function named `_` fills the lines of each run of functions and
classes that are not needed, and of the plain statements between them that the caller can spare. All
else stays on its own line. Only code that compiles is left out, so the abridged file compiles if
and only if the file does.
"""

from __future__ import annotations

import ast
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from vllm_patchkit.edits.python.compiling import compile_error, size_fault
from vllm_patchkit.edits.python.source import parsed

STUB_NAME = "_"

_FIRST_INDENT = re.compile(rb"\n([ \t]+)[^\s#]")


class Piece(NamedTuple):
    """The lines of one statement of a module or a class, as far as their indentation shows.

    `path` ends with a definition's own name, as `inside` does. Other statements have none.
    """

    text: bytes
    path: tuple[str, ...] = ()
    members: tuple[Piece, ...] = ()  # of a class; the first is its header


def abridged(
    data: bytes, is_needed: Callable[[Piece], bool], spare_statements: Container[Piece] = ()
) -> bytes:
    """The file without the definitions that are not needed, or else the file as it is.

    Of the `spare_statements`, those that are plain are left out too.
    """
    pieces = pieces_of(data)
    # The first indented block shows the file's unit of indentation.
    blocks = (piece for piece in pieces if piece.path and _FIRST_INDENT.search(piece.text))
    first_block = next(blocks, None)

    def is_spare(piece: Piece) -> bool:
        if not piece.path:
            return piece in spare_statements and _is_plain_statement(piece.text)
        return piece is not first_block and not is_needed(piece) and _compiles_alone(piece.text)

    stub_lines: list[int] = []
    short = _with_stubs(pieces, is_spare, 1, stub_lines)
    source = parsed(".py", short) if stub_lines else None
    # What looked like a definition may be text within a string. Only the parser can tell.
    if source and set(stub_lines) <= set(_function_lines(source.tree)):
        return short
    return data


@lru_cache(maxsize=2)  # several checks ask about one change
def abridged_to_changes(before: bytes, after: bytes) -> tuple[bytes, bytes]:
    """Two versions of a file, with the code whose names a changed statement may bind or repeat."""
    changed = _differing(pieces_of(before), pieces_of(after))
    names = {name for piece in changed for name in piece.path or _words(piece.text)}
    statements = {piece for piece in pieces_of(before) if not piece.path}.difference(changed)
    spare = {piece for piece in statements if names.isdisjoint(_words(piece.text))}

    def is_needed(piece: Piece) -> bool:
        return piece.path[-1] in names

    return abridged(before, is_needed, spare), abridged(after, is_needed, spare)


def error_after_change(before: bytes, after: bytes) -> Exception | None:
    """The error from compiling `after`, or None. Most of it is not compiled again."""
    if compile_error(abridged_to_changes(before, after)[1]):
        return compile_error(after)
    return None


@lru_cache(maxsize=16384)
def _words(text: bytes) -> frozenset[str]:
    """The names in a text, and the words of its strings and comments. A number is neither."""
    words = re.findall(r"\w+", unicodedata.normalize("NFKC", text.decode(errors="replace")))
    return frozenset(word for word in words if not word.isdigit())


def _differing(old: Sequence[Piece], new: Sequence[Piece]) -> list[Piece]:
    """The pieces, at any depth, that one side has more often than the other."""
    balance = Counter(old)
    balance.subtract(new)
    found = [piece for piece, count in balance.items() if count]
    if any(piece.members for piece in found):
        old = [member for piece in old if balance[piece] for member in piece.members]
        new = [member for piece in new if balance[piece] for member in piece.members]
        found += _differing(old, new)
    return found


# Cutting a file into pieces


@lru_cache(maxsize=8)
def pieces_of(data: bytes) -> tuple[Piece, ...]:
    """The top-level pieces of a file, whose texts add up to it. An unusual file is one piece."""
    if b"\f" in data or data.count(b"\r") != data.count(b"\r\n") or size_fault(data):
        return (Piece(data),)
    return _split(data, b"", ())


def _split(text: bytes, indent: bytes, outer: tuple[str, ...]) -> tuple[Piece, ...]:
    """Cuts a text before each statement that has this indent. Decorators stay with theirs."""
    starts = [0]
    is_decorated = text.startswith(indent + b"@")
    for line in re.finditer(rb"\n(?=%b([^\s#)\]}]))" % indent, text):
        if not is_decorated:
            starts.append(line.end())
        is_decorated = line[1] == b"@"
    spans = pairwise([*starts, len(text)])
    return tuple(_piece(text[start:stop], indent, outer) for start, stop in spans)


@lru_cache(maxsize=16384)
def _piece(text: bytes, indent: bytes, outer: tuple[str, ...]) -> Piece:
    """The piece with this text, in the classes `outer`."""
    header = re.search(rb"(?m)^%b(class|def|async def) (\w+)[(\[:]" % indent, text)
    if header is None or (header.start() > 0 and not text.startswith(indent + b"@")):
        return Piece(text)
    path = (*outer, header[2].decode())
    body = _FIRST_INDENT.search(text, header.end())
    if header[1] == b"class" and body and len(body[1]) > len(indent):
        return Piece(text, path, _split(text, body[1], path))
    return Piece(text, path)


# Stubs


def _with_stubs(
    pieces: Sequence[Piece], is_spare: Callable[[Piece], bool], line: int, stub_lines: list[int]
) -> bytes:
    """The abridged text of pieces that start on `line`. It adds to `stub_lines`."""
    parts = []
    for are_spare, run in groupby(pieces, is_spare):
        if are_spare:
            stub_lines.append(line)
            parts.append(_stub(b"".join([piece.text for piece in run])))
            line += parts[-1].count(b"\n")
            continue
        for piece in run:
            if piece.members:
                parts.append(_with_stubs(piece.members, is_spare, line, stub_lines))
            else:
                parts.append(piece.text)
            line += piece.text.count(b"\n")
    return b"".join(parts)


def _stub(definitions: bytes) -> bytes:
    """A function on the same lines as these definitions. The comments below them stay."""
    code = _without_last_comments(definitions)
    indent = code[: len(code) - len(code.lstrip())]
    line_end = b"\r\n" if code.partition(b"\n")[0].endswith(b"\r") else b"\n"
    filling = line_end * code.count(b"\n")
    return b"%bdef %b(): (%b)%b" % (indent, STUB_NAME.encode(), filling, definitions[len(code) :])


def _without_last_comments(text: bytes) -> bytes:
    """The text, up to the end of its last line that is neither blank nor a comment."""
    text = text.rstrip()
    while text[text.rfind(b"\n") + 1 :].lstrip().startswith(b"#"):
        text = text[: text.rfind(b"\n")].rstrip()
    return text


@lru_cache(maxsize=16384)
def _compiles_alone(definition: bytes) -> bool:
    """Whether it compiles by itself, and its names are spelt as Python reads them."""
    if not unicodedata.is_normalized("NFKC", definition.decode(errors="replace")):
        return False
    frame = b"class _:\n" if definition[:1].isspace() else b""
    return compile_error(frame + _without_last_comments(definition)) is None


@lru_cache(maxsize=16384)
def _is_plain_statement(text: bytes) -> bool:
    """Whether it is one top-level statement that starts with a name, such as a call or a constant.

    So it is no import and no docstring, opens no block, and does not leave the module.
    """
    first = re.match(r"[^\W\d]\w*(?![\w'\"])", text.decode(errors="replace"))
    if first is None or keyword.iskeyword(first[0]) or keyword.issoftkeyword(first[0]):
        return False
    return b";" not in text and _compiles_alone(text)


def _function_lines(scope: ast.Module | ast.ClassDef) -> Iterator[int]:
    """The lines of the `def`s directly in a module or a class, and in the classes within it."""
    for statement in scope.body:
        if isinstance(statement, ast.FunctionDef):
            yield statement.lineno
        elif isinstance(statement, ast.ClassDef):
            yield from _function_lines(statement)
