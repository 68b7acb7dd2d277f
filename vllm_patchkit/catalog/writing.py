"""Writes new entries into a user's catalog, as TOML that is laid out for people to read."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vllm_patchkit.catalog.loading import (
    NAME,
    NAME_RULE,
    Catalog,
    is_catalog,
    is_ignored,
    load_catalog,
)
from vllm_patchkit.catalog.patch_file import read_patch
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.file_io import save

_BARE_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,199}")
# A list that is this wide or wider gets a line for each item.
_LIST_WIDTH = 88


def last_catalog(options: Options) -> Path:
    """The folder of the last --catalog, which is the one that is written to."""
    if not options.catalogs:
        raise UsageError(Problem("there is no catalog to write to", "name one with --catalog DIR"))
    return Path(os.path.expanduser(options.catalogs[-1]))


def destination(options: Options, kind: str, name: str) -> Path:
    """The path for a new entry in the last --catalog. `kind` is "patches" or "manifests".

    Raises UsageError if there is no such catalog, or the name is invalid or taken.
    """
    catalog = last_catalog(options)
    if not NAME.fullmatch(name) or is_ignored(name):
        raise UsageError(Problem(f"{name!r} is not a valid name", NAME_RULE))
    if kind == "manifests":
        name += ".toml"
    path = catalog / kind / name
    if os.path.lexists(path):
        remedy = "choose another name, or delete it"
        raise UsageError(Problem("is there already", remedy, file=str(path)))
    return path


def catalog_so_far(options: Options) -> Catalog:
    """Loads the catalogs before a new entry is written. The last may not exist yet."""
    folders = options.catalogs
    if not is_catalog(last_catalog(options)):
        folders = folders[:-1]
    return load_catalog(folders, options.builtin_catalog)


def read_back(patch_id: str, files: Mapping[str, bytes]) -> Patch:
    """The patch with these files as `apply` will see it: loaded from a temporary catalog."""
    with tempfile.TemporaryDirectory(prefix="vllm-patchkit-") as catalog:
        folder = Path(catalog, "patches", patch_id)
        for name, data in files.items():
            save(folder / name, data)
        problems: list[Problem] = []
        table = Table.load(folder / "patch.toml", problems)
        if table is None:
            raise UsageError(*problems)
        patch = read_patch(patch_id, table)
    if problems:
        raise UsageError(*problems)
    return patch


def to_toml(values: Mapping[str, Any], header: str = "") -> str:
    """A table as TOML text, under `header` unless it is the top table.

    Keys whose value is None are left out. A list of mappings becomes an array of tables.
    """
    within = f"{header.strip('[]')}." if header else ""
    lines = []
    sections = []
    for key, value in values.items():
        name = _format_key(key)
        if isinstance(value, Mapping):
            sections.append(to_toml(value, f"[{within}{name}]"))
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            for item in value:
                sections.append(to_toml(item, f"[[{within}{name}]]"))
        elif value is not None:
            lines.append(f"{name} = {_format_value(value)}\n")
    if header and lines:
        lines.insert(0, f"{header}\n")
    blocks = ["".join(lines), *sections]
    return "\n".join(block for block in blocks if block)


def _format_key(key: str) -> str:
    if _BARE_KEY.fullmatch(key):
        return key
    return _basic_string(key)


def _format_value(value: Any) -> str:
    """A string, a number, a boolean or a list of them, as TOML."""
    if isinstance(value, str):
        return _format_string(value)
    if not isinstance(value, list | tuple):
        return json.dumps(value)
    items = [_format_value(item) for item in value]
    one_line = f"[{', '.join(items)}]"
    if len(one_line) < _LIST_WIDTH:
        return one_line
    return "[\n" + "".join(f"    {item},\n" for item in items) + "]"


def _format_string(text: str) -> str:
    """A string as TOML. Code stays as it is typed, in a literal string, where TOML allows that."""
    text = text.encode(errors="backslashreplace").decode()  # TOML has no lone surrogates.
    if not text.replace("\n", "").replace("\t", "").isprintable():
        return _basic_string(text)
    if "\n" in text:
        if "'''" not in text and not text.endswith("'"):
            return f"'''\n{text}'''"
    elif "'" not in text and ('"' in text or "\\" in text):
        return f"'{text}'"
    return _basic_string(text)


def _basic_string(text: str) -> str:
    """A string in double quotes. TOML's escapes are those of JSON, and DEL needs one too."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
