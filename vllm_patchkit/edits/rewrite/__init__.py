"""Structural edits of Python source: bytes in, bytes out. See docs/rewrites.md.

Start at `rewriter`. An action finds its places with `ast`, the folder `cst` makes the edit with
libcst, and `expected` checks the result.
"""

from vllm_patchkit.edits.rewrite.rewriter import (
    apply,
    contains,
    doubt_about,
    draft,
    is_present,
    repeated_entry,
    result_lines,
)
from vllm_patchkit.edits.rewrite.undoing import earlier_versions
from vllm_patchkit.edits.rewrite.validation import validate, validate_pattern

__all__ = [
    "apply",
    "contains",
    "doubt_about",
    "draft",
    "earlier_versions",
    "is_present",
    "repeated_entry",
    "result_lines",
    "validate",
    "validate_pattern",
]
