"""Patterns: Python with captures. Each capture is spelt as an identifier, so that it parses."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections import Counter
from functools import cached_property, lru_cache
from typing import NamedTuple

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.tokens import CLOSERS, OPENERS, Token, code_tokens, tokens

LONGEST_PATTERN = 100_000
DEEPEST_PATTERN = 60

_SINGLE = "_pkO_"
# A run is spelt in whichever way is valid where it stands: plain, as a dict entry, as a keyword,
# or as the only item of a tuple. That last spelling ends in a comma which the patch did not write.
_RUN = "_pkR_"
DICT_RUN = "_pkD_"
_KEYWORD_RUN = "_pkK_"
TUPLE_RUN = "_pkT_"
_RUN_PREFIXES = (_RUN, DICT_RUN, _KEYWORD_RUN, TUPLE_RUN)
_RESERVED = re.compile("_pk[ORDKT]_")
_CAPTURE = re.compile(r"\$\$\$(?:[^\W\d]\w*)?|\$[^\W\d]\w*")


class Pattern:
    """Parsed code with captures. Unnamed runs are named by their position: 0, 1, ...

    `text` is the code as written, and `spelt` is what was parsed: with identifiers for the
    captures, and between the prefix and the suffix.
    """

    def __init__(self, text: str, prefix: str = "", suffix: str = "") -> None:
        self.text = text
        self.spelt, names = _spell(prefix + text + suffix)
        self.tree = nodes.parse(self.spelt)
        self.statements = self.tree.body
        self.uses = Counter(name.lstrip("$") for name in names)
        self.captures = frozenset(names)
        self.repeated = sorted(name for name, uses in self.uses.items() if uses > 1)

    @property
    def expression(self) -> ast.expr | None:
        """The expression, if the pattern is one and nothing else."""
        match self.statements:
            case [ast.Expr(value)] if run_name(value) is None:
                return value
        return None

    @cached_property
    def first_words(self) -> frozenset[object]:
        """The names and constants that the header in which a match starts is sure to have."""
        if not self.statements:
            return frozenset()
        return plain_words(self.statements[0])


def plain_words(clause: ast.AST) -> frozenset[object]:
    """The names and constants in the header of a pattern's clause, less the captures."""
    words = nodes.header_words(clause)
    holes = {word for word in words if isinstance(word, str) and _RESERVED.search(word)}
    if any(hole.startswith(_KEYWORD_RUN) for hole in holes):
        return words - holes - {0}  # such a run is spelt `name=0`
    return words - holes


@lru_cache(maxsize=8192)
def parse_pattern(raw: str, prefix: str = "", suffix: str = "") -> Pattern:
    """Parses a TOML value; `prefix` and `suffix` make a fragment, such as an argument, whole."""
    if len(raw) > LONGEST_PATTERN:
        message = f"is longer than the limit of {LONGEST_PATTERN:,} characters"
        raise RefusalError(message, "use a diff or an overlay")
    if reserved := _RESERVED.search(raw):
        raise RefusalError(f"holds `{reserved[0]}`, which is reserved for captures", "use a diff")
    try:
        pattern = Pattern(_dedented(nodes.with_lf(raw)), prefix, suffix)
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except (SyntaxError, ValueError) as error:
        raise _invalid(getattr(error, "msg", str(error))) from None
    if nodes.depth(pattern.tree) > DEEPEST_PATTERN:
        raise _too_deep()
    return pattern


def _too_deep() -> RefusalError:
    message = f"is nested deeper than the limit of {DEEPEST_PATTERN} levels"
    return RefusalError(message, "put a capture, $NAME, in place of the inner part")


def _invalid(reason: str) -> RefusalError:
    if "too many" in reason:
        return _too_deep()
    remedy = "write whole expressions or statements; captures are $NAME, $$$ and $$$NAME"
    if reason.startswith("f-string") and not hasattr(tokenize, "FSTRING_START"):
        remedy += ", and need Python 3.12 within an f-string"
    return RefusalError(f"is not valid Python here: {reason}", remedy)


# Indentation


def _dedented(text: str) -> str:
    """The code without the indentation of its first statement, and without space around it."""
    lines = io.StringIO(text).readlines()
    code = (line for line in lines if line.strip() and not line.lstrip().startswith("#"))
    first = next(code, "")
    margin = first[: len(first) - len(first.lstrip(" \t"))]
    if not margin:
        return text.strip()
    multiline = [token for token in code_tokens(text) if "\n" in token.text]
    offset = 0
    for number, line in enumerate(lines):
        if not any(string.start < offset < string.end for string in multiline):
            lines[number] = line.removeprefix(margin)
        offset += len(line)
    return "".join(lines).strip()


# Captures


