"""Finds the wheel that vLLM's CI built for a commit."""

from __future__ import annotations

import json
import os
import re

from vllm_patchkit.download.client import Client, failure
from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.targets.wheel.address import Address, parse_address
from vllm_patchkit.targets.wheel.index import LARGEST_PAGE
from vllm_patchkit.targets.wheel.links import Link, choose, wheel_name

_VARIABLE = "VLLM_PATCHKIT_WHEELS_URL"
_DEFAULT_BASE = "https://wheels.vllm.ai"
_ABSENT = (403, 404)  # a bucket answers 403 for what it lacks


def commit_wheel(commit: str, arch: str | None, client: Client) -> Link:
    if not re.fullmatch(r"[0-9a-fA-F]{40}", commit):
        remedy = "give all 40 hex digits; `git rev-parse` prints them"
        raise UsageError(Problem(f"{commit!r} is not a full commit", remedy))
    page = _base().below(f"{commit.lower()}/vllm/metadata.json")
    reply = client.get(page.url, LARGEST_PAGE, page.headers, accept=(200, *_ABSENT))
    links = _links(page, page.follow(reply.url), reply.body) if reply.status == 200 else []
    if not links:
        message = (
            f"commit {commit} has no wheels at {page} (status {reply.status}): only the commits "
            "of vLLM's main branch are built, and a new one takes a while"
        )
        remedy = "give a commit of main, a release as pypi:VERSION, or the image as docker://REF"
        raise SystemFailureError(Problem(message, remedy))
    return choose(links, arch, f"commit {commit}")


def _base() -> Address:
    base = parse_address(os.environ.get(_VARIABLE) or _DEFAULT_BASE, _VARIABLE)
    if base.path:
        remedy = "give an http or https address; a wheel on this machine is a target as it is"
        raise UsageError(Problem(f"{_VARIABLE} is not a server's address", remedy))
    return base


def _links(page: Address, redirected: Address, body: bytes) -> list[Link]:
    try:
        return [
            Link(name, redirected.follow(entry["path"]), permanent=True)
            for entry in json.loads(body)
            if (name := wheel_name(entry["filename"]))
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise failure(page.url, "it is not a list of wheels", f"check {_VARIABLE}") from None
