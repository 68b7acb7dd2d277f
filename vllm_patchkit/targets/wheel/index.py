"""Lists vLLM's wheels on a simple index, a page of links or a folder."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pypi_simple import ACCEPT_JSON_PREFERRED, ProjectPage, UnsupportedRepoVersionError

from vllm_patchkit.download.client import Client, Reply, failure
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.wheel.address import Address
from vllm_patchkit.targets.wheel.links import Link, wheel_name
from vllm_patchkit.targets.wheel.settings import Source

LARGEST_PAGE = 32 << 20
_ABSENT = (404, 410)
_DENIED = (401, 403)


def wheels_in(source: Source, client: Client) -> list[Link]:
    """Empty where the source has no vLLM. A source that cannot be asked is an error."""
    page = source.address if source.kind == "find-links" else source.address.below("vllm/")
    if page.path:
        return _local_wheels(page.path)
    headers = {"Accept": ACCEPT_JSON_PREFERRED, **page.headers}
    reply = client.get(page.url, LARGEST_PAGE, headers, accept=(200, *_ABSENT, *_DENIED))
    if reply.status in _ABSENT or (source.kind == "extra index" and _is_missing_object(reply)):
        return []
    if reply.status in _DENIED:
        remedy = "put a valid login in the index's address or in ~/.netrc"
        raise failure(page.url, f"the server answered {reply.status}: access is denied", remedy)
    is_json = "json" in reply.headers.get("content-type", "")
    return list(_links(page, reply.url, reply.body, is_json))


def _is_missing_object(reply: Reply) -> bool:
    """An index in an S3 bucket, such as PyTorch's, answers so for a project that it lacks."""
    return reply.status == 403 and b"<Code>AccessDenied</Code>" in reply.body


def _local_wheels(path: Path) -> list[Link]:
    page = path / "index.html" if os.path.isdir(path) else path
    is_page = page.suffix in (".html", ".htm") and os.path.isfile(page)
    try:
        files = sorted(path.iterdir()) if path.is_dir() else [path] if path.exists() else []
        body = page.read_bytes() if is_page else b""
    except OSError as error:
        remedy = "make it readable, or take it out of the index settings"
        problem = Problem(f"cannot read: {error.strerror}", remedy, file=str(path))
        raise SystemFailureError(problem) from error
    listed = list(_links(Address(page.as_uri()), page.as_uri(), body, False)) if body else []
    return listed or [Link(n, Address(f.as_uri())) for f in files if (n := wheel_name(f.name))]


def _links(page: Address, base: str, body: bytes, is_json: bool) -> Iterator[Link]:
    for file in _parse(base, body, is_json).packages:
        # A link that is no address is passed over, like a name that is no wheel's.
        with suppress(ValueError):
            if name := wheel_name(file.filename.rpartition("/")[2]):
                yield Link(name, page.follow(file.url), file.digests, file.size, file.is_yanked)


def _parse(url: str, body: bytes, is_json: bool) -> ProjectPage:
    try:
        if is_json:
            return ProjectPage.from_json_data(json.loads(body), url)
        # Without a tag in it, the parser warns that the text looks like an address.
        return ProjectPage.from_html("vllm", body.decode(errors="replace") + "<p>", url)
    except (ValueError, RecursionError, UnsupportedRepoVersionError):
        remedy = "check the index's address, which usually ends in /simple"
        raise failure(url, "it is not a page of a simple index", remedy) from None
