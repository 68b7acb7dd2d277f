"""Why a download failed, and what to do about it. No message shows a login or a token."""

from __future__ import annotations

import os
import re
import ssl
from collections.abc import Iterator
from dataclasses import dataclass, field

from urllib3.exceptions import HTTPError, ProxyError

from vllm_patchkit.download.addresses import public
from vllm_patchkit.download.certificates import explain_tls_failure
from vllm_patchkit.runtime.errors import Problem, SystemFailureError

CHECK_NETWORK = "check the address and the network, or use a mirror"
_PROXY_FORM = "http://[USER:PASSWORD@]HOST:PORT, with the login percent-encoded"
_CLOSED_EARLY = (ssl.SSLEOFError, ssl.SSLZeroReturnError)


@dataclass(frozen=True)
class Route:
    """Where a request went after its redirects, and the proxy that it went through, if any."""

    url: str = field(repr=False)
    proxy: str | None = field(repr=False)

    def __str__(self) -> str:
        if self.proxy:
            return f"{self.host} through {self.proxy_name}"
        return self.host

    @property
    def host(self) -> str:
        """The server's host and port."""
        return _host_of(public(self.url))

    @property
    def proxy_name(self) -> str:
        """The proxy as a message names it. All before its last `@` is left out as a login."""
        if not self.proxy:
            return "a proxy on the way"
        return f"the proxy {_host_of(self.proxy.rpartition('@')[2])}"

    @property
    def variable(self) -> str:
        """The variable that names the proxy, or all of them if several do."""
        names = [name for name in sorted(os.environ) if name.lower().endswith("_proxy")]
        naming = [name for name in names if os.environ[name] == self.proxy]
        return " and ".join(naming) or "HTTPS_PROXY"


class TransientError(Exception):
    """A failure that is worth another attempt, after `wait` seconds if the server named a time.

    `remedy` is the advice for when it lasts, if the network is not to blame.
    """

    def __init__(self, reason: str, wait: float | None = None, remedy: str | None = None) -> None:
        self.reason = reason
        self.wait = wait
        self.remedy = remedy


def failure(url: str, reason: str, remedy: str = CHECK_NETWORK) -> SystemFailureError:
    """The error for a failed download. It shows the address without its secrets."""
    return SystemFailureError(Problem(f"cannot download {public(url)}: {reason}", remedy))


def explain(url: str, error: Exception, route: Route) -> TransientError | SystemFailureError:
    """The error to raise for a request that got no answer.

    The text of requests' errors repeats the address, tokens included, so it is never shown.
    """
    causes = list(_causes(error))
    proxy_is_at_fault = any(isinstance(cause, ProxyError) for cause in causes)
    for cause in causes:
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, _CLOSED_EARLY):
            reason, remedy = explain_tls_failure(cause)
            place = route.proxy_name if proxy_is_at_fault else route.host
            return failure(url, f"at {place}, {reason}", remedy)
    if proxy_is_at_fault:
        return _proxy_failure(url, route, causes)

    if isinstance(error, ValueError):  # an address that requests cannot parse
        if not route.proxy:
            return failure(url, type(error).__name__)
        remedy = f"check the address, and that {route.variable} is {_PROXY_FORM}"
        return failure(url, f"{type(error).__name__} on the way to {route}", remedy)
    if any(isinstance(cause, TimeoutError) for cause in causes):
        return TransientError(f"{route} did not answer in time")
    if any(isinstance(cause, HTTPError) for cause in causes):
        return TransientError(f"the connection to {route} failed{_system_reason(causes)}")
    return failure(url, type(error).__name__)


def proxy_wants_login(url: str, route: Route) -> SystemFailureError:
    """The error for status 407."""
    remedy = f"put a valid login in {route.variable}, as {_PROXY_FORM}"
    return failure(url, f"{route.proxy_name} asks for a login (407)", remedy)


def _proxy_failure(
    url: str, route: Route, causes: list[BaseException]
) -> TransientError | SystemFailureError:
    """The error for a proxy that cannot be reached, or that will not connect to the host."""
    refusal = re.search(r"Tunnel connection failed: (\d{3})", str(causes[0]))
    if refusal is None:
        reason = f"{route.proxy_name} cannot be reached{_system_reason(causes)}"
        remedy = f"correct or unset {route.variable}, or list the host in NO_PROXY"
        return TransientError(reason, remedy=remedy)
    status = int(refusal[1])
    if status == 407:
        return proxy_wants_login(url, route)
    reason = f"{route.proxy_name} answered {status} when asked for {route.host}"
    remedy = "check the address, and that the proxy allows that host; or list it in NO_PROXY"
    if status >= 500:
        return TransientError(reason, remedy=remedy)
    return failure(url, reason, remedy)


def _host_of(address: str) -> str:
    return address.split("://", 1)[-1].partition("/")[0]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and then each one that led to it."""
    while error is not None:
        yield error
        # requests and urllib3 often pass the cause as an argument.
        wrapped = [argument for argument in error.args if isinstance(argument, BaseException)]
        if error.__cause__:
            error = error.__cause__
        elif wrapped:
            error = wrapped[0]
        else:
            error = error.__context__


def _system_reason(causes: list[BaseException]) -> str:
    """What the system said, such as " (Connection refused)", or "" if it said nothing."""
    for cause in causes:
        if isinstance(cause, OSError) and isinstance(cause.errno, int) and cause.strerror:
            return f" ({cause.strerror})"
    return ""
