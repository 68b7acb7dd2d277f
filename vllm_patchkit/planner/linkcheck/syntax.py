"""The check that a file compiles."""

from __future__ import annotations

import ast
import warnings

from vllm_patchkit.edits.compiling import REFUSALS
from vllm_patchkit.planner.linkcheck.findings import Fault


def parse(source: bytes) -> ast.Module | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source)
        except REFUSALS:
            return None


def syntax_fault(source: bytes, error: Exception) -> Fault:
    from vllm_patchkit.edits.rewrite.newer_syntax import explain

    remedy = "correct the patch"
    if not isinstance(error, SyntaxError | ValueError):
        return Fault(frozenset(), "does not compile: it is nested too deeply", remedy)
    refusal = explain(source.decode(errors="replace"), error, remedy)
    if refusal.remedy != remedy:
        return Fault(frozenset(), refusal.message, refusal.remedy)
    return Fault(frozenset(), f"does not compile: {getattr(error, 'msg', error)}", remedy)
