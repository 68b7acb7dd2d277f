"""Explains a syntax error: the file is either broken or written for a newer Python."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.tokens import CLOSERS, OPENERS, Token, tokens

_MOST_CHARACTERS = 1_000_000  # of a file that is searched for newer syntax
_LONGEST_F_STRING = 400  # libcst is given no more, since deep nesting overflows its stack


class _Feature(NamedTuple):
    """A piece of syntax, and the first Python that has it."""

    version: tuple[int, int]
    name: str


def explain(text: str, error: SyntaxError | ValueError, remedy: str) -> RefusalError:
    """The error for a text that this Python cannot parse. `remedy` is for one that is broken."""
    line = getattr(error, "lineno", None)
    lines = text.split("\n")
    excerpt = None
    features = list(_features(text[:_MOST_CHARACTERS]))
    if line and 0 < line <= len(lines):
        excerpt = f"{line:4} | {lines[line - 1][:160]}"
        if _has_newer_f_string(lines, line):
            features.append(_Feature((3, 12), "the f-strings of PEP 701"))

    running = "{}.{}".format(*sys.version_info)
    newest = max(features, key=lambda feature: feature.version, default=None)
    if newest and newest.version > sys.version_info[:2]:
        version = "{}.{}".format(*newest.version)
        message = f"the file uses {newest.name}, so it needs Python {version}; this is {running}"
        return RefusalError(message, f"run patchkit with Python {version} or later", line, excerpt)
    reason = getattr(error, "msg", error)
    return RefusalError(f"Python {running} cannot parse the file: {reason}", remedy, line, excerpt)


def _features(text: str) -> Iterator[_Feature]:
    """The syntax of Python 3.12 and later that the text's tokens show."""
    code = [token for token in tokens(text) if token.kind != "COMMENT"]
    for index, token in enumerate(code[:-1]):
        after = code[index + 1]
        if token.text.lower() in ("t", "rt", "tr"):
            if after.kind == "STRING" and after.start == token.end:
                yield _Feature((3, 14), "t-strings")
        elif token.text == "except":
            signs = _outer_signs(code, index + 1, until=":")
            if "," in signs and "as" not in signs:
                yield _Feature((3, 14), "`except A, B:`")
        elif token.text in ("def", "class", "type") and after.kind == "NAME":
            is_one_line = "\n" not in text[token.end : after.start]
            if is_one_line and index + 2 < len(code):
                yield from _features_of_a_definition(code, index)


def _features_of_a_definition(code: list[Token], index: int) -> Iterator[_Feature]:
    """What follows the name in the `def`, `class` or `type` at `index`, if that is newer."""
    if code[index + 1].text in ("in", "is", "and", "or", "if", "else"):
        return  # `type` is a variable here
    sign = code[index + 2].text
    if sign == "[":
        yield _Feature((3, 12), "type parameters")
        if "=" in _outer_signs(code, index + 3, until="]"):
            yield _Feature((3, 13), "type parameter defaults")
    elif sign == "=" and code[index].text == "type":
        yield _Feature((3, 12), "`type` statements")


def _outer_signs(code: list[Token], start: int, until: str) -> list[str]:
    """The tokens from `start` up to the sign `until`, less those within brackets."""
    found = []
    depth = 0
    for token in code[start : start + 200]:
        if depth == 0 and token.text == until:
            break
        if token.text in OPENERS:
            depth += 1
        elif token.text in CLOSERS:
            depth -= 1
        elif depth == 0:
            found.append(token.text)
    return found


def _has_newer_f_string(lines: list[str], line: int) -> bool:
    """Whether an f-string that needs Python 3.12 starts on this line, or shortly above it.

    That is one which this Python cannot parse, but libcst can: it knows PEP 701 on every Python.
    """
    if sys.version_info >= (3, 12):
        return False
    above = "\n".join(lines[max(line - 10, 0) : line])[-2 * _LONGEST_F_STRING :]
    text = "\n".join([above, *lines[line : line + 10]])
    for opening in re.finditer(r"(?i)\b(?:f|rf|fr)(['\"])", above):
        window = text[opening.start() : opening.start() + _LONGEST_F_STRING]
        for closing in re.finditer(opening[1], window):
            candidate = window[: closing.end()]
            if nodes.try_parse(candidate) is None and _libcst_reads(candidate):
                return True
    return False


def _libcst_reads(f_string: str) -> bool:
    import libcst

    try:
        return isinstance(libcst.parse_expression(f_string), libcst.FormattedString)
    except (libcst.ParserSyntaxError, libcst.CSTValidationError):
        return False
