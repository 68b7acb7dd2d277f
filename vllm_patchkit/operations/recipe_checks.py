"""What keeps a recipe from running as a patched job. `submit` refuses it, and `verify` says so."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_patchkit.model.options import Options
from vllm_patchkit.operations.sources import TargetSource
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.images import without_login
from vllm_patchkit.runtime.variables import SKIP_VARIABLE, variable_for

RECEIPTS = "/logs/patchkit"  # in the container, where srtctl mounts the job's log folder

_OLDEST_PYTHON = (3, 11)


def submit_refusals(source: TargetSource, options: Options) -> Iterator[Problem]:
    """Each setting of the recipe that a bundle from `submit` could not live with, or not obey."""
    assert source.recipe and source.image
    file = source.recipe.name
    if source.recipe.mounts_configs:
        message = "mounts another folder over /configs, which hides the bundle"
        yield Problem(message, "move that mount", file=file)
    remedy = "take it out of the recipe"
    if SKIP_VARIABLE in source.image.variables:
        yield Problem(f"sets {SKIP_VARIABLE}, which turns the guard off", remedy, file=file)

    asked = Choices({}, source.image.variables)
    asked.check()
    is_unobeyed = {
        "catalog": asked.text("catalog") and not options.catalogs,
        "no_builtin_catalog": asked.flag("no_builtin_catalog") and options.builtin_catalog,
        "target": asked.text("target"),
        "shadow": asked.text("shadow"),
        "receipts": asked.text("receipts") not in (None, RECEIPTS),
        "guard": asked.guard() is False and asked.text("guard"),
        "no_guard": asked.flag("no_guard"),
    }
    for name in filter(is_unobeyed.get, is_unobeyed):
        message = f"sets {variable_for(name)}, which a job from `submit` cannot obey"
        if name.endswith("catalog"):
            yield Problem(message, f"give --{name.replace('_', '-')} here", file=file)
        else:
            yield Problem(message, f"{remedy}, or make the bundle by hand", file=file)


def python_problems(python: str | None, source: TargetSource) -> list[Problem]:
    """The problem of an image where no bundle can run. `python` is "" for none, None if unknown."""
    if python is None:
        return []
    if python and tuple(map(int, python.split("."))) >= _OLDEST_PYTHON:
        return []
    found = f"has Python {python}" if python else "has no python3"
    message = f"{found}, but the setup script runs there and needs 3.11 or later"
    return [Problem(message, "use an image that has it", file=without_login(source.target))]
