"""The memo: a note in the stored state that lets a rerun skip planning, parsing and downloads.

It is only a cache. One that is missing, damaged or does not fit means planning afresh.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from vllm_patchkit.model.patch_digest import edits_digest, patch_digest
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult
from vllm_patchkit.planner.conditions import unmet_needs
from vllm_patchkit.planner.plan import Plan, Rules
from vllm_patchkit.runtime.files import hash_bytes, hash_file
from vllm_patchkit.runtime.globs import files_matching
from vllm_patchkit.runtime.store.baseline import Baseline


def plan_key(baseline: Baseline, patches: Sequence[Patch], rules: Rules, code: str) -> str:
    """A hash of all that a plan depends on, apart from the files that it reads.

    `code` is a hash of the planner's own source.
    """
    needs = [unmet_needs(patch, baseline, rules.vllm_version) for patch in patches]
    inputs = {
        "code": code,
        # Not `vllm_alone`: no plan that it changes is ever written.
        "rules": [rules.vllm_version, rules.ignore_fixed, rules.link_check, rules.pinned],
        "patches": [[patch_digest(patch), patch.variant] for patch in patches],
        "needs": [problem.message for problems in needs for problem in problems],
        "removals": [files_matching(baseline, pattern) for pattern in removal_patterns(patches)],
    }
    return _json_hash(inputs)


def removal_patterns(patches: Sequence[Patch]) -> list[str]:
    """The globs of all the patches' removals."""
    return [pattern for patch in patches for edit in patch.edits for pattern in edit.globs]


def memo_of(baseline: Baseline, patches: Sequence[Patch], plan: Plan, key: str) -> dict[str, Any]:
    """The memo to store with a plan."""
    memo = {
        "key": key,
        "edits": {patch.id: edits_digest(patch) for patch in patches},
        "rests_on": {
            path: [found, baseline.record.shipped(path)] for path, found in plan.rests_on.items()
        },
        "patches": [result.to_json() for result in plan.results],
    }
    return {**memo, "checksum": _json_hash(memo)}


def recall(baseline: Baseline, key: str) -> Plan | None:
    """The plan that was last written, if it was made from the same inputs and the same files."""
    memo = _stored_memo(baseline)
    checksum = memo.pop("checksum", None)
    if memo.get("key") != key or checksum != _json_hash(memo) or not baseline.is_as_stored:
        return None
    rests_on = {}
    for path, (found, shipped) in memo["rests_on"].items():
        if hash_file(baseline.read(path)) != found or baseline.record.shipped(path) != shipped:
            return None
        rests_on[path] = found
    entries = baseline.patched_entries
    return Plan(
        results=tuple(PatchResult.from_json(row) for row in memo["patches"]),
        files={path: baseline.current.read(path) for path in entries},
        patches_by_file={path: entry["patches"] for path, entry in entries.items()},
        rests_on=rests_on,
    )


def is_in_place(baseline: Baseline, patch: Patch, paths: Sequence[str]) -> bool:
    """Whether patchkit has put this very version of the patch into each of the files."""
    if not paths:
        return True
    for path in paths:
        if path not in baseline.entries or patch.id not in baseline.entries[path]["patches"]:
            return False
    edits = _stored_memo(baseline).get("edits")
    return isinstance(edits, dict) and edits.get(patch.id) == edits_digest(patch)


def _stored_memo(baseline: Baseline) -> dict[str, Any]:
    """A copy of the stored memo; empty if there is none."""
    memo = baseline.stored.get("memo")
    return dict(memo) if isinstance(memo, dict) else {}


def _json_hash(value: object) -> str:
    return hash_bytes(json.dumps(value, sort_keys=True).encode())
