"""What a merge returns, and the steps that it is put together from."""

from __future__ import annotations

from typing import NamedTuple

from vllm_patchkit.edits.diff.comparing import HunkRange
from vllm_patchkit.runtime.files import File

FILE_IS_GONE = "upstream deleted the file"


class MergedChange(NamedTuple):
    """One of the patch's own changes, and what became of it."""

    file: str
    line: int  # in the old build
    outcome: str  # "unchanged", "upstream", "merged" or "conflict"
    detail: str
    new_file: str  # the file of the new build that it went to, or that holds its markers
    patch_diff: str = ""  # for a conflict, what the patch does to these lines
    upstream_diff: str = ""  # for a conflict, what upstream did to them
    is_neutral: bool = False  # the detail holds whichever of the two builds is the newer one

    def to_json(self) -> dict[str, object]:
        return {key: value for key, value in self._asdict().items() if key != "is_neutral"}


class Merge(NamedTuple):
    """The files that differ from the new build afterwards, and the outcome of each change."""

    files: dict[str, File | None]
    changes: tuple[MergedChange, ...]


class Lines(NamedTuple):
    """Some lines of a file, and the index of the first."""

    start: int
    lines: list[str]

    @property
    def stop(self) -> int:
        return self.start + len(self.lines)


class MergeStep(NamedTuple):
    """What is done to one stretch of a file of the new build, for some hunks of the patch."""

    file: str  # in the old build
    hunks: tuple[HunkRange, ...]
    outcome: str
    detail: str
    new_file: str
    base: Lines  # the stretch in the old build
    patched: list[str]  # the same with the hunks
    new: Lines  # the stretch in the new build
    result: list[str]  # what takes its place, unless this is a conflict
    is_neutral: bool = False  # as in MergedChange

    def refused(self, detail: str, *, is_neutral: bool = False) -> MergeStep:
        """This step as a conflict."""
        return self._replace(outcome="conflict", detail=detail, is_neutral=is_neutral)
