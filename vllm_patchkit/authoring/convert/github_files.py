"""Finds the changed files that a script has taken whole from a commit on GitHub."""

from __future__ import annotations

import re
from collections.abc import Iterable

from vllm_patchkit.authoring.change import Change
from vllm_patchkit.authoring.convert.inside.programs import GITHUB_RAW
from vllm_patchkit.catalog import overlays
from vllm_patchkit.edits.overlay import Overlay
from vllm_patchkit.runtime.files import hash_bytes

_AT_COMMIT = re.compile(rf"{re.escape(GITHUB_RAW)}([\w.-]+/[\w.-]+)/([0-9a-f]{{40}})/(.+)")


def github_overlays(addresses: Iterable[str], change: Change) -> list[Overlay]:
    """An overlay for each download that stands, unedited, at the path that it has on GitHub."""
    found = {}
    for match in filter(None, map(_AT_COMMIT.fullmatch, addresses)):
        repository, commit, path = match.groups()
        file, original = change.files.get(path), change.before.read(path)
        source = f"github:{repository}@{commit}"
        if file is None or (original and original.mode != file.mode):
            continue
        if overlays.content(Overlay(path, source)) == file.data:
            bases = (hash_bytes(original.data),) if original else ()
            found[path] = Overlay(
                path, source, hash_bytes(file.data), base_sha256=bases, creates=original is None
            )
    return list(found.values())
