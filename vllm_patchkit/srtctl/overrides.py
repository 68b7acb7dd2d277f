"""Expands a recipe into the jobs that srtctl submits for it: overrides, zip groups and sweeps."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from vllm_patchkit.runtime.errors import did_you_mean
from vllm_patchkit.srtctl.documents import Document, invalid, mapping_at

_MOST_JOBS = 10_000
_DEEPEST = 20
_ZIP_INDEX = re.compile(r"\[\d+\]$")  # picks one override of a zip group


def jobs_of(document: Document, selector: str | None, path: Path) -> dict[str, Document]:
    """The jobs that a selector picks, by name. Without one, all overrides and not `base`.

    A plain recipe has one job, named "". As in srtctl, a selector is then ignored.
    """
    if "base" not in document:
        return {"": document}
    base = mapping_at(document, "base")
    if selector == "base":
        return {"base": base}
    keys = sorted(key for key in map(str, document) if re.match("(zip_)?override_", key))
    pattern = _ZIP_INDEX.sub("", selector or "*")
    jobs = {}
    for key in keys:
        if not isinstance(document[key], dict | None):
            raise invalid(path, f"{key} is not a mapping", "write it as srtctl's docs show")
        if fnmatchcase(key, pattern):
            for name, override in _overrides_in(key, document[key] or {}, path).items():
                jobs[name] = _merged(base, override, path)
    known = list(jobs) or keys
    if selector and _ZIP_INDEX.search(selector):
        jobs = {name: job for name, job in jobs.items() if name == selector}
    if selector and not jobs:
        suggestion = did_you_mean(selector, ["base", *known])
        raise invalid(path, f"has no override {selector!r}", suggestion)
    return jobs


def sweep_values(values: Sequence[str], job: Document, path: Path) -> Iterator[list[str]]:
    """The values for each run of the job's sweep, which fills in their `{parameters}`."""
    used = {}
    for name, choices in mapping_at(job, "sweep").items():
        placeholder = f"{{{name}}}"
        if not any(placeholder in value for value in values):
            continue
        if not isinstance(choices, list) or not choices:
            raise invalid(path, "a parameter of its sweep is not a list", "list the values")
        used[placeholder] = choices
    if math.prod(map(len, used.values())) > _MOST_JOBS:
        raise invalid(path, f"its sweep has over {_MOST_JOBS} kinds of job", "split the sweep")
    for combination in itertools.product(*used.values()):
        filled = list(values)
        for placeholder, choice in zip(used, combination, strict=True):
            text = ",".join(map(str, choice)) if isinstance(choice, list) else str(choice)
            filled = [value.replace(placeholder, text) for value in filled]
        yield filled


def _overrides_in(key: str, value: Document, path: Path) -> dict[str, Document]:
    """The overrides under one key of a recipe, by name. A zip group has several."""
    if key.startswith("override_"):
        return {key: value}
    return {f"{key}[{number}]": each for number, each in enumerate(_unzipped(value, key, path))}


def _merged(base: Document, override: Document, path: Path, depth: int = 0) -> Document:
    """The base with the override laid over it. Mappings are merged, and null deletes a key."""
    _check_depth(depth, path)
    merged = dict(base)
    for key, value in override.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value, path, depth + 1)
        else:
            merged[key] = value
    return merged


def _unzipped(group: Document, name: str, path: Path) -> list[Document]:
    """The overrides of a zip group: the n-th takes the n-th item of each list, or its only one."""
    lengths = set(_list_lengths(group, path))
    if not lengths or 0 in lengths or len(lengths - {1}) > 1:
        remedy = "give each of its lists one item, or as many as the others"
        raise invalid(path, f"{name} has no lists of one length", remedy)

    if max(lengths) > _MOST_JOBS:
        raise invalid(path, f"{name} has over {_MOST_JOBS} jobs", "split it")

    def item(value: Any, number: int) -> Any:
        if isinstance(value, dict):
            return {key: item(each, number) for key, each in value.items()}
        if isinstance(value, list):
            return value[number % len(value)]
        return value

    return [item(group, number) for number in range(max(lengths))]


def _list_lengths(value: Any, path: Path, depth: int = 0) -> Iterator[int]:
    _check_depth(depth, path)
    if isinstance(value, list):
        yield len(value)
    elif isinstance(value, dict):
        for each in value.values():
            yield from _list_lengths(each, path, depth + 1)


def _check_depth(depth: int, path: Path) -> None:
    """Refuses nesting that no recipe has, and that would overflow the stack."""
    if depth > _DEEPEST:
        raise invalid(path, f"is nested more than {_DEEPEST} deep", "check its anchors")
