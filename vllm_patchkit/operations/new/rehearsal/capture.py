"""Sets the stage, runs the script, and collects the change."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from vllm_patchkit.catalog.scripts import read_script
from vllm_patchkit.operations.new.change import Change, is_leftover, listed
from vllm_patchkit.operations.new.rehearsal.stage import Stage
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError
from vllm_patchkit.runtime.job import is_python
from vllm_patchkit.runtime.trees import Directory, Tree, walk

_STDERR = 2
_NAMED_PACKAGE = re.compile(rb"""(?:-packages/|find_spec\(["'])(\w+)""")


def from_script(script: Path, baseline: Tree, packages: Iterable[str], root: str | None) -> Change:
    """`root` is the target's folder, if it has one."""
    text = read_script(script)
    named = {*packages, *(name.decode() for name in _NAMED_PACKAGE.findall(text))}
    packages = sorted(name for name in named if baseline.names(name))
    watch = _watched(root, packages)
    with tempfile.TemporaryDirectory(prefix="vllm-patchkit-") as folder:
        stage = Stage(Path(folder).resolve(), script.resolve(), text, root)
        stage.build(baseline, packages)
        python = is_python(script.name, text)
        code = _run([str(stage.python) if python else "bash", str(stage.script)], stage)
        files, notes = stage.changes(baseline), stage.notes()
    _refuse_if_wrong(script, code, watch == _watched(root, packages))
    if leftovers := [path for path in files if baseline.read(path) is None and is_leftover(path)]:
        notes.append(f"backups and markers are left out: {listed(leftovers)}")
    files = {path: file for path, file in files.items() if path not in leftovers}
    if not files:
        remedy = "give --target a vLLM that it has not patched; name other packages with --package"
        raise ConflictError(
            Problem("the script changed nothing in the copy", remedy, file=str(script))
        )
    return Change(baseline, files, f"The changes of {script.name}", notes=notes)


def _run(command: list[str], stage: Stage) -> int:
    """Its output goes to stderr, since stdout may have to be one JSON document."""
    shielded = [*_shield(stage), *command]
    return subprocess.call(
        shielded,
        cwd=stage.script.parent,
        env=stage.environment(),
        stdin=subprocess.DEVNULL,
        stdout=_STDERR,
    )


def _shield(stage: Stage) -> list[str]:
    """Where Linux allows it, the copy is mounted over the target, so no path can reach that."""
    if stage.target_root is None:
        return []
    user = ["--map-root-user"] * (os.geteuid() != 0)
    mount = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    prefix = [
        "unshare",
        *user,
        "--mount",
        "sh",
        "-c",
        mount,
        "-",
        str(stage.site),
        stage.target_root,
    ]
    try:
        # The script or Python itself may lie within the target, which the mount would hide.
        probe = [
            *prefix,
            str(stage.python),
            "-c",
            "open(__import__('sys').argv[1])",
            str(stage.script),
        ]
        return prefix if subprocess.run(probe, capture_output=True).returncode == 0 else []
    except OSError:
        return []


def _watched(root: str | None, packages: list[str]) -> dict[str, tuple[int, int]]:
    paths = (path for name in packages for path in walk(Directory(root), name)) if root else ()
    found = ((path, os.lstat(f"{root}/{path}")) for path in paths)
    return {path: (status.st_size, status.st_mtime_ns) for path, status in found}


def _refuse_if_wrong(script: Path, code: int, target_is_intact: bool) -> None:
    if not target_is_intact:
        message = "the script changed the real target, by a path that could not be redirected"
        remedy = "take its changes with --from-edits, then reinstall vLLM"
        raise SystemFailureError(Problem(message, remedy, file=str(script)))
    if code:
        remedy = "read its output above; on the copy, vLLM's modules import as empty ones"
        raise ConflictError(
            Problem(f"the script failed with exit code {code}", remedy, file=str(script))
        )
