"""The HTTP client, with retries, time-outs and size limits. It is the only user of requests."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Self, TypeVar

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_environ_proxies, select_proxy

from vllm_patchkit.download.addresses import public
from vllm_patchkit.download.certificates import load_authorities
from vllm_patchkit.download.failures import (
    CHECK_NETWORK,
    Route,
    TransientError,
    explain,
    failure,
    proxy_wants_login,
)
from vllm_patchkit.model.options import Progress, silent

ATTEMPTS = 4
LONGEST_WAIT = 60.0
_FIRST_WAIT = 0.25
_TIMEOUTS = (10, 60)  # seconds to connect, and between two reads
_CHUNK_SIZE = 1 << 16
_TRANSIENT_STATUSES = {408, 500, 502, 503, 504}
_T = TypeVar("_T")


@dataclass(frozen=True)
class Reply:
    """A server's reply with its whole body. `url` is the address after redirects."""

    status: int
    headers: Mapping[str, str]
    url: str
    body: bytes


@dataclass(frozen=True)
class Stream:
    """A reply whose body is still to be read."""

    status: int
    headers: Mapping[str, str]
    url: str
    chunks: Iterator[bytes]

    @property
    def length(self) -> int | None:
        """The size of the body, if the server has announced it."""
        return _announced_length(self.headers)

    def read(self, limit: int) -> Reply:
        """The reply with its whole body. More than `limit` bytes is an error."""
        too_large = failure(self.url, f"it is over the limit of {limit >> 20} MiB")
        if self.length is not None and self.length > limit:
            raise too_large
        body = bytearray()
        for chunk in self.chunks:
            body += chunk
            if len(body) > limit:
                raise too_large
        return Reply(self.status, self.headers, self.url, bytes(body))


class Retries:
    """The count of a download's failed attempts."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._failures = 0

    def wait_or_give_up(self, error: TransientError) -> None:
        """Waits before the next attempt, or raises SystemFailureError if there is to be none."""
        self._failures += 1
        wait = error.wait
        if wait is None:
            wait = _FIRST_WAIT * 2 ** (self._failures - 1)
        if wait > LONGEST_WAIT:
            message = f"{error.reason}, and asks for a wait of {wait:.0f} s"
            raise failure(self._url, message, error.remedy or "run again after that time") from None
        if self._failures == ATTEMPTS:
            message = f"{error.reason} ({ATTEMPTS} attempts)"
            raise failure(self._url, message, error.remedy or CHECK_NETWORK) from None
        time.sleep(wait)


class Client:
    """An HTTP session. `certificates` is a CA bundle to use in place of the default one."""

    def __init__(self, progress: Progress = silent, certificates: str | None = None) -> None:
        self._session = requests.Session()
        self._session.mount("https://", _HttpsAdapter())
        self._progress = progress
        self._certificates = certificates

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def get(
        self,
        url: str,
        limit: int,
        headers: Mapping[str, str] | None = None,
        accept: Collection[int] = (200,),
    ) -> Reply:
        """The reply, with a body of at most `limit` bytes. A status not in `accept` is an error."""
        return self.stream(url, lambda stream: stream.read(limit), headers, accept)

    def stream(
        self,
        url: str,
        consume: Callable[[Stream], _T],
        headers: Mapping[str, str] | None = None,
        accept: Collection[int] = (200,),
    ) -> _T:
        """The result of calling `consume` on the reply. A status not in `accept` is an error.

        After a transient failure, `consume` is called again with a new reply from the start.
        """
        retries = Retries(url)
        while True:
            try:
                with self.open(url, headers or {}, accept) as stream:
                    return consume(stream)
            except TransientError as error:
                retries.wait_or_give_up(error)

    @contextmanager
    def open(
        self, url: str, headers: Mapping[str, str], accept: Collection[int], start: int = 0
    ) -> Iterator[Stream]:
        """Makes one request for the bytes from `start` on. It may raise TransientError."""
        if start:
            headers = {**headers, "Range": f"bytes={start}-"}
        with self._request(url, headers) as response:
            if response.status_code not in accept:
                raise _unexpected_status(url, response)
            if response.status_code != 206:
                start = 0
            chunks = self._chunks(response, url, start)
            yield Stream(response.status_code, response.headers, response.url, chunks)

    def _request(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        auth = None
        if "Authorization" in headers:
            auth = _keep_authorization
        try:
            return self._session.get(
                url,
                headers=dict(headers),
                auth=auth,
                stream=True,
                timeout=_TIMEOUTS,
                verify=self._certificates,
            )
        except (requests.RequestException, ValueError) as error:
            # After a redirect, the host that fails is not the one in `url`.
            last_url = getattr(getattr(error, "request", None), "url", None) or url
            raise explain(url, error, _route(last_url)) from None

    def _chunks(self, response: requests.Response, url: str, start: int) -> Iterator[bytes]:
        """The body in pieces, each of which is reported as progress, counted from `start`."""
        name = posixpath.basename(public(url))
        total = _announced_length(response.headers)
        if total is not None:
            total += start
        done = start
        # While it decodes, urllib3 holds a short piece back, and loses it if the body is then cut.
        is_encoded = response.headers.get("content-encoding", "identity") != "identity"
        try:
            for chunk in response.raw.stream(_CHUNK_SIZE, decode_content=is_encoded):
                done += len(chunk)
                self._progress(name, done, total)
                yield chunk
        except urllib3.exceptions.HTTPError:
            raise TransientError("the download was cut short") from None


class _HttpsAdapter(HTTPAdapter):
    """An adapter that also trusts the site's own authorities. It loads them when first used."""

    def __init__(self) -> None:
        self._context = urllib3.util.create_urllib3_context()
        self._is_loaded = False
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._context)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        options["ssl_context"] = self._context
        if proxy.lower().startswith("https:"):
            options["proxy_ssl_context"] = self._context
        return super().proxy_manager_for(proxy, **options)

    def send(self, request: Any, *arguments: Any, **options: Any) -> requests.Response:
        # Given True in place of a path, some releases of requests use a context of their own.
        if options["verify"] is True:
            options["verify"] = DEFAULT_CA_BUNDLE_PATH
        if not self._is_loaded:
            load_authorities(self._context, options["verify"])
            self._is_loaded = True
        return super().send(request, *arguments, **options)

    def cert_verify(self, conn: Any, *arguments: Any, **options: Any) -> None:
        super().cert_verify(conn, *arguments, **options)  # type: ignore[no-untyped-call]
        conn.ca_certs = None  # the context has them, and each connection would load them again


