"""Where to look for a release, and in which order, by the user's pip and uv settings.

The settings are read here as pip and uv read them. `pip config list` would slow each `pypi:` target
down, says nothing of uv, and quotes a line that it cannot parse, password included.
"""

from __future__ import annotations

import configparser
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from vllm_patchkit.download.addresses import Address, parse_address
from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError

_PIP_SECTIONS = ("global", "install", "download")
_PIP_TRUE_WORDS = ("y", "yes", "t", "true", "on", "1")
_PRINT_DEFAULT_INDEX = "from pip._internal.models.index import PyPI; print(PyPI.simple_url)"


@dataclass(frozen=True)
class IndexSource:
    """A place to look for wheels."""

    address: Address
    kind: Literal["index", "extra index", "find-links"]


@dataclass(frozen=True)
class IndexSettings:
    """The sources in the order in which they are asked, and pip's CA bundle if it has one."""

    sources: list[IndexSource]
    certificates: str | None


@dataclass
class _Config:
    """What pip's settings, uv's variables or one table of uv's say about indexes."""

    index: Address | None = None
    extra_indexes: list[Address] = field(default_factory=list)
    find_links: list[Address] = field(default_factory=list)
    no_index: bool = False


def index_settings() -> IndexSettings:
    """The user's settings for finding a release."""
    pip_variables = _pip_variables()
    pip_values = _pip_file_values() | pip_variables
    pip = _pip_config(pip_values)
    uv_variables = _uv_variables_config()
    uv_files = _uv_file_configs()
    uv = [uv_variables, *uv_files]

    # For the main index, a variable beats a file, and after that pip beats uv.
    if "index-url" in pip_variables:
        main = _first_with_main_index([pip, uv_variables, *uv_files])
    else:
        main = _first_with_main_index([uv_variables, pip, *uv_files])

    sources = []
    for config in [pip, *uv]:
        sources += [IndexSource(address, "find-links") for address in config.find_links]
    if not pip.no_index and not main.no_index:
        sources += [IndexSource(address, "extra index") for address in _extra_indexes(uv)]
        if main.index:
            sources.append(IndexSource(main.index, "index"))
        sources += [IndexSource(address, "extra index") for address in pip.extra_indexes]
        if not main.index:
            sources.append(IndexSource(Address(default_index()), "index"))
    without_repeats = list(dict.fromkeys(sources))
    return IndexSettings(without_repeats, _certificates(pip_values.get("cert")))


def uv_index_for_pip() -> dict[str, str]:
    """The variables that make pip use uv's indexes, where pip has no index of its own."""
    pip = _pip_config(_pip_file_values() | _pip_variables())
    if pip.index or pip.no_index:
        return {}
    uv = [_uv_variables_config(), *_uv_file_configs()]
    variables = {}
    for config in uv:
        if config.index:
            variables["PIP_INDEX_URL"] = config.index.url_with_login()
            break
    if extra_indexes := _extra_indexes(uv):
        urls = [address.url_with_login() for address in extra_indexes + pip.extra_indexes]
        variables["PIP_EXTRA_INDEX_URL"] = " ".join(urls)
    return variables


@cache
def default_index() -> str:
    """The address of the index that pip uses when none is configured."""
    # In a process of its own, since importing pip changes the logging of whoever imports it.
    # -P keeps a pip.py in the current folder from being run.
    command = [sys.executable, "-P", "-c", _PRINT_DEFAULT_INDEX]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    words = result.stdout.split()
    if result.returncode != 0 or not words:
        message = "no index is configured, and pip's default index cannot be found"
        remedy = "set PIP_INDEX_URL, or install pip beside vllm-patchkit"
        raise SystemFailureError(Problem(message, remedy))
    return words[-1]  # a start-up hook may have printed something first


def _first_with_main_index(configs: list[_Config]) -> _Config:
    """The first config that names a main index or forbids one, or else an empty config."""
    for config in configs:
        if config.index or config.no_index:
            return config
    return _Config()


