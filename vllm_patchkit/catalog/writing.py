"""Writes new entries into a user's catalog, as TOML that reads like a person's."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vllm_patchkit.catalog.loading import NAME, NAME_RULE, Catalog, is_litter, load_catalog
from vllm_patchkit.model.options import Options
from vllm_patchkit.runtime.errors import Problem, UsageError

_INLINE_WIDTH = 100


def destination(options: Options, kind: str, name: str) -> Path:
    """Where a new entry goes: into the last --catalog, under a name that is free there."""
    if not options.catalogs:
        raise UsageError(Problem("there is no catalog to write to", "name one with --catalog DIR"))
    if not NAME.fullmatch(name) or is_litter(name):
        raise UsageError(Problem(f"{name!r} is not a valid name", NAME_RULE))
    entry = f"{name}.toml" if kind == "manifests" else name
    path = Path(os.path.expanduser(options.catalogs[-1]), kind, entry)
    if os.path.lexists(path):
        raise UsageError(
            Problem("is there already", "choose another name, or delete it", file=str(path))
        )
    return path


def catalog_so_far(options: Options) -> Catalog:
    """The catalogs, of which the last may not have been started yet."""
    last = Path(os.path.expanduser(options.catalogs[-1]))
    started = (last / "patches").is_dir() or (last / "manifests").is_dir()
    return load_catalog(options.catalogs[: None if started else -1], options.builtin_catalog)


def to_toml(values: Mapping[str, Any], header: str = "") -> str:
    """Keys whose value is None are left out. A list of mappings is an array of tables."""
    lines, sections = [], []
    for key, value in values.items():
        name = key if NAME.fullmatch(key) and not set(key) & set(".+") else _quoted(key)
        if isinstance(value, Mapping):
            sections.append(to_toml(value, f"{header[:-1]}.{name}]" if header else f"[{name}]"))
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            sections += [to_toml(item, f"[[{name}]]") for item in value]
        elif value is not None:
            lines.append(f"{name} = {_value(value)}\n")
    own = f"{header}\n" * bool(header and lines) + "".join(lines)
    return "\n".join(filter(None, [own, *sections]))


def _value(value: Any) -> str:
    if not isinstance(value, list | tuple):
        return _string(value) if isinstance(value, str) else str(value)
    items = [_value(item) for item in value]
    if sum(len(item) + 2 for item in items) < _INLINE_WIDTH - 12:
        return f"[{', '.join(items)}]"
    return "[\n" + "".join(f"    {item},\n" for item in items) + "]"


def _string(text: str) -> str:
    """Code stays as it is typed, in a literal string, wherever TOML allows that."""
    text = text.encode(errors="backslashreplace").decode()
    if text.replace("\n", "").replace("\t", "").isprintable():
        if "\n" in text and "'''" not in text and not text.endswith("'"):
            return f"'''\n{text}'''"
        if "\n" not in text and "'" not in text and ('"' in text or "\\" in text):
            return f"'{text}'"
    return _quoted(text)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
