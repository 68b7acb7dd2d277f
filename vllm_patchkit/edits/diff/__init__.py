"""Unified and git diffs: a tree in, changed files out. See docs/diffs.md."""

from vllm_patchkit.edits.diff.engine import DiffResult, apply, named_files, validate
from vllm_patchkit.edits.diff.screening import LARGEST_DIFF

__all__ = ["LARGEST_DIFF", "DiffResult", "apply", "named_files", "validate"]