def _extra_indexes(configs: list[_Config]) -> list[Address]:
    addresses = []
    for config in configs:
        addresses += config.extra_indexes
    return addresses


def _certificates(setting: str | None) -> str | None:
    """The path in pip's `cert` setting, which must exist."""
    if not setting:
        return None
    path = os.path.expanduser(setting)
    if not os.path.exists(path):
        remedy = "correct PIP_CERT, or `cert` in pip.conf"
        raise UsageError(Problem("pip's certificates do not exist", remedy, file=path))
    return path


def _is_on(value: str) -> bool:
    """Whether a boolean setting holds one of pip's words for true. uv has the same words."""
    return value.strip().lower() in _PIP_TRUE_WORDS


def _system_config_folders() -> list[str]:
    return (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)


def _user_config_folder() -> str:
    return os.path.expanduser(os.environ.get("XDG_CONFIG_HOME") or "~/.config")


# pip


def _pip_config(values: Mapping[str, str]) -> _Config:
    config = _Config(no_index=_is_on(values.get("no-index", "")))
    if index := values.get("index-url", "").strip():
        config.index = parse_address(index, "pip's index-url")
    for word in values.get("extra-index-url", "").split():
        config.extra_indexes.append(parse_address(word, "pip's extra-index-url"))
    for word in values.get("find-links", "").split():
        config.find_links.append(parse_address(word, "pip's find-links"))
    return config


def _pip_variables() -> dict[str, str]:
    """The PIP_* variables that are not empty, by the names of their options."""
    values = {}
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value.strip():
            values[_pip_option(name.removeprefix("PIP_"))] = value
    return values


def _pip_file_values() -> dict[str, str]:
    """The options in pip's files. A later file wins, and a command's section beats [global]."""
    files = [_read_pip_file(path) for path in _pip_paths()]
    values = {}
    for section in _PIP_SECTIONS:
        for file in files:
            if not file.has_section(section):
                continue
            for name, value in file.items(section):
                if value:
                    values[_pip_option(name)] = value
    return values


def _pip_option(name: str) -> str:
    """An option's usual spelling: `index-url` for `INDEX_URL` or `--index-url`."""
    return name.lower().replace("_", "-").removeprefix("--")


def _pip_paths() -> list[Path]:
    """Where pip's files may be: the system's, the user's, the environment's, PIP_CONFIG_FILE."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    folders = [f"{folder}/pip" for folder in _system_config_folders()]
    folders += ["/etc", "/Library/Application Support/pip"]
    if not os.path.exists(named):  # a named file takes the place of the user's
        folders += ["~/.pip", f"{_user_config_folder()}/pip", "~/Library/Application Support/pip"]
    folders += [sys.prefix, os.environ.get("VIRTUAL_ENV") or sys.prefix]
    paths = [Path(os.path.expanduser(folder), "pip.conf") for folder in folders]
    if named:
        paths.append(Path(named))
    return paths


def _read_pip_file(path: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser()
    try:
        if os.path.isfile(path):
            parser.read_string(path.read_text(encoding="utf-8-sig"))
    except (configparser.Error, UnicodeError, OSError) as error:
        # Only the kind: the parser's message quotes the line, which may hold a password.
        message = f"pip's settings cannot be read ({type(error).__name__})"
        remedy = "correct the file; `pip config list` shows what is wrong"
        raise UsageError(Problem(message, remedy, file=str(path))) from None
    return parser


# uv


def _uv_variables_config() -> _Config:
    config = _Config()
    if indexes := _uv_variable("UV_DEFAULT_INDEX") or _uv_variable("UV_INDEX_URL"):
        config.index = indexes[0]
    config.extra_indexes = _uv_variable("UV_INDEX") + _uv_variable("UV_EXTRA_INDEX_URL")
    config.find_links = _uv_variable("UV_FIND_LINKS", separator=",")
    return config


def _uv_variable(variable: str, separator: str | None = None) -> list[Address]:
    """The addresses in one of uv's variables. Each is a URL, or NAME=URL."""
    addresses = []
    for word in os.environ.get(variable, "").split(separator):
        if named := re.fullmatch(r"([\w.-]+)=(.+)", word):
            name, url = named.groups()
            addresses.append(_with_uv_login(parse_address(url, variable), name))
        elif word:
            addresses.append(parse_address(word, variable))
    return addresses


