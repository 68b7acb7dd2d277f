"""Decides which of a diff's files are installed ones. It goes by their paths alone."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from vllm_patchkit.edits.diff.parser import ONLY_NAMED, parse
from vllm_patchkit.edits.diff.parts import FileDiff, MalformedError
from vllm_patchkit.edits.diff.roots import rooted
from vllm_patchkit.runtime import globs
from vllm_patchkit.runtime.files import path_fault

LONGEST_PATH = 4096

# Any other folder is taken for a package, so that one that is not installed stops the run.
_REPOSITORY_FOLDERS = (
    r"\..*|tests?|docs?|benchmarks?|examples?|tools|scripts|requirements|docker|ci|assets"
    r"|cmake|rust|licenses"
)
_REPOSITORY_SCRIPTS = r"(setup|conftest|noxfile|use_existing_torch|collect_env|build_\w+)\.py"


class Scope(NamedTuple):
    """`installed` has paths within site-packages. `compiled` are under the top-level csrc/."""

    installed: list[FileDiff]
    compiled: list[str]
    left_out: list[str]


@lru_cache(maxsize=16)
def scope_of(text: bytes, exclude: tuple[str, ...]) -> Scope:
    scope = Scope([], [], [])
    for entry in rooted(list(map(_within_limit, parse(text)))):
        if entry.unsupported == ONLY_NAMED:
            scope.left_out.append(entry.name)
            continue
        _check_paths(entry)
        names = entry.names[-1:] if entry.move == "copy" else entry.names
        if any(_is_excluded(name, exclude) for name in names):
            scope.left_out.extend(names)
        else:
            _sort_into(scope, entry, names)
    return scope


def _within_limit(entry: FileDiff) -> FileDiff:
    if any(len(name) > LONGEST_PATH for name in entry.names):
        raise MalformedError(f"has a path of more than {LONGEST_PATH} characters", entry.line)
    return entry


def _check_paths(entry: FileDiff) -> None:
    for name in entry.names:
        if fault := path_fault(name) or path_fault(_without_layout(name)):
            remedy = "make the diff in the repository or in site-packages, with paths like vllm/..."
            raise MalformedError(f"the path {name!r} {fault}", entry.line, remedy)


def _is_excluded(name: str, exclude: tuple[str, ...]) -> bool:
    spellings = {name, _without_layout(name)}
    return any(globs.matches(pattern, path) for pattern in exclude for path in spellings)


def _sort_into(scope: Scope, entry: FileDiff, names: tuple[str, ...]) -> None:
    for name in names:
        if not _installed_path(name):
            (scope.compiled if name.startswith("csrc/") else scope.left_out).append(name)
    old, new = _installed_path(entry.old), _installed_path(entry.new)
    if entry.move and new and not old:
        scope.installed.append(entry._replace(old=new, new=new, move="import"))
    elif entry.move == "rename" and old and not new:
        scope.installed.append(entry._replace(old=old, new=None, move="export"))
    elif new or (old and not entry.move):
        scope.installed.append(entry._replace(old=old, new=new))


def _without_layout(name: str) -> str:
    return re.sub(r"^(python/)?(src/)?", "", name)


def _installed_path(name: str | None) -> str | None:
    if name is None or name.startswith("csrc/") or "/__pycache__/" in name:
        return None
    path = _without_layout(name)
    top, slash, _ = path.partition("/")
    if slash:
        return None if re.fullmatch(_REPOSITORY_FOLDERS, top) else path
    is_module = top.endswith((".py", ".pth")) and not re.fullmatch(_REPOSITORY_SCRIPTS, top)
    return path if is_module else None
