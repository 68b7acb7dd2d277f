"""The logins that Docker, enroot and podman have stored for a registry.

A place that cannot be used gives a `Problem` in place of a login, since another place may do, and
a public image needs none. No `Problem` quotes what a place holds.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.targets.image import enroot_credentials

DOCKER_HUB = "registry-1.docker.io"

_HUB_ALIASES = ("", "docker.io", "index.docker.io", "registry.hub.docker.com")
_HUB_LOGIN_KEY = "https://index.docker.io/v1/"  # what credential helpers call Docker Hub
# enroot's users also file a login under the registry's token service. Only these are trusted:
# a registry could name another's token service, and would then be handed that one's token.
_TOKEN_SERVICES = {"auth.docker.io": DOCKER_HUB, "authn.nvidia.com": "nvcr.io"}
_HELPER_SECONDS = 60


@dataclass(frozen=True)
class Login:
    """A user and a password, as `user:password`, and the file or variable that holds them."""

    secret: bytes = field(repr=False)
    source: str = field(compare=False)

    @property
    def header(self) -> str:
        """The value of an Authorization header."""
        return f"Basic {b64encode(self.secret).decode()}"


def normal_host(host: str) -> str:
    """A registry's host in lower case. No host, or any name of Docker Hub, gives DOCKER_HUB."""
    if host.lower() in _HUB_ALIASES:
        return DOCKER_HUB
    return host.lower()


def stored_logins(host: str, repository: str) -> Iterator[Login | Problem]:
    """Each login for a repository, in the order to try them. A place is read when it is reached."""
    if text := os.environ.get("DOCKER_AUTH_CONFIG"):
        yield from _in_config(os.fsencode(text), "DOCKER_AUTH_CONFIG", host, repository)

    config_home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    docker = os.environ.get("DOCKER_CONFIG") or "~/.docker"
    enroot = os.environ.get("ENROOT_CONFIG_PATH") or f"{config_home}/enroot"
    named_podman = os.environ.get("REGISTRY_AUTH_FILE")
    places = [
        (f"{docker}/config.json", _in_config),
        (f"{enroot}/.credentials", _in_enroot_file),
        (named_podman or _podman_file(), _in_config),
        (f"{config_home}/containers/auth.json", _in_config),
    ]
    for place, read in places:
        path = os.path.expanduser(place)
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            if os.path.exists(path) or place == named_podman:
                remedy = "name a file that you may read, if it holds the login"
                yield Problem(f"cannot be read: {error.strerror}", remedy, file=path)
        else:
            yield from read(data, path, host, repository)


def _podman_file() -> str:
    """The file that `podman login` writes by default."""
    if folder := os.environ.get("XDG_RUNTIME_DIR"):
        return f"{folder}/containers/auth.json"
    return f"/run/containers/{os.getuid()}/auth.json"


def _in_enroot_file(
    data: bytes, path: str, host: str, _repository: str
) -> Iterator[Login | Problem]:
    """The logins for a host in enroot's `.credentials`. As there, a machine needs no port."""
    if b"\0" in data:
        yield Problem("is not UTF-8 text", "save it as UTF-8", file=path)
        return
    names = (host, re.sub(r":\d+$", "", host))
    for entry in enroot_credentials.entries(data.decode("utf-8-sig", "surrogateescape")):
        machine, _namespace = _split_key(entry.machine)
        if _TOKEN_SERVICES.get(machine, machine) not in names:
            continue
        try:
            secret = entry.secret().encode(errors="surrogateescape")
        except enroot_credentials.UnusableEntryError as error:
            message, remedy = error.args
            yield Problem(message, remedy, file=path, line=entry.line)
        else:
            yield Login(secret, f"{path}:{entry.line}")


def _in_config(data: bytes, source: str, host: str, repository: str) -> Iterator[Login | Problem]:
    """The logins for a repository in Docker's JSON, which podman uses too. A helper's is first."""
    remedy = 'correct it, or log in again; its form is {"auths": {"HOST": {"auth": "BASE64"}}}'
    try:
        config = json.loads(data) if data.strip() else {}
        helpers = _values_for(config.get("credHelpers"), host, repository)
        helper = helpers[0] if helpers else config.get("credsStore")
        if helper and (answer := _ask_helper(f"docker-credential-{helper}", host, source)):
            yield answer
        for entry in _values_for(config.get("auths"), host, repository):
            if login := _in_entry(entry or {}, source, host):
                yield login
    except json.JSONDecodeError as error:
        yield Problem("is not valid JSON", remedy, file=source, line=error.lineno)
    except (ValueError, AttributeError, TypeError, RecursionError):
        yield Problem("cannot be read as Docker's configuration", remedy, file=source)


def _in_entry(entry: Any, source: str, host: str) -> Login | Problem | None:
    """The login in one entry of `auths`. An entry whose login is with a helper is empty."""
    secret = b""
    if entry.get("auth"):
        try:
            # `echo user:password | base64` encodes the line's end too.
            secret = b64decode("".join(entry["auth"].split()) + "==").rstrip(b"\r\n")
        except ValueError:
            secret = b""
        if b":" not in secret or ":" in entry["auth"]:
            message = f"the `auth` for {host} is not USER:PASSWORD in base64"
            return Problem(message, "log in again", file=source)
    elif entry.get("username") and entry.get("password"):
        secret = f"{entry['username']}:{entry['password']}".encode()

    _user, _, password = secret.partition(b":")
    if password:
        return _password_login(secret, source, host)
    if entry.get("identitytoken"):
        return _identity_token(source, host)
    return None


def _password_login(secret: bytes, source: str, host: str) -> Login | Problem:
    """The login, unless its user is Docker's mark for an identity token, which is no password."""
    if secret.startswith(b"<token>:"):
        return _identity_token(source, host)
    return Login(secret, source)


def _identity_token(source: str, host: str) -> Problem:
    message = f"the login for {host} is an identity token, which is not supported"
    return Problem(message, "log in with a password or an access token", file=source)


def _values_for(table: Any, host: str, repository: str) -> list[Any]:
    """The values in a table whose keys cover a repository, the narrowest key first."""
    found = []
    for key, value in (table or {}).items():
        key_host, namespace = _split_key(key)
        covers = not namespace or f"{repository}/".startswith(f"{namespace}/")
        if key_host == host and covers:
            found.append((namespace, value))
    found.sort(key=lambda pair: -len(pair[0]))
    return [value for _, value in found]


def _split_key(key: str) -> tuple[str, str]:
    """The host and the namespace in a key such as `quay.io/team`. A URL has no namespace."""
    _, scheme_mark, address = key.strip().rpartition("://")
    host, _, namespace = address.rstrip("/").partition("/")
    if not host:
        return "", ""
    if scheme_mark or namespace in ("v1", "v2"):
        namespace = ""
    return normal_host(host), namespace


def _ask_helper(program: str, host: str, source: str) -> Login | Problem | None:
    """The login from a credential helper, or None if it has none for the host."""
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
        return _password_login(f"{answer['Username']}:{answer['Secret']}".encode(), program, host)
    except FileNotFoundError:
        fault = "is not on PATH"
    except (OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError):
        fault = "failed"  # its output may hold the secret, so none of it is shown
    message = f"{program}, which holds the login for {host}, {fault}"
    return Problem(message, "repair the helper, or take it out of the configuration", file=source)
