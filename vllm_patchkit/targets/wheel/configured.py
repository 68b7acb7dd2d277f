"""What one of the user's settings says about where packages come from."""

from __future__ import annotations

from dataclasses import dataclass, field

from vllm_patchkit.targets.wheel.address import Address


@dataclass
class Configured:
    index: Address | None = None
    extra_indexes: list[Address] = field(default_factory=list)
    find_links: list[Address] = field(default_factory=list)
    no_index: bool = False
