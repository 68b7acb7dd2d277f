"""Pulls from a registry by the OCI distribution protocol.

It logs in with what `docker login` has stored, and checks each answer against its digest.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from vllm_patchkit.download.addresses import is_loopback, is_secure, origin, public
from vllm_patchkit.download.cache import cached
from vllm_patchkit.download.client import Client, Reply, Stream, failure
from vllm_patchkit.runtime.errors import Problem, SystemFailureError

DOCKER_HUB = "registry-1.docker.io"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
LARGEST_DOCUMENT = 16 << 20

_HUB_ALIASES = ("", "docker.io", "index.docker.io", "registry.hub.docker.com")
_HUB_LOGIN_KEY = "https://index.docker.io/v1/"  # what credential helpers call Docker Hub
_MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_HEADERS = {"Accept": ", ".join(_MEDIA_TYPES), "Accept-Encoding": "identity"}
_LOGINS_PER_REQUEST = 3  # a token can expire between a cut download and its next attempt
_HELPER_SECONDS = 60
_T = TypeVar("_T")


class Blob(NamedTuple):
    """Something that a registry stores under its digest, such as a layer."""

    digest: str
    size: int


class _ChallengeError(Exception):
    """The registry asks for a login. The argument is its WWW-Authenticate header."""


def normal_host(host: str) -> str:
    """A registry's host in lower case. No host, or any name of Docker Hub, gives DOCKER_HUB."""
    if host.lower() in _HUB_ALIASES:
        return DOCKER_HUB
    return host.lower()


class Registry:
    """A client for one repository of one registry."""

    def __init__(self, client: Client, host: str, repository: str) -> None:
        self._client = client
        self._host = host
        self._repository = repository
        scheme = "http" if is_loopback(host) else "https"
        self._base = f"{scheme}://{host}/v2/{repository}"
        self._authorization: str | None = None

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

    def stream(self, blob: Blob, consume: Callable[[Iterator[bytes]], _T]) -> _T:
        """Passes a blob's chunks to `consume`, which is called anew if the download is cut.

        `consume` must read to the end, since the digest is checked there.
        """
        path = f"blobs/{blob.digest}"
        return self._get(path, lambda stream: consume(_verified_chunks(stream.chunks, blob)))

    def _cached_document(self, path: str, digest: str) -> bytes:
        return cached(f"image {digest}", lambda: _verified(self._document(path).body, digest))

    def _document(self, path: str) -> Reply:
        """A small answer, read whole."""
        return self._get(path, lambda stream: stream.read(LARGEST_DOCUMENT))

    def _get(self, path: str, consume: Callable[[Stream], _T]) -> _T:
        """Requests a path of the repository, and logs in when the registry asks for that."""

        def check_and_consume(stream: Stream) -> _T:
            self._check_answer(stream, path)
            return consume(stream)

        url = f"{self._base}/{path}"
        logins = 0
        while True:
            headers = dict(_HEADERS)
            if self._authorization:
                headers["Authorization"] = self._authorization
            try:
                return self._client.stream(
                    url, check_and_consume, headers, accept=(200, 401, 403, 404)
                )
            except _ChallengeError as challenge:
                logins += 1
                if logins > _LOGINS_PER_REQUEST:
                    raise self._refused() from None
                authorization = self._answer_challenge(str(challenge))
                if not authorization:
                    raise self._refused() from None
                self._authorization = authorization

    def _check_answer(self, stream: Stream, path: str) -> None:
        """Raises unless the answer is a 200 that came over a secure connection."""
        if not is_secure(stream.url):
            raise failure(stream.url, "the registry redirects to plain HTTP")
        if stream.status == 200:
            return
        # A challenge from the host of a redirect must not be given the registry's login.
        if origin(stream.url) != origin(self._base):
            raise failure(stream.url, f"the registry's storage answered {stream.status}")
        if stream.status == 401:
            raise _ChallengeError(stream.headers.get("www-authenticate", ""))
        if stream.status == 403:
            raise self._refused()
        raise self._missing(path)

    def _answer_challenge(self, challenge: str) -> str | None:
        """The Authorization header to try next, or None if there is nothing left to try."""
        if challenge.lower().startswith("bearer"):
            pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]+))', challenge)
            return self._fetch_token({key.lower(): quoted or bare for key, quoted, bare in pairs})
        if self._authorization:
            return None  # it has just been refused
        return self._login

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

        headers = {}
        if self._login:
            headers["Authorization"] = self._login
        reply = self._client.get(url, LARGEST_DOCUMENT, headers, accept=(200, 401, 403))
        if reply.status != 200:
            return None
        try:
            answer = json.loads(reply.body)
            token = answer.get("token") or answer["access_token"]
        except (ValueError, KeyError, AttributeError):
            raise failure(reply.url, "the answer holds no token") from None
        return f"Bearer {token}"

    @cached_property
    def _login(self) -> str | None:
        """The stored login. It is read late, since a public image needs none."""
        return _stored_login(self._host)

    def _refused(self) -> SystemFailureError:
        how = "with the stored login" if self._login else "without a login"
        remedy = f"check the image's name, and log in with `docker login {self._host}`"
        return SystemFailureError(Problem(f"{self._host} refuses {self._repository} {how}", remedy))

    def _missing(self, path: str) -> SystemFailureError:
        folder, _, name = path.partition("/")
        if folder == "blobs":
            what = "blob"
        elif DIGEST.fullmatch(name):
            what = "manifest"
        else:
            what = "tag"
        message = f"{self._host} has no {what} {name} in {self._repository}"
        return SystemFailureError(Problem(message, "check the image's name and its tag"))


