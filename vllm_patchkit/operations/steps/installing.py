"""Has the container's own pip or uv install exactly some wheels, and checks what it has left."""

from __future__ import annotations

import os
import shutil
import subprocess
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from vllm_patchkit.model.steps import WantedWheel
from vllm_patchkit.planner.wheels import Uninstalled
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import package_of
from vllm_patchkit.runtime.hook.scripts import run_program, scratch_folder
from vllm_patchkit.runtime.pythons import Python, which
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.trees import Directory, walk
from vllm_patchkit.targets.wheel.installable import installed_path

WheelFiles = Mapping[WantedWheel, Path]

_PRINT_SITE = "import sysconfig; print(); print(sysconfig.get_path('purelib'))"
_HAS_PIP = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pip'))"
# As variables, since an older pip would refuse the options. No file of settings is read: one could
# name another place to install, or constraints against the very versions that are asked for.
_SETTINGS = {
    "PIP_CONFIG_FILE": os.devnull,
    "PIP_USER": "0",
    "PIP_NO_INPUT": "1",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_NO_CONFIG": "1",
    "UV_NO_CACHE": "1",
    "UV_LINK_MODE": "copy",
    "UV_BREAK_SYSTEM_PACKAGES": "1",
}


def python_for(root: str, pythons: Sequence[Python]) -> str | None:
    """The first of these Pythons that installs into `root`."""
    for python in pythons:
        command = [python.executable, "-IBc", _PRINT_SITE]
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        site = os.fsdecode(answer.stdout).strip().rpartition("\n")[2]
        if site and os.path.realpath(site) == os.path.realpath(root):
            return python.executable
    return None


class Installer:
    """The installer for a site-packages. Raises SystemFailureError if no Python goes with that."""

    def __init__(self, root: str, pythons: Sequence[Python], *, in_shadow: bool) -> None:
        self._root = root
        python = python_for(root, pythons)
        if python is None and in_shadow and pythons:
            python = pythons[0].executable
        if python is None:
            message = "is not where any Python here installs packages, so `install` cannot work"
            remedy = "name the server's venv with --target, or use `--shadow DIR -- CMD`"
            raise SystemFailureError(Problem(message, remedy, file=root))
        self._python = python

    def in_place(self, files: WheelFiles, interrupted: Collection[str]) -> None:
        """Installs into the root. `interrupted` are projects whose last install was cut short."""
        for project in interrupted:
            for folder in dist_infos(Directory(self._root), project):
                if not os.path.exists(os.path.join(self._root, folder, "RECORD")):
                    shutil.rmtree(os.path.join(self._root, folder))  # or the installer would refuse
        self._install(files)
        # Where wheels share paths, the installer's order decides, and it may even delete a new file
        # along with an old version. The plan has the order of the list, so that is made true.
        expected = _expected_files(files)
        for wanted, file in files.items():
            if len(files) > 1 and _first_wrong_file(self._root, expected[wanted]):
                self._install({wanted: file})
        _check(self._root, expected)

    def into_folder(self, files: WheelFiles, folder: str) -> None:
        """Makes `folder` hold the wheels' packages as they would be in the root: all, or nothing.

        A package may have parts of other distributions too, and it gets links to those.
        """
        partial = f"{folder}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        for number, (wanted, file) in enumerate(files.items()):
            # One at a time: with --target, pip does not merge two wheels' folders.
            single = os.path.join(partial, str(number))
            self._install({wanted: file}, ["--target", single])
            _move_into(single, os.path.join(partial, "all"))
        merged = os.path.join(partial, "all")
        _check(merged, _expected_files(files))
        others = Uninstalled(Directory(self._root), [wanted.project for wanted in files])
        for name in os.listdir(merged):
            for path in walk(others, name):
                link = Path(merged, path)
                if not os.path.lexists(link):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(os.path.join(self._root, path))
        os.rename(merged, folder)
        shutil.rmtree(partial)

    def _install(self, files: WheelFiles, options: Sequence[str] = ()) -> None:
        name, command = self._command()
        command += ["--no-index", "--no-deps", "--force-reinstall", *options]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_"))}
        inherited.pop("PYTHONPATH", None)
        # The installer sees these wheels alone, and no path that it could read as a requirement.
        with scratch_folder() as folder:
            for path in files.values():
                Path(folder, path.name).symlink_to(path.absolute())
            command += ["--find-links", folder, "--", *map(str, files)]
            failure = run_program(command, inherited | _SETTINGS, to_stderr=True)
        if failure:
            wheels = ", ".join(map(str, files))
            message = f"the install of {wheels} by {name} {failure}, so no edit was made"
            remedy = "read its output above, and fix that; the next run installs again"
            raise SystemFailureError(Problem(message, remedy))

    def _command(self) -> tuple[str, list[str]]:
        """The installer's name, and the start of its command. It is always told the Python."""
        if subprocess.run([self._python, "-IBc", _HAS_PIP], capture_output=True).returncode == 0:
            return "pip", [self._python, "-I", "-m", "pip", "install"]
        if uv := which(os.path.join(os.path.dirname(self._python), "uv")) or which("uv"):
            return "uv", [uv, "pip", "install", "--python", self._python]
        if pip := which("pip") or which("pip3"):
            return "pip", [pip, "--python", self._python, "install"]
        message = "has no pip, and there is no uv or pip on PATH, so nothing can be installed"
        raise SystemFailureError(Problem(message, "add one to the image", file=self._python))


def _expected_files(files: WheelFiles) -> dict[WantedWheel, dict[str, int]]:
    """For each wheel, the CRC of each file that it brings and no later wheel replaces."""
    expected: dict[WantedWheel, dict[str, int]] = {}
    taken: set[str] = set()
    for wanted in reversed(list(files)):
        with zipfile.ZipFile(files[wanted]) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
        expected[wanted] = {}
        for member in members:
            path = installed_path(member.filename)
            if path and path not in taken and not _is_rewritten(path):
                expected[wanted][path] = member.CRC
        taken.update(expected[wanted])
    return expected


def _is_rewritten(path: str) -> bool:
    """Whether an installer makes this file anew."""
    is_metadata = package_of(path).endswith(".dist-info") and not path.endswith("/METADATA")
    return is_metadata or path.endswith(".pyc")


def _first_wrong_file(root: str, crcs: Mapping[str, int]) -> str | None:
    for path, expected in crcs.items():
        location = Path(root, path)
        if not location.is_file():
            return path
        crc = 0
        with location.open("rb") as stream:
            while chunk := stream.read(1 << 20):
                crc = zlib.crc32(chunk, crc)
        if crc != expected:
            return path
    return None


def _check(root: str, expected: Mapping[WantedWheel, Mapping[str, int]]) -> None:
    """Raises unless the wheels' files are there, whatever the installer has said."""
    for wanted, crcs in expected.items():
        if path := _first_wrong_file(root, crcs):
            message = f"is not the file of {wanted}, although its installer has reported success"
            remedy = "read its output above, and check which pip or uv that is"
            raise SystemFailureError(Problem(message, remedy, file=os.path.join(root, path)))


def _move_into(source: str, destination: str) -> None:
    """Moves each file below one folder to its place below another."""
    for folder, _, names in os.walk(source):
        place = os.path.join(destination, os.path.relpath(folder, source))
        os.makedirs(place, exist_ok=True)
        for name in names:
            if (folder, name) != (source, ".lock"):  # uv's
                os.replace(os.path.join(folder, name), os.path.join(place, name))
