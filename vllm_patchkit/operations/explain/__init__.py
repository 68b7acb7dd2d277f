"""Finds the catalog's symptoms in job logs."""

from vllm_patchkit.operations.explain.explanation import Cause, Explanation, explain
from vllm_patchkit.operations.explain.searching import Hit

__all__ = ["Cause", "Explanation", "Hit", "explain"]
