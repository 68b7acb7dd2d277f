"""Reads what a bundle says of itself. None of its code is run."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from vllm_patchkit.operations.bundle.script import SIGNATURE
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.file_io import read_bytes
from vllm_patchkit.runtime.job import SETTINGS
from vllm_patchkit.runtime.loader import Payload

_LARGEST_BUNDLE = 1 << 30


def read_settings(path: Path) -> dict[str, Any] | None:
    """None if the file is some other script."""
    try:
        data = read_bytes(path, _LARGEST_BUNDLE)
        if not data.strip():
            raise ValueError("it is empty")
        if SIGNATURE not in data[:200]:
            return None
        settings: dict[str, Any] = json.loads(Payload(data).read(SETTINGS))
    except (ValueError, LookupError) as error:
        message = f"this setup script is damaged, or from a newer vllm-patchkit: {error}"
        raise ConflictError(Problem(message, "make or copy it again", file=str(path))) from None
    return settings
