"""What `--from-pr` asks GitHub: a pull request or a commit, its diff, and its base."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from vllm_patchkit.authoring.change import Description
from vllm_patchkit.authoring.header import messages_header
from vllm_patchkit.catalog.overlays import github_address
from vllm_patchkit.download.addresses import is_secure
from vllm_patchkit.download.client import Client, Stream, retry_after
from vllm_patchkit.download.failures import TransientError, failure
from vllm_patchkit.edits import diff
from vllm_patchkit.edits.overlay import LARGEST_OVERLAY
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.runtime.variables import setting, variable_for

_GITHUB_API = "https://api.github.com"
_VLLM_REPOSITORY = "vllm-project/vllm"
_DIFF = "application/vnd.github.diff"
_PULL_REQUEST = re.compile(
    r"(?:https://(?P<host>[^/]+)/(?P<repository>[\w.-]+/[\w.-]+)/pull/|#)?"
    r"(?P<number>[1-9]\d*)(?P<rest>[/.#?].*)?"
)
# The link to one commit, within a pull request too, or the whole hash of one in vLLM's repository.
_COMMIT = re.compile(
    r"(?:https://(?P<host>[^/]+)/(?P<repository>[\w.-]+/[\w.-]+)"
    r"/(?:commit|pull/\d+/(?:commits|files|changes))/|(?=[0-9a-f]{40}$))"
    r"(?P<sha>[0-9a-f]{7,40})(?:\.diff|\.patch|/)?(?:[#?].*)?"
)
# The end of a link to a range of a pull request's commits.
_SOME_COMMITS = re.compile(r"/(commits|files|changes)/[0-9a-f]{7}")
_SET_TOKEN = "set GITHUB_TOKEN to a valid token"
# By HTTP status, a message and its remedy.
_REFUSALS = {
    401: ("GitHub does not accept the token", f"{_SET_TOKEN}, or unset it"),
    403: ("GitHub denies access", f"{_SET_TOKEN} that may read this repository"),
    404: ("there is no such pull request or commit", "check it: a number may be that of an issue"),
    406: ("it has over 300 files or 20,000 lines", "run `git diff` in a clone; use --from-diff"),
    422: ("there is no such commit", "check its hash"),
}


class GitHubChange(NamedTuple):
    """A pull request or a commit."""

    name: str  # for the file of its diff
    text: bytes  # its diff
    description: Description
    bases: Iterable[Tree]  # the code that it may have been made on, which is asked for as needed


def fetch_change(client: Client, name: str, target: Tree) -> GitHubChange:
    """The change that `name` is the link to. A number or a hash alone is in vLLM's repository."""
    if match := _COMMIT.fullmatch(name.strip()):
        return _fetch_commit(client, match, target)
    match = _PULL_REQUEST.fullmatch(name.strip())
    if not match:
        message = f"--from-pr {name!r} is no pull request or commit"
        raise UsageError(Problem(message, "give a pull request's number, or a link to either"))
    if _SOME_COMMITS.match(match["rest"] or ""):
        message = "--from-pr takes one commit or all, but this link names some of its commits"
        remedy = "end the link after the number; or save the diff of those, and use --from-diff"
        raise UsageError(Problem(message, remedy))
    return _fetch_pull_request(client, match, target)


def _fetch_commit(client: Client, name: re.Match[str], target: Tree) -> GitHubChange:
    """A commit, whose base is its first parent."""
    repository = name["repository"] or _VLLM_REPOSITORY
    url = _address(repository, f"commits/{name['sha']}")
    with _reply_to(client, url) as reply:
        sha, link = reply["sha"].strip(), reply["html_url"].strip()
        message = reply["commit"]["message"].strip()
        parents = [each["sha"] for each in reply["parents"]]
        if not sha.isalnum() or not sha.startswith(name["sha"]):
            raise ValueError("another commit")
    _refuse_other_host(name["host"], link)
    header = messages_header([message], is_of_vllm=repository == _VLLM_REPOSITORY)
    return GitHubChange(
        name=f"commit-{sha[:10]}.diff",
        text=_get(client, url, _DIFF),
        description=replace(header, upstream=(*header.upstream, link)),
        bases=[_CommitTree(client, repository, parent, target) for parent in parents[:1]],
    )


def _fetch_pull_request(client: Client, name: re.Match[str], target: Tree) -> GitHubChange:
    """A pull request, whose base is the branch that it goes into, or else the merge base."""
    repository = name["repository"] or _VLLM_REPOSITORY
    url = _address(repository, f"pulls/{name['number']}")
    with _reply_to(client, url) as reply:
        title, link = reply["title"].strip(), reply["html_url"].strip()
        head, base = reply["head"]["sha"].strip(), reply.get("base", {}).get("sha")
    _refuse_other_host(name["host"], link)
    text = _get(client, url, _DIFF)
    # The diff is that of the head at that moment, so the head is checked again.
    with _reply_to(client, url) as reply:
        if reply["head"]["sha"].strip() != head:
            raise failure(url, "a commit was pushed meanwhile", "run again")

    def bases() -> Iterator[Tree]:
        yield _CommitTree(client, repository, base, target)
        comparison = _address(repository, f"compare/{base}...{head}?per_page=1")
        with _reply_to(client, comparison) as reply:
            merge_base = str(reply["merge_base_commit"]["sha"])
        yield _CommitTree(client, repository, merge_base, target)

    description = Description(title, upstream=(link, f"{link}/commits/{head}"))
    return GitHubChange(f"pr-{name['number']}.diff", text, description, bases() if base else ())


class _CommitTree:
    """The tree of one commit, whose files are read as needed. Its listings are the target's."""

    def __init__(self, client: Client, repository: str, commit: str, target: Tree) -> None:
        self._client = client
        self._repository = repository
        self._commit = commit
        self._target = target
        self._files: dict[str, File | None] = {}

    def read(self, path: str) -> File | None:
        if path not in self._files:
            url = github_address(self._repository, self._commit, path)
            data = self._client.stream(url, _read_file, {}, accept=(200, 404))
            # GitHub does not give a file's mode, so the target's is taken.
            installed = self._target.read(path) or File(b"")
            self._files[path] = None if data is None else installed.with_data(data)
        return self._files[path]

    def names(self, folder: str) -> list[str]:
        return self._target.names(folder)


def _refuse_other_host(host: str | None, link: str) -> None:
    """Raises UsageError if the API has answered with a link to another site than the given one."""
    if host is None:
        return
    given = host.rpartition("@")[2].lower().removeprefix("www.")
    if given != urlsplit(link).netloc.lower():
        message = f"--from-pr names a change on {given}, but the API has found {link}"
        raise UsageError(Problem(message, f"set {variable_for('github_api')} to that site's API"))


def _read_file(stream: Stream) -> bytes | None:
    return stream.read(LARGEST_OVERLAY).body if stream.status == 200 else None


def _address(repository: str, path: str) -> str:
    api = (setting("github_api") or _GITHUB_API).rstrip("/")
    return f"{api}/repos/{repository}/{path}"


@contextmanager
def _reply_to(client: Client, url: str) -> Iterator[Any]:
    """The JSON at an address. If the block does not find its keys there, the answer is wrong."""
    try:
        yield json.loads(_get(client, url, "application/vnd.github+json"))
    except (ValueError, LookupError, TypeError, AttributeError):
        message = "the answer does not describe a pull request or that commit"
        remedy = f"check {variable_for('github_api')}, and any proxy on the way"
        raise failure(url, message, remedy) from None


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
