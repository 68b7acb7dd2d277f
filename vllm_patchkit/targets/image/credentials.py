"""The logins that `docker login` has stored."""

from __future__ import annotations

import json
import os
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.image.reference import DOCKER_HUB, normal_host

_HUB_KEY = "https://index.docker.io/v1/"
_HELPER_SECONDS = 60


def stored_login(host: str) -> str | None:
    """The host's login as the value of an Authorization header, or None if there is none."""
    folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
    path = Path(folder, "config.json")
    try:
        login = _login(json.loads(path.read_bytes().strip() or b"{}"), host)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, AttributeError, TypeError):
        remedy = "mend the file, or point DOCKER_CONFIG at another folder"
        problem = Problem("cannot be read as Docker's configuration", remedy, file=str(path))
        raise SystemFailureError(problem) from None
    return f"Basic {b64encode(login).decode()}" if login else None


def _login(config: Any, host: str) -> bytes | None:
    helper = _for_host(config.get("credHelpers"), host) or config.get("credsStore")
    if helper and (login := _ask_helper(f"docker-credential-{helper}", host)):
        return login
    entry = _for_host(config.get("auths"), host) or {}
    if entry.get("auth"):
        return b64decode(entry["auth"])
    return f"{entry['username']}:{entry['password']}".encode() if _has_password(entry) else None


def _has_password(entry: Any) -> bool:
    return bool(entry.get("username") and entry.get("password"))


def _for_host(table: Any, host: str) -> Any:
    for key, value in (table or {}).items():
        if key and normal_host(key.rpartition("://")[2].partition("/")[0]) == host:
            return value
    return None


def _ask_helper(program: str, host: str) -> bytes | None:
    server = (_HUB_KEY if host == DOCKER_HUB else host).encode()
    try:
        done = subprocess.run(
            [program, "get"], input=server, capture_output=True, timeout=_HELPER_SECONDS
        )
        if done.returncode and b"credentials not found" in done.stdout + done.stderr:
            return None
        done.check_returncode()
        answer = json.loads(done.stdout)
        return f"{answer['Username']}:{answer['Secret']}".encode() if answer["Secret"] else None
    except (OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError) as error:
        # The helper's output may hold the secret, so none of it is shown.
        fault = "is not on PATH" if isinstance(error, FileNotFoundError) else "failed"
        remedy = "mend the helper, or take it out of Docker's config.json"
        message = f"{program}, which holds the login for {host}, {fault}"
        raise SystemFailureError(Problem(message, remedy)) from None
