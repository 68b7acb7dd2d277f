"""A folder that looks to a patch script like the container that it was written for."""

from __future__ import annotations

import os
import re
import shutil
import sys
import venv
from pathlib import Path

from vllm_patchkit.operations.new.change import listed
from vllm_patchkit.runtime.files import File, path_fault
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.trees import Directory, Tree, walk

_THIS_PYTHON = "{}.{}".format(*sys.version_info)
_INSTALLERS = ("pip", "pip3", "uv", "apt", "apt-get", "dnf", "yum")
_LARGEST_NEIGHBOUR = 1 << 20
_BINARY = re.compile(r"\.(so(\.\d+)*|a|cubin)$")


class Stage:
    """A venv whose site-packages is the copy, beside a mirror of the script's folder."""

    def __init__(self, folder: Path, script: Path, text: bytes, target_root: str | None) -> None:
        self.folder, self.target_root = folder, target_root
        self._text = text
        # A glob must find the copy once, so it stands only under the versions that are spelt out.
        spelt = re.findall(rb"python(3\.\d+)|\b(3\.1\d)\b", text)
        self._versions = sorted({b"".join(each).decode() for each in spelt}) or [_THIS_PYTHON]
        self._library = folder / "usr/local/lib"
        self.site = self._library / f"python{self._versions[0]}/dist-packages"
        self.python = folder / "venv/bin/python3"
        in_patches = script.parent.parts[-2:] == ("configs", "patches")
        self._configs = script.parents[1] if in_patches else script.parent
        self.script = folder / "configs" / script.relative_to(self._configs)

    def build(self, baseline: Tree, packages: list[str]) -> None:
        metadata = [name for package in packages for name in dist_infos(baseline, package)]
        for path in (path for name in (*packages, *metadata) for path in walk(baseline, name)):
            self._copy(baseline, path)
        for version in self._versions:
            self._link(self._library / f"python{version}/dist-packages")
        if b"site-packages" in self._text:
            for version in self._versions:
                self._link(self._library / f"python{version}/site-packages")
        self._make_venv(packages)
        self._mirror(self._configs, self.folder / "configs")
        self.script.unlink(missing_ok=True)
        self.script.write_bytes(self._redirected(self._text))
        self._before = self._times()

    def environment(self) -> dict[str, str]:
        inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        path = os.pathsep.join([str(self.python.parent), *os.get_exec_path()])
        return {**inherited, "PATH": path, "VIRTUAL_ENV": str(self.python.parents[1])}

    def changes(self, baseline: Tree) -> dict[str, File | None]:
        now, copy = self._times(), Directory(str(self.site))
        touched = sorted(p for p in now | self._before if now.get(p) != self._before.get(p))
        files = {path: copy.read(path) for path in touched if not path_fault(path)}
        return {path: file for path, file in files.items() if file != baseline.read(path)}

    def notes(self) -> list[str]:
        log = self.folder / "skipped"
        skipped = [f"`{line}`" for line in log.read_text().splitlines()] if log.exists() else []
        note = f"not run and not captured, so chain it with `bundle --before`: {listed(skipped)}"
        return [note] if skipped else []

    def _times(self) -> dict[str, tuple[int, int]]:
        found = ((path, (self.site / path).lstat()) for path in walk(Directory(str(self.site)), ""))
        return {path: (status.st_mtime_ns, status.st_mode) for path, status in found}

    def _copy(self, baseline: Tree, path: str) -> None:
        """Binaries are empty stand-ins: a script can remove one, but has no use for its bytes."""
        file = (None if _BINARY.search(path) else baseline.read(path)) or File(b"")
        place = self.site / path
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(file.data)
        place.chmod(file.mode)
        os.utime(place, (1e9, 1e9))  # so that any write shows

    def _link(self, place: Path) -> None:
        if place != self.site:
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(self.site)

    def _make_venv(self, packages: list[str]) -> None:
        venv.create(self.python.parents[1], symlinks=True)
        own_site = self.python.parents[1] / f"lib/python{_THIS_PYTHON}/site-packages"
        own_site.rmdir()
        self._link(own_site)
        shutil.copy(Path(__file__).with_name("props.py"), self.site / "_patchkit_props.py")
        start = (
            f"import _patchkit_props as props; props.install({packages!r}, {str(self.folder)!r})\n"
        )
        (self.site / "_patchkit_props.pth").write_text(start)
        (self.site / "pip.py").write_text(
            "import _patchkit_props as props; props.installer('pip')\n"
        )
        for name in _INSTALLERS:
            program = self.python.with_name(name)
            code = f"import _patchkit_props as props; props.installer({name!r})"
            program.write_text(f'#!/bin/sh\nexec "${{0%/*}}/python3" -c "{code}" "$@"\n')
            program.chmod(0o755)
        for version in set(self._versions) - {_THIS_PYTHON}:
            self.python.with_name(f"python{version}").symlink_to(self.python.name)

    def _mirror(self, source: Path, mirror: Path) -> None:
        """The script's neighbours, which it may call or read, with their paths redirected too."""
        mirror.mkdir()
        for entry in source.iterdir():
            if entry.name == "patches" and entry.is_dir() and source == self._configs:
                self._mirror(entry, mirror / entry.name)
            elif _is_small_script(entry):
                (mirror / entry.name).write_bytes(self._redirected(entry.read_bytes()))
                shutil.copymode(entry, mirror / entry.name)
            else:
                (mirror / entry.name).symlink_to(entry)

    def _redirected(self, text: bytes) -> bytes:
        places = {
            **({re.escape(os.fsencode(self.target_root)): self.site} if self.target_root else {}),
            rb"(?:/[\w.-]+)+/lib/python3\.\d+/(?:site|dist)-packages": self.site,
            rb"(?:/[\w.-]+)+/lib(?=/python3[^/\s]*/(?:site|dist)-packages)": self._library,
            rb"/usr/local/lib": self._library,
            rb"/configs": self.folder / "configs",
        }
        # A path after a variable or a name is the tail of another; after `${X:-` it is a default.
        any_path = rb"(?<![\w./})])(?:%b)(?![\w.-])" % b"|".join(b"(%b)" % p for p in places)
        new = [os.fsencode(place) for place in places.values()]
        return re.sub(any_path, lambda match: new[(match.lastindex or 1) - 1], text)


def _is_small_script(path: Path) -> bool:
    readable = path.suffix in (".sh", ".py") and os.path.isfile(path) and os.access(path, os.R_OK)
    return readable and path.stat().st_size <= _LARGEST_NEIGHBOUR
