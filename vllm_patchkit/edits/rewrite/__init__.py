"""Structural edits of Python source: bytes in, bytes out. See docs/rewrites.md.

`edit` has the class, and `rewriter` the engine's entry. An action finds its places with `ast`, the
folder `cst` makes the edit with libcst, and `expected` checks the result.
"""

from vllm_patchkit.edits.rewrite.edit import Rewrite
from vllm_patchkit.edits.rewrite.rewriter import (
    apply,
    contains,
    doubt_about,
    is_present,
    repeated_entry,
    result_lines,
)
from vllm_patchkit.edits.rewrite.rule import Action
from vllm_patchkit.edits.rewrite.undoing import earlier_versions
from vllm_patchkit.edits.rewrite.validation import validate, validate_pattern

__all__ = [
    "Action",
    "Rewrite",
    "apply",
    "contains",
    "doubt_about",
    "earlier_versions",
    "is_present",
    "repeated_entry",
    "result_lines",
    "validate",
    "validate_pattern",
]
