"""Turns a small change of a Python file into structural rewrites. See docs/deriving.md."""

from vllm_patchkit.operations.new.deriving.search import derive

__all__ = ["derive"]
