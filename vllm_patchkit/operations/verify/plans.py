"""Plans that are kept in the cache, by their patches and by a target that cannot change.

A selection's plan is kept whole, and so is that of each of its groups. So after a patch is edited,
only its group is planned again, and then the link check runs on what all of them leave.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from vllm_patchkit.download import cache
from vllm_patchkit.edits.overlay import Overlay, OverlaySource
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult
from vllm_patchkit.operations.verify import toolkit
from vllm_patchkit.planner.groups import plan_in_groups
from vllm_patchkit.planner.plan import Plan, PlanMaker, Rules, make_plan
from vllm_patchkit.runtime.files import File, hash_bytes
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree

_DAMAGE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, zlib.error)


class PlanCache:
    """The plans of the target with this fingerprint. One that has none is planned afresh."""

    def __init__(self, fingerprint: str | None) -> None:
        self._fingerprint = fingerprint
        self._unsaved: dict[str, Plan] = {}

    def maker(self, *, wants_files: bool) -> PlanMaker:
        """A function like `make_plan`. Without `wants_files`, a plan may have only its results."""
        if self._fingerprint is None:
            return make_plan
        return partial(self._plan, wants_files=wants_files)

    def _plan(
        self,
        tree: Tree,
        record: Record,
        patches: Sequence[Patch],
        rules: Rules,
        fetch: OverlaySource,
        *,
        wants_files: bool,
    ) -> Plan:
        """The stored plan, or else a new one, which is noted for `save`."""
        key = self._key(patches, rules, wants_files)
        # A plan is trusted unchecked, so it must be this user's.
        if cached := _decode(cache.load(cache.plan_path(key), must_be_own=True), key):
            return cached
        downloads = []

        def fetch_and_note(edit: Overlay) -> bytes:
            if edit.payload is None:
                downloads.append(edit)
            return fetch(edit)

        def plan_group(group: Sequence[Patch], rules: Rules) -> Plan:
            return self._plan(tree, record, group, rules, fetch_and_note, wants_files=True)

        plan = plan_in_groups(tree, patches, rules, plan_group)
        if plan is None:
            plan = make_plan(tree, record, patches, rules, fetch_and_note)
        if not wants_files:
            plan = Plan(plan.results, {}, {}, {})
        if not downloads:  # the key does not say how one went
            self._unsaved[key] = plan
        return plan

    def save(self) -> None:
        """Stores the new plans, unless the toolkit was replaced while it made them."""
        if self._unsaved and toolkit.installed_toolkit() == toolkit.LOADED_TOOLKIT:
            for key, plan in self._unsaved.items():
                cache.store(cache.plan_path(key), _encode(plan, key))

    def _key(self, patches: Sequence[Patch], rules: Rules, wants_files: bool) -> str:
        """A digest of all that a plan depends on. A patch holds its diffs and local overlays."""
        inputs = [
            toolkit.LOADED_TOOLKIT,
            toolkit.python_settings(),
            self._fingerprint,
            [patch.portable() for patch in patches],
            rules,
            wants_files,
        ]
        # A dataclass shows every field, also one that is added later.
        return hash_bytes(ascii(inputs).encode())


def _encode(plan: Plan, key: str) -> bytes:
    document = {
        "key": key,
        "results": [result.to_json() for result in plan.results],
        "files": {path: _file_to_json(file) for path, file in plan.files.items()},
        "patches_by_file": plan.patches_by_file,
        "rests_on": plan.rests_on,
    }
    return json.dumps(document).encode()


def _decode(data: bytes | None, key: str) -> Plan | None:
    """The plan that `_encode` wrote for this key; None for anything else."""
    if data is None:
        return None
    try:
        document = json.loads(data)
        if document["key"] != key:
            return None
        return Plan(
            tuple(PatchResult.from_json(row) for row in document["results"]),
            {path: _file_from_json(row) for path, row in document["files"].items()},
            document["patches_by_file"],
            document["rests_on"],
        )
    except _DAMAGE_ERRORS:
        return None


def _file_to_json(file: File | None) -> list[object] | None:
    if file is None:
        return None
    return [base64.b64encode(zlib.compress(file.data, 1)).decode(), file.mode, file.owner]


def _file_from_json(row: list[Any] | None) -> File | None:
    if row is None:
        return None
    packed, mode, owner = row
    if owner is not None:
        owner = tuple(owner)
    return File(zlib.decompress(base64.b64decode(packed)), mode, owner)
