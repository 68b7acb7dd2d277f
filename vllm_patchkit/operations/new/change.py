"""What every source of a new patch yields."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from vllm_patchkit.model.patches import Diff
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree

_LEFTOVER = re.compile(r"(^|/)([.#]|__pycache__/)|(~|\.(bak|backup|orig|rej|old|pyc|swp|tmp))$")


@dataclass
class Change:
    """`files` as they should be, where `before` has them otherwise. None is a deleted file.

    `diff` is the user's own, if that is the source; `keepsakes` are stored beside the patch.
    """

    before: Tree
    files: dict[str, File | None]
    summary: str
    upstream: tuple[str, ...] = ()
    diff: Diff | None = None
    keepsakes: dict[str, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def is_leftover(path: str) -> bool:
    """A new file that an editor or a patch script leaves behind, and that fixes nothing."""
    return bool(_LEFTOVER.search(path))


def listed(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")
