"""Pulls from a registry by the OCI distribution protocol.

It logs in when the registry asks for that, and checks each answer against its digest.
Here, as in that protocol, a manifest is an image manifest, and a digest is an image's or a blob's.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode

from vllm_patchkit.download.addresses import is_loopback, is_secure, origin, public
from vllm_patchkit.download.cache import cached
from vllm_patchkit.download.client import Client, Reply, Retries, Stream, retry_after
from vllm_patchkit.download.failures import TransientError, failure
from vllm_patchkit.download.resuming import RANGE_REFUSED, resumed_chunks
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.image.logins import Login, stored_logins

DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
LARGEST_DOCUMENT = 16 << 20

_MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_HEADERS = {"Accept": ", ".join(_MEDIA_TYPES), "Accept-Encoding": "identity"}
_REFUSALS = (401, 403)


class Blob(NamedTuple):
    """Something that a registry stores under its digest, such as a layer."""

    digest: str
    size: int


class _RefusedError(Exception):
    """The registry refuses a request. The argument is its WWW-Authenticate header, or ""."""


class Registry:
    """A client for one repository of one registry."""

    def __init__(self, client: Client, host: str, repository: str) -> None:
        self._client = client
        self._host = host
        self._repository = repository
        scheme = "http" if is_loopback(host) else "https"
        self._base = f"{scheme}://{host}/v2/{repository}"
        self._authorization: str | None = None
        # The login that was last offered, which is the one in use once a request has succeeded.
        self._login: Login | None = None
        self._was_challenged = False
        # The stored logins, and the places that could not be used, as far as they have been read.
        self._logins: list[Login] = []
        self._login_problems: list[Problem] = []
        self._unread_logins = stored_logins(host, repository)

    def manifest_by_tag(self, tag: str) -> bytes:
        """The manifest or index that a tag names now. A tag can be moved, so it is never cached."""
        reply = self._document(f"manifests/{tag}")
        digest = reply.headers.get("docker-content-digest", "")
        if DIGEST.fullmatch(digest):
            return _verified(reply.body, digest)
        return reply.body

    def manifest_by_digest(self, digest: str) -> bytes:
        """The manifest or index with this digest."""
        return self._cached_document(f"manifests/{digest}", digest)

    def config(self, digest: str) -> bytes:
        """The image configuration with this digest."""
        return self._cached_document(f"blobs/{digest}", digest)

    @contextmanager
    def blob(self, blob: Blob) -> Iterator[Iterator[bytes]]:
        """A blob's chunks. They must be read to the end, since the digest is checked there."""
        path = f"blobs/{blob.digest}"
        chunks = resumed_chunks(f"{self._base}/{path}", blob.size, partial(self._open, path))
        with closing(chunks):
            yield _verified_chunks(chunks, blob)

    def _cached_document(self, path: str, digest: str) -> bytes:
        def fetch() -> bytes:
            return _verified(self._document(path).body, digest)

        return cached(f"image {digest}", fetch)

    def _document(self, path: str) -> Reply:
        """A small answer, read whole."""
        retries = Retries(f"{self._base}/{path}")
        while True:
            try:
                with self._open(path) as stream:
                    return stream.read(LARGEST_DOCUMENT)
            except TransientError as error:
                retries.wait_or_give_up(error)

    @contextmanager
    def _open(self, path: str, start: int = 0) -> Iterator[Stream]:
        """One attempt at a path of the repository, which logs in if the registry asks for that."""
        with ExitStack() as cleanup:
            yield self._authorized_request(path, start, cleanup)

    def _authorized_request(self, path: str, start: int, cleanup: ExitStack) -> Stream:
        """The reply to a request. It tries the token in use, then no token, then each login."""
        if self._authorization:
            try:
                return self._request(path, start, cleanup)
            except _RefusedError:
                # This challenge is not answered. To an expired token, nvcr.io names another token
                # service than to a new caller, and that one refuses those who have no login.
                self._authorization = None
        try:
            return self._request(path, start, cleanup)
        except _RefusedError as refusal:
            challenge = str(refusal)
            self._was_challenged = True

        for login in self._logins_to_try():
            self._login = login
            self._authorization = self._authorization_for(challenge)
            if self._authorization:
                with suppress(_RefusedError):
                    return self._request(path, start, cleanup)
        raise self._refused()

    def _request(self, path: str, start: int, cleanup: ExitStack) -> Stream:
        """Sends one request. A good answer stays open until `cleanup` is closed."""
        headers = dict(_HEADERS)
        if self._authorization:
            headers["Authorization"] = self._authorization
        good = [200]
        if start:
            good += [206, *RANGE_REFUSED]
        accept = [*good, *_REFUSALS, 404, 429]
        url = f"{self._base}/{path}"
        with ExitStack() as close_on_error:
            stream = close_on_error.enter_context(self._client.open(url, headers, accept, start))
            if not is_secure(stream.url):
                raise failure(stream.url, "the registry redirects to plain HTTP")
            if stream.status not in good:
                raise self._status_error(stream, path)
            cleanup.push(close_on_error.pop_all())
        return stream

    def _status_error(self, stream: Stream, path: str) -> Exception:
        """The error for status 401, 403, 404 or 429."""
        # A challenge from the host of a redirect must not be given the registry's login.
        if origin(stream.url) != origin(self._base):
            reason = f"the registry's storage answered {stream.status}"
            if stream.status == 429:
                return TransientError(reason, retry_after(stream.headers), "run again later")
            return failure(stream.url, reason)
        if stream.status == 429:
            return self._rate_limited(stream)
        if stream.status in _REFUSALS:
            return _RefusedError(stream.headers.get("www-authenticate", ""))
        return self._missing(path)

    def _logins_to_try(self) -> Iterator[Login | None]:
        """The login in use, the other stored ones, and lastly None, which is to try without one."""
        in_use = self._login
        if in_use:
            yield in_use
        yield from [login for login in self._logins if login != in_use]
        for found in self._unread_logins:
            if isinstance(found, Problem):
                self._login_problems.append(found)
            elif found not in self._logins:
                self._logins.append(found)
                yield found
        yield None

    def _authorization_for(self, challenge: str) -> str | None:
        """The Authorization header that the current login gives, or None if it gives none."""
        if challenge.lower().startswith("bearer"):
            pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]+))', challenge)
            return self._fetch_token({key.lower(): quoted or bare for key, quoted, bare in pairs})
        if self._login:
            return self._login.header
        return None

    def _fetch_token(self, challenge: dict[str, str]) -> str | None:
        """A bearer header from the token service that a challenge names; None if that refuses."""
        realm = challenge.get("realm", "")
        if not is_secure(realm):
            raise failure(self._base, f"its token service {public(realm)!r} does not use https")
        query = {"scope": challenge.get("scope", f"repository:{self._repository}:pull")}
        if "service" in challenge:
            query["service"] = challenge["service"]
        separator = "&" if "?" in realm else "?"
        url = realm + separator + urlencode(query)

        def read(stream: Stream) -> Reply:
            if stream.status == 429:
                raise self._rate_limited(stream)
            return stream.read(LARGEST_DOCUMENT)

        headers = {}
        if self._login:
            headers["Authorization"] = self._login.header
        reply = self._client.stream(url, read, headers, accept=(200, *_REFUSALS, 429))
        if reply.status != 200:
            return None
        try:
            answer = json.loads(reply.body)
            token = answer.get("token") or answer["access_token"]
        except (ValueError, KeyError, AttributeError):
            raise failure(reply.url, "the answer holds no token") from None
        return f"Bearer {token}"

    def _how_to_log_in(self) -> str:
        login = f"`docker login {self._host}`, `podman login {self._host}`"
        return f"log in with {login} or a line in enroot's .credentials"

    def _rate_limited(self, stream: Stream) -> TransientError:
        """The error for status 429. A registry's limit is lowest for those without a login."""
        remedy = "run again later, or use a mirror or a .sqsh file of the image"
        if self._login:
            whom = f"the login in {self._login.source}"
        elif not self._was_challenged and next(self._logins_to_try()):
            whom = "this machine"  # there is a login, and the registry has not asked for it
        else:
            whom = "callers without a login"
            remedy = f"{self._how_to_log_in()}, or run again later"
            for login in self._logins:
                remedy += f"; the login in {login.source} was refused"
            for problem in self._login_problems:
                remedy += f"; {problem.file} gave no login: {problem.message}"
        reason = f"the registry answered 429, as its rate limit for {whom} is used up"
        return TransientError(reason, retry_after(stream.headers), remedy)

    def _refused(self) -> SystemFailureError:
        """The error for when every login has failed. It lists the places that gave none."""
        how = "without a login"
        if self._logins:
            sources = dict.fromkeys(login.source for login in self._logins)
            how = f"with the stored login in {' and in '.join(sources)}"
        remedy = f"check the image's name, and {self._how_to_log_in()}"
        refusal = Problem(f"{self._host} refuses {self._repository} {how}", remedy)
        return SystemFailureError(refusal, *self._login_problems)

    def _missing(self, path: str) -> SystemFailureError:
        """The error for status 404."""
        folder, _, name = path.partition("/")
        if folder == "blobs":
            what = "blob"
        elif DIGEST.fullmatch(name):
            what = "image manifest"
        else:
            what = "tag"
        message = f"{self._host} has no {what} {name} in {self._repository}"
        return SystemFailureError(Problem(message, "check the image's name and its tag"))


def _verified_chunks(chunks: Iterable[bytes], blob: Blob) -> Iterator[bytes]:
    """The same chunks, followed by an error if they do not have the blob's size and digest."""
    algorithm, _, expected = blob.digest.partition(":")
    hasher = hashlib.new(algorithm)
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > blob.size:
            break
        hasher.update(chunk)
        yield chunk
    if size != blob.size or hasher.hexdigest() != expected:
        message = f"what the registry sent for {blob.digest} does not match that digest"
        remedy = "run again; if it fails again, the registry or a proxy holds a damaged copy"
        raise SystemFailureError(Problem(message, remedy))


def _verified(data: bytes, digest: str) -> bytes:
    """The same data. Raises SystemFailureError if it does not have this digest."""
    return b"".join(_verified_chunks([data], Blob(digest, len(data))))
