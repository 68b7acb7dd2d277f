"""The changes that srtctl 2's `--set` and `--unset` make to a recipe before it is expanded."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.srtctl.documents import Document, invalid, parse_yaml

_NAME = r"""(?:"[^"]*"|'[^']*'|[^.\["'][^.\[]*)"""
_INDEX = r"\[[0-9]{1,9}\]"
_KEY = re.compile(rf"{_NAME}(?:\.{_NAME}|\.?{_INDEX})*")
_PART = re.compile(rf"{_INDEX}|{_NAME}")


@dataclass(frozen=True)
class RecipeChange:
    """A new value under a key such as `a.b[2]."c.d"`, or the removal of that key."""

    key: str
    value: Any = None
    removes: bool = False

    def __post_init__(self) -> None:
        if not _KEY.fullmatch(self.key):
            message = f"{self.key!r} is not a key of a recipe"
            raise UsageError(Problem(message, 'write it like model.container, a[0] or a."b.c"'))

    @property
    def parts(self) -> list[str | int]:
        """The names and the indexes that lead to the value."""
        parts: list[str | int] = []
        for part in _PART.findall(self.key):
            if part.startswith("["):
                parts.append(int(part[1:-1]))
            else:
                parts.append(part[1:-1] if part[0] in "\"'" else part)
        return parts


def setting(assignment: str) -> RecipeChange:
    """The change of `--set KEY=VALUE`. The value is YAML, but a mapping or bad YAML stays text."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise UsageError(Problem(f"--set {key} has no value", "write --set KEY=VALUE"))
    try:
        value = parse_yaml(text, Path(f"--set {key}"))
    except (yaml.YAMLError, RecursionError, ValueError):
        value = text
    if isinstance(value, dict) or not text:
        value = text
    return RecipeChange(key.strip(), value)


def make_changes(document: Document, changes: Sequence[RecipeChange], path: Path) -> None:
    """Changes a recipe in place: its base and each of its overrides, if it has those."""
    for change in changes:
        if "base" not in document:
            _make(change, document, path)
            continue
        for name, section in document.items():
            if not isinstance(section, dict):
                continue
            if name == "base" or str(name).startswith("override_"):
                _make(change, section, path)
            elif str(name).startswith("zip_override_"):  # a list of one is for all of its jobs
                _make(replace(change, value=[change.value]), section, path)


def _make(change: RecipeChange, holder: Any, path: Path) -> None:
    """Makes one change in one mapping. What shares a value by a YAML alias changes with it."""
    *parents, last = change.parts
    for part in parents:
        if not _has(holder, part):
            if change.removes:
                return
            _put(holder, part, {}, change, path)
        holder = holder[part]
        if holder is None:  # srtctl leaves an empty section as it is
            return
    if not change.removes:
        _put(holder, last, change.value, change, path)
    elif _has(holder, last):
        del holder[last]


def _has(holder: Any, part: str | int) -> bool:
    if isinstance(part, int):
        return isinstance(holder, list) and part < len(holder)
    return isinstance(holder, dict) and part in holder


def _put(holder: Any, part: str | int, value: Any, change: RecipeChange, path: Path) -> None:
    if not (_has(holder, part) or (isinstance(holder, dict) and isinstance(part, str))):
        raise invalid(path, f"has no place for --set {change.key}", "correct that key")
    holder[part] = value
