"""--add-to: lists new patches in a manifest. All else in its file stays, comments too."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import tomlkit

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.toml_text import saved_like, text_of
from vllm_patchkit.catalog.transaction import Transaction
from vllm_patchkit.catalog.writing import last_catalog
from vllm_patchkit.model.options import Options
from vllm_patchkit.runtime.errors import Problem, UsageError, did_you_mean


class ManifestAddition:
    """The manifest that is to list the new patches. Raises UsageError for an unknown one."""

    def __init__(self, catalog: Catalog, name: str, options: Options) -> None:
        if name not in catalog.manifests:
            message = f"--add-to names the unknown manifest {name!r}"
            raise UsageError(Problem(message, did_you_mean(name, catalog.manifests)))
        self._origin = Path(catalog.manifests[name].origin)
        self._path = last_catalog(options) / "manifests" / self._origin.name
        self._is_locked = any(build.manifest == name for build in catalog.locks.values())

    def save(self, writes: Transaction, ids: Sequence[str]) -> list[str]:
        """Writes the manifest into the last catalog, and returns the report's notes on that."""
        data = self._origin.read_bytes()
        document = tomlkit.parse(text_of(data))
        if isinstance(document["patches"], str):
            document["patches"] = [document["patches"]]
        listed = document["patches"]
        assert isinstance(listed, list)
        listed.extend(name for name in ids if name not in listed)
        writes.save(self._path, saved_like(data, tomlkit.dumps(document)))

        notes = [f"{self._path} now lists {', '.join(ids)}"]
        if self._path != self._origin:
            notes.append(f"that is a copy, which takes the place of {self._origin}")
        if self._is_locked:
            notes.append("that manifest has locked builds, which stop until `lock` is run on them")
        return notes
