"""Structural edits of Python source: bytes in, bytes out. See docs/rewrites.md."""

from vllm_patchkit.edits.rewrite.engine import apply, contains, draft, is_present
from vllm_patchkit.edits.rewrite.validation import validate, validate_pattern

__all__ = ["apply", "contains", "draft", "is_present", "validate", "validate_pattern"]
