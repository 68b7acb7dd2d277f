"""One operation on one target: identify, select, plan, and keep the report up to date."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace

from vllm_patchkit.catalog import Catalog, overlays
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.planner import Plan, Rules, make_plan
from vllm_patchkit.planner.effects import OverlaySource
from vllm_patchkit.planner.memo import is_in_place, memo_of, plan_key, recall
from vllm_patchkit.planner.selection import Selection, select
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.images import without_login
from vllm_patchkit.runtime.store.access import converge
from vllm_patchkit.runtime.store.baseline import Baseline, Update
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets.identity import Container, Finding, identify, this_container

_UNMATCHED = "no manifest matches this build"


@dataclass
class Run:
    """The store may call `plan` more than once; the fields are those of the last call."""

    options: Options
    catalog: Catalog
    report: Report
    container: Container = field(default_factory=this_container)
    image: Finding | None = None
    fetch: OverlaySource = overlays.content
    vllm_alone: bool = False
    python: str | None = None
    selection: Selection | None = None
    planned: Plan | None = None

    def identify(self, tree: Tree) -> Identity:
        identity = identify(tree, self.container, self._given_image(), self.options.arch)
        self.report.target = identity
        return identity

    def plan(self, baseline: Baseline) -> Update:
        """What `apply` would write: nothing, if a selected patch has a conflict."""
        self.selection = selection = select(self.catalog, self.identify(baseline), self.options)
        self.report.target, self.report.matched_by = selection.identity, selection.matched_by
        self.report.manifest = selection.manifest.name if selection.manifest else None
        if selection.unmatched:
            self.report.notes += [_UNMATCHED] * (_UNMATCHED not in self.report.notes)
            return Update()
        key = plan_key(baseline, selection.patches, rules := self.rules(selection.identity))
        self.planned = plan = recall(baseline, key) or make_plan(
            baseline, baseline.record, selection.patches, rules, self.fetch
        )
        memo = memo_of(baseline, selection.patches, plan, key)
        update = baseline.update_to(plan.files, plan.patches_by_file, memo)
        self.report.patches = tuple(
            _as_it_stands(patch, result, baseline, update)
            for patch, result in zip(selection.patches, plan.results, strict=True)
        )
        return self.announce(Update() if plan.has_conflict else update)

    def plan_or_refuse(self, baseline: Baseline) -> Update:
        update = self.plan(baseline)
        if self.report.conflicts:
            raise ConflictError(*self.report.conflicts)
        return update

    def apply(self, root: str) -> None:
        converge(root, self.plan_or_refuse, self.options.lock_timeout)
        self.mark_applied()

    def announce(self, update: Update) -> Update:
        self.report.changed, self.report.removed = tuple(update.files), tuple(update.removed)
        return update

    def mark_applied(self) -> None:
        self.report.patches = self.report.applied().patches

    def rules(self, identity: Identity) -> Rules:
        return Rules(
            identity.version, self.options.ignore_fixed, self.options.link_check, self.vllm_alone
        )

    def _given_image(self) -> Finding | None:
        given = {
            "--image": self.options.image or "",
            "VLLM_PATCHKIT_IMAGE": os.environ.get("VLLM_PATCHKIT_IMAGE", ""),
        }
        findings = (
            Finding(without_login(image.strip()), source) for source, image in given.items()
        )
        return next((finding for finding in findings if finding.value), self.image)


def _as_it_stands(
    patch: Patch, result: PatchResult, baseline: Baseline, update: Update
) -> PatchResult:
    """Turns a state on the baseline into the state on the files as they are."""
    # A file may be about to change for another patch's sake alone.
    pending = [path for path in result.files if path in update.files]
    if result.state is State.APPLIES and is_in_place(baseline, patch, pending):
        return replace(result, state=State.APPLIED)
    return result
