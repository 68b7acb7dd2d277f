"""Structural edits of Python source: bytes in, bytes out. See docs/rewrites.md.

Start at `rewriter`. An action finds its places with `ast`, the folder `cst` makes the edit with
libcst, and `expected` checks the result.
"""

from vllm_patchkit.edits.rewrite.rewriter import apply, contains, draft, is_present
from vllm_patchkit.edits.rewrite.validation import validate, validate_pattern

__all__ = ["apply", "contains", "draft", "is_present", "validate", "validate_pattern"]
