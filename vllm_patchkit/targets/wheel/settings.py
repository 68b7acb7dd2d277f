"""Where to look for a release, and in which order, by the user's pip and uv settings."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote_from_bytes

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.targets.wheel.address import Address
from vllm_patchkit.targets.wheel.pip_settings import pip_configured, pip_files, pip_variables
from vllm_patchkit.targets.wheel.uv_settings import uv_files, uv_variables


@dataclass(frozen=True)
class Source:
    address: Address
    kind: Literal["index", "extra index", "find-links"]


@dataclass(frozen=True)
class IndexSettings:
    sources: list[Source]
    certificates: str | None


def index_settings() -> IndexSettings:
    variables = pip_variables()
    values = pip_files() | variables
    pip, uv = pip_configured(values), [uv_variables(), *uv_files()]
    by_rank = [pip, *uv] if "index-url" in variables else [uv[0], pip, *uv[1:]]
    main = next((each for each in by_rank if each.index or each.no_index), None)
    sources = [Source(a, "find-links") for each in (pip, *uv) for a in each.find_links]
    if not (pip.no_index or (main and main.no_index)):
        sources += [Source(a, "extra index") for each in uv for a in each.extra_indexes]
        sources += [Source(main.index, "index")] if main and main.index else []
        sources += [Source(address, "extra index") for address in pip.extra_indexes]
        sources += [] if main else [Source(Address(PYPI_SIMPLE_ENDPOINT), "index")]
    return IndexSettings(list(dict.fromkeys(sources)), _certificates(values.get("cert")))


def uv_index_for_pip() -> dict[str, str]:
    """The variables that make pip use uv's indexes, where pip has no index of its own."""
    pip = pip_configured(pip_files() | pip_variables())
    if pip.index or pip.no_index:
        return {}
    uv = [uv_variables(), *uv_files()]
    index = next((each.index for each in uv if each.index), None)
    variables = {"PIP_INDEX_URL": _in_full(index)} if index else {}
    if extras := [address for each in uv for address in each.extra_indexes]:
        variables["PIP_EXTRA_INDEX_URL"] = " ".join(map(_in_full, extras + pip.extra_indexes))
    return variables


def _in_full(address: Address) -> str:
    if address.login is None:
        return address.url
    return address.url.replace("://", f"://{quote_from_bytes(address.login, ':')}@", 1)


def _certificates(setting: str | None) -> str | None:
    path = os.path.expanduser(setting) if setting else None
    if path and not os.path.exists(path):
        remedy = "correct PIP_CERT, or `cert` in pip.conf"
        raise UsageError(Problem("pip's certificates do not exist", remedy, file=path))
    return path
