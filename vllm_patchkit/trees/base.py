"""What the planner needs of a target."""

from __future__ import annotations

from typing import Protocol

from vllm_patchkit.files import File


class Tree(Protocol):
    """Paths are relative to site-packages and use `/`."""

    def read(self, path: str) -> File | None:
        """The file, or None if it is absent. Anything else in its place is a ConflictError."""

    def names(self, folder: str) -> list[str]:
        """The folder's sorted entries, with `/` after each folder. The top is `""`."""
