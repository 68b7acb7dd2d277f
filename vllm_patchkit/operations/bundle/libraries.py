"""The files of the two libraries that an engine bundle carries: packaging and libcst.

packaging is pure Python, so the installed copy serves. libcst has a compiled parser, so pip
downloads its wheel for each Python and architecture that the bundle is to run on.
"""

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
from pathlib import Path

import packaging
from packaging.version import Version

from vllm_patchkit.download.addresses import public
from vllm_patchkit.download.cache import cached
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.wheel.settings import uv_index_for_pip

_ARCHITECTURES = ("x86_64", "aarch64")
_PLATFORMS = ("manylinux2014", "manylinux_2_17", "manylinux_2_28")

# The first libcst with wheels for a Python, where that is later than the oldest that we support.
_FIRST_LIBCST = {"3.14": "1.8.4", "3.15": "1.9.0"}

_LICENCE = re.compile(r"\.dist-info/(licenses/)?LICENSE[^/]*$")
_UNUSED_IN_LIBCST = {"tests", "testing", "codemod", "codegen", "matchers", "display"}


def packaging_files() -> dict[str, bytes]:
    """The installed packaging's modules and licences, by their paths in site-packages."""
    # The modules are read from the folder, since a system's package may have no list of files.
    folder = Path(packaging.__file__).parent
    files = {}
    for module in sorted(folder.rglob("*.py")):
        files[module.relative_to(folder.parent).as_posix()] = module.read_bytes()
    for file in metadata.files("packaging") or []:
        if _LICENCE.search(str(file)):
            files[str(file)] = file.read_binary()
    return files


def libcst_files(pythons: Sequence[str]) -> dict[str, bytes]:
    """libcst's files for each of `pythons` ("3.12") on both architectures, by path.

    The wheels of one version differ in one compiled file each, whose name says which Python and
    architecture it is for. So they can all be unpacked over each other.
    """
    requirement = f"libcst=={_libcst_version(pythons)}"
    downloads = []
    with ThreadPoolExecutor() as pool:
        for python in pythons:
            for arch in _ARCHITECTURES:
                downloads.append(pool.submit(_cached_wheel, requirement, python, arch))

    files = {}
    for download in downloads:
        with zipfile.ZipFile(io.BytesIO(download.result())) as wheel:
            for path in wheel.namelist():
                if _is_needed_from_libcst(path):
                    files[path] = wheel.read(path)
    return files


def _libcst_version(pythons: Sequence[str]) -> Version:
    """The installed version, or the first later one that has wheels for all of `pythons`.

    The index is not asked for its newest: the same inputs must give the same bundle next year.
    """
    version = Version(metadata.version("libcst"))
    for python in pythons:
        if python in _FIRST_LIBCST:
            version = max(version, Version(_FIRST_LIBCST[python]))
    return version


def _is_needed_from_libcst(path: str) -> bool:
    """Whether a file of the wheel is a licence, or a module that a rewrite may import."""
    if _LICENCE.search(path):
        return True
    if _UNUSED_IN_LIBCST.intersection(path.split("/")):
        return False
    return path.startswith("libcst/") and path.endswith((".py", ".so"))


def _cached_wheel(requirement: str, python: str, arch: str) -> bytes:
    key = f"{requirement} {python} {arch}"
    return cached(key, lambda: _download_wheel(requirement, python, arch))


def _download_wheel(requirement: str, python: str, arch: str) -> bytes:
    """Downloads a wheel with pip, so that the user's index, login and certificates are used."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["download", requirement, "--dest", folder, f"--python-version={python}"]
        arguments += [f"--platform={platform}_{arch}" for platform in _PLATFORMS]
        arguments += ["--quiet", "--no-input", "--no-deps", "--only-binary=:all:", "--retries=2"]
        pip = subprocess.run(
            [sys.executable, "-m", "pip", *arguments],
            # uv's index goes in a variable: it may hold a login, and all can read a command line.
            env={**os.environ, **uv_index_for_pip()},
            capture_output=True,
            text=True,
        )
        wheels = list(Path(folder).glob("*.whl"))
        if pip.returncode == 0 and wheels:
            return wheels[0].read_bytes()

    message = f"pip could not download {requirement} for Python {python} on {arch}"
    remedy = (
        "set PIP_INDEX_URL, or copy that version's wheels for x86_64 and aarch64 into a folder and "
        "set PIP_NO_INDEX=1 and PIP_FIND_LINKS=FOLDER. They are needed only once, and not for a "
        "frozen bundle. Check --python too; for a new Python, upgrade libcst and pip"
    )
    last_lines = [public(line) for line in pip.stderr.splitlines()[-3:]]
    raise SystemFailureError(Problem(message, remedy, excerpt="\n".join(last_lines)))
