"""The pull side of the OCI distribution protocol, with its logins."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar
from urllib.parse import urlencode

from vllm_patchkit.download.addresses import is_loopback, is_secure, origin, public
from vllm_patchkit.download.cache import cached
from vllm_patchkit.download.client import Client, Reply, Stream, failure
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.image.credentials import stored_login
from vllm_patchkit.targets.image.digests import Blob, checked, verified
from vllm_patchkit.targets.image.reference import DIGEST, Reference

LARGEST_DOCUMENT = 16 << 20
_MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_HEADERS = {"Accept": ", ".join(_MEDIA_TYPES), "Accept-Encoding": "identity"}
_LOGINS_PER_REQUEST = 3  # a token can expire between a cut download and its next attempt
_T = TypeVar("_T")


class _ChallengeError(Exception):
    """The registry asks for a login. The argument is its WWW-Authenticate header."""


class Registry:
    """One repository of one registry."""

    def __init__(self, client: Client, reference: Reference) -> None:
        self._client = client
        self._reference = reference
        scheme = "http" if is_loopback(reference.host) else "https"
        self._base = f"{scheme}://{reference.host}/v2/{reference.repository}"
        self._authorization: dict[str, str] = {}

    def tagged(self, tag: str) -> bytes:
        """A tag can be moved, so its manifest is never cached."""
        reply = self._document(f"manifests/{tag}")
        digest = reply.headers.get("docker-content-digest", "")
        return checked(reply.body, digest) if re.fullmatch(DIGEST, digest) else reply.body

    def manifest(self, digest: str) -> bytes:
        return self._pinned("manifests", digest)

    def config(self, digest: str) -> bytes:
        return self._pinned("blobs", digest)

    def stream(self, blob: Blob, consume: Callable[[Iterator[bytes]], _T]) -> _T:
        """`consume` must read to the end, where the digest is checked. A cut starts it again."""
        return self._get(f"blobs/{blob.digest}", lambda got: consume(verified(got.chunks, blob)))

    def _pinned(self, kind: str, digest: str) -> bytes:
        path = f"{kind}/{digest}"
        return cached(f"image {digest}", lambda: checked(self._document(path).body, digest))

    def _document(self, path: str) -> Reply:
        return self._get(path, lambda stream: stream.read(LARGEST_DOCUMENT))

    def _get(self, path: str, consume: Callable[[Stream], _T]) -> _T:
        logins = 0
        while True:
            try:
                return self._client.stream(
                    f"{self._base}/{path}",
                    lambda stream: consume(self._accepted(stream, path)),
                    {**_HEADERS, **self._authorization},
                    accept=(200, 401, 403, 404),
                )
            except _ChallengeError as challenge:
                logins += 1
                answer = self._answer(str(challenge)) if logins <= _LOGINS_PER_REQUEST else None
                if not answer:
                    raise self._refused() from None
                self._authorization = {"Authorization": answer}

    def _accepted(self, stream: Stream, path: str) -> Stream:
        if not is_secure(stream.url):
            raise failure(stream.url, "the registry redirects to plain HTTP")
        if stream.status == 200:
            return stream
        # A challenge from the host of a redirect must not be given the registry's login.
        if origin(stream.url) != origin(self._base):
            raise failure(stream.url, f"the registry's storage answered {stream.status}")
        if stream.status == 401:
            raise _ChallengeError(stream.headers.get("www-authenticate", ""))
        raise self._refused() if stream.status == 403 else self._missing(path)

    def _answer(self, challenge: str) -> str | None:
        if challenge.lower().startswith("bearer"):
            pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]+))', challenge)
            return self._bearer({key.lower(): quoted or bare for key, quoted, bare in pairs})
        return None if self._authorization else self._login

    def _bearer(self, challenge: dict[str, str]) -> str | None:
        realm = challenge.get("realm", "")
        if not is_secure(realm):
            raise failure(self._base, f"its token service {public(realm)!r} does not use https")
        query = {"scope": challenge.get("scope", f"repository:{self._reference.repository}:pull")}
        query |= {"service": challenge["service"]} if "service" in challenge else {}
        url = realm + ("&" if "?" in realm else "?") + urlencode(query)
        headers = {"Authorization": self._login} if self._login else {}
        reply = self._client.get(url, LARGEST_DOCUMENT, headers, accept=(200, 401, 403))
        return f"Bearer {_token(reply)}" if reply.status == 200 else None

    @cached_property
    def _login(self) -> str | None:
        return stored_login(self._reference.host)

    def _refused(self) -> SystemFailureError:
        host, repository = self._reference.host, self._reference.repository
        how = "with the stored login" if self._login else "without a login"
        remedy = f"check the image's name, and log in with `docker login {host}`"
        return SystemFailureError(Problem(f"{host} refuses {repository} {how}", remedy))

    def _missing(self, path: str) -> SystemFailureError:
        kind, _, name = path.partition("/")
        what = "blob" if kind == "blobs" else "manifest" if ":" in name else "tag"
        message = f"{self._reference.host} has no {what} {name} in {self._reference.repository}"
        return SystemFailureError(Problem(message, "check the image's name and its tag"))


def _token(reply: Reply) -> str:
    try:
        answer = json.loads(reply.body)
        return str(answer.get("token") or answer["access_token"])
    except (ValueError, KeyError, AttributeError):
        raise failure(reply.url, "the answer holds no token") from None
