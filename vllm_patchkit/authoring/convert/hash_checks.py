"""The hashes with which a script checks that its files are those that it was written for."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

from vllm_patchkit.authoring.convert.script import Script
from vllm_patchkit.runtime.files import File, hash_bytes
from vllm_patchkit.runtime.trees import Tree

_ALGORITHMS = ("md5", "sha1", "sha256", "sha512")
_HASH = re.compile(r"\b(?:[0-9a-f]{128}|[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32})\b", re.IGNORECASE)


@dataclass(frozen=True)
class HashChecks:
    """The hashes in a script, by what became of them."""

    base_sha256: Mapping[str, str]  # by changed path, where the script names the original's hash
    others: list[str]  # the places with a hash that is neither of an original nor of a result


def hash_checks(script: Script, baseline: Tree, files: Mapping[str, File | None]) -> HashChecks:
    """Finds out which of the changed files the script's hashes belong to."""
    places = {}
    for place, line in script.code_lines():
        for found in _HASH.findall(line):
            places[found.lower()] = place
    if not places:
        return HashChecks({}, [])

    base_sha256 = {}
    explained = set()
    for path, file in files.items():
        if file is None:  # A removal takes no base_sha256.
            continue
        explained |= _hashes(file)
        original = baseline.read(path)
        if original and _hashes(original) & places.keys():
            base_sha256[path] = hash_bytes(original.data)
            explained |= _hashes(original)
    others = [place for found, place in places.items() if found not in explained]
    return HashChecks(base_sha256, list(dict.fromkeys(others)))


def _hashes(file: File) -> set[str]:
    return {hashlib.new(name, file.data, usedforsecurity=False).hexdigest() for name in _ALGORITHMS}
