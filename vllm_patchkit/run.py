"""One operation on one target: identify, select, plan, and keep the report up to date."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.edits import overlay
from vllm_patchkit.errors import ConflictError, PatchkitError, as_patchkit_error
from vllm_patchkit.identity import Container, Finding, identify, this_container
from vllm_patchkit.model import Identity, Patch, State
from vllm_patchkit.options import Options, StrPath
from vllm_patchkit.output.console import print_lines
from vllm_patchkit.output.text import inert
from vllm_patchkit.plan import Plan, Rules, make_plan
from vllm_patchkit.plan.effects import OverlaySource
from vllm_patchkit.plan.memo import is_in_place, memo_of, plan_key, recall
from vllm_patchkit.results import PatchResult, Report, failure_json
from vllm_patchkit.selection import Selection, select
from vllm_patchkit.store.access import converge
from vllm_patchkit.store.baseline import Baseline, Update
from vllm_patchkit.trees.base import Tree

_UNMATCHED = "no manifest matches, so no patch is selected"


@contextmanager
def reporting(receipts: StrPath | None = None, *, on_success: bool = True) -> Iterator[Report]:
    """A new report, which any error raised in the block carries with it, as does the receipt."""
    report = Report()
    try:
        yield report
    except (PatchkitError, OSError) as caught:
        error = as_patchkit_error(caught)
        report.changed = report.removed = ()
        error.report = report
        _leave_receipt(receipts, failure_json(error))
        raise error from error.__cause__
    if on_success:
        _leave_receipt(receipts, report.to_json())


def _leave_receipt(folder: StrPath | None, document: dict[str, object]) -> None:
    if folder:
        from vllm_patchkit.receipts.writing import leave_receipt

        if warning := leave_receipt(os.fspath(folder), document):
            print_lines([f"warning: {inert(warning)}"], err=True)


@dataclass
class Run:
    """The store may call `plan` more than once; the fields are those of the last call."""

    options: Options
    catalog: Catalog
    report: Report
    container: Container = field(default_factory=this_container)
    image: Finding | None = None
    fetch: OverlaySource = overlay.content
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
        findings = (Finding(image.strip(), source) for source, image in given.items())
        return next((finding for finding in findings if finding.value), self.image)


def _as_it_stands(
    patch: Patch, result: PatchResult, baseline: Baseline, update: Update
) -> PatchResult:
    """Turns a state on the baseline into the state on the files as they are."""
    # A file may be about to change for another patch's sake alone.
    pending = (path for path in result.files if path in update.files)
    if result.state is State.APPLIES and all(is_in_place(baseline, patch, p) for p in pending):
        return replace(result, state=State.APPLIED)
    return result