def _route(url: str) -> Route:
    """The address, with the proxy that the environment names for it."""
    try:
        return Route(url, select_proxy(url, get_environ_proxies(url)))
    except ValueError:
        return Route(url, None)


def _unexpected_status(url: str, response: requests.Response) -> Exception:
    """The error for a status that the caller does not accept."""
    reason = f"the server answered {response.status_code} {response.reason}"
    if response.status_code == 407:
        return proxy_wants_login(url, _route(response.url))
    if response.status_code == 429:
        remedy = "the server limits how often it is asked: run again later, or use a mirror"
        return TransientError(reason, retry_after(response.headers), remedy)
    if response.status_code in _TRANSIENT_STATUSES:
        return TransientError(reason, retry_after(response.headers))
    return failure(url, reason)


def _keep_authorization(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """An `auth` that changes nothing. Without one, a login in ~/.netrc replaces our header.

    A redirect to another host drops the header either way.
    """
    return request


def _announced_length(headers: Mapping[str, str]) -> int | None:
    announced = headers.get("content-length", "")
    if announced.isdecimal():
        return int(announced)
    return None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait by the Retry-After header, which holds a number or a date."""
    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None


def download(url: str, limit: int, *, needs_length: bool = False) -> bytes:
    """The whole body at `url`, of `limit` bytes at most.

    A caller with no hash to check it by `needs_length`: an answer that ends only by closing its
    connection cannot be told from one that was cut short.
    """
    with Client() as client:
        reply = client.get(url, limit)
    is_chunked = "chunked" in reply.headers.get("transfer-encoding", "").lower()
    if needs_length and not is_chunked and _announced_length(reply.headers) is None:
        remedy = "give the overlay a `sha256`, taken from a checkout of that commit"
        raise failure(url, "the answer has no length, so it may be cut short", remedy)
    return reply.body
