"""Reads srtctl's YAML files, and values from them, with errors that name the file."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from vllm_patchkit.model.characters import stray_character
from vllm_patchkit.model.file_io import read_bytes
from vllm_patchkit.runtime.errors import Problem, UsageError

Document = dict[Any, Any]

_LARGEST_YAML = 4 << 20
_NODE_SIZE = 2  # the least that a value takes beside its text, as in `[]` or `, `


def load_yaml(path: Path) -> Document:
    """The mapping that a YAML file holds. An empty file gives an empty mapping."""
    try:
        text = read_bytes(path, _LARGEST_YAML)
        document = parse_yaml(text, path)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(_syntax_problem(error, text, path)) from None
    except ValueError as error:
        raise invalid(path, str(error), "correct the path or the file") from None
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise invalid(path, "is not a YAML mapping", "name an srtctl recipe")
    return document


def parse_yaml(text: str | bytes, path: Path) -> Any:
    """The value of a YAML text from `path`. Raises PyYAML's errors too."""
    _refuse_growth(yaml.parse(text, yaml.SafeLoader), path)
    _refuse_false_spaces(yaml.parse(text, yaml.SafeLoader), path)
    return yaml.safe_load(text)


def _syntax_problem(error: Exception, text: bytes, path: Path) -> Problem:
    """What is wrong, but not in the error's own text, which quotes a line that may hold a token."""
    problem = Problem("is not valid YAML", "correct the syntax", file=str(path))
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return problem
    line = "".join(text.decode("utf-8-sig", "replace").splitlines()[mark.line : mark.line + 1])
    what, remedy = stray_character(line) or (f"goes wrong in column {mark.column + 1}", None)
    if line[mark.column : mark.column + 1] == "\t":
        what, remedy = f"has a tab in column {mark.column + 1}", "use spaces: YAML takes no tabs"
    message = f"is not valid YAML: this line {what}"
    return problem.changed(message=message, remedy=remedy or problem.remedy, line=mark.line + 1)


def _refuse_false_spaces(events: Iterable[Any], path: Path) -> None:
    """Raises UsageError for a no-break space as indent or after a colon, where it would be text."""
    for event in events:
        if not isinstance(event, yaml.ScalarEvent) or event.style or not event.start_mark:
            continue
        if event.value.startswith("\xa0") or ":\xa0" in event.value:
            message = "has U+00A0 (no-break space) where YAML needs a plain space"
            line = event.start_mark.line + 1
            raise UsageError(Problem(message, "type a plain one", file=str(path), line=line))


def _refuse_growth(events: Iterable[Any], path: Path) -> None:
    """Raises UsageError if the document, with its aliases written out, is too large or endless."""
    size = 0
    sizes: dict[str, int] = {}  # of each anchor whose value has ended
    unfinished = []  # each collection that has not ended: its anchor, and the size before it
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            size += _NODE_SIZE + len(event.value)
            sizes[event.anchor or ""] = _NODE_SIZE + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor or "", size))
            size += _NODE_SIZE
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = unfinished.pop()
            sizes[anchor] = size - size_before
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unfinished):
                raise invalid(path, "has a value that holds itself", "check its anchors")
            size += sizes.get(event.anchor or "", 0)
        if size > _LARGEST_YAML:
            message = f"is larger than {_LARGEST_YAML >> 20} MiB with its aliases written out"
            raise invalid(path, message, "check its anchors")


def lookup(value: Any, *keys: Any) -> Any:
    """The value under these keys in nested mappings, or None."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def mapping_at(document: Document, *keys: Any) -> Document:
    """The mapping under these keys; empty if there is none."""
    value = lookup(document, *keys)
    return value if isinstance(value, dict) else {}


def string_at(document: Document, path: Path, *keys: Any) -> str | None:
    """The string under these keys, stripped. None if it is missing or blank."""
    value = lookup(document, *keys)
    if value is None:
        return None
    if not isinstance(value, str):
        name = ".".join(map(str, keys))
        raise invalid(path, f"{name} is not a string", "put the value in quotes")
    return value.strip() or None


def invalid(path: Path, message: str, remedy: str) -> UsageError:
    """The error for a fault in the YAML file at `path`."""
    return UsageError(Problem(message, remedy, file=str(path)))
