"""Cuts a file into its definitions, so that two versions of each can be compared.

In Python, a definition is a function or a method with all that it holds, a class without its
methods, or the statements of a module that bind one name. Other text is cut where git takes the
heading of a hunk from: at each line that starts with a letter. Any other file is one definition.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import lru_cache
from io import BytesIO
from itertools import pairwise
from typing import NamedTuple

from vllm_patchkit.edits.diff.values import HEADING_START, normalized
from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.abridging import Piece, abridged, abridged_to_changes
from vllm_patchkit.edits.python.source import Source, parsed

_PYTHON_SUFFIXES = (".py", ".pyi")
_C_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp", ".inl")
_SUFFIXES_WITH_HASH_COMMENTS = (".cmake", ".sh", ".toml", ".yaml", ".yml")
_C_TOKEN = re.compile(rb"""//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\w+|\S""")

WHOLE_FILE = "the file"


class Part(NamedTuple):
    """A definition, or one of its statements. `start` and `stop` count its lines from 0."""

    code: Hashable  # the same whatever its comments, docstrings and layout
    start: int
    stop: int


class FileOutline(NamedTuple):
    """A file's lines, and the parts of each definition by its name."""

    lines: list[bytes]
    definitions: Mapping[str, list[Part]]

    def code_of(self, name: str) -> list[Hashable]:
        return [part.code for part in self.definitions.get(name, [])]


def outlines(path: str, old: bytes, new: bytes) -> tuple[FileOutline, FileOutline]:
    """Two versions of a file, cut in the same way."""
    first, second = _outline(path, old), _outline(path, new)
    if first and second:
        return first, second
    return _as_whole_file(old), _as_whole_file(new)


def edited_definitions(path: str, before: bytes, after: bytes) -> set[str]:
    """The names of the definitions that differ between a file and that file patched."""
    old = new = None
    if path.endswith(_PYTHON_SUFFIXES):
        # A file with many patches is not parsed whole for each of them.
        old, new = (_outline(path, data) for data in abridged_to_changes(before, after))
    # A name may seem lost only because the two have been abridged differently.
    if not old or not new or old.definitions.keys() - new.definitions.keys():
        old, new = outlines(path, before, after)
    names = {*old.definitions, *new.definitions}
    edited = {name for name in names if old.code_of(name) != new.code_of(name)}
    # A new method is an edit of its class.
    classes = {name.rpartition(".")[0] for name in edited if name not in old.definitions}
    return edited | (classes & old.definitions.keys())


def code_of_definitions(path: str, data: bytes, names: Collection[str]) -> list[list[Hashable]]:
    """A value that is equal for two versions of a file if these definitions are the same."""

    def is_needed(piece: Piece) -> bool:
        return any(f"{name}.".startswith(".".join(piece.path) + ".") for name in names)

    if WHOLE_FILE in names:
        return [[data]]
    short = abridged(data, is_needed) if path.endswith(_PYTHON_SUFFIXES) else data
    outline = _outline(path, short)
    return [outline.code_of(name) for name in names] if outline else [[data]]


@lru_cache(maxsize=32)
def _outline(path: str, data: bytes) -> FileOutline | None:
    """The file's outline, or None if it is binary, or is Python that cannot be parsed."""
    if b"\0" in data:
        return None
    if not path.endswith(_PYTHON_SUFFIXES):
        return _text_outline(path, data)
    source = parsed(path, data)
    if source is None:
        return None
    definitions: dict[str, list[Part]] = {}
    for name, part in _python_parts(source, source.tree, in_class="", conditions=()):
        definitions.setdefault(name, []).append(part)
    return FileOutline(normalized(data).splitlines(keepends=True), definitions)


def _as_whole_file(data: bytes) -> FileOutline:
    lines = BytesIO(normalized(data)).readlines()
    if b"\0" in data:
        lines = [b"(%d bytes that are no text)\n" % len(data)]
    return FileOutline(lines, {WHOLE_FILE: [Part(data, 0, len(lines))]})


def _text_outline(path: str, data: bytes) -> FileOutline:
    lines = BytesIO(normalized(data)).readlines()
    starts = {number for number, line in enumerate(lines) if HEADING_START.match(line)}
    definitions: dict[str, list[Part]] = {}
    for start, stop in pairwise(sorted({0, *starts, len(lines)})):
        code = _text_code(path, lines[start:stop])
        name = "the top"
        if start in starts:  # The name leaves out a function's parameters, and a key's value.
            head = re.split(rb"[({=]|:\s", lines[start])[0]
            name = " ".join(head.decode(errors="replace").split())
        definitions.setdefault(name, []).append(Part(code, start, stop))
    return FileOutline(lines, definitions)


def _text_code(path: str, lines: list[bytes]) -> Hashable:
    """The lines without comments and layout, as far as the file's suffix tells what those are."""
    if path.endswith(_C_SUFFIXES):
        tokens = _C_TOKEN.findall(b"".join(lines))
        return tuple(token for token in tokens if not token.startswith((b"//", b"/*")))
    if path.endswith(_SUFFIXES_WITH_HASH_COMMENTS):
        lines = [line for line in lines if not line.lstrip().startswith(b"#")]
    return tuple(line.rstrip() for line in lines if line.strip())


def _python_parts(
    source: Source, owner: ast.AST, in_class: str, conditions: Hashable
) -> Iterator[tuple[str, Part]]:
    """The parts within a module, a class or a block of these, each with its definition's name.

    `conditions` stands for the headers, such as `if` and `try`, that the block is under.
    """
    prefix = f"{in_class}." if in_class else ""
    in_else = set(getattr(owner, "orelse", ()))
    for clause in nodes.inner_clauses(owner):
        if _is_docstring(clause):
            continue
        under = conditions, clause in in_else
        start, stop = source.first_line(clause) - 1, source.last_line(clause)
        inner = nodes.inner_clauses(clause)
        if isinstance(clause, nodes.Function):
            yield prefix + clause.name, Part((under, _code(clause)), start, stop)
        elif isinstance(clause, ast.ClassDef):
            stop = max(source.first_line(inner[0]) - 1, start + 1)
            yield prefix + clause.name, Part((under, _header(clause)), start, stop)
            yield from _python_parts(source, clause, prefix + clause.name, under)
        elif inner:
            yield from _python_parts(source, clause, in_class, (under, _header(clause)))
        else:
            for name, code in _bindings(clause):
                yield in_class or name, Part((under, code), start, stop)


def _bindings(statement: ast.AST) -> Iterator[tuple[str, Hashable]]:
    """Each name that a simple statement binds, with its code. Any other is named by its text."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        origin = getattr(statement, "module", None), getattr(statement, "level", None)
        for alias in statement.names:
            yield alias.asname or alias.name, (origin, alias.name)
    elif isinstance(statement, ast.Assign):
        for target in statement.targets:
            yield ast.unparse(target), _code(statement)
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        yield ast.unparse(statement.target), _code(statement)
    else:
        yield ast.unparse(statement), _code(statement)


def _code(clause: ast.AST) -> Hashable:
    """The clause's code, without its docstrings."""
    return nodes.fingerprint(clause, _is_docstring)


def _header(clause: ast.AST) -> Hashable:
    """The clause's code, without the clauses that it holds."""
    return nodes.fingerprint(clause, lambda node: isinstance(node, nodes.Clause))


def _is_docstring(node: object) -> bool:
    """Whether it is a string that stands alone, as that of a function or of a field does."""
    if not isinstance(node, ast.Expr) or not isinstance(node.value, ast.Constant):
        return False
    return isinstance(node.value.value, str)
