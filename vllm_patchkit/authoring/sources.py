"""Chooses the source of a new patch from the keywords of `new_patch`."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from vllm_patchkit.authoring.change import ChangeSource
from vllm_patchkit.authoring.convert import FromScript
from vllm_patchkit.authoring.from_commit import FromCommit
from vllm_patchkit.authoring.from_diff import FromDiff, FromPullRequest
from vllm_patchkit.authoring.from_edits import FromEdits
from vllm_patchkit.runtime.errors import Problem, UsageError

_SOURCES: dict[str, type[ChangeSource]] = {
    "from_diff": FromDiff,
    "from_pr": FromPullRequest,
    "from_commit": FromCommit,
    "from_edits": FromEdits,
    "from_script": FromScript,
}


def source_from(**keywords: Any) -> ChangeSource:
    """The source that the keywords name. Raises UsageError for an option that it does not take."""
    given = {
        name: value for name, value in keywords.items() if value is not None and value is not False
    }
    chosen = [name for name in _SOURCES if name in given]
    if len(chosen) != 1:
        remedy = f"give one of {', '.join(map(_flag, _SOURCES))}"
        raise UsageError(Problem("a new patch needs exactly one source", remedy))
    source_class = _SOURCES[chosen[0]]
    if unused := given.keys() - {field.name for field in fields(source_class)}:
        message = f"{_flag(min(unused))} has no effect with {_flag(chosen[0])}"
        raise UsageError(Problem(message, "leave it out"))
    return source_class(**given)


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")
