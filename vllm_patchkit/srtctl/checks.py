"""What keeps a recipe from running as a patched job. `submit` refuses it, and `verify` says so."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_patchkit.model.options import Options
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.images import DOCKER_SCHEME, without_login
from vllm_patchkit.runtime.variables import SKIP_VARIABLE, variable_for
from vllm_patchkit.srtctl.logs import RECEIPTS
from vllm_patchkit.srtctl.recipe import Recipe, RecipeImage

_OLDEST_PYTHON = (3, 11)


def check_submittable(recipe: Recipe, options: Options) -> None:
    """Refuses a recipe whose jobs would not all run one bundle, or would turn its guard off."""

    def error(message: str, remedy: str) -> UsageError:
        return UsageError(Problem(message, remedy, file=recipe.name))

    if recipe.runs_nothing:
        raise error("has a base and no override, so srtctl runs nothing", "give FILE:base")
    if not recipe.cluster.configs.is_dir():
        message = f"srtctl's configs folder is not found at {recipe.cluster.configs}"
        remedy = (
            "set srtctl_root in srtslurm.yaml, or run in srtctl's checkout; for another launcher, "
            "use `bundle`"
        )
        raise error(message, remedy)
    for image in recipe.images:
        if problems := list(submit_refusals(recipe, image)):
            raise UsageError(*problems)
    for image in recipe.images:
        if image.target.startswith(DOCKER_SCHEME) and not (image.arch or options.arch):
            message = f"its gpu_type, {image.gpu_type or 'unset'}, names no known architecture"
            raise error(message, "give --arch")


def submit_refusals(recipe: Recipe, image: RecipeImage) -> Iterator[Problem]:
    """Each setting of the recipe that a bundle from `submit` could not live with, or not obey."""
    file = recipe.name
    if recipe.mounts_configs:
        message = "mounts another folder over /configs, which hides the bundle"
        yield Problem(message, "move that mount", file=file)
    remedy = "take it out of the recipe"
    if SKIP_VARIABLE in image.variables:
        yield Problem(f"sets {SKIP_VARIABLE}, which turns the guard off", remedy, file=file)

    asked = Choices({}, image.variables)
    asked.check()
    is_unobeyed = {
        "target": asked.text("target"),
        "shadow": asked.text("shadow"),
        "receipts": asked.text("receipts") not in (None, RECEIPTS),
        "guard": asked.guard() is False and asked.text("guard"),
        "no_guard": asked.flag("no_guard"),
    }
    for name in filter(is_unobeyed.get, is_unobeyed):
        message = f"sets {variable_for(name)}, which a job from `submit` cannot obey"
        yield Problem(message, f"{remedy}, or make the bundle by hand", file=file)


def python_problems(python: str | None, target: str) -> list[Problem]:
    """The problem of an image where no bundle can run. `python` is "" for none, None if unknown."""
    if python is None:
        return []
    if python and tuple(map(int, python.split("."))) >= _OLDEST_PYTHON:
        return []
    found = f"has Python {python}" if python else "has no python3"
    message = f"{found}, but the setup script runs there and needs 3.11 or later"
    return [Problem(message, "use an image that has it", file=without_login(target))]


def arch_problems(recipe: Recipe, image: RecipeImage, arch: str) -> list[Problem]:
    """The problem of an image for `arch`, if the job's nodes could not run that."""
    if image.arch in (None, arch):
        return []
    message = f"the image is for {arch}, but {image.gpu_type} nodes are not"
    remedy = f"use an image for {image.arch}, or if they are, give --arch {arch}"
    return [Problem(message, remedy, file=recipe.label(image))]
