"""A vLLM that need not be installed here."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets.identity import Container, Finding, this_machine


@dataclass(frozen=True)
class Target:
    """`image` is the name that the user gave it, and `container` what it says of itself.

    `python` is the version, as "3.12", whose site-packages holds vLLM.
    """

    tree: Tree
    container: Container = field(default_factory=lambda: Container(this_machine()))
    image: Finding | None = None
    holds_other_packages: bool = True
    python: str | None = None


def python_of(site_packages: str) -> str | None:
    match = re.search(r"/python(3\.\d+)/[a-z]+-packages/?$", site_packages)
    return match[1] if match else None
