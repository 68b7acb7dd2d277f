"""Writes values as TOML that is laid out for people to read.

tomlkit takes quadratic time to fill a table, and a lock has a key for each patched file.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Mapping
from typing import Any

_BARE_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,199}")
# A list that is this wide or wider gets a line for each item.
_LIST_WIDTH = 88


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


def text_of(data: bytes) -> str:
    """The text of a user's TOML file, without a BOM and with LF line ends."""
    return data.decode("utf-8-sig").replace("\r\n", "\n")


def saved_like(data: bytes, text: str) -> bytes:
    """The text with the line ends and the BOM of `data`."""
    if b"\r\n" in data:
        text = text.replace("\n", "\r\n")
    return text.encode("utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8")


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
