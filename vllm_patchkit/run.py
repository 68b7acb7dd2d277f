"""One operation on one target: identify, select, plan, and keep the report up to date."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.edits import overlay
from vllm_patchkit.errors import ConflictError, PatchkitError
from vllm_patchkit.identity import Container, Finding, identify, this_container
from vllm_patchkit.model import Identity, Patch, State
from vllm_patchkit.options import Options
from vllm_patchkit.plan import Plan, Rules, make_plan
from vllm_patchkit.plan.memo import is_in_place, memo_of, plan_key, recall
from vllm_patchkit.results import PatchResult, Report
from vllm_patchkit.selection import Selection, select
from vllm_patchkit.store.baseline import Baseline, Update


@contextmanager
def reporting() -> Iterator[Report]:
    """A new report, which any error raised in the block carries with it."""
    report = Report()
    try:
        yield report
    except PatchkitError as error:
        report.changed = report.removed = ()
        error.report = report
        raise


@dataclass
class Run:
    """The store may call `plan` more than once; the fields are those of the last call."""

    options: Options
    catalog: Catalog
    report: Report
    container: Container = field(default_factory=this_container)
    selection: Selection | None = None
    planned: Plan | None = None

    def identify(self, baseline: Baseline) -> Identity:
        identity = identify(baseline, self.container, self._given_image(), self.options.arch)
        self.report.target = identity
        return identity

    def plan(self, baseline: Baseline) -> Update:
        """What `apply` would write: nothing, if a selected patch has a conflict."""
        self.selection = selection = select(self.catalog, self.identify(baseline), self.options)
        self.report.target, self.report.matched_by = selection.identity, selection.matched_by
        self.report.manifest = selection.manifest.name if selection.manifest else None
        if selection.unmatched:
            return Update()
        key = plan_key(baseline, selection.patches, rules := self.rules(selection.identity))
        self.planned = plan = recall(baseline, key) or make_plan(
            baseline, baseline.record, selection.patches, rules, overlay.content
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

    def announce(self, update: Update) -> Update:
        self.report.changed, self.report.removed = tuple(update.files), tuple(update.removed)
        return update

    def mark_applied(self) -> None:
        self.report.patches = tuple(
            replace(result, state=State.APPLIED) if result.state is State.APPLIES else result
            for result in self.report.patches
        )

    def rules(self, identity: Identity) -> Rules:
        return Rules(identity.version, self.options.ignore_fixed, self.options.link_check)

    def _given_image(self) -> Finding | None:
        given = {
            "--image": self.options.image or "",
            "VLLM_PATCHKIT_IMAGE": os.environ.get("VLLM_PATCHKIT_IMAGE", ""),
        }
        findings = (Finding(image.strip(), source) for source, image in given.items())
        return next((finding for finding in findings if finding.value), None)


def _as_it_stands(
    patch: Patch, result: PatchResult, baseline: Baseline, update: Update
) -> PatchResult:
    """Turns a state on the baseline into the state on the files as they are."""
    # A file may be about to change for another patch's sake alone.
    pending = (path for path in result.files if path in update.files)
    if result.state is State.APPLIES and all(is_in_place(baseline, patch, p) for p in pending):
        return replace(result, state=State.APPLIED)
    return result
