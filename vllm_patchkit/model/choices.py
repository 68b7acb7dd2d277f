"""Options to and from the form in which a bundle stores them: by their variables' names."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from vllm_patchkit.model.options import LOCK_TIMEOUT, Options
from vllm_patchkit.runtime.choices import is_true, names_in, seconds_in
from vllm_patchkit.runtime.images import without_login


def choices_in(options: Options) -> dict[str, Any]:
    """Only those that were given, so that a variable can still supply the others."""
    values = {
        "target": options.target and os.fspath(options.target),
        "image": without_login(options.image or os.environ.get("VLLM_PATCHKIT_IMAGE", "")),
        "arch": options.arch,
        "manifest": options.manifest,
        "profile": list(options.profiles),
        "with": list(options.with_patches),
        "without": list(options.without_patches),
        "patch": list(options.patches),
        "ignore_fixed": options.ignore_fixed,
        "allow_unmatched": options.allow_unmatched,
        "no_link_check": not options.link_check,
        "lock_timeout": options.lock_timeout != LOCK_TIMEOUT and f"{options.lock_timeout:f}",
    }
    return {name: value for name, value in values.items() if value}


def options_from(choice: Callable[[str], Any]) -> Options:
    def names(option: str) -> Any:
        value = choice(option) or ()
        return names_in(value) if isinstance(value, str) else value

    return Options(
        image=choice("image") or None,
        arch=choice("arch") or None,
        manifest=choice("manifest") or None,
        profiles=names("profile"),
        with_patches=names("with"),
        without_patches=names("without"),
        patches=names("patch"),
        ignore_fixed=is_true(choice("ignore_fixed")),
        allow_unmatched=is_true(choice("allow_unmatched")),
        link_check=not is_true(choice("no_link_check")),
        lock_timeout=seconds_in(choice("lock_timeout") or f"{LOCK_TIMEOUT:f}"),
    )
