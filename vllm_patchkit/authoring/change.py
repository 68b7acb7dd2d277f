"""The change that a new patch is to make, whatever its source, and the rules that sources share."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from vllm_patchkit.authoring import merge
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.history import Prerequisites
from vllm_patchkit.runtime import globs
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree

_LEFTOVER = re.compile(r"(^|/)([.#]|__pycache__/)|(~|\.(bak|backup|orig|rej|old|pyc|swp|tmp))$")
_LIBRARY = re.compile(r"\.(so(\.\d+)*|a|cubin)$")
_MOST_LISTED = 5


@dataclass(frozen=True)
class Change:
    """The files that a new patch must change, and what is known about them."""

    before: Tree  # the target without the change
    files: Mapping[str, File | None]  # each changed file as it should be; None if deleted
    summary: str
    upstream: tuple[str, ...] = ()
    why: str | None = None
    removal: str | None = None
    symptoms: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    keys: Mapping[str, object] = field(default_factory=dict)  # further ones, such as `needs`
    diff: Diff | None = None  # the user's own diff, if that is the source
    keep_diff: bool = False  # that diff is the patch, even where rewrites would do
    attachments: Mapping[str, bytes] = field(default_factory=dict)  # saved beside patch.toml
    base_sha256: Mapping[str, str] = field(default_factory=dict)  # by path, for its edits
    comment: tuple[str, ...] = ()  # lines of plain text for patch.toml
    notes: tuple[str, ...] = ()  # for the report
    # What became of each part, if it was made on other code.
    merged: tuple[merge.MergedChange, ...] = ()
    target_name: str | None = None  # in messages on a merge, unless the target is the newer build
    prerequisites: Prerequisites | None = None  # set for a commit that was merged with conflicts

    @property
    def conflicted(self) -> set[str]:
        """The files in which the merge has left a conflict."""
        return {part.new_file for part in self.merged if part.outcome == "conflict"}


@dataclass(frozen=True, kw_only=True)
class ChangeSource:
    """Where the change of a new patch comes from. Its fields are the options that it takes."""

    packages: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def warnings(self, changes: Sequence[Change]) -> list[str]:
        """A warning for each option that was given, but had no effect on these changes."""
        return []

    def all_packages(self, identity: Identity) -> list[str]:
        """The packages that the change may be about, with the target's own server first."""
        return list(dict.fromkeys([identity.package, *self.packages]))


@dataclass(frozen=True)
class Description:
    """The keys of patch.toml that say what a patch is for, as options or a source give them."""

    summary: str | None = None
    why: str | None = None
    removal: str | None = None
    upstream: Sequence[str] = ()
    symptoms: Sequence[str] = ()

    def added_to(self, change: Change) -> Change:
        """The change with these keys in place of its own. The lists of both are joined."""
        return replace(
            change,
            summary=(self.summary or "").strip() or change.summary,
            why=(self.why or "").strip() or change.why,
            removal=(self.removal or "").strip() or change.removal,
            upstream=_distinct([*self.upstream, *change.upstream]),
            symptoms=_distinct([*self.symptoms, *change.symptoms]),
        )


def _distinct(texts: Sequence[str]) -> tuple[str, ...]:
    """The texts without the space around them, without empty ones and without repeats."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, texts))))


def is_leftover(path: str) -> bool:
    """Whether the name is that of a backup or a marker, as editors and patch scripts leave them."""
    return bool(_LEFTOVER.search(path))


def is_library(path: str) -> bool:
    """Whether the name is that of a compiled library, which may be very large."""
    return bool(_LIBRARY.search(path))


def is_excluded(path: str, exclude: Sequence[str]) -> bool:
    """Whether one of the `--exclude` globs matches the path."""
    return any(globs.matches(pattern, path) for pattern in exclude)


def apply_exclude(paths: list[str], exclude: Sequence[str]) -> tuple[list[str], list[str]]:
    """The changed paths that no `--exclude` glob matches, and the report's notes on the others.

    Raises ConflictError if the globs match every path.
    """
    kept = []
    excluded = []
    for path in paths:
        if is_excluded(path, exclude):
            excluded.append(path)
        else:
            kept.append(path)
    if not excluded:
        return kept, []
    if not kept:
        message = f"--exclude leaves out every changed file: {listed(excluded)}"
        raise ConflictError(Problem(message, "narrow the glob, or drop it"))
    return kept, [f"excluded, so left out: {listed(excluded)}"]


def listed(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    text = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        text += f" and {len(names) - _MOST_LISTED} more"
    return text
