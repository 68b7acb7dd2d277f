"""Reads from an srtctl recipe its image and its setup script."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_patchkit.runtime.errors import Problem, UsageError, did_you_mean
from vllm_patchkit.runtime.file_io import read_bytes
from vllm_patchkit.runtime.images import DOCKER_SCHEME, SQUASHFS_SUFFIXES

# srtctl's settings for one cluster, with the aliases of its images.
_CLUSTER_FILE = "srtslurm.yaml"
_LARGEST_YAML = 4 << 20


@dataclass(frozen=True)
class Recipe:
    """What an srtctl recipe runs."""

    # Its image, as the name of a target.
    container: str
    # The distinct setup scripts of its variants, and so mostly one. None stands for no script.
    setup_scripts: tuple[str | None, ...]
    # The folder that the container sees as /configs.
    configs: Path

    def script_path(self, name: str) -> Path | None:
        """The file that srtctl would run as the setup script `name`, or None if there is none."""
        # Joined as text, like srtctl does it: an absolute name does not escape /configs.
        for path in (Path(f"{self.configs}/{name}"), Path(f"{self.configs}/patches/{name}")):
            if path.is_file():
                return path
        return None


def is_recipe(name: str) -> bool:
    """Whether a TARGET is a recipe, by its suffix."""
    return name.endswith((".yaml", ".yml"))


def read_recipe(name: str) -> Recipe:
    """Reads the recipe at this path, together with srtctl's cluster file if there is one."""
    path = Path(name).expanduser().absolute()
    variants = _variants(_load_yaml(path))

    # The folders that a relative path may start from, the most likely first.
    folders = [*path.parents, Path.cwd()]
    cluster: dict[Any, Any] = {}
    cluster_file = _find_cluster_file(path)
    if cluster_file:
        cluster = _load_yaml(cluster_file)
        folders.insert(0, cluster_file.parent)

    aliases = cluster.get("containers")
    if not isinstance(aliases, dict):
        aliases = {}
    target = _as_target(_only_container(variants, path), aliases, folders, path)

    srtctl_root = _string(cluster.get("srtctl_root"), cluster_file or path, "srtctl_root")
    if srtctl_root:
        configs = Path(folders[0], _expand(srtctl_root), "configs")
    else:
        configs = _find_in(folders, "configs")
    return Recipe(target, _distinct_values(variants, path, "setup_script"), configs)


def _load_yaml(path: Path) -> dict[Any, Any]:
    """The mapping that a YAML file holds. An empty file is an empty one."""
    import yaml  # late, since every TARGET is tested with `is_recipe` and few are recipes

    try:
        document = yaml.safe_load(read_bytes(path, _LARGEST_YAML))
    except (yaml.YAMLError, RecursionError) as error:
        # Not the error's own text, which quotes a line that may hold a token.
        line = None
        if mark := getattr(error, "problem_mark", None):
            line = mark.line + 1
        problem = Problem("is not valid YAML", "correct the syntax", file=str(path), line=line)
        raise UsageError(problem) from None
    except ValueError as error:
        raise _invalid(path, str(error), "correct the path or the file") from None
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise _invalid(path, "is not a YAML mapping", "name an srtctl recipe")
    return document


def _variants(document: dict[Any, Any]) -> list[Any]:
    """The recipe's base, and then its overrides. A plain recipe is its own base."""
    if not isinstance(document.get("base"), dict):
        return [document]
    overrides = [value for key, value in document.items() if "override_" in str(key)]
    return [document["base"], *overrides]


def _only_container(variants: list[Any], path: Path) -> str:
    """The `model.container` that all variants share."""
    container, *others = _distinct_values(variants, path, "model.container")
    if others:
        remedy = "write each variant as a recipe, or verify the images themselves"
        raise _invalid(path, "its variants have different images", remedy)
    if container is None:
        raise _invalid(path, "has no model.container", "name an srtctl recipe")
    return container


def _distinct_values(variants: list[Any], path: Path, key: str) -> tuple[str | None, ...]:
    """The distinct strings that the variants give for a dotted key; `(None,)` if none has it."""
    base, *overrides = variants
    values = []
    for override in overrides:
        value = _lookup(override, key)
        if isinstance(value, list):  # a zip_override has a value for each of its runs
            values.extend(value)
        elif value is not None:
            values.append(value)
    base_value = _lookup(base, key)
    if base_value is not None or not values:
        values.insert(0, base_value)
    strings = [_string(value, path, key) for value in values]
    return tuple(dict.fromkeys(strings))


def _lookup(value: Any, key: str) -> Any:
    """The value at a dotted key in nested mappings, or None."""
    for part in key.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(part)
    return value


def _string(value: object, path: Path, key: str) -> str | None:
    """A key's value, which must be a string, stripped. None if it is missing or blank."""
    if value is None:
        return None
    if not isinstance(value, str):
        raise _invalid(path, f"{key} is not a string", "put the value in quotes")
    return value.strip() or None


def _find_cluster_file(recipe: Path) -> Path | None:
    """The cluster file, sought where srtctl looks for it, and then above the recipe."""
    if named := os.environ.get("SRTSLURM_CONFIG"):
        return Path(named).absolute()
    for folder in [Path.cwd(), *Path.cwd().parents[:2], *recipe.parents]:
        if (folder / _CLUSTER_FILE).is_file():
            return folder / _CLUSTER_FILE
    return None


def _as_target(container: str, aliases: dict[Any, Any], folders: list[Path], path: Path) -> str:
    """The TARGET for a recipe's `model.container`, which is an alias, a path or an image's name."""
    image = _expand(str(aliases.get(container, container)).strip())
    if is_recipe(image):
        raise _invalid(path, f"model.container {image!r} is a recipe", "name an image")
    if image.startswith(("/", ".")) or image.endswith(SQUASHFS_SUFFIXES):
        return os.path.normpath(_find_in(folders, image))
    # A single word is far more often an unknown alias than an image of Docker Hub's library.
    if not any(sign in image for sign in "/:#"):
        message = f"model.container {container!r} is no image, and no alias in {_CLUSTER_FILE}"
        suggestion = did_you_mean(image, map(str, aliases))
        remedy = f"run in srtctl's folder, or set SRTSLURM_CONFIG; {suggestion}"
        raise _invalid(path, message, remedy)
    return DOCKER_SCHEME + image.removeprefix(DOCKER_SCHEME)


def _expand(text: str) -> str:
    """The text with its `$VARIABLES` and `~` expanded."""
    return os.path.expanduser(os.path.expandvars(text))


def _find_in(folders: list[Path], name: str) -> Path:
    """The path of `name` in the first folder that has it, or else in the first folder."""
    for folder in folders:
        if (folder / name).exists():
            return folder / name
    return folders[0] / name


def _invalid(path: Path, message: str, remedy: str) -> UsageError:
    return UsageError(Problem(message, remedy, file=str(path)))
