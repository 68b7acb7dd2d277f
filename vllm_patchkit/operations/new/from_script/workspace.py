"""A temporary folder that looks to a patch script like the container that it was written for.

    usr/local/lib/python3.X/dist-packages/   the copy of the target's packages
    venv/                                    a Python whose site-packages is that copy
    configs/                                 the script and its neighbours, with paths redirected
    skipped                                  the installer commands that were not run

It is no sandbox: what a script does by any other path, it really does.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import venv
from pathlib import Path

from vllm_patchkit.runtime.files import File, path_fault
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.trees import Directory, Tree, walk
from vllm_patchkit.runtime.variables import SKIP_VARIABLE

_THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_PYTHON_VERSION = re.compile(rb"(?<=python)3\.\d+|\b3\.1\d\b")
_INSTALLERS = ("pip", "pip3", "uv", "apt", "apt-get", "dnf", "yum")
_STUBS = "_patchkit_stubs"
_LARGEST_NEIGHBOUR = 1 << 20
_BINARY = re.compile(r"\.(so(\.\d+)*|a|cubin)$")
_LONG_AGO = 1e9

# By path, a file's modification time and its mode.
Snapshot = dict[str, tuple[int, int]]


class Workspace:
    """The places within `folder`, for the user's `script` with this `text`. `create` fills them.

    `site` is the copy, `python` the venv's interpreter, and `script` the redirected script.
    `target_root` is the real target's folder, if it has one.
    """

    def __init__(self, folder: Path, script: Path, text: bytes, target_root: str | None) -> None:
        self._text = text
        self._versions = _python_versions(text)
        self._library = folder / "usr/local/lib"
        self._venv = folder / "venv"
        self._configs = folder / "configs"
        self._skipped_log = folder / "skipped"
        self._real_configs = _configs_folder(script)
        self.target_root = target_root
        self.site = self._library / f"python{self._versions[0]}/dist-packages"
        self.python = self._venv / "bin/python3"
        self.script = self._configs / script.relative_to(self._real_configs)

    def create(self, baseline: Tree, packages: list[str]) -> None:
        """Writes the copy of `packages`, the venv, and the mirror of the script's folder."""
        self._copy_packages(baseline, packages)
        for version in self._versions:
            self._link_to_site(self._library / f"python{version}/dist-packages")
            if b"site-packages" in self._text:
                self._link_to_site(self._library / f"python{version}/site-packages")
        self._create_venv()
        self._install_stubs(packages)
        self._mirror(self._real_configs, self._configs)
        self.script.unlink(missing_ok=True)  # It may be a link to the user's own file.
        self.script.write_bytes(self._redirect_paths(self._text))

    def environment(self) -> dict[str, str]:
        """Our own environment, with the venv activated."""
        environment = dict(os.environ)
        environment.pop("PYTHONPATH", None)
        environment.pop("PYTHONHOME", None)
        environment["PATH"] = os.pathsep.join([str(self.python.parent), *os.get_exec_path()])
        environment["VIRTUAL_ENV"] = str(self._venv)
        environment[SKIP_VARIABLE] = "1"
        return environment

    def snapshot(self) -> Snapshot:
        """The modification time and the mode of each file in the copy."""
        found = {}
        for path in walk(Directory(str(self.site)), ""):
            status = (self.site / path).lstat()
            found[path] = (status.st_mtime_ns, status.st_mode)
        return found

    def changed_files(self, before: Snapshot, baseline: Tree) -> dict[str, File | None]:
        """The files touched since `before` that differ from the baseline; None if deleted."""
        now = self.snapshot()
        copy = Directory(str(self.site))
        changed = {}
        for path in sorted(now.keys() | before.keys()):
            if now.get(path) == before.get(path) or path_fault(path):
                continue
            file = copy.read(path)
            if file != baseline.read(path):
                changed[path] = file
        return changed

    def skipped_commands(self) -> list[str]:
        """The commands that the script gave to the stubs of pip, uv and the like."""
        if not self._skipped_log.exists():
            return []
        return self._skipped_log.read_text().splitlines()

    def _copy_packages(self, baseline: Tree, packages: list[str]) -> None:
        """Copies the packages with their dist-info folders."""
        folders = list(packages)
        for package in packages:
            folders += dist_infos(baseline, package)
        for folder in folders:
            for path in walk(baseline, folder):
                self._copy_file(baseline, path)

    def _copy_file(self, baseline: Tree, path: str) -> None:
        # A binary is left empty: a script may remove one, but has no use for its bytes.
        file = File(b"")
        if not _BINARY.search(path):
            file = baseline.read(path) or file
        copy = self.site / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.data)
        copy.chmod(file.mode)
        os.utime(copy, (_LONG_AGO, _LONG_AGO))  # so that any write changes the time

    def _link_to_site(self, link: Path) -> None:
        if link != self.site:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(self.site)

    def _create_venv(self) -> None:
        """Makes a venv on the copy, whose Python answers to each version that the script names."""
        venv.create(self._venv, symlinks=True)
        own_site = self._venv / f"lib/python{_THIS_PYTHON}/site-packages"
        own_site.rmdir()
        self._link_to_site(own_site)
        for version in self._versions:
            if version != _THIS_PYTHON:
                self.python.with_name(f"python{version}").symlink_to(self.python.name)

    def _install_stubs(self, packages: list[str]) -> None:
        """Has the venv import `packages` as empty modules, and run installers that do nothing."""
        shutil.copy(Path(__file__).with_name("stubs.py"), self.site / f"{_STUBS}.py")
        load = f"import {_STUBS} as stubs"
        install = f"{load}; stubs.install({packages!r}, {str(self._skipped_log)!r})\n"
        (self.site / f"{_STUBS}.pth").write_text(install)
        (self.site / "pip.py").write_text(f"{load}; stubs.run_installer('pip')\n")
        for name in _INSTALLERS:
            code = f"{load}; stubs.run_installer({name!r})"
            program = self.python.with_name(name)
            program.write_text(f'#!/bin/sh\nexec "${{0%/*}}/python3" -c "{code}" "$@"\n')
            program.chmod(0o755)

    def _mirror(self, source: Path, mirror: Path) -> None:
        """Mirrors the script's neighbours: scripts with their paths redirected, others as links."""
        mirror.mkdir()
        for entry in source.iterdir():
            mirrored = mirror / entry.name
            if entry == self._real_configs / "patches" and entry.is_dir():
                self._mirror(entry, mirrored)
            elif _is_small_script(entry):
                mirrored.write_bytes(self._redirect_paths(entry.read_bytes()))
                shutil.copymode(entry, mirrored)
            else:
                mirrored.symlink_to(entry)

    def _redirect_paths(self, text: bytes) -> bytes:
        """A script's text, with the paths of the target and the container turned into ours."""
        redirects = []  # A pattern and its new path. The first that matches is taken.
        if self.target_root:
            redirects.append((re.escape(os.fsencode(self.target_root)), self.site))
        redirects += [
            (rb"(?:/[\w.-]+)+/lib/python3\.\d+/(?:site|dist)-packages", self.site),
            (rb"(?:/[\w.-]+)+/lib(?=/python3[^/\s]*/(?:site|dist)-packages)", self._library),
            (rb"/usr/local/lib", self._library),
            (rb"/configs", self._configs),
        ]
        groups = b"|".join(b"(%b)" % pattern for pattern, _ in redirects)
        # A path after a variable or a name is the tail of another; after `${X:-` it is a default.
        whole_path = rb"(?<![\w./})])(?:%b)(?![\w.-])" % groups

        def new_path(match: re.Match[bytes]) -> bytes:
            group_number = match.lastindex or 1
            _, path = redirects[group_number - 1]
            return os.fsencode(path)

        return re.sub(whole_path, new_path, text)


def _python_versions(text: bytes) -> list[str]:
    """The Python versions that a script names, or else our own.

    The copy stands under these alone, so that a glob such as `python3*` finds it once.
    """
    named = {version.decode() for version in _PYTHON_VERSION.findall(text)}
    return sorted(named) or [_THIS_PYTHON]


def _configs_folder(script: Path) -> Path:
    """The folder that is `/configs` in the container: the script's, or that above `patches/`."""
    if script.parent.parts[-2:] == ("configs", "patches"):
        return script.parent.parent
    return script.parent


def _is_small_script(path: Path) -> bool:
    if path.suffix not in (".sh", ".py") or not os.path.isfile(path):
        return False
    return os.access(path, os.R_OK) and path.stat().st_size <= _LARGEST_NEIGHBOUR
