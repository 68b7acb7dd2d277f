"""A vLLM that need not be installed here."""

from __future__ import annotations

from dataclasses import dataclass, field

from vllm_patchkit.identity import Container, Finding, this_machine
from vllm_patchkit.trees.base import Tree


@dataclass(frozen=True)
class Target:
    """`image` is the name that the user gave it, and `container` what it says of itself."""

    tree: Tree
    container: Container = field(default_factory=lambda: Container(this_machine()))
    image: Finding | None = None
    holds_other_packages: bool = True
