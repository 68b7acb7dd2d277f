"""What an operation found and did."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from vllm_patchkit.model.builds import Identity
from vllm_patchkit.runtime.errors import PatchkitError, Problem
from vllm_patchkit.runtime.receipts import blank_report

if TYPE_CHECKING:
    from vllm_patchkit.model.history import Prerequisites
    from vllm_patchkit.model.report_json import (
        EditJson,
        PatchJson,
        ReportJson,
        ScriptChangesJson,
        StepJson,
        TargetJson,
    )

JSON_FORMAT = 1


class State(StrEnum):
    """The state of a patch or an edit on a target."""

    APPLIES = "applies"
    APPLIED = "applied"
    FIXED = "fixed"
    CONFLICT = "conflict"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class EditResult:
    """The state of one [[edit]] of a patch. `kind` is its key in patch.toml, such as "replace"."""

    kind: str
    state: State
    files: tuple[str, ...] = ()

    def to_json(self) -> EditJson:
        return {"kind": self.kind, "state": self.state.value, "files": list(self.files)}


@dataclass(frozen=True)
class PatchResult:
    """The state of one patch. `problems` explains a conflict, and `reason` any other state."""

    id: str
    state: State
    summary: str = ""
    selected: bool = True
    reason: str | None = None
    files: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    warnings: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    edits: tuple[EditResult, ...] = ()
    variant: str | None = None  # the commit or the versions that chose its variant

    @property
    def is_fixed_in_part(self) -> bool:
        """Whether it is `fixed` by its `fixed_when`, although upstream lacks one of its edits."""
        return self.state is State.FIXED and any(edit.state is State.APPLIES for edit in self.edits)

    def applied(self) -> PatchResult:
        """A copy with the states as they are once the patch is written."""
        if self.state is not State.APPLIES:
            return self
        edits = []
        for edit in self.edits:
            if edit.state is State.APPLIES:
                edit = replace(edit, state=State.APPLIED)
            edits.append(edit)
        return replace(self, state=State.APPLIED, edits=tuple(edits))

    def to_json(self) -> PatchJson:
        return {
            "id": self.id,
            "state": self.state.value,
            "selected": self.selected,
            "summary": self.summary,
            "reason": self.reason,
            "files": list(self.files),
            "problems": [problem.to_json() for problem in self.problems],
            "warnings": list(self.warnings),
            "left_out": list(self.left_out),
            "edits": [edit.to_json() for edit in self.edits],
            "variant": self.variant,
        }

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> PatchResult:
        """The result whose `to_json` gave this."""
        return cls(
            id=row["id"],
            state=State(row["state"]),
            summary=row["summary"],
            selected=row["selected"],
            reason=row["reason"],
            files=tuple(row["files"]),
            problems=tuple(Problem(**problem) for problem in row["problems"]),
            warnings=tuple(row["warnings"]),
            left_out=tuple(row["left_out"]),
            edits=tuple(
                EditResult(edit["kind"], State(edit["state"]), tuple(edit["files"]))
                for edit in row["edits"]
            ),
            variant=row["variant"],
        )


@dataclass
class Report:
    """What one operation found out about one target, and did to it.

    `changed` (files) and `removed` (patch ids) were done by `apply` and `revert`, and are still to
    do after `status` and `diff`. Each field from `diff` on belongs to one or two commands.

    Patchkit never changes a report that it has built: an operation that adds its own fields
    makes a copy with `dataclasses.replace`.
    """

    location: str | None = None
    target: Identity | None = None
    manifest: str | None = None
    matched_by: str | None = None
    patches: tuple[PatchResult, ...] = ()
    changed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    diff: bytes | None = None
    differs_from_record: tuple[str, ...] | None = None
    shadow: str | None = None
    planned: dict[str, str | None] | None = None
    saved: str | None = None
    markdown: str | None = None
    error: PatchkitError | None = None
    guard: str | None = None  # "added", "in place" or "removed"
    no_vllm: bool = False
    lock_problems: tuple[Problem, ...] = ()  # how the plan differs from the catalog's lock
    unmatched: bool = False  # no manifest matches the build, and the run was let pass
    prerequisites: Prerequisites | None = None  # of a backport with a conflict
    steps: tuple[StepJson, ...] = ()  # those of the selected patches, in the order of running
    script_changes: ScriptChangesJson | None = None  # None where no script was measured

    @property
    def conflicts(self) -> list[Problem]:
        """Why the selected patches cannot be applied; empty if they can."""
        # A patch that is not selected need not fit, but one that --without names must be absent.
        patches = [p for p in self.patches if p.selected or p.state is not State.CONFLICT]
        own = [problem for patch in patches for problem in patch.problems]
        return [*own, *self.lock_problems]

    @property
    def is_settled(self) -> bool:
        """Whether `apply` would succeed without changing a file or running a step.

        An absent guard is no work to do, but one that would stop the server on saved edits is.
        """
        if self.guard == "added":
            return False
        if any(patch.state is State.UNKNOWN for patch in self.patches):
            return False
        steps_are_left = any(step["state"] == State.APPLIES for step in self.steps)
        return not (self.changed or self.conflicts or steps_are_left)

    def applied(self) -> Report:
        """A copy with the states as they are once the changes are written."""
        return replace(self, patches=tuple(patch.applied() for patch in self.patches))

    def to_json(self) -> ReportJson:
        document: ReportJson = {
            "format": JSON_FORMAT,
            "target": self._target_json(),
            "manifest": self.manifest,
            "matched_by": self.matched_by,
            "patches": [patch.to_json() for patch in self.patches],
            "changed": list(self.changed),
            "removed": list(self.removed),
            "notes": list(self.notes),
        }
        if self.steps:
            document["steps"] = list(self.steps)
        self._add_keys_of_one_command(document)
        for key in ("shadow", "planned", "saved", "markdown", "guard", "script_changes"):
            if getattr(self, key) is not None:
                document[key] = getattr(self, key)
        if self.lock_problems:
            document["lock_problems"] = [problem.to_json() for problem in self.lock_problems]
        if self.no_vllm:
            document["no_vllm"] = True
        if self.unmatched:
            document["unmatched"] = True
        if self.error is not None:
            document["error"] = self.error.to_json()
        return document

    def _add_keys_of_one_command(self, document: ReportJson) -> None:
        if self.diff is not None:
            document["diff"] = self.diff.decode(errors="surrogateescape")
        if self.differs_from_record is not None:
            document["differs_from_record"] = list(self.differs_from_record)
        if self.prerequisites:
            document["prerequisites"] = [each.to_json() for each in self.prerequisites.commits]
            document["prerequisites_are_enough"] = self.prerequisites.are_enough
            document["prerequisites_are_cut"] = self.prerequisites.is_cut

    def _target_json(self) -> TargetJson:
        document = blank_report(self.location)["target"]
        if self.target:
            document["version"] = self.target.version
            document["commit"] = self.target.commit
            document["image"] = self.target.image
            document["arch"] = self.target.arch
            document["sources"] = dict(self.target.sources)
            if self.target.package != "vllm":
                document["package"] = self.target.package
        return document
