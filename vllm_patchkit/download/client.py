"""The HTTP client, with retries, time-outs and size limits. It is the only user of requests."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Self, TypeVar

import requests

from vllm_patchkit.download.addresses import public
from vllm_patchkit.model.options import Progress, silent
from vllm_patchkit.runtime.errors import Problem, SystemFailureError

ATTEMPTS = 4
LONGEST_WAIT = 60.0
_FIRST_WAIT = 0.25
_TIMEOUTS = (10, 60)  # seconds to connect, and between two reads
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_CHECK_NETWORK = "check the address and the network, or use a mirror"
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


class TransientError(Exception):
    """A failure that is worth another attempt, after `wait` seconds if the server named a time."""

    def __init__(self, reason: str, wait: float | None = None) -> None:
        self.reason = reason
        self.wait = wait


class Client:
    """An HTTP session. `certificates` is a CA bundle to use in place of the default one."""

    def __init__(self, progress: Progress = silent, certificates: str | None = None) -> None:
        self._session = requests.Session()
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
        """What `consume` makes of the reply. A status not in `accept` is an error.

        After a transient failure, `consume` is called again with a new reply from the start.
        """
        attempt = 1
        while True:
            try:
                return self._attempt(url, consume, headers or {}, accept)
            except TransientError as error:
                wait = error.wait
                if wait is None:
                    wait = _FIRST_WAIT * 2 ** (attempt - 1)
                if wait > LONGEST_WAIT:
                    message = f"{error.reason}, and asks for a wait of {wait:.0f} s"
                    raise failure(url, message, "run again after that time") from None
                if attempt == ATTEMPTS:
                    raise failure(url, f"{error.reason} ({ATTEMPTS} attempts)") from None
            time.sleep(wait)
            attempt += 1

    def _attempt(
        self,
        url: str,
        consume: Callable[[Stream], _T],
        headers: Mapping[str, str],
        accept: Collection[int],
    ) -> _T:
        with self._request(url, headers) as response:
            status = f"the server answered {response.status_code} {response.reason}"
            if response.status_code not in accept:
                if response.status_code in _TRANSIENT_STATUSES:
                    raise TransientError(status, retry_after(response.headers))
                raise failure(url, status)
            chunks = self._chunks(response, url)
            return consume(Stream(response.status_code, response.headers, response.url, chunks))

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
        except requests.exceptions.SSLError:
            remedy = "point REQUESTS_CA_BUNDLE at your site's certificates"
            raise failure(url, "TLS failed, or the certificate is not trusted", remedy) from None
        except requests.Timeout:
            raise TransientError("the server did not answer in time") from None
        except requests.ConnectionError:
            raise TransientError("the connection failed") from None
        except (requests.RequestException, ValueError) as error:
            # Only the kind: the text of these errors repeats the address, tokens included.
            raise failure(url, type(error).__name__) from None

    def _chunks(self, response: requests.Response, url: str) -> Iterator[bytes]:
        """The body in pieces, each of which is reported as progress."""
        name = posixpath.basename(public(url))
        total = _announced_length(response.headers)
        done = 0
        try:
            for chunk in response.iter_content(1 << 18):
                done += len(chunk)
                self._progress(name, done, total)
                yield chunk
        except requests.RequestException:
            raise TransientError("the download was cut short") from None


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


def failure(url: str, reason: str, remedy: str = _CHECK_NETWORK) -> SystemFailureError:
    """The error for a failed download. It shows the address without its secrets."""
    return SystemFailureError(Problem(f"cannot download {public(url)}: {reason}", remedy))


def download(url: str, limit: int) -> bytes:
    """The whole body at `url`, of `limit` bytes at most."""
    with Client() as client:
        return client.get(url, limit).body
