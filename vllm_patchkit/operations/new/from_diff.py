"""--from-diff and --from-pr: a diff from a file or a pipe, or from GitHub's API."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vllm_patchkit.download.addresses import is_secure
from vllm_patchkit.download.client import Client, Stream, TransientError, failure, retry_after
from vllm_patchkit.edits import diff
from vllm_patchkit.model.patches import Diff
from vllm_patchkit.operations.new.change import Change, listed
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.file_io import read_bytes
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.runtime.variables import setting, variable_for

_GITHUB_API = "https://api.github.com"
_VLLM_REPOSITORY = "vllm-project/vllm"
_PULL_REQUEST = re.compile(
    r"(?:https://[^/]+/(?P<repository>[\w.-]+/[\w.-]+)/pull/|#)?(?P<number>[1-9]\d*)(?:[/.#?].*)?"
)
_SET_TOKEN = "set GITHUB_TOKEN to a valid token"
# By HTTP status, a message and its remedy.
_REFUSALS = {
    401: ("GitHub does not accept the token", f"{_SET_TOKEN}, or unset it"),
    403: ("GitHub denies access", f"{_SET_TOKEN} that may read this repository"),
    404: ("there is no such pull request", "check the number: it may be that of an issue"),
    406: ("it has over 300 files or 20,000 lines", "run `git diff` in a clone; use --from-diff"),
}


def change_from_diff(source: str, baseline: Tree, exclude: Sequence[str]) -> Change:
    """The change that a diff makes to the baseline. `source` is a file, or "-" for stdin."""
    if source == "-":
        text = sys.stdin.buffer.read(diff.LARGEST_DIFF + 1)
        return _change_of(Diff("stdin", text, tuple(exclude)), baseline)
    path = Path(source)
    try:
        text = read_bytes(path, diff.LARGEST_DIFF)
    except ValueError as error:
        problem = Problem(str(error), "name a diff, or - for a pipe", file=source)
        raise UsageError(problem) from None
    return _change_of(Diff(path.name, text, tuple(exclude)), baseline)


def change_from_pr(name: str, baseline: Tree, exclude: Sequence[str]) -> Change:
    """The change of a pull request. `name` is a number in vLLM's repository, or any one's link."""
    match = _PULL_REQUEST.fullmatch(name.strip())
    if not match:
        message = f"--from-pr {name!r} is no pull request"
        raise UsageError(Problem(message, "give its number or link"))
    repository = match["repository"] or _VLLM_REPOSITORY
    number = match["number"]
    api = (setting("github_api") or _GITHUB_API).rstrip("/")
    pull_request, text = _fetch(f"{api}/repos/{repository}/pulls/{number}")
    edit = Diff(f"pr-{number}.diff", text, tuple(exclude))
    return replace(
        _change_of(edit, baseline),
        summary=pull_request.title,
        upstream=(pull_request.link, f"{pull_request.link}/commits/{pull_request.head}"),
        attachments={edit.source: text},
    )


def _change_of(edit: Diff, baseline: Tree) -> Change:
    """Applies the diff in memory. Raises ConflictError if it does not fit, or changes nothing."""
    try:
        result = diff.apply(edit, baseline)
    except ConflictError as error:
        problems = [each.changed(remedy=_with_exclude_flag(each.remedy)) for each in error.problems]
        raise ConflictError(*problems) from None
    if not result.changes:
        message = "this change is already in the target"
        remedy = "give --target a vLLM without it; if you put it in by hand, use --from-edits"
        raise ConflictError(Problem(message, remedy, file=edit.source))
    notes = []
    if result.left_out:
        notes.append(f"not installed or excluded, so left out: {listed(result.left_out)}")
    if unchanged := [path for path in result.paths if path not in result.changes]:
        notes.append(f"the target has its part of the diff already in {listed(unchanged)}")
    summary = f"The changes of {edit.source}"
    return Change(baseline, result.changes, summary, diff=edit, notes=tuple(notes))


def _with_exclude_flag(remedy: str) -> str:
    """The remedy with `--exclude` in place of the key `exclude`, as there is no patch.toml yet."""
    start, key, rest = remedy.partition('exclude = ["')
    if key:
        pattern = rest.removesuffix('"]')
        return f"{start}--exclude '{pattern}'"
    return remedy.replace("`exclude`", "--exclude")


class _PullRequest(NamedTuple):
    """What GitHub says of a pull request. `head` is its latest commit."""

    title: str
    link: str
    head: str


def _fetch(url: str) -> tuple[_PullRequest, bytes]:
    """The pull request at this address of the API, and its diff."""
    with Client() as client:
        pull_request = _describe(client, url)
        text = _get(client, url, "application/vnd.github.diff")
        # The diff follows the head, so only asking again shows which commit it is of.
        if _describe(client, url).head != pull_request.head:
            raise failure(url, "a commit was pushed meanwhile", "run again")
    return pull_request, text


def _describe(client: Client, url: str) -> _PullRequest:
    """Asks GitHub for the pull request's title, link and head."""
    try:
        reply = json.loads(_get(client, url, "application/vnd.github+json"))
        return _PullRequest(
            title=reply["title"].strip(),
            link=reply["html_url"].strip(),
            head=reply["head"]["sha"].strip(),
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        remedy = f"check {variable_for('github_api')}, and any proxy on the way"
        raise failure(url, "the answer does not describe a pull request", remedy) from None


def _get(client: Client, url: str, media_type: str) -> bytes:
    """The body of a GET. The user's token is sent only where it cannot be overheard."""
    headers = {"Accept": media_type}
    token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
    if token and is_secure(url):
        headers["Authorization"] = f"Bearer {token}"
    return client.stream(url, _read_body, headers, accept=(200, 429, *_REFUSALS))


def _read_body(stream: Stream) -> bytes:
    """The body of a good answer. A rate limit raises TransientError, so the client tries again."""
    if stream.status == 200:
        return stream.read(diff.LARGEST_DIFF).body
    wait = _seconds_to_wait(stream)
    if stream.status == 429 or (stream.status == 403 and wait is not None):
        remedy = "try again later, or set GITHUB_TOKEN, which raises the limit"
        raise TransientError("GitHub's rate limit is used up", wait, remedy)
    message, remedy = _REFUSALS[stream.status]
    raise failure(stream.url, message, remedy)


def _seconds_to_wait(stream: Stream) -> float | None:
    """How long the rate limit lasts, or None if the answer's headers name no limit."""
    wait = retry_after(stream.headers)
    if wait is not None:
        return wait
    reset = stream.headers.get("x-ratelimit-reset", "")
    remaining = stream.headers.get("x-ratelimit-remaining", "0")
    if reset.isdecimal() and remaining == "0":
        return max(0.0, int(reset) - time.time()) + 1
    return None
