"""The wheels that `staging` has put into a folder near a bundle, which has their hashes."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vllm_patchkit.model.steps import Platform, WantedWheel
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.wheel.archive import Wheel
from vllm_patchkit.targets.wheel.installable import InstallableWheel, sha256_of_file

_STAGE_AGAIN = "submit again, or make the bundle again with `bundle --wheels DIR`"


def staged_key(wanted: WantedWheel, platform: Platform) -> str:
    """A wheel's name under `wheels` in a bundle's settings."""
    return f"{wanted.key} {platform.python} {platform.arch}"


def staged_file(
    bundle: str, settings: Mapping[str, Any], wanted: WantedWheel, platform: Platform
) -> tuple[Path, str]:
    """The wheel's path and hash, for the bundle at this path. Raises unless that file is right."""
    row = settings.get("wheels", {}).get(staged_key(wanted, platform))
    if row is None:
        message = f"the bundle has no wheel of {wanted} for {platform}"
        raise SystemFailureError(Problem(message, _STAGE_AGAIN))
    path = Path(
        os.path.normpath(os.path.join(os.path.dirname(os.path.realpath(bundle)), row["path"]))
    )
    _check(path, row["sha256"])
    return path, row["sha256"]


def _check(path: Path, sha256: str) -> None:
    try:
        found = sha256_of_file(path)
    except OSError as error:
        message = f"this staged wheel cannot be read: {error.strerror}"
        remedy = "copy or mount the wheels with the bundle, at the same place from it"
        raise SystemFailureError(Problem(message, remedy, file=str(path))) from error
    if found != sha256:
        message = f"this staged wheel has sha256 {found}, but the bundle was made with {sha256}"
        raise SystemFailureError(Problem(message, _STAGE_AGAIN, file=str(path)))


class StagedWheel(InstallableWheel):
    """A staged wheel in the job. Nothing is downloaded."""

    def __init__(
        self, bundle: str, settings: Mapping[str, Any], wanted: WantedWheel, platform: Platform
    ) -> None:
        self._path, self._sha256 = staged_file(bundle, settings, wanted, platform)
        stream = self._path.open("rb")
        weakref.finalize(self, stream.close)
        super().__init__(self._path.name, Wheel(stream, str(self._path)))

    def fetch(self, folder: Path) -> tuple[Path, str]:
        _check(self._path, self._sha256)  # a long script may have run since it was opened
        return self._path, self._sha256
