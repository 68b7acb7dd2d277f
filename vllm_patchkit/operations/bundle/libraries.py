"""The libraries that an engine bundle carries, in the versions that are installed here."""

from __future__ import annotations

import io
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from itertools import product
from pathlib import Path

from vllm_patchkit.download.addresses import public
from vllm_patchkit.download.cache import cached
from vllm_patchkit.runtime.errors import Problem, SystemFailureError

_ARCHITECTURES = ("x86_64", "aarch64")
_PLATFORMS = ("manylinux2014", "manylinux_2_17", "manylinux_2_28")
_WANTED = re.compile(r"^(libcst|packaging)/.*\.(py|so)$|\.dist-info/(licenses/)?LICENSE[^/]*$")
_UNUSED = re.compile(r"/(tests|testing|codemod|codegen|matchers|display)/")


def packaging_files() -> dict[str, bytes]:
    files = metadata.files("packaging") or []
    return {str(file): file.read_binary() for file in files if _is_carried(str(file))}


def libcst_files(pythons: Sequence[str]) -> dict[str, bytes]:
    """The wheels differ in one compiled file each, whose name says what it is for."""
    with ThreadPoolExecutor() as pool:
        wheels = list(pool.map(_libcst_wheel, product(pythons, _ARCHITECTURES)))
    files: dict[str, bytes] = {}
    for wheel in wheels:
        with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
            files |= {name: archive.read(name) for name in archive.namelist() if _is_carried(name)}
    return files


def _is_carried(name: str) -> bool:
    return bool(_WANTED.search(name)) and not _UNUSED.search(name)


def _libcst_wheel(kind: tuple[str, str]) -> bytes:
    python, arch = kind
    requirement = f"libcst=={metadata.version('libcst')}"
    return cached(f"{requirement} {python} {arch}", lambda: _download(requirement, python, arch))


def _download(requirement: str, python: str, arch: str) -> bytes:
    """By pip, so that the user's index, login and certificates are the ones used."""
    options = ["--quiet", "--no-input", "--no-deps", "--only-binary=:all:", "--retries=2"]
    kind = [f"--python-version={python}", *(f"--platform={name}_{arch}" for name in _PLATFORMS)]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", *options, *kind, "--dest", folder]
        command.append(requirement)
        pip = subprocess.run(command, capture_output=True, text=True, env=_pip_environment())
        for wheel in Path(folder).glob("*.whl") if pip.returncode == 0 else ():
            return wheel.read_bytes()
    said = "\n".join(map(public, pip.stderr.splitlines()[-3:]))
    message = f"pip could not download {requirement} for Python {python} on {arch}"
    remedy = "check --python and pip's index settings, or make a frozen bundle with --for"
    raise SystemFailureError(Problem(message, remedy, excerpt=said))


def _pip_environment() -> dict[str, str]:
    """A login goes in a variable: a command line can be read by every user of the machine."""
    from vllm_patchkit.targets.wheel.settings import uv_index_for_pip

    return {**os.environ, **uv_index_for_pip()}
