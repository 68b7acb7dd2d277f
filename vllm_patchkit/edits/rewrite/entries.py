"""Reads a pattern as one *entry*: a keyword argument or a parameter, such as `timeout=300`.

Such a text is an assignment too, and is read as an entry only where that reading finds nothing.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.rewrite.matching import Captures, Match, Matcher
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern, run_name, single_name


class ListEntry(NamedTuple):
    """A keyword argument or a parameter, of a pattern or of a file."""

    name: str
    annotation: ast.expr | None
    value: ast.expr | None

    @property
    def parts(self) -> list[ast.expr]:
        return [part for part in (self.annotation, self.value) if part]

    def has_outline_of(self, other: ListEntry) -> bool:
        """Whether the two have one name, and both or neither have an annotation, and a value."""
        return (
            self.name == other.name
            and (self.annotation is None) == (other.annotation is None)
            and (self.value is None) == (other.value is None)
        )


def without_comma(text: str) -> Pattern:
    """The pattern of an entry, which may have been copied with the comma after it."""
    return parse_pattern(text.rstrip().removesuffix(","))


def entry_in(text: str) -> ListEntry | None:
    """The entry that a valid pattern's text can be read as, if there is one."""
    match parse_pattern(text).statements:
        case [ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name))]:
            if single_name(name) or run_name(name):
                return None
            [statement] = without_comma(text).statements
            assert isinstance(statement, ast.Assign | ast.AnnAssign)
            return ListEntry(name, getattr(statement, "annotation", None), statement.value)
    return None


def may_mean_entry(text: str, scopes: Sequence[ast.AST]) -> bool:
    """Whether the text is spelt as an entry is, and not as an assignment that the scopes have."""
    entry = entry_in(text)
    if entry is None:
        return False
    if entry.annotation is None:
        return parse_pattern(text).text.startswith(f"{entry.name}=")
    # An annotated parameter is spelt just like a field, which upstream may have changed.
    clauses = (clause for scope in scopes for clause in nodes.all_clauses(scope))
    targets = (clause.target for clause in clauses if isinstance(clause, ast.AnnAssign))
    return not any(isinstance(each, ast.Name) and each.id == entry.name for each in targets)


def entries_of(clause: ast.AST) -> Iterator[tuple[ast.keyword | ast.arg, ListEntry]]:
    """Each keyword argument and plain parameter in a clause's header, with its node."""
    for node in nodes.header_nodes(clause):
        if isinstance(node, ast.keyword) and node.arg:
            yield node, ListEntry(node.arg, None, node.value)
        elif isinstance(node, ast.arguments):
            for pair in nodes.parameters(node):
                if not pair.mark and isinstance(pair.key, ast.arg):
                    assert pair.value is None or isinstance(pair.value, ast.expr)
                    yield pair.key, ListEntry(pair.key.arg, pair.key.annotation, pair.value)


def search_entries(text: str, scopes: Sequence[ast.AST]) -> list[Match]:
    """The entries of these scopes that the text matches, if it can be read as one."""
    wanted = entry_in(text)
    if wanted is None:
        return []
    matcher = Matcher(without_comma(text))
    found = []
    for clause in (clause for scope in scopes for clause in nodes.all_clauses(scope)):
        if wanted.name not in nodes.header_words(clause):
            continue
        for node, entry in entries_of(clause):
            if not entry.has_outline_of(wanted):
                continue
            nothing_yet: Captures = {}
            if ways := matcher.prefix(wanted.parts, entry.parts, [(0, nothing_yet)]):
                found.append(Match([node], ways[0][1], clause))
    return found
