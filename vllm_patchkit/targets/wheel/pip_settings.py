"""pip's settings, read as pip reads them. Asking pip would cost a process."""

from __future__ import annotations

import configparser
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from vllm_patchkit.runtime.choices import is_true
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.targets.wheel.address import Address, parse_address
from vllm_patchkit.targets.wheel.configured import Configured

_SECTIONS = ("global", "install", "download")


def pip_variables() -> dict[str, str]:
    given = {name: value for name, value in os.environ.items() if value.strip()}
    return {_key(name[4:]): value for name, value in given.items() if name.startswith("PIP_")}


def pip_files() -> dict[str, str]:
    """A later file wins over an earlier one, and a command's section over [global]."""
    files = [_read(path) for path in _paths()]
    return {
        _key(name): value
        for section in _SECTIONS
        for file in files
        if file.has_section(section)
        for name, value in file.items(section)
        if value
    }


def pip_configured(values: Mapping[str, str]) -> Configured:
    def addresses(key: str) -> list[Address]:
        return [parse_address(word, f"pip's {key}") for word in values.get(key, "").split()]

    index = values.get("index-url", "").strip()
    return Configured(
        parse_address(index, "pip's index-url") if index else None,
        addresses("extra-index-url"),
        addresses("find-links"),
        is_true(values.get("no-index")),
    )


def _key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _paths() -> list[Path]:
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    folders = [*(f"{each}/pip" for each in shared), "/etc", "/Library/Application Support/pip"]
    if not (named and os.path.exists(named)):
        own = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        folders += ["~/.pip", f"{own}/pip", "~/Library/Application Support/pip"]
    folders += [sys.prefix, os.environ.get("VIRTUAL_ENV") or sys.prefix]
    paths = [Path(os.path.expanduser(folder), "pip.conf") for folder in folders]
    return [*paths, Path(named)] if named else paths


def _read(path: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser()
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig") if os.path.isfile(path) else "")
    except (configparser.Error, UnicodeError, OSError) as error:
        # Only the kind: the parser's message quotes the line, which may hold a password.
        message = f"pip's settings cannot be read ({type(error).__name__})"
        remedy = "correct the file; `pip config list` shows what is wrong"
        raise UsageError(Problem(message, remedy, file=str(path))) from None
    return parser
