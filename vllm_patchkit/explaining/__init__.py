"""Finds the catalog's symptoms in job logs."""

from vllm_patchkit.explaining.explanation import Cause, Explanation, explain
from vllm_patchkit.explaining.searching import Hit

__all__ = ["Cause", "Explanation", "Hit", "explain"]