def _with_uv_login(address: Address, name: str) -> Address:
    """The address with the login in UV_INDEX_<NAME>_USERNAME and _PASSWORD, if they are set."""
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user = os.environ.get(f"{prefix}_USERNAME", "")
    password = os.environ.get(f"{prefix}_PASSWORD", "")
    if user or password:
        return Address(address.url, os.fsencode(f"{user}:{password}"))
    return address


def _uv_file_configs() -> list[_Config]:
    """The tables of uv's files, with the one that wins first. [pip] beats the rest of its file."""
    configs = []
    for path in _uv_paths():
        try:
            table = _read_uv_table(path) or {}
            configs.append(_uv_table_config(table.get("pip", {}), path))
            configs.append(_uv_table_config(table, path))
        except (ValueError, OSError, AttributeError, KeyError, TypeError) as error:
            message = f"uv's settings cannot be read ({type(error).__name__})"
            remedy = "correct the file, or set UV_NO_CONFIG=1"
            raise UsageError(Problem(message, remedy, file=str(path))) from None
    return configs


def _uv_paths() -> list[Path]:
    """uv's files: UV_CONFIG_FILE alone, or else the project's, the user's and the system's."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if _is_on(os.environ.get("UV_NO_CONFIG", "")):
        return []
    paths = []
    if project_file := _uv_project_file():
        paths.append(project_file)
    user_file = Path(_user_config_folder(), "uv", "uv.toml")
    if os.path.isfile(user_file):
        paths.append(user_file)
    for folder in [*_system_config_folders(), "/etc"]:
        system_file = Path(folder, "uv", "uv.toml")
        if os.path.isfile(system_file):
            paths.append(system_file)
            break
    return paths


def _uv_project_file() -> Path | None:
    """The nearest uv.toml, or pyproject.toml with [tool.uv], from the current folder upwards."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.isfile(folder / "uv.toml"):
            return folder / "uv.toml"
        if _has_uv_table(folder / "pyproject.toml"):
            return folder / "pyproject.toml"
    return None


def _has_uv_table(path: Path) -> bool:
    try:
        return _read_uv_table(path) is not None
    except (ValueError, OSError, AttributeError):
        return False


def _read_uv_table(path: Path) -> dict[str, Any] | None:
    """The whole of a uv.toml, or [tool.uv] of a pyproject.toml."""
    document = tomllib.loads(path.read_text(encoding="utf-8"))
    if path.name != "pyproject.toml":
        return document
    table: dict[str, Any] | None = document.get("tool", {}).get("uv")
    return table


def _uv_table_config(table: dict[str, Any], path: Path) -> _Config:
    """What one table of the file at `path` says. Its [[index]] entries beat its other keys."""
    config = _Config(no_index=bool(table.get("no-index")))
    if "index-url" in table:
        config.index = _uv_address(table["index-url"], path)
    config.extra_indexes = [_uv_address(text, path) for text in table.get("extra-index-url", [])]
    config.find_links = [_uv_address(text, path) for text in table.get("find-links", [])]
    for entry in reversed(table.get("index", [])):
        address = _with_uv_login(_uv_address(entry["url"], path), entry.get("name", ""))
        if entry.get("format") == "flat":
            config.find_links.insert(0, address)
        elif entry.get("default"):
            config.index = address
        elif not entry.get("explicit"):
            config.extra_indexes.insert(0, address)
    return config


def _uv_address(text: str, path: Path) -> Address:
    """An address in the file at `path`. A relative path starts from that file's folder."""
    if ":" not in text and not text.startswith("~"):
        text = str(path.parent / text)
    return parse_address(text, f"an index in {path}")
