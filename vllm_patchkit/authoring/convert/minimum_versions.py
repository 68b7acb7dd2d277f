"""Reads the lowest versions that a script accepts, for `needs`."""

from __future__ import annotations

import re

from vllm_patchkit.authoring.convert.script import Script
from vllm_patchkit.model.builds import in_range
from vllm_patchkit.runtime.record import dist_infos, project_of
from vllm_patchkit.runtime.trees import Tree

_LINES_BACK = 5  # from a comparison to the line that asks for the version
_VERSION = r"(\d+(?:\.\d+)+(?:(?:rc|\.post)\d+)?)"
_AT_LEAST = re.compile(
    rf"""(?:>=|<(?![<=])|\b(?:ge|lt)\b)\s*(?:[\w.]+\()?["']?{_VERSION}|{_VERSION}.*\bsort .*V"""
)


def minimum_versions(script: Script, tree: Tree) -> tuple[str, ...]:
    """An entry of `needs` for each comparison of a package's version that the tree has passed.

    Whatever the script does below that version, the patch has only what it does from there on.
    """
    code = re.sub(r"\((\d+(?:, ?\d+)+)\)", lambda m: re.sub(", ?", ".", m[1]), script.code)
    for name, version in re.findall(rf"""(?m)^\s*(\w+) ?= ?(?:\w+\()?["']?{_VERSION}""", code):
        code = re.sub(rf"\$?\{{?\b{name}\b\}}?", version, code)
    lines = [line for line in code.split("\n") if not re.search(r"\binstall\b|version_info", line)]
    needs = []
    for number, line in enumerate(lines):
        if comparison := _AT_LEAST.search(line):
            bound = f">={comparison[1] or comparison[2]}"
            project = _project_asked_for(lines[max(0, number - _LINES_BACK) : number + 1], tree)
            if project and all(in_range(v, bound) for v in dist_infos(tree, project).values()):
                needs.append(project.replace("_", "-") + bound)
    return tuple(dict.fromkeys(needs))


def _project_asked_for(lines: list[str], tree: Tree) -> str | None:
    """The one project that the last of these lines to ask for a version names."""
    for line in reversed(lines):
        names = re.findall(
            r"""(\w+)\.__version__|\b(?:version|distribution)\(["']([a-zA-Z][\w.-]*)"""
            r"|\bpip3? show ([\w.-]+)",
            line,
        )
        if names:
            return _project_named("".join(names[0]), tree) if len(set(names)) == 1 else None
    return None


def _project_named(name: str, tree: Tree) -> str | None:
    """The installed project that has this name, or that ships the package of this name."""
    if folders := dist_infos(tree, name):
        return project_of(next(iter(folders)))
    for folder in tree.names(""):
        record = tree.read(f"{folder}RECORD") if project_of(folder) else None
        if record and f"\n{name}/__init__.py,".encode() in b"\n" + record.data:
            return project_of(folder)
    return None
