"""--from-pr: one pull request, read through GitHub's API."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from vllm_patchkit.download.addresses import is_secure
from vllm_patchkit.download.client import Client, Stream, TransientError, failure, retry_after
from vllm_patchkit.edits.diff import LARGEST_DIFF
from vllm_patchkit.model.patches import Diff
from vllm_patchkit.operations.new.change import Change
from vllm_patchkit.operations.new.from_diff import from_diff
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.trees import Tree

_API = "https://api.github.com"
_NAME = re.compile(r"(?:https://[^/]+/([\w.-]+/[\w.-]+)/pull/|#)?([1-9]\d*)(?:[/.#?].*)?")
_SET_TOKEN = "set GITHUB_TOKEN to a valid token"
_REFUSALS = {
    401: ("GitHub does not accept the token", f"{_SET_TOKEN}, or unset it"),
    403: ("GitHub denies access", f"{_SET_TOKEN} that may read this repository"),
    404: ("there is no such pull request", "check the number: it may be that of an issue"),
    406: ("it has over 300 files or 20,000 lines", "run `git diff` in a clone; use --from-diff"),
}


class _Description(NamedTuple):
    title: str
    link: str
    head: str


def from_pr(name: str, exclude: Sequence[str], baseline: Tree) -> Change:
    """`name` is a number in vLLM's repository, or the link to a pull request of any."""
    if not (match := _NAME.fullmatch(name.strip())):
        raise UsageError(
            Problem(f"--from-pr {name!r} is no pull request", "give its number or link")
        )
    repository, number = match[1] or "vllm-project/vllm", match[2]
    base = (os.environ.get("VLLM_PATCHKIT_GITHUB_API") or _API).rstrip("/")
    about, text = _fetch(f"{base}/repos/{repository}/pulls/{number}")
    edit = Diff(f"pr-{number}.diff", text, tuple(exclude))
    upstream = about.link, f"{about.link}/commits/{about.head}"
    change = from_diff(edit, baseline)
    return replace(change, summary=about.title, upstream=upstream, keepsakes={edit.source: text})


def _fetch(url: str) -> tuple[_Description, bytes]:
    with Client() as client:
        about = _describe(client, url)
        text = _get(client, url, "application/vnd.github.diff")
        # The diff follows the head, so only this shows which commit it is of.
        if _describe(client, url).head != about.head:
            raise failure(url, "a commit was pushed meanwhile", "run again")
    return about, text


def _describe(client: Client, url: str) -> _Description:
    try:
        reply = json.loads(_get(client, url, "application/vnd.github+json"))
        return _Description(
            *(text.strip() for text in (reply["title"], reply["html_url"], reply["head"]["sha"]))
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        remedy = "check VLLM_PATCHKIT_GITHUB_API, and any proxy on the way"
        raise failure(url, "the answer does not describe a pull request", remedy) from None


def _get(client: Client, url: str, media_type: str) -> bytes:
    headers = {"Accept": media_type}
    token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
    if token and is_secure(url):
        headers["Authorization"] = f"Bearer {token}"
    return client.stream(url, _body, headers, accept=(200, 429, *_REFUSALS))


def _body(stream: Stream) -> bytes:
    if stream.status == 200:
        return stream.read(LARGEST_DIFF).body
    wait, reset = retry_after(stream.headers), stream.headers.get("x-ratelimit-reset", "")
    if (
        wait is None
        and reset.isdecimal()
        and stream.headers.get("x-ratelimit-remaining", "0") == "0"
    ):
        wait = max(0.0, int(reset) - time.time()) + 1
    if stream.status == 429 or (stream.status == 403 and wait is not None):
        raise TransientError("GitHub's rate limit is used up (GITHUB_TOKEN raises it)", wait)
    raise failure(stream.url, *_REFUSALS[stream.status])
