"""Puts statements into a block of libcst's and takes them out, also after `;` and after a colon.

A block's statements are counted as `ast` counts them: `a; b` is two. New code is a list of lines,
which are statements, and the comments and blank lines between them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import libcst as cst

from vllm_patchkit.edits.rewrite.cst import trees

Line = Any  # a SimpleStatementLine, a compound statement or an EmptyLine

_NO_SEMICOLON = cst.MaybeSentinel.DEFAULT
_HAS_LINES = (cst.BaseStatement, cst.BaseSuite, cst.EmptyLine, cst.MatchCase)
_BRANCHES = (cst.Else, cst.Finally, cst.ExceptHandler, cst.ExceptStarHandler)


def pass_line() -> Line:
    """A new line that holds `pass`."""
    return cst.SimpleStatementLine([cst.Pass()])


def flattened(block: Any) -> list[Any]:
    """The statements of a module or a suite."""
    found = []
    for line in block.body:
        found += _statements_in(line)
    return found


def _statements_in(line: Line) -> list[Any]:
    if isinstance(line, cst.SimpleStatementLine):
        return list(line.body)
    if isinstance(line, cst.EmptyLine):
        return []
    return [line]


def _lines_of(block: Any) -> list[Line]:
    if isinstance(block, cst.SimpleStatementSuite):
        return [cst.SimpleStatementLine(block.body, trailing_whitespace=block.trailing_whitespace)]
    return list(block.body)


def _locate(lines: list[Line], index: int) -> tuple[int, int]:
    """The line that has the statement with this index, and the statement's index in that line."""
    for number, line in enumerate(lines):
        count = len(_statements_in(line))
        if index < count:
            return number, index
        index -= count
    raise IndexError(index)


def extracted(block: Any, start: int, stop: int) -> list[Line]:
    """The lines of these statements, less any others on them."""
    lines = _lines_of(block)
    first, skipped = _locate(lines, start)
    last, final = _locate(lines, stop - 1)
    lines = lines[first : last + 1]
    if isinstance(lines[-1], cst.SimpleStatementLine):
        kept = list(lines[-1].body[: final + 1])
        if len(kept) < len(lines[-1].body):
            lines[-1] = lines[-1].with_changes(trailing_whitespace=cst.TrailingWhitespace())
        kept[-1] = kept[-1].with_changes(semicolon=_NO_SEMICOLON)
        lines[-1] = lines[-1].with_changes(body=kept)
    if skipped:
        lines[0] = lines[0].with_changes(body=lines[0].body[skipped:], leading_lines=[])
    return lines


def line_end(node: Any) -> Any:
    """The node that holds the comment and the line end of a statement's last line."""
    while not isinstance(node, cst.EmptyLine):
        if isinstance(node, cst.SimpleStatementLine | cst.SimpleStatementSuite):
            return node.trailing_whitespace
        node = [child for child in node.children if isinstance(child, _HAS_LINES + _BRANCHES)][-1]
    return node


def without_comment(node: Any) -> Any:
    """The statement without the comment beside its last line."""
    end = line_end(node)
    return trees.swapped(node, end, cst.TrailingWhitespace(newline=end.newline))


def ending_as(line: Line, old: Any) -> Line:
    """The line with the comment and the line end of `old`. A comment of its own stays too."""
    end = line_end(line)
    changes = {"newline": old.newline}
    if not end.comment:
        changes.update(whitespace=old.whitespace, comment=old.comment)
    elif old.comment and old.comment.value != end.comment.value:
        changes["comment"] = cst.Comment(
            end.comment.value + old.whitespace.value + old.comment.value
        )
    return trees.swapped(line, end, end.with_changes(**changes))


def fits_in_a_line(new: Sequence[Line]) -> bool:
    """Whether the code can stand before a `;`."""
    if not new:
        return True
    if len(new) > 1 or not isinstance(new[0], cst.SimpleStatementLine):
        return False
    return not any(isinstance(node, cst.Comment) for node in trees.walk(new[0]))


def replaced(block: Any, start: int, stop: int, new: Sequence[Line], unit: str) -> Any:
    """The block with `new` in place of these statements. The comments around them stay.

    Simple statements join the line that others share; anything else splits it. A one-line suite
    then becomes a block, which is indented by `unit`.
    """
    lines = _lines_of(block)
    first, skipped = _locate(lines, start)
    last, final = _locate(lines, stop - 1)
    before = _statements_in(lines[first])[:skipped]
    old_last, *after = _statements_in(lines[last])[final:]
    if fits_in_a_line(new):
        middle = [statement for line in new for statement in line.body]
        made = _one_line(before, middle, after, getattr(old_last, "semicolon", _NO_SEMICOLON))
    else:
        made = [*map(_own_line, before), *new, *map(_own_line, after)]
    if made:
        made[-1] = ending_as(made[-1], line_end(lines[last]))
    above = list(lines[first].leading_lines)
    return _with_lines(block, lines[:first] + above + made + lines[last + 1 :], unit)


def inserted(block: Any, index: int, new: Sequence[Line], unit: str, *, after: bool) -> Any:
    """The block with `new` beside a simple statement that shares its line. See `replaced`."""
    lines = _lines_of(block)
    number, position = _locate(lines, index)
    line = lines[number]
    if after:
        position += 1
    left = list(line.body[:position])
    right = list(line.body[position:])
    if fits_in_a_line(new):
        middle = list(new[0].body)
        if after:  # the semicolon that follows the anchor comes to follow the new code
            middle[-1] = middle[-1].with_changes(semicolon=left[-1].semicolon)
            left[-1] = left[-1].with_changes(semicolon=_NO_SEMICOLON)
        made = [line.with_changes(body=left + middle + right)]
    else:
        own = [_own_line(statement) for statement in line.body]
        own[-1] = own[-1].with_changes(trailing_whitespace=line.trailing_whitespace)
        made = [*line.leading_lines, *own[:position], *new, *own[position:]]
    return _with_lines(block, lines[:number] + made + lines[number + 1 :], unit)


def _one_line(before: list[Any], middle: list[Any], after: list[Any], semicolon: Any) -> list[Line]:
    """The line of these statements, if there are any. `semicolon` is the one after the middle."""
    if middle:
        middle[-1] = middle[-1].with_changes(semicolon=semicolon)
    elif before:
        before[-1] = before[-1].with_changes(semicolon=semicolon)
    elif not after:
        return []
    return [cst.SimpleStatementLine(before + middle + after)]


def _own_line(statement: Any) -> cst.SimpleStatementLine:
    return cst.SimpleStatementLine([statement.with_changes(semicolon=_NO_SEMICOLON)])


def _with_lines(block: Any, lines: list[Line], unit: str) -> Any:
    """The block with these lines, or with `pass`. A one-line suite stays one if it can."""
    if not isinstance(block, cst.Module) and not any(map(_statements_in, lines)):
        lines = [*lines, pass_line()]
    if not isinstance(block, cst.SimpleStatementSuite):
        return block.with_changes(body=lines)
    match lines:
        case [cst.SimpleStatementLine(leading_lines=[]) as line]:
            is_old_comment = line.trailing_whitespace.comment is block.trailing_whitespace.comment
            if is_old_comment:
                return block.with_changes(body=line.body)
    return cst.IndentedBlock(lines, indent=unit)
