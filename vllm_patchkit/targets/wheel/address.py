"""An address, with its login kept apart so that no message can show it."""

from __future__ import annotations

import os
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes, urljoin, urlsplit

from vllm_patchkit.download.addresses import PORTS, origin, public
from vllm_patchkit.runtime.errors import Problem, UsageError


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    login: bytes | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return public(self.url)

    @property
    def path(self) -> Path | None:
        """Where it is on this machine, for a file:// address."""
        parts = urlsplit(self.url)
        return Path(unquote(parts.path)) if parts.scheme == "file" else None

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Basic {b64encode(self.login).decode()}"} if self.login else {}

    def below(self, path: str) -> Address:
        parts = urlsplit(self.url)
        return Address(parts._replace(path=f"{parts.path.rstrip('/')}/{path}").geturl(), self.login)

    def follow(self, link: str) -> Address:
        """The login goes to the same server only, and no server can point at a local file."""
        target = _split_login(urljoin(self.url, link))
        if target.path and not self.path:
            raise ValueError("a link to a local file")
        if target.login is None and origin(target.url) == origin(self.url):
            return Address(target.url, self.login)
        return target


def parse_address(text: str, setting: str) -> Address:
    """A URL or a path, as the user wrote it in `setting`."""
    if "://" not in text and not text.startswith("file:") and "@" not in text.partition("/")[0]:
        return Address(Path(os.path.expanduser(text)).absolute().as_uri())
    try:
        return _split_login(text)
    except ValueError:
        # The value is not quoted: where it cannot be parsed, its password cannot be told apart.
        remedy = "give an http, https or file address, with any login percent-encoded"
        raise UsageError(Problem(f"{setting} is not an address", remedy)) from None


def _split_login(url: str) -> Address:
    scheme, host, _ = origin(url)
    if scheme != "file" and (scheme not in PORTS or not host):
        raise ValueError("not an address")
    parts = urlsplit(url)
    login, _, server = parts.netloc.rpartition("@")
    user, _, password = login.partition(":")
    bare = parts._replace(netloc=server, fragment="").geturl()
    return Address(bare, unquote_to_bytes(f"{user}:{password}") if login else None)
