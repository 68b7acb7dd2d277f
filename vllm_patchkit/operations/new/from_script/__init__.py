"""--from-script: runs the user's script on a throw-away copy, and sees what it changed."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from vllm_patchkit.operations.new.change import Change, apply_exclude, is_leftover, listed
from vllm_patchkit.operations.new.from_script.workspace import Workspace
from vllm_patchkit.operations.user_script import read_script
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.job import is_python
from vllm_patchkit.runtime.trees import Directory, Tree, walk

_STDERR = 2
_NAMED_PACKAGE = re.compile(rb"""(?:-packages/|find_spec\(["'])(\w+)""")


def change_from_script(
    script: Path, baseline: Tree, root: str | None, packages: Iterable[str], exclude: Sequence[str]
) -> Change:
    """The change that a script makes to a copy of `packages`, and of those that it names itself.

    `root` is the target's folder, if it has one. The script is kept away from it.
    """
    text = read_script(script)
    named = {*packages, *(name.decode() for name in _NAMED_PACKAGE.findall(text))}
    installed = sorted(name for name in named if baseline.names(name))
    target_before = _sizes_and_times(root, installed)
    with tempfile.TemporaryDirectory(prefix="vllm-patchkit-") as folder:
        workspace = Workspace(Path(folder).resolve(), script.resolve(), text, root)
        workspace.create(baseline, installed)
        snapshot = workspace.snapshot()
        exit_code = _run(workspace, as_python=is_python(script.name, text))
        files = workspace.changed_files(snapshot, baseline)
        skipped = workspace.skipped_commands()

    if _sizes_and_times(root, installed) != target_before:
        message = "the script changed the real target, by a path that could not be redirected"
        remedy = "take its changes with --from-edits, then reinstall vLLM"
        raise SystemFailureError(Problem(message, remedy, file=str(script)))
    if exit_code:
        message = f"the script failed with exit code {exit_code}"
        remedy = "read its output above; on the copy, vLLM's modules import as empty ones"
        raise ConflictError(Problem(message, remedy, file=str(script)))
    return _as_change(script, baseline, files, skipped, exclude)


def _as_change(
    script: Path,
    baseline: Tree,
    files: dict[str, File | None],
    skipped: list[str],
    exclude: Sequence[str],
) -> Change:
    """The changed files without backups and excluded ones, with notes on all that is left out."""
    notes = []
    if skipped:
        commands = listed([f"`{command}`" for command in skipped])
        notes.append(f"not run and not captured, so chain it with `bundle --before`: {commands}")
    leftovers = [path for path in files if baseline.read(path) is None and is_leftover(path)]
    if leftovers:
        notes.append(f"backups and markers are left out: {listed(leftovers)}")
    paths = [path for path in files if path not in leftovers]
    if not paths:
        message = "the script changed nothing in the copy"
        remedy = "give --target a vLLM that it has not patched; name other packages with --package"
        raise ConflictError(Problem(message, remedy, file=str(script)))
    kept, exclusion_notes = apply_exclude(paths, exclude)
    return Change(
        before=baseline,
        files={path: files[path] for path in kept},
        summary=f"The changes of {script.name}",
        notes=(*notes, *exclusion_notes),
    )


def _run(workspace: Workspace, *, as_python: bool) -> int:
    """Runs the workspace's script, and returns its exit code."""
    interpreter = str(workspace.python) if as_python else "bash"
    return subprocess.call(
        [*_mount_prefix(workspace), interpreter, str(workspace.script)],
        cwd=workspace.script.parent,
        env=workspace.environment(),
        stdin=subprocess.DEVNULL,
        stdout=_STDERR,  # Our own stdout may have to be one JSON document.
    )


def _mount_prefix(workspace: Workspace) -> list[str]:
    """The words that run a command with the copy mounted over the target; none if that fails.

    Under that mount, no path can reach the real target. It needs Linux and the right to `unshare`.
    """
    if workspace.target_root is None:
        return []
    prefix = ["unshare"]
    if os.geteuid() != 0:
        prefix.append("--map-root-user")
    mount = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    prefix += ["--mount", "sh", "-c", mount, "-", str(workspace.site), workspace.target_root]
    # The script or Python itself may lie within the target, where the mount would hide it.
    open_script = "import sys; open(sys.argv[1])"
    probe = [*prefix, str(workspace.python), "-c", open_script, str(workspace.script)]
    try:
        result = subprocess.run(probe, capture_output=True)
    except OSError:
        return []
    if result.returncode != 0:
        return []
    return prefix


def _sizes_and_times(root: str | None, packages: list[str]) -> dict[str, tuple[int, int]]:
    """The size and the modification time of each file of these packages in the real target."""
    if not root:
        return {}
    found = {}
    for package in packages:
        for path in walk(Directory(root), package):
            status = os.lstat(f"{root}/{path}")
            found[path] = (status.st_size, status.st_mtime_ns)
    return found
