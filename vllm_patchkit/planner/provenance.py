"""Who put a result there: RECORD tells upstream's work from a hand's."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import State
from vllm_patchkit.planner.conditions import describe_fix
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree

Verdict = tuple[State, str]


def of_fix(patch: Patch, baseline: Tree, record: Record) -> Verdict:
    """For a patch whose fixed_when holds."""
    paths = [probe.file for probe in patch.fixed_when]
    return _by_hand(paths, baseline, record) or (State.FIXED, describe_fix(patch))


def of_result(paths: Collection[str], baseline: Tree, record: Record) -> Verdict:
    """For a patch whose own result is in `paths`."""
    if by_hand := _by_hand(paths, baseline, record):
        return by_hand
    if all(map(record.covers, paths)):
        return State.FIXED, "the installed release has this very change"
    return State.APPLIED, "already there, and no RECORD says who put it in"


def _by_hand(paths: Iterable[str], baseline: Tree, record: Record) -> Verdict | None:
    for path in paths:
        if record.covers(path) and not record.agrees(path, baseline.read(path)):
            return State.APPLIED, f"put in by hand: {path} differs from RECORD"
    return None
