"""The only user of requests: bounded retries, time-outs and size limits."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Self

import requests

from vllm_patchkit.errors import Problem, SystemFailureError
from vllm_patchkit.fetch.addresses import public

ATTEMPTS = 4
LONGEST_WAIT = 60.0
_FIRST_WAIT = 0.25
_TIMEOUTS = (10, 60)  # seconds to connect, and between two reads
_TRANSIENT = {408, 429, 500, 502, 503, 504}
_CHECK_NETWORK = "check the address and the network, or use a mirror"


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes


class _TransientError(Exception):
    def __init__(self, reason: str, wait: float | None = None) -> None:
        self.reason, self.wait = reason, wait


class Client:
    def __init__(self) -> None:
        self._session = requests.Session()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def get(self, url: str, limit: int) -> Reply:
        attempt = 1
        while True:
            try:
                return self._get_once(url, limit)
            except _TransientError as error:
                wait = _FIRST_WAIT * 2 ** (attempt - 1) if error.wait is None else error.wait
                if wait > LONGEST_WAIT:
                    message = f"{error.reason}, and asks for a wait of {wait:.0f} s"
                    raise _failure(url, message, "run again after that time") from None
                if attempt == ATTEMPTS:
                    raise _failure(url, f"{error.reason} ({ATTEMPTS} attempts)") from None
            time.sleep(wait)
            attempt += 1

    def _get_once(self, url: str, limit: int) -> Reply:
        try:
            with self._session.get(url, stream=True, timeout=_TIMEOUTS) as response:
                status = f"the server answered {response.status_code} {response.reason}"
                if response.status_code in _TRANSIENT:
                    raise _TransientError(status, _retry_after(response.headers))
                if response.status_code != 200:
                    raise _failure(url, status)
                return Reply(response.status_code, response.headers, _body(response, url, limit))
        except requests.exceptions.SSLError:
            remedy = "point REQUESTS_CA_BUNDLE at your site's certificates"
            raise _failure(url, "TLS failed, or the certificate is not trusted", remedy) from None
        except requests.exceptions.ChunkedEncodingError:
            raise _TransientError("the download was cut short") from None
        except requests.Timeout:
            raise _TransientError("the server did not answer in time") from None
        except requests.ConnectionError:
            raise _TransientError("the connection failed") from None
        except (requests.RequestException, ValueError) as error:
            # Only the kind: the text of these errors repeats the address, tokens included.
            raise _failure(url, type(error).__name__) from None


def _body(response: requests.Response, url: str, limit: int) -> bytes:
    too_large = _failure(url, f"it is over the limit of {limit >> 20} MiB", "name a smaller file")
    announced = response.headers.get("content-length", "")
    if announced.isdecimal() and int(announced) > limit:
        raise too_large
    body = bytearray()
    for chunk in response.iter_content(1 << 16):
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None


def _failure(url: str, reason: str, remedy: str = _CHECK_NETWORK) -> SystemFailureError:
    return SystemFailureError(Problem(f"cannot download {public(url)}: {reason}", remedy))
