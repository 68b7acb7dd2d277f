"""Where srtctl looks for a setup script, and what its branches do differently with one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.srtctl.recipe import Recipe


def script_problem(name: str | None, message: str, remedy: str) -> Problem:
    """A problem of the setup script of this name."""
    return Problem(f"this setup script {message}", remedy, file=name)


def find_script(recipe: Recipe, name: str) -> Path:
    """The file that srtctl would run as the setup script `name`. Raises ConflictError for none."""
    if path := recipe.cluster.script_path(name):
        return path
    message = f"is not in {recipe.cluster.configs}; srtctl would only warn, and run vLLM unpatched"
    raise ConflictError(script_problem(name, message, "copy it there, or correct its name"))


def own_script(recipe: Recipe) -> Path | None:
    """The file of the one setup script that all the recipe's jobs name, if they name one."""
    name, *others = dict.fromkeys(image.setup_script for image in recipe.images)
    if others:
        names = ", ".join(each or "none" for each in (name, *others))
        message = f"its jobs have different setup scripts ({names}), and srtctl takes one for all"
        remedy = "submit them one by one, with -f FILE or -f FILE:OVERRIDE"
        raise UsageError(Problem(message, remedy, file=recipe.name))
    return find_script(recipe, name) if name else None


def visibility_problems(recipe: Recipe, name: str) -> Iterator[Problem]:
    """Why a job may not see a script that exists. srtctl then only warns, and runs unpatched."""
    if recipe.mounts_configs:
        message = "is hidden by another folder, which the recipe mounts over /configs"
        yield script_problem(name, message, "move that mount")
    if not Path(f"{recipe.cluster.configs}/{name}").is_file():
        message = (
            "is in configs/patches/ alone, where some branches of srtctl do not look: they only "
            "warn, and run vLLM unpatched"
        )
        yield script_problem(name, message, "copy it into configs/")


def variables_warning(names: Iterable[str]) -> str:
    """Why a setup script cannot rely on these variables of the recipe."""
    return f"older branches of srtctl do not pass {', '.join(names)} to the setup script"
