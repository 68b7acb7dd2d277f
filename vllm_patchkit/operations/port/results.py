"""What `port` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vllm_patchkit.authoring.merge import MergedChange
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.history import Commit
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import JSON_FORMAT
from vllm_patchkit.runtime.errors import ConflictError, Problem

UNCHANGED = "unchanged"
REVIEW = "review"
UPSTREAM = "upstream"
MERGED = "merged"
CONFLICT = "conflict"


@dataclass(frozen=True)
class PortedPatch:
    """What became of one patch: "unchanged", "review", "upstream", "merged" or "conflict".

    `changes` has the outcome of each of its own changes, and `diff` what it does to the new build
    once it is merged. `saved` is its patch.toml, if that was written. `upstream_diff` is what
    upstream did to the definitions that it edits, and between two revisions `commits` did that.
    """

    id: str
    outcome: str
    detail: str
    changes: tuple[MergedChange, ...] = ()
    diff: bytes = b""
    problems: tuple[Problem, ...] = ()
    saved: str | None = None
    upstream_diff: bytes = b""
    commits: tuple[Commit, ...] = ()

    @property
    def needs_a_look(self) -> bool:
        return self.outcome in (REVIEW, MERGED, CONFLICT)

    def to_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "outcome": self.outcome,
            "detail": self.detail,
            "changes": [change.to_json() for change in self.changes],
            "diff": self.diff.decode(errors="surrogateescape"),
            "problems": [problem.to_json() for problem in self.problems],
            "saved": self.saved,
            "upstream_diff": self.upstream_diff.decode(errors="surrogateescape"),
            "commits": [commit.to_json() for commit in self.commits],
        }


@dataclass(frozen=True)
class Port:
    """The patches as carried from the build `source` to `target`. `work` holds their conflicts."""

    source: Identity | None
    target: Identity | None
    patches: tuple[PortedPatch, ...]
    notes: tuple[str, ...] = ()
    work: str | None = None
    dry_run: bool = False

    @property
    def problems(self) -> list[Problem]:
        return [problem for patch in self.patches for problem in patch.problems]

    @property
    def exit_code(self) -> int:
        return ConflictError.exit_code if self.problems else 0

    def to_json(self) -> dict[str, object]:
        document: dict[str, object] = {
            "format": JSON_FORMAT,
            "from": _build_json(self.source),
            "to": _build_json(self.target),
            "patches": [patch.to_json() for patch in self.patches],
            "notes": list(self.notes),
            "work": self.work,
            "dry_run": self.dry_run,
        }
        if self.problems:
            document["error"] = ConflictError(*self.problems).to_json()
        return document


def _build_json(build: Identity | None) -> dict[str, str | None] | None:
    if build is None:
        return None
    return {"version": build.version, "commit": build.commit, "arch": build.arch}


def conflict(
    patch: Patch, detail: str, problems: Sequence[Problem], changes: tuple[MergedChange, ...] = ()
) -> PortedPatch:
    """A conflict, whose problems name the patch."""
    named = tuple(problem.changed(patch=patch.id) for problem in problems)
    return PortedPatch(patch.id, CONFLICT, detail, changes, problems=named)


def plain_conflict(patch: Patch, message: str, remedy: str) -> PortedPatch:
    """A conflict whose message is also its one problem."""
    return conflict(patch, message, [Problem(message, remedy)])
