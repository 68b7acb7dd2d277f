"""What a check finds, and how it is told to the user."""

from __future__ import annotations

from typing import NamedTuple

from vllm_patchkit.runtime.errors import Problem


class Finding(NamedTuple):
    """`cause` is the changed path to blame."""

    problem: Problem
    cause: str


class Fault(NamedTuple):
    """`keys` name each thing that is wrong, in words that survive a move of the code."""

    keys: frozenset[str]
    message: str
    remedy: str


def finding(fault: Fault, path: str, source: bytes, line: int | None, cause: str) -> Finding:
    lines, excerpt = source.splitlines(), None
    if line and 0 < line <= len(lines):
        code = lines[line - 1].decode(errors="replace").strip()[:160]
        excerpt = f"{line:4} | " + "".join(c if c.isprintable() else " " for c in code)
    message = fault.message if cause == path else f"{fault.message}, after the change to {cause}"
    remedy = f"{fault.remedy}; if the code is right as it is, pass --no-link-check"
    return Finding(Problem(message, remedy, file=path, line=line, excerpt=excerpt), cause)
