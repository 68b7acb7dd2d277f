"""The options that all operations share."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from vllm_patchkit.runtime.choices import LOCK_TIMEOUT, Choices, refuse_empty
from vllm_patchkit.runtime.errors import Problem, UsageError

StrPath = str | os.PathLike[str]

# A callback for a download. It gets the file's name, the bytes so far, and the total if known.
Progress = Callable[[str, int, int | None], None]


def silent(name: str, done: int, total: int | None) -> None:
    """The `Progress` that shows nothing."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The shared options. Each field is the command-line option of the same meaning."""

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
            refuse_empty(f"a value of {name}", *getattr(self, name))
        for name in ("target", "image", "arch", "manifest"):
            refuse_empty(name, getattr(self, name))


DEFAULT_OPTIONS = Options()


def options_from(choices: Choices) -> Options:
    """The options of a command line or of a bundle, with environment variables for the rest."""
    return Options(
        target=choices.text("target"),
        catalogs=choices.folders("catalog"),
        builtin_catalog=not choices.flag("no_builtin_catalog"),
        # Its variable is read when the build is identified, so that the report can name it.
        image=choices.given.get("image"),
        arch=choices.text("arch"),
        manifest=choices.text("manifest"),
        profiles=choices.names("profile"),
        with_patches=choices.names("with"),
        without_patches=choices.names("without"),
        patches=choices.names("patch"),
        ignore_fixed=choices.flag("ignore_fixed"),
        allow_unmatched=choices.flag("allow_unmatched"),
        link_check=not choices.flag("no_link_check"),
        lock_timeout=choices.lock_timeout(),
    )


def filled_in(given: Options, others: Options) -> Options:
    """The `given` options, where each that is at its default is taken from `others`."""
    names = [field.name for field in fields(Options)]
    unset = [name for name in names if getattr(given, name) == getattr(DEFAULT_OPTIONS, name)]
    return replace(given, **{name: getattr(others, name) for name in unset})


def as_choices(options: Options) -> dict[str, Any]:
    """The options as a bundle stores them: those that are not at their default, by their flags.

    The catalogs are left out, since a bundle carries what it needs of them.
    """
    values = {
        "target": os.fspath(options.target or ""),
        "image": options.image,
        "arch": options.arch,
        "manifest": options.manifest,
        "profile": list(options.profiles),
        "with": list(options.with_patches),
        "without": list(options.without_patches),
        "patch": list(options.patches),
        "ignore_fixed": options.ignore_fixed,
        "allow_unmatched": options.allow_unmatched,
        "no_link_check": not options.link_check,
    }
    if options.lock_timeout != LOCK_TIMEOUT:
        values["lock_timeout"] = f"{options.lock_timeout:f}"
    return {name: value for name, value in values.items() if value}
