"""Fetches the file that an overlay names, and checks that what arrives is that file.

`download` is imported late, since most runs of `apply` download nothing.
"""

from __future__ import annotations

import re
from urllib.parse import quote

from vllm_patchkit.edits.overlay import GITHUB_SOURCE, LARGEST_OVERLAY, Overlay
from vllm_patchkit.edits.python.compiling import compile_error, size_fault
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError
from vllm_patchkit.runtime.files import hash_bytes
from vllm_patchkit.runtime.variables import setting

_GITHUB_RAW = "https://raw.githubusercontent.com"
_HTML = re.compile(rb"\s*(<!doctype html|<html|<head|<body)", re.IGNORECASE)


def content(edit: Overlay) -> bytes:
    """The overlay's bytes: from the catalog, the cache or the network."""
    if edit.payload is not None:
        return edit.payload
    from vllm_patchkit.download.cache import cached

    url = _url(edit)

    def fetch() -> bytes:
        from vllm_patchkit.download.client import download

        data = download(url, LARGEST_OVERLAY, needs_length=not edit.sha256)
        _check_download(edit, url, data)
        return data

    # An entry under the bare address was not checked to be whole.
    return cached(edit.sha256 or f"whole {url}", fetch)


def _url(edit: Overlay) -> str:
    """The address of a remote overlay. A `github:` source means the same path at that commit."""
    github = GITHUB_SOURCE.fullmatch(edit.source)
    if github is None:
        return edit.source
    return github_address(github[1], github[2], edit.file)


def github_address(repository: str, commit: str, path: str) -> str:
    """The address of a file at one commit of a repository on GitHub."""
    base = setting("github_raw") or _GITHUB_RAW
    return f"{base.rstrip('/')}/{repository}/{commit.lower()}/{quote(path)}"


def _check_download(edit: Overlay, url: str, data: bytes) -> None:
    """Raises an error if the data is not the overlay's file, so that it is never cached."""
    if hash_bytes(data) == edit.sha256:
        return
    from vllm_patchkit.download.addresses import public

    address = public(url)
    remedy = "check the address, and any proxy or mirror on the way"
    if _HTML.match(data) and not edit.file.endswith((".html", ".htm")):
        message = f"{address} gave an HTML page, not the file"
        raise SystemFailureError(Problem(message, remedy, file=edit.file))
    if edit.sha256:
        message = f"{address} has sha256 {hash_bytes(data)}, but the patch expects {edit.sha256}"
        raise ConflictError(Problem(message, f"{remedy}; or correct sha256", file=edit.file))
    # A proxy may give a body that was cut short a length of its own.
    if edit.file.endswith(".py") and not size_fault(data) and (fault := compile_error(data)):
        message = f"{address} gave no valid Python, so it may be cut short: {fault}"
        raise SystemFailureError(Problem(message, remedy, file=edit.file))
