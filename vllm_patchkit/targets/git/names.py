"""Takes `git:PATH@REV` and `git:PATH@A..B` apart."""

from __future__ import annotations

import os

from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.targets.base import GIT_PREFIX, shown_name

_EXAMPLE = "write it as git:PATH@REV, such as git:~/vllm@origin/main"


def path_and_revision(name: str) -> tuple[str, str]:
    """The clone's folder, and the revision or range. Both may hold an `@`, as `HEAD@{1}` does.

    The longest start of the name that is a folder counts as the path.
    """
    if "://" in name:
        message = "is an address, but only a clone on this machine can be read"
        raise UsageError(Problem(message, f"clone it, and {_EXAMPLE}", file=shown_name(name)))
    text = name.removeprefix(GIT_PREFIX)
    splits = [(text[:at], text[at + 1 :]) for at, sign in enumerate(text) if sign == "@"]
    splits = [(os.path.expanduser(path), rest) for path, rest in splits if path and rest]
    if text == name or not splits or os.path.isdir(os.path.expanduser(text)):
        raise UsageError(Problem("does not name a clone and a revision", _EXAMPLE, file=name))
    for path, revision in reversed(splits):
        if os.path.isdir(path):
            return path, revision
    path, _ = splits[-1]
    raise SystemFailureError(Problem("is no folder", "name a clone of vLLM", file=path))


def one_revision(name: str) -> tuple[str, str]:
    """The clone's folder and the revision. Raises UsageError for a range."""
    path, revision = path_and_revision(name)
    if ".." in revision:
        remedy = "name one revision; only `verify` takes a range"
        raise UsageError(Problem("is a range of commits", remedy, file=name))
    return path, revision


def range_ends(name: str) -> tuple[str, str] | None:
    """A and B of `git:PATH@A..B`, or None for one revision. As in git, B is HEAD by default."""
    _, revision = path_and_revision(name)
    first, dots, last = revision.partition("..")
    if not dots:
        return None
    if not first or last.startswith(".") or ".." in last:
        remedy = "write it as git:PATH@A..B, with two dots and the older revision first"
        raise UsageError(Problem("is not a range of commits", remedy, file=name))
    return first, last or "HEAD"