def _verified_chunks(chunks: Iterable[bytes], blob: Blob) -> Iterator[bytes]:
    """The same chunks, and at their end an error if they lack the blob's size or digest."""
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
        remedy = "run again; if it stays so, the registry or a proxy holds a damaged copy"
        raise SystemFailureError(Problem(message, remedy))


def _verified(data: bytes, digest: str) -> bytes:
    """The same data, or an error if it lacks this digest."""
    return b"".join(_verified_chunks([data], Blob(digest, len(data))))


def _stored_login(host: str) -> str | None:
    """The login that `docker login` stored for a host, as an Authorization header, or None."""
    folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
    path = Path(folder, "config.json")
    try:
        config = json.loads(path.read_bytes().strip() or b"{}")
        login = _login_in_config(config, host)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, AttributeError, TypeError):
        remedy = "mend the file, or point DOCKER_CONFIG at another folder"
        problem = Problem("cannot be read as Docker's configuration", remedy, file=str(path))
        raise SystemFailureError(problem) from None
    if not login:
        return None
    return f"Basic {b64encode(login).decode()}"


def _login_in_config(config: Any, host: str) -> bytes | None:
    """`user:password` from the host's credential helper, or else from the configuration itself."""
    helper = _entry_for_host(config.get("credHelpers"), host) or config.get("credsStore")
    if helper and (login := _ask_helper(f"docker-credential-{helper}", host)):
        return login
    entry = _entry_for_host(config.get("auths"), host) or {}
    if entry.get("auth"):
        return b64decode(entry["auth"])
    if entry.get("username") and entry.get("password"):
        return f"{entry['username']}:{entry['password']}".encode()
    return None


def _entry_for_host(table: Any, host: str) -> Any:
    """The host's value in a table of Docker's configuration, whose keys are hosts or URLs."""
    for key, value in (table or {}).items():
        _, _, address = key.rpartition("://")
        key_host, _, _ = address.partition("/")
        if key and normal_host(key_host) == host:
            return value
    return None


def _ask_helper(program: str, host: str) -> bytes | None:
    """`user:password` from a credential helper, or None if it has none for the host."""
    server = _HUB_LOGIN_KEY if host == DOCKER_HUB else host
    try:
        done = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS
        )
        if done.returncode and b"credentials not found" in done.stdout + done.stderr:
            return None
        done.check_returncode()
        answer = json.loads(done.stdout)
        if not answer["Secret"]:
            return None
        return f"{answer['Username']}:{answer['Secret']}".encode()
    except FileNotFoundError:
        fault = "is not on PATH"
    except (OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError):
        fault = "failed"  # its output may hold the secret, so none of it is shown
    message = f"{program}, which holds the login for {host}, {fault}"
    remedy = "mend the helper, or take it out of Docker's config.json"
    raise SystemFailureError(Problem(message, remedy)) from None
