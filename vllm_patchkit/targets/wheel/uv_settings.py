"""uv's settings: its variables, uv.toml, and [tool.uv] in a project."""

from __future__ import annotations

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from vllm_patchkit.runtime.choices import is_true
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.targets.wheel.address import Address, parse_address
from vllm_patchkit.targets.wheel.configured import Configured


def uv_variables() -> Configured:
    return Configured(
        next(iter(_variable("UV_DEFAULT_INDEX") or _variable("UV_INDEX_URL")), None),
        _variable("UV_INDEX") + _variable("UV_EXTRA_INDEX_URL"),
        _variable("UV_FIND_LINKS", separator=","),
    )


def uv_files() -> list[Configured]:
    """The file that wins comes first."""
    found = []
    for path in _paths():
        try:
            table = _table(path) or {}
            found += [_configured(table.get("pip", {}), path), _configured(table, path)]
        except (ValueError, OSError, AttributeError, KeyError, TypeError) as error:
            message = f"uv's settings cannot be read ({type(error).__name__})"
            remedy = "correct the file, or set UV_NO_CONFIG=1"
            raise UsageError(Problem(message, remedy, file=str(path))) from None
    return found


def _variable(variable: str, separator: str | None = None) -> list[Address]:
    addresses = []
    for word in filter(None, os.environ.get(variable, "").split(separator)):
        named = re.fullmatch(r"([\w.-]+)=(.+)", word)
        name, url = named.groups() if named else ("", word)
        addresses.append(_with_login(parse_address(url, variable), name))
    return addresses


def _with_login(address: Address, name: str) -> Address:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (os.environ.get(f"{prefix}_{key}", "") for key in ("USERNAME", "PASSWORD"))
    return Address(address.url, os.fsencode(f"{user}:{password}")) if user or password else address


def _paths() -> list[Path]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if is_true(os.environ.get("UV_NO_CONFIG")):
        return []
    own = os.path.expanduser(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    shared = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep), "/etc"]
    user, *system = (Path(folder, "uv", "uv.toml") for folder in (own, *shared))
    paths = [_project_file(), user, next(filter(os.path.isfile, system), None)]
    return [path for path in paths if path and os.path.isfile(path)]


def _project_file() -> Path | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.isfile(folder / "uv.toml"):
            return folder / "uv.toml"
        if _has_uv_table(folder / "pyproject.toml"):
            return folder / "pyproject.toml"
    return None


def _has_uv_table(path: Path) -> bool:
    try:
        return _table(path) is not None
    except (ValueError, OSError, AttributeError):
        return False


def _table(path: Path) -> dict[str, Any] | None:
    document = tomllib.loads(path.read_text(encoding="utf-8"))
    return document.get("tool", {}).get("uv") if path.name == "pyproject.toml" else document


def _configured(table: dict[str, Any], path: Path) -> Configured:
    def address(text: str) -> Address:
        relative = ":" not in text and not text.startswith("~")
        return parse_address(str(path.parent / text) if relative else text, f"an index in {path}")

    found = Configured(
        address(table["index-url"]) if "index-url" in table else None,
        [address(each) for each in table.get("extra-index-url", [])],
        [address(each) for each in table.get("find-links", [])],
        bool(table.get("no-index")),
    )
    for entry in reversed(table.get("index", [])):
        _add_first(found, entry, _with_login(address(entry["url"]), entry.get("name", "")))
    return found


def _add_first(found: Configured, entry: dict[str, Any], index: Address) -> None:
    if entry.get("format") == "flat":
        found.find_links.insert(0, index)
    elif entry.get("default"):
        found.index = index
    elif not entry.get("explicit"):
        found.extra_indexes.insert(0, index)