def _spell(text: str) -> tuple[str, list[str]]:
    """The text with an identifier for each capture, and the captures' names, with their `$`."""
    if "$" not in text:
        return text, []
    code = [token for token in tokens(text) if token.kind != "COMMENT"]
    brackets = _Brackets(code)
    names: list[str] = []
    unnamed_runs = 0
    pieces = []
    done = 0
    for index, token in enumerate(code):
        if token.kind != "NAME":
            continue
        for capture in _CAPTURE.finditer(text, token.start, token.end):
            name = capture[0]
            if name == "$$$":
                name += str(unnamed_runs)
                unnamed_runs += 1
            names.append(name)
            if not name.startswith("$$$"):
                form = _SINGLE + "{}"
            elif capture[0] == token.text:
                form = brackets.run_form(index)
            else:
                form = _RUN + "{}"
            # What touches a capture, as in `not$X`, must not become a part of its identifier.
            if capture.start() > token.start:
                form = f" {form}"
            if capture.end() < token.end:
                form = f"{form} "
            pieces += [text[done : capture.start()], form.format(name.lstrip("$"))]
            done = capture.end()
    return "".join([*pieces, text[done:]]), names


class _Brackets:
    """For each token, the bracket that holds it, and the other tokens directly within that."""

    def __init__(self, code: list[Token]) -> None:
        self._signs = [token.text if token.kind == "OP" else token.kind for token in code]
        self._levels: list[tuple[str, list[int]]] = []
        stack: list[tuple[str, list[int]]] = [("", [])]
        for index, sign in enumerate(self._signs):
            if sign in CLOSERS and len(stack) > 1:
                stack.pop()
            _, inner = stack[-1]
            inner.append(index)
            self._levels.append(stack[-1])
            if sign in OPENERS:
                stack.append((sign, []))

    def run_form(self, index: int) -> str:
        """How the run at this token is spelt, with `{}` for its name."""
        signs = self._signs
        bracket, inner = self._levels[index]
        if bracket == "(" and len(inner) == 1:
            return TUPLE_RUN + "{},"
        if bracket not in ("(", "{") or signs[index - 1] not in (bracket, ","):
            return _RUN + "{}"
        unpacked = [i for i in inner if signs[i] == "**" and signs[i - 1] in (bracket, ",")]
        if bracket == "{" and (unpacked or any(signs[i] == ":" for i in inner)):
            return "**" + DICT_RUN + "{}"
        keywords = unpacked + [i for i in inner if signs[i] == "="]
        if bracket == "(" and any(i < index for i in keywords):
            return _KEYWORD_RUN + "{}=0"
        return _RUN + "{}"


def _identifier(node: object) -> str:
    """The node's identifier, if it consists of nothing else; otherwise the empty string."""
    match node:
        case str(name) | ast.Name(name) | ast.Expr(ast.Name(name)) | ast.alias(name, None):
            return name
        case ast.withitem(ast.Name(name), None) | ast.MatchAs(None, str(name)):
            return name
    return ""


def is_capture(name: str) -> bool:
    """Whether a name is the spelling of `$NAME` or of `$$$NAME`."""
    return name.startswith(_RUN_PREFIXES) or (name.startswith(_SINGLE) and "." not in name)


def single_name(node: object) -> str | None:
    """NAME, if the node is `$NAME`."""
    name = _identifier(node)
    if not name.startswith(_SINGLE) or "." in name or isinstance(node, ast.alias | ast.withitem):
        return None
    return name.removeprefix(_SINGLE)


def run_name(node: object) -> str | None:
    """NAME, if the node is `$$$NAME`."""
    match node:
        case ast.keyword(str(name)) | nodes.Pair(mark="", key=ast.arg(name)):
            pass
        case nodes.Pair(mark="**", value=ast.Name(name)) if name.startswith(DICT_RUN):
            pass
        case _:
            name = _identifier(node)
    if name.startswith(_RUN_PREFIXES):
        return name[len(_RUN) :]
    return None


# Margins


class Margins(NamedTuple):
    """What a TOML value writes around its code.

    `above` and `below` are stripped lines, and `inline` is the comment on the code's last line.
    The two counts are of the blank lines at the value's very start and end.
    """

    above: list[str]
    inline: str
    below: list[str]
    blank_above: int
    blank_below: int


def margins_of(raw: str) -> Margins:
    """The comments and blank lines around a value's code. Its own last line end is not a line."""
    text = nodes.with_lf(raw)
    if text.lstrip("\n").startswith((" ", "\t")):
        text = text.strip()  # the space around an indented value is the TOML file's layout
    code = [token for token in tokens(text) if token.kind != "COMMENT"]
    if not code:
        return Margins([], "", [], 0, 0)
    above = [line.strip() for line in text[: code[0].start].split("\n")[:-1]]
    inline, *below = (line.strip() for line in text[code[-1].end :].split("\n"))
    if below and not below[-1]:
        below.pop()
    space_above = text.removesuffix(text.lstrip())
    space_below = text.removeprefix(text.rstrip())
    blank_above = space_above.count("\n")
    blank_below = max(space_below.count("\n") - 1, 0)
    return Margins(above, inline, below, blank_above, blank_below)
