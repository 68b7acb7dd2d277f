"""Recognises the plan that is already in place, so that a rerun parses and downloads nothing.

The memo is only a cache: one that is missing or does not fit means planning afresh.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vllm_patchkit import __version__
from vllm_patchkit.edits import removal
from vllm_patchkit.model.patch_digest import edits_digest, patch_digest
from vllm_patchkit.model.patches import Patch, Removal
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.planner.conditions import unmet_needs
from vllm_patchkit.planner.planner import Plan, Rules
from vllm_patchkit.runtime.files import digest, digest_of
from vllm_patchkit.runtime.store.baseline import Baseline


def plan_key(baseline: Baseline, patches: Sequence[Patch], rules: Rules) -> str:
    """A digest of all that a plan depends on, apart from the files that it reads."""
    entries = [patch_digest(patch) for patch in patches]
    needs = [str(p) for patch in patches for p in unmet_needs(patch, baseline, rules.vllm_version)]
    removed = [removal.found_in(baseline, pattern) for pattern in removal_patterns(patches)]
    return digest(ascii((__version__, rules, entries, needs, removed)).encode())


def removal_patterns(patches: Sequence[Patch]) -> list[str]:
    removals = (edit for patch in patches for edit in patch.edits if isinstance(edit, Removal))
    return [pattern for edit in removals for pattern in edit.patterns]


def memo_of(baseline: Baseline, patches: Sequence[Patch], plan: Plan, key: str) -> dict[str, Any]:
    shipped = baseline.record.shipped
    return {
        "key": key,
        "edits": {patch.id: edits_digest(patch) for patch in patches},
        "rests_on": {path: [found, shipped(path)] for path, found in plan.rests_on.items()},
        "patches": [result.to_json() for result in plan.results],
    }


def recall(baseline: Baseline, key: str) -> Plan | None:
    memo = baseline.stored.get("memo")
    if not (isinstance(memo, dict) and memo.get("key") == key and baseline.is_as_stored):
        return None
    for path, hashes in memo["rests_on"].items():
        if [digest_of(baseline.read(path)), baseline.record.shipped(path)] != hashes:
            return None
    return Plan(
        tuple(map(_result, memo["patches"])),
        {path: baseline.current.read(path) for path in baseline.entries},
        {path: entry["patches"] for path, entry in baseline.entries.items()},
        {path: hashes[0] for path, hashes in memo["rests_on"].items()},
    )


def _result(row: dict[str, Any]) -> PatchResult:
    values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in row.items()}
    return replace(PatchResult(**values), state=State(row["state"]))


def is_in_place(baseline: Baseline, patch: Patch, paths: Sequence[str]) -> bool:
    """Whether patchkit has put this very version of the patch into each of the files."""
    entries = (baseline.entries.get(path) for path in paths)
    if not all(entry and patch.id in entry["patches"] for entry in entries):
        return False
    memo = baseline.stored.get("memo")
    edits = memo.get("edits", {}) if isinstance(memo, dict) else {}
    return not paths or bool(edits.get(patch.id) == edits_digest(patch))
