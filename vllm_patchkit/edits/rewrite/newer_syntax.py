"""Tells a file that is broken from one that is written for a newer Python."""

from __future__ import annotations

import re
import sys

from vllm_patchkit.edits.rewrite import lexical
from vllm_patchkit.edits.rewrite.refusal import RefusalError

_GENERIC = r"(?:\b(?:def|class)|^[ \t]*type)[ \t]+\w+[ \t]*\["
_FEATURES = (
    ((3, 14), "t-strings", r"(?i)\b(?:t|rt|tr)\"\""),
    ((3, 14), "`except A, B:`", r"^[ \t]*except\b\*?[ \t]*[\w.]+(?:[ \t]*,[ \t]*[\w.]+)+[ \t]*:"),
    ((3, 13), "type parameter defaults", _GENERIC + r"(?:[^][=]|\[[^][]*\])*+="),
    ((3, 12), "type parameters", _GENERIC),
    ((3, 12), "`type` statements", r"^[ \t]*type[ \t]+\w+[ \t]*="),
)


def explain(text: str, error: SyntaxError | ValueError, remedy: str) -> RefusalError:
    line = getattr(error, "lineno", None)
    lines = text.split("\n")
    shown = lines[line - 1] if line and 0 < line <= len(lines) else None
    excerpt = None if shown is None else f"{line:4} | {shown[:160]}"
    running = "{}.{}".format(*sys.version_info)
    if needed := _newest_feature(text) or _newer_f_string(text, shown or ""):
        version = "{}.{}".format(*needed[0])
        message = f"the file uses {needed[1]}, so it needs Python {version}; this is {running}"
        return RefusalError(message, f"run patchkit with Python {version} or later", line, excerpt)
    reason = getattr(error, "msg", error)
    return RefusalError(f"Python {running} cannot parse the file: {reason}", remedy, line, excerpt)


def _newest_feature(text: str) -> tuple[tuple[int, int], str] | None:
    pieces, done = [], 0
    for token in lexical.tokens(text):
        if token.lastgroup in ("string", "comment"):
            pieces += [text[done : token.start()], '""' if token.lastgroup == "string" else ""]
            done = token.end()
    code = "".join([*pieces, text[done:]])
    for version, feature, spelling in _FEATURES:
        if version > sys.version_info[:2] and re.search(spelling, code, re.MULTILINE):
            return version, feature
    return None


def _newer_f_string(text: str, line: str) -> tuple[tuple[int, int], str] | None:
    """Only a parser can tell PEP 701 from a mistake, and libcst knows it on every Python."""
    if sys.version_info[:2] >= (3, 12) or not re.search(r"(?i)\b(?:f|rf|fr)['\"]", text):
        return None
    if max(map(len, text.split("\n"))) > 1000:  # Deep nesting crashes libcst.
        return None
    if len(text) > 1_000_000 or not re.search(r"['\"]", line):
        return None
    import libcst

    try:
        libcst.parse_module(text)
    except (libcst.ParserSyntaxError, libcst.CSTValidationError):
        return None
    return (3, 12), "the f-strings of PEP 701"
