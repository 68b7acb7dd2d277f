"""Judges patches that are not selected."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from vllm_patchkit.catalog import overlays
from vllm_patchkit.model.patches import Overlay
from vllm_patchkit.model.results import PatchResult
from vllm_patchkit.operations.run import Run
from vllm_patchkit.planner import make_plan
from vllm_patchkit.planner.effects import UndecidedError
from vllm_patchkit.planner.selection import with_required
from vllm_patchkit.runtime.store.baseline import Baseline


def judge_unselected(run: Run, baseline: Baseline) -> None:
    """Each alone, with what it requires: patches for different images need not fit together."""
    results = {result.id: result for result in run.report.patches}
    for name in run.catalog.patches.keys() - results.keys():
        results[name] = replace(judge(run, baseline, [name])[name], selected=False)
    run.report.patches = tuple(results[name] for name in sorted(results))


def judge(
    run: Run, baseline: Baseline, ids: Iterable[str], *, download: bool = False
) -> dict[str, PatchResult]:
    patches, rules = with_required(run.catalog, ids), run.rules(run.identify(baseline))
    fetch = overlays.content if download else _local_only
    plan = make_plan(baseline, baseline.record, patches, rules, fetch)
    return {result.id: result for result in plan.results}


def _local_only(edit: Overlay) -> bytes:
    if edit.payload is None:
        raise UndecidedError("needs a download, which is made only for a selected patch")
    return edit.payload
