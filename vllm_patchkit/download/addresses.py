"""Addresses: which may be fetched, where a login may go, and how one is shown without secrets."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote, unquote_to_bytes, urljoin, urlsplit

from vllm_patchkit.runtime.errors import Problem, UsageError

_DEFAULT_PORTS = {"http": 80, "https": 443}
_PATH = re.compile(r"(https?://[^/\s]*)(/\S*)")
_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?")


def is_loopback(host: str) -> bool:
    """Whether the host, with or without a port, is this machine."""
    return bool(_LOOPBACK.fullmatch(host))


def is_secure(url: str) -> bool:
    """Whether the address is https, or plain http to this machine."""
    scheme, _, rest = url.partition("://")
    # The server ends where requests ends it. An `@` after that is no part of a login.
    server = re.split(r"[/?#\\]", rest)[0]
    _, _, host = server.rpartition("@")
    return scheme == "https" or (scheme == "http" and is_loopback(host))


def public(url: str) -> str:
    """The address without its login, its query, and any folder that looks like a token."""
    return _PATH.sub(_without_tokens, without_login_and_query(url))


def without_login_and_query(url: str) -> str:
    """The address without the two parts that most often hold a secret."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]


def _without_tokens(address: re.Match[str]) -> str:
    server, path = address.groups()
    names = ["***" if _is_token(name) else name for name in path.split("/")]
    return server + "/".join(names)


def _is_token(name: str) -> bool:
    """Whether a part of a path looks random, and is not a commit or a file's name."""
    if not re.fullmatch(r"[\w=~-]{16,}", name) or re.fullmatch(r"[0-9a-f]{40}", name):
        return False
    runs = re.findall(r"[A-Za-z0-9]{12,}", name)
    return any(not run.isalpha() or not (run.islower() or run.istitle()) for run in runs)


def origin(url: str) -> tuple[str, str | None, int | None]:
    """The scheme, host and port. A login may go only where all three are the same."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)


@dataclass(frozen=True)
class Address:
    """An http, https or file address, with its login kept apart so that no message can show it."""

    url: str = field(repr=False)
    login: bytes | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return public(self.url)

    @property
    def path(self) -> Path | None:
        """The place on this machine that a file address names. None for a server's address."""
        parts = urlsplit(self.url)
        if parts.scheme != "file":
            return None
        return Path(unquote(parts.path))

    @property
    def headers(self) -> dict[str, str]:
        """The request headers that carry the login."""
        if not self.login:
            return {}
        return {"Authorization": f"Basic {b64encode(self.login).decode()}"}

    def url_with_login(self) -> str:
        """The whole address, to hand to another program. It must never be shown."""
        if self.login is None:
            return self.url
        return self.url.replace("://", f"://{quote_from_bytes(self.login, ':')}@", 1)

    def below(self, path: str) -> Address:
        """This address with `path` added to its own path."""
        parts = urlsplit(self.url)
        longer = parts._replace(path=f"{parts.path.rstrip('/')}/{path}")
        return Address(longer.geturl(), self.login)

    def follow(self, link: str) -> Address:
        """Where a link on this page leads. The login goes along only to the same server.

        Raises ValueError if the link is no address, or leads from a server to a local file.
        """
        target = _split_login(urljoin(self.url, link))
        if target.path and not self.path:
            raise ValueError("a link to a local file")
        if target.login is None and origin(target.url) == origin(self.url):
            return Address(target.url, self.login)
        return target


def parse_address(text: str, setting: str) -> Address:
    """The address for a URL or a path that the user wrote. `setting` names it in an error."""
    starts_with_login = "@" in text.partition("/")[0]
    is_url = "://" in text or text.startswith("file:") or starts_with_login
    if not is_url:
        return Address(Path(os.path.expanduser(text)).absolute().as_uri())
    try:
        return _split_login(text)
    except ValueError:
        # The value is not quoted: where it cannot be parsed, its password cannot be hidden.
        remedy = "give an http, https or file address, with any login percent-encoded"
        raise UsageError(Problem(f"{setting} is not an address", remedy)) from None


def _split_login(url: str) -> Address:
    """The URL as an Address, without its fragment. Raises ValueError if it is not one."""
    scheme, host, _ = origin(url)
    if scheme != "file" and (scheme not in _DEFAULT_PORTS or not host):
        raise ValueError("not an address")
    parts = urlsplit(url)
    login, _, server = parts.netloc.rpartition("@")
    bare_url = parts._replace(netloc=server, fragment="").geturl()
    if not login:
        return Address(bare_url)
    user, _, password = login.partition(":")
    return Address(bare_url, unquote_to_bytes(f"{user}:{password}"))
