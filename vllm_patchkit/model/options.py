"""What every operation can be told. Each field is a command-line option of the same meaning."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vllm_patchkit.runtime.errors import Problem, UsageError

StrPath = str | os.PathLike[str]
LOCK_TIMEOUT = 300.0

# Told how far a download has come: the file's name, the bytes so far, and the total if known.
Progress = Callable[[str, int, int | None], None]


def silent(name: str, done: int, total: int | None) -> None:
    """The `Progress` that shows nothing."""


@dataclass(frozen=True, kw_only=True)
class Options:
    target: StrPath | None = None
    catalogs: Sequence[StrPath] = ()
    builtin_catalog: bool = True
    image: str | None = None
    arch: str | None = None
    manifest: str | None = None
    profiles: Sequence[str] = ()
    with_patches: Sequence[str] = ()
    without_patches: Sequence[str] = ()
    patches: Sequence[str] = ()
    ignore_fixed: bool = False
    allow_unmatched: bool = False
    link_check: bool = True
    lock_timeout: float = LOCK_TIMEOUT

    def __post_init__(self) -> None:
        for name in ("catalogs", "profiles", "with_patches", "without_patches", "patches"):
            if isinstance(getattr(self, name), str | os.PathLike):
                raise UsageError(Problem(f"{name} is one value, not a list", "put it in a list"))
