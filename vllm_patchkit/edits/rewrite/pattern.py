"""Patterns: Python with captures. Each capture is spelt as an identifier, so `ast` can parse it."""

from __future__ import annotations

import ast
import re
from collections import Counter
from functools import lru_cache
from itertools import count

from vllm_patchkit.edits.rewrite import lexical, nodes
from vllm_patchkit.edits.rewrite.refusal import RefusalError
from vllm_patchkit.edits.rewrite.source import Source, Splice

LONGEST_PATTERN = 100_000
DEEPEST_PATTERN = 60

# A run is spelt in whichever way is valid where it stands: plain, as a dict entry, as a keyword,
# or as the only item of a tuple.
HOLE = r"_pkO_(\w+)|_pkR_(\w+)|\*\*_pkD_(\w+)|_pkK_(\w+)=0|_pkT_(\w+),"
_RUN_PREFIXES = ("_pkR_", "_pkD_", "_pkK_", "_pkT_")


class Pattern:
    """Parsed code with captures. Unnamed runs are named by their position: 0, 1, ..."""

    def __init__(self, text: str, prefix: str = "", suffix: str = "") -> None:
        spelt, names = _spell(prefix + text + suffix)
        self.text = text
        self.source = Source(spelt)
        self.spelt = spelt[len(prefix) : len(spelt) - len(suffix)]
        self.statements = self.source.tree.body
        self.uses = Counter(name.lstrip("$") for name in names)
        self.captures = frozenset(names)
        self.repeated = sorted(name for name, uses in self.uses.items() if uses > 1)

    @property
    def expression(self) -> ast.expr | None:
        match self.statements:
            case [ast.Expr(value)] if run_name(value) is None:
                return value
        return None


@lru_cache(maxsize=256)
def parse_pattern(raw: str, prefix: str = "", suffix: str = "") -> Pattern:
    """Parse a TOML value; `prefix` and `suffix` make a fragment, such as an argument, whole."""
    if len(raw) > LONGEST_PATTERN:
        message = f"is longer than the limit of {LONGEST_PATTERN:,} characters"
        raise RefusalError(message, "use a diff or an overlay")
    if reserved := re.search("_pk[ORDKT]_", raw):
        raise RefusalError(f"holds `{reserved[0]}`, which is reserved for captures", "use a diff")
    try:
        pattern = Pattern(lexical.clean(raw), prefix, suffix)
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except (SyntaxError, ValueError) as error:
        raise _invalid(getattr(error, "msg", str(error))) from None
    if nodes.depth(pattern.source.tree) > DEEPEST_PATTERN:
        raise _too_deep()
    return pattern


def _too_deep() -> RefusalError:
    message = f"is nested deeper than the limit of {DEEPEST_PATTERN} levels"
    return RefusalError(message, "put a capture, $NAME, in place of the inner part")


def _invalid(reason: str) -> RefusalError:
    if "too many" in reason:
        return _too_deep()
    remedy = "write whole expressions or statements; captures are $NAME, $$$ and $$$NAME"
    return RefusalError(f"is not valid Python here: {reason}", remedy)


def _spell(text: str) -> tuple[str, list[str]]:
    if "$" not in text:
        return text, []
    found = list(lexical.code_tokens(text))
    words, levels = [token[0] for token in found], _levels(found)
    unnamed, names, splices = count(), [], []
    for index, token in enumerate(found):
        if token.lastgroup == "capture":
            names.append(f"$$${next(unnamed)}" if token[0] == "$$$" else token[0])
            form = _run_form(words, levels, index) if token[0].startswith("$$$") else "_pkO_{}"
            splices.append(Splice(*token.span(), form.format(names[-1].lstrip("$"))))
    for start, end, spelling in reversed(splices):
        before, after = _gap(text[start - 1 : start]), _gap(text[end : end + 1])
        text = text[:start] + before + spelling + after + text[end:]
    return text, names


def _gap(neighbour: str) -> str:
    """Keeps a capture's spelling from merging with what touches it into one identifier."""
    return " " if neighbour and f"a{neighbour}".isidentifier() else ""


def _levels(found: list[re.Match[str]]) -> list[list[int]]:
    """For each token, the indices of its bracket's opener and of all tokens directly inside."""
    stack, levels = [[-1]], []
    for index, token in enumerate(found):
        if token[0] in lexical.CLOSERS and len(stack) > 1:
            stack.pop()
        stack[-1].append(index)
        levels.append(stack[-1])
        if token[0] in lexical.OPENERS:
            stack.append([index])
    return levels


def _run_form(words: list[str], levels: list[list[int]], index: int) -> str:
    opener, *inner = levels[index]
    bracket = words[opener] if opener >= 0 else ""
    if bracket == "(" and len(inner) == 1:
        return "_pkT_{},"
    if bracket not in ("(", "{") or words[index - 1] not in (bracket, ","):
        return "_pkR_{}"
    unpacked = [i for i in inner if words[i] == "**" and words[i - 1] in (bracket, ",")]
    if bracket == "{":
        return "**_pkD_{}" if unpacked or any(words[i] == ":" for i in inner) else "_pkR_{}"
    named = any(i < index for i in [*unpacked, *(i for i in inner if words[i] == "=")])
    return "_pkK_{}=0" if named else "_pkR_{}"


def _identifier(node: object) -> str:
    """The identifier that is all there is to a node, if there is one."""
    match node:
        case str(name) | ast.Name(name) | ast.Expr(ast.Name(name)) | ast.alias(name, None):
            return name
        case ast.withitem(ast.Name(name), None) | ast.MatchAs(None, str(name)):
            return name
    return ""


def single_name(node: object) -> str | None:
    """NAME, if the node is `$NAME`."""
    name = _identifier(node)
    is_capture = name.startswith("_pkO_") and "." not in name
    return name[5:] if is_capture and not isinstance(node, ast.alias | ast.withitem) else None


def run_name(node: object) -> str | None:
    """NAME, if the node is `$$$NAME`."""
    match node:
        case ast.keyword(str(name)) | nodes.Pair(mark="", key=ast.arg(name)):
            pass
        case nodes.Pair(mark="**", value=ast.Name(name)) if name.startswith("_pkD_"):
            pass
        case _:
            name = _identifier(node)
    return name[5:] if name.startswith(_RUN_PREFIXES) else None
