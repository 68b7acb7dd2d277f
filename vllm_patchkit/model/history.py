"""Commits of vLLM's history, and what they did to a patch."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from vllm_patchkit.model.results import State


class Commit(NamedTuple):
    """One commit. `id` is its full hash, and `date` the day on which it was committed."""

    id: str
    date: str
    subject: str

    def __str__(self) -> str:
        return f"{self.id[:9]} {self.date} {self.subject}"

    def to_json(self) -> dict[str, str]:
        return {"commit": self.id, "date": self.date, "subject": self.subject}


class Prerequisites(NamedTuple):
    """The earlier commits that a backport rests on and that its target lacks, the oldest first."""

    commits: tuple[Commit, ...]
    are_enough: bool = False  # after them, git merges the backport's conflicting files
    is_cut: bool = False  # there are more
    failure: str | None = None  # why the search could not go on


class StateChange(NamedTuple):
    """The state that a patch has from this commit on, and why."""

    commit: Commit
    state: State
    reason: str | None

    def to_json(self) -> dict[str, str | None]:
        return {**self.commit.to_json(), "state": self.state.value, "reason": self.reason}
