"""The only user of requests: bounded retries, time-outs and size limits."""

from __future__ import annotations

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
_TRANSIENT = {408, 429, 500, 502, 503, 504}
_CHECK_NETWORK = "check the address and the network, or use a mirror"
_T = TypeVar("_T")


@dataclass(frozen=True)
class Reply:
    """`url` is the address after redirects."""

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

    def read(self, limit: int) -> Reply:
        too_large = failure(self.url, f"it is over the limit of {limit >> 20} MiB")
        if (_length(self.headers) or 0) > limit:
            raise too_large
        body = bytearray()
        for chunk in self.chunks:
            body += chunk
            if len(body) > limit:
                raise too_large
        return Reply(self.status, self.headers, self.url, bytes(body))


class TransientError(Exception):
    """Asks for another attempt."""

    def __init__(self, reason: str, wait: float | None = None) -> None:
        self.reason, self.wait = reason, wait


class Client:
    """`certificates` is a CA bundle to use in place of the default one."""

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
        return self.stream(url, lambda stream: stream.read(limit), headers, accept)

    def stream(
        self,
        url: str,
        consume: Callable[[Stream], _T],
        headers: Mapping[str, str] | None = None,
        accept: Collection[int] = (200,),
    ) -> _T:
        """What `consume` makes of the reply. After a cut, it is called again from the start."""
        attempt = 1
        while True:
            try:
                return self._attempt(url, consume, headers or {}, accept)
            except TransientError as error:
                wait = _FIRST_WAIT * 2 ** (attempt - 1) if error.wait is None else error.wait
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
                if response.status_code in _TRANSIENT:
                    raise TransientError(status, retry_after(response.headers))
                raise failure(url, status)
            chunks = self._chunks(response, url)
            return consume(Stream(response.status_code, response.headers, response.url, chunks))

    def _request(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        # With an `auth` given, ~/.netrc cannot replace the header. A redirect to another host
        # drops it either way.
        auth = (lambda request: request) if "Authorization" in headers else None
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
        done, total, name = 0, _length(response.headers), public(url).rpartition("/")[2]
        try:
            for chunk in response.iter_content(1 << 18):
                done += len(chunk)
                self._progress(name, done, total)
                yield chunk
        except requests.RequestException:
            raise TransientError("the download was cut short") from None


def _length(headers: Mapping[str, str]) -> int | None:
    announced = headers.get("content-length", "")
    return int(announced) if announced.isdecimal() else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None


def failure(url: str, reason: str, remedy: str = _CHECK_NETWORK) -> SystemFailureError:
    return SystemFailureError(Problem(f"cannot download {public(url)}: {reason}", remedy))


def download(url: str, limit: int) -> bytes:
    """The whole body at `url`, of `limit` bytes at most."""
    with Client() as client:
        return client.get(url, limit).body
