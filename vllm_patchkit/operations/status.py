"""`status`: says how each selected patch stands on an installed vLLM."""

from __future__ import annotations

from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.planning import installed_request, plan, plan_installed
from vllm_patchkit.runtime.store.access import preview


def status(options: Options = DEFAULT_OPTIONS) -> Report:
    """Says how each selected patch stands. A conflict is in the report, and is not raised."""
    return plan_installed(installed_request(options), preview, plan).report
