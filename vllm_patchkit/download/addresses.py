"""What may be fetched, and how an address may be shown."""

from __future__ import annotations

import re

PORTS = {"http": 80, "https": 443}
_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?")


def is_loopback(host: str) -> bool:
    return bool(_LOOPBACK.fullmatch(host))


def is_secure(url: str) -> bool:
    """https, or plain http to this machine."""
    scheme, _, rest = public(url).partition("://")
    return scheme == "https" or (scheme == "http" and is_loopback(rest.partition("/")[0]))


def public(url: str) -> str:
    """The address without its login and query, where tokens live."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]


def origin(url: str) -> tuple[str, str | None, int | None]:
    """Scheme, host and port: a login may go only where all three are the same."""
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or PORTS.get(parts.scheme)
