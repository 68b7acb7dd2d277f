"""A temporary folder that looks to a patch script like the container that it was written for.

usr/local/lib/python3.X/dist-packages/   the copy of the target's packages
venv/                                    a Python whose site-packages is that copy, and stubs
configs/                                 the script and its neighbours, with paths redirected
originals                                a link to the script's real folder
home/, tmp/                              the script's HOME and TMPDIR
patchkit/, requests/                     the code of `inside/` with its log, and its requests
given/                                   what `new` tells the script while that runs
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import sys
import venv
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import packaging

from vllm_patchkit.authoring.convert.copying import Copy
from vllm_patchkit.authoring.convert.inside.channel import SETTINGS
from vllm_patchkit.authoring.convert.inside.programs import GITHUB_RAW, INSTALLERS, WRAPPED
from vllm_patchkit.authoring.convert.machine_scripts import machine_scripts, system_packages
from vllm_patchkit.authoring.convert.redirects import Redirects
from vllm_patchkit.authoring.convert.script import SCRIPT_SUFFIXES, Script, is_small_file
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.runtime.variables import SKIP_VARIABLE, setting

HOOK_FILE = "_patchkit_inside.pth"

_INSIDE = "_patchkit_inside"
_THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_PYTHON_VERSION = re.compile(rb"(?<=python)3\.\d+|\b3\.1\d\b")
# The real sudo would reset PATH, and so find the real installers.
_SUDO = 'while [ "${1#-}" != "$1" ]; do shift; done\nexec env "$@"'
# Bash reads this before each script. It logs the commands that fail or do not exist here. A program
# that the script may install seems absent until then, or `command -v X || apt-get install X` would
# be lost on a machine that has X.
_BASH_ENV = r"""
_patchkit_log() {
    local text=${2##*/}
    echo "[\"$1\", \"${text//[^[:alnum:]_.:+ -]/?}\"]" >> "$_patchkit_events"
}
_patchkit_missed() {
    _patchkit_log "no program" "${1##*/} ${2##*/}"
}
_patchkit_look() {
    if [[ -e $_patchkit_hidden/${!#} ]] || ! builtin "$@"; then
        _patchkit_missed "${!#}" "${BASH_SOURCE[2]:-bash}:${BASH_LINENO[1]}"
        return 1
    fi
}
command() {
    if [[ ${1-} == -[vV] ]]; then _patchkit_look command "$@"; else builtin command "$@"; fi
}
type() { _patchkit_look type "$@"; }
which() { _patchkit_look type -P "${!#}"; }
command_not_found_handle() {
    _patchkit_log "not found" "$1"
    _patchkit_missed "$1" "${BASH_SOURCE[1]:-bash}:${BASH_LINENO[0]}"
    echo "$1: command not found" >&2
    return 127
}
trap '_patchkit_log failed "${BASH_SOURCE[0]:-bash}:$LINENO"' ERR
"""


class Assumed(NamedTuple):
    """A program or module that the job is taken to have after so many steps, and this run lacks."""

    name: str
    is_program: bool
    after_steps: int


class Workspace:
    """The temporary `folder` in which the user's script runs. `create` fills it.

    `python` is the venv's interpreter, and `script` the redirected script. `target_root` is the
    real target's folder, if it has one.
    """

    def __init__(
        self, folder: Path, script: Script, baseline: Tree, target_root: str | None
    ) -> None:
        self._source = script
        self._versions = _python_versions(script.all_text)
        self._venv = folder / "venv"
        self._own = folder / "patchkit"
        self.folder = folder
        self.target_root = target_root
        self.library = folder / "usr/local/lib"
        self.configs = folder / "configs"
        self.site = self.library / f"python{self._versions[0]}/dist-packages"
        self.copy = Copy(self.site, baseline)
        self.redirects = Redirects(self.site, self.library, self.configs, target_root)
        self.python = self._venv / "bin/python3"
        self.script = self.configs / script.path.relative_to(script.configs)
        self.originals = folder / "originals"
        self.linked_neighbours: list[Path] = []  # where the links beside the script lead
        self.home = folder / "home"
        self.requests = folder / "requests"
        self.event_log = self._own / "events"
        self.given = folder / "given"

    def create(self, packages: Iterable[str]) -> None:
        """Writes the venv, the mirror of the script's folder, and the copy.

        The copy has `packages`, and those whose folders the script seems to name.
        """
        text = self._source.all_text
        self.copy.add_metadata()
        for package in {*packages, *self._source.named_among(self.copy.packages)}:
            self.copy.add(package)
        for version in self._versions:
            self._link_to_site(self.library / f"python{version}/dist-packages")
            if b"site-packages" in text:
                self._link_to_site(self.library / f"python{version}/site-packages")
        self._create_venv()
        self._install_hooks()
        self._install_stubs()
        self.home.mkdir()
        (self.folder / "tmp").mkdir()
        self.originals.symlink_to(self._source.configs)
        self.redirects.learn(text)
        self._mirror(self._source.configs, self.configs)
        self.script.unlink(missing_ok=True)  # It may be a link to the user's own file.
        self.script.write_bytes(self.redirects.apply(self._source.text))
        for path in machine_scripts(self._source):
            mirrored = self.configs / path.relative_to(self._source.configs)
            mirrored.write_text(f'#!/bin/sh\n{self._stub("bash")} "$0" "$@"\n')
        self._link_named_folders()

    def update(self, installed: Collection[str], assumed: Collection[Assumed]) -> None:
        """Tells the script's processes what is there after the steps so far.

        `installed` has the words of those steps. What is `assumed` gets a stand-in.
        """
        for hidden in (self.given / "hidden").iterdir():
            if hidden.name in installed:
                hidden.unlink()
        for each in assumed:
            if each.is_program:
                self._write_program(self.given / "bin" / each.name, f'{self._stub(each.name)} "$@"')
        settings = {
            "site": str(self.site),
            "target": self.target_root,
            "packages": sorted(self.copy.packages.keys() - self.copy.copied),
            "assumed": [each.name for each in assumed if not each.is_program],
            "lent": str(self._own / "lent"),
            "events": str(self.event_log),
            "requests": str(self.requests),
            "path": os.pathsep.join(os.get_exec_path()),
            "github_raw": (setting("github_raw") or GITHUB_RAW).rstrip("/") + "/",
        }
        draft = self.given / "draft"  # A process of the script may be reading the last ones.
        draft.write_text(json.dumps(settings))
        draft.replace(self.folder / SETTINGS)

    def environment(self) -> dict[str, str]:
        """Our own environment, with the venv activated and a throw-away home."""
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("XDG_")
        }
        environment["HOME"] = str(self.home)
        environment["TMPDIR"] = str(self.folder / "tmp")
        environment.pop("PYTHONPATH", None)
        environment.pop("PYTHONHOME", None)
        environment["PATH"] = os.pathsep.join(
            [str(self.python.parent), *os.get_exec_path(), str(self.given / "bin")]
        )
        environment["VIRTUAL_ENV"] = str(self._venv)
        environment["BASH_ENV"] = str(self._own / "bash-env")
        environment[SKIP_VARIABLE] = "1"
        return environment

    def absent_configs(self) -> list[str]:
        """The scripts and diffs that the script names in /configs, and does not find here."""
        named = self._source.configs_files
        return [f"/configs/{name}" for name in named if not (self.configs / name).exists()]

    def in_container(self, word: str) -> str:
        """The word with the container's paths in place of the workspace's."""
        word = os.fsdecode(self.redirects.undo(os.fsencode(word)))
        word = word.replace(f"{self.python.parent}/", "")
        return word.replace(str(self.folder), "")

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

    def _install_hooks(self) -> None:
        """Has each Python and each bash of the script load our hooks."""
        code = self._own / "code"
        lent = self._own / "lent"
        shutil.copytree(Path(__file__).with_name("inside"), code / _INSIDE)
        # Every image has `packaging`, but a wheel as the target has nothing but its own package.
        shutil.copytree(Path(packaging.__file__).parent, lent / "packaging")
        self.requests.mkdir()
        (code / "pip.py").write_text(_stub_code("python3 -m pip"))
        hook = f"{code}\nimport {_INSIDE}.imports as imports; imports.install()\n"
        (self.site / HOOK_FILE).write_text(hook)

        hidden = self.given / "hidden"
        hidden.mkdir(parents=True)
        for name in system_packages(self._source):
            (hidden / name).touch()
        paths = f"_patchkit_events={shlex.quote(str(self.event_log))}\n"
        paths += f"_patchkit_hidden={shlex.quote(str(hidden))}"
        (self._own / "bash-env").write_text(paths + _BASH_ENV)

    def _install_stubs(self) -> None:
        """Puts the stubs of programs first on the script's PATH."""
        self._write_program(self.python.with_name("sudo"), _SUDO)
        for name in (*INSTALLERS, *filter(shutil.which, WRAPPED)):
            self._write_program(self.python.with_name(name), f'{self._stub(name)} "$@"')

    def _stub(self, program: str) -> str:
        """The start of the shell command that acts as this program."""
        return shlex.join(["exec", str(self.python), "-Ic", _stub_code(program)])

    def _write_program(self, program: Path, command: str) -> None:
        if not program.exists():
            program.parent.mkdir(exist_ok=True)
            program.write_text(f"#!/bin/sh\n{command}\n")
            program.chmod(0o755)

    def _link_named_folders(self) -> None:
        """Makes /configs/X the script's own folder, where that has the file named /configs/X/F."""
        for named in self._source.configs_files:
            link = self.configs / named.parent
            # Nothing is made below a link, which may lead to the user's own folder.
            is_free = not os.path.lexists(link) and link.resolve().is_relative_to(self.configs)
            if is_free and self.script.with_name(named.name).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(self.script.parent)

    def _mirror(self, source: Path, mirror: Path) -> None:
        """Mirrors the script's neighbours: scripts with their paths redirected, others as links."""
        mirror.mkdir()
        for entry in source.iterdir():
            mirrored = mirror / entry.name
            holds_named_file = any(entry in path.parents for path in self._source.texts)
            if holds_named_file or (entry == self._source.configs / "patches" and entry.is_dir()):
                self._mirror(entry, mirrored)
            elif entry.suffix in SCRIPT_SUFFIXES and is_small_file(entry):
                mirrored.write_bytes(self.redirects.apply(entry.read_bytes()))
                shutil.copymode(entry, mirrored)
            elif entry.is_symlink():
                self.linked_neighbours.append(Path(os.path.realpath(entry)))
                mirrored.symlink_to(self.linked_neighbours[-1])
            else:
                mirrored.symlink_to(self.originals / entry.relative_to(self._source.configs))


def _stub_code(program: str) -> str:
    """The line of Python that acts as this program."""
    return f"from {_INSIDE}.programs import main; main({program!r})"


def _python_versions(text: bytes) -> list[str]:
    """The Python versions that a script names, or else our own.

    The copy stands under these alone, so that a glob such as `python3*` finds it once.
    """
    named = {version.decode() for version in _PYTHON_VERSION.findall(text)}
    return sorted(named) or [_THIS_PYTHON]
