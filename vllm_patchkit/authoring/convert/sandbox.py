"""Keeps a script from harming the machine, with bubblewrap.

The script sees the machine read-only, without its processes, its home folder and the folders that
hold sockets, such as Docker's. It can write only to its workspace. The network stays open.
"""

from __future__ import annotations

import os
import pwd
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vllm_patchkit.authoring.convert.workspace import Workspace
from vllm_patchkit.runtime.errors import Problem, SystemFailureError

_EMPTIED = ("/tmp", "/var/tmp", "/run", "/var/run", "/root")
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE")


def require_sandbox() -> None:
    """Raises SystemFailureError unless this system can isolate a script."""
    try:
        trial = subprocess.run([*_bwrap(), "true"], capture_output=True)
    except OSError:
        cause = "bwrap is not on PATH"
        remedy = "on Linux, install bubblewrap"
    else:
        if trial.returncode == 0:
            return
        cause = trial.stderr.decode(errors="replace").strip() or "bwrap fails"
        remedy = "run this where user namespaces are allowed"
    remedy += "; or, in a container that you can spare, give --no-sandbox"
    raise SystemFailureError(Problem(f"the script cannot be isolated: {cause}", remedy))


def sandbox_prefix(workspace: Workspace) -> list[str]:
    """The words that run a command in the sandbox."""
    mounts = {folder: ["--tmpfs"] for folder in _emptied_folders()}
    if workspace.target_root:
        # A path to the target that the script's text does not show leads to the copy too.
        mounts[Path(workspace.target_root).resolve()] = ["--bind", str(workspace.site)]

    covered = list(mounts)
    lent: list[Path] = []
    for path in sorted(_needed_paths(workspace)):
        if path.is_relative_to(workspace.folder):
            continue
        is_covered = any(folder in path.parents for folder in covered)
        if is_covered and path not in mounts and not any(each in path.parents for each in lent):
            lent.append(path)
            mounts[path] = ["--ro-bind", str(path)]

    # Each part is a mount of its own, so that the script cannot put a link in its place.
    mounts[workspace.folder] = ["--tmpfs"]
    for part in workspace.folder.iterdir():
        mounts[part] = ["--bind", str(part)]
    for part in (workspace.originals, workspace.given):
        mounts[part] = ["--ro-bind", str(part)]

    words = _bwrap()
    for place in sorted(mounts):  # a folder before what lies in it
        words += [*mounts[place], str(place)]
    return [*words, "--"]


def _bwrap() -> list[str]:
    """The start of the command: a read-only machine, in namespaces of its own."""
    words = ["bwrap", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--die-with-parent"]
    # The script is root, as in its container, but has no right to make a mount writable.
    if os.geteuid() != 0:
        words += ["--unshare-user", "--uid", "0", "--gid", "0"]
    words += ["--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE"]
    return [*words, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]


def _emptied_folders() -> set[Path]:
    """The folders that the script finds empty, and whose content is thrown away."""
    names = [*_EMPTIED, os.path.expanduser("~")]
    with suppress(KeyError):
        names.append(pwd.getpwuid(os.getuid()).pw_dir)
    return {Path(name).resolve() for name in names if os.path.isdir(name)} - {Path("/")}


def _needed_paths(workspace: Workspace) -> Iterator[Path]:
    """What the script must be able to read, even if it lies in an emptied folder."""
    names = [sys.base_prefix, *_links_from(workspace.python)]
    names += ["/etc/resolv.conf", *map(str, workspace.linked_neighbours)]
    for variable in _CERTIFICATES:
        names += os.environ.get(variable, "").split(os.pathsep)
    for folder in os.get_exec_path():
        names += [folder, f"{folder}/../lib", f"{folder}/../libexec"]
    for name in names:
        for path in (os.path.normpath(name), os.path.realpath(name)):
            if os.path.isabs(name) and os.path.exists(path):
                yield Path(path)


def _links_from(program: Path) -> Iterator[str]:
    """Each path that a symbolic link leads through, and the one at which it ends."""
    while program.is_symlink():
        program = program.parent / program.readlink()
        yield str(program)
