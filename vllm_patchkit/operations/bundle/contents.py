"""What one form of bundle puts into the file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from vllm_patchkit.model.results import Report


@dataclass
class Contents:
    """`code` stays readable in the file, and `packed` is compressed."""

    head: list[str]
    settings: dict[str, Any]
    packed: dict[str, bytes]
    code: dict[str, bytes] = field(default_factory=dict)
    reports: list[Report] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
