"""Reads from an srtctl recipe its image and its setup script."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_patchkit.runtime.errors import Problem, UsageError, did_you_mean
from vllm_patchkit.runtime.file_io import read_bytes
from vllm_patchkit.runtime.images import SQUASHFS_SUFFIXES

_CLUSTER_FILE = "srtslurm.yaml"
_LARGEST_YAML = 4 << 20


@dataclass(frozen=True)
class Recipe:
    """`container` is a TARGET. `configs` is the folder that the container sees as /configs.

    `setup_scripts` has the different ones of its variants, and so mostly one.
    """

    container: str
    setup_scripts: tuple[str | None, ...]
    configs: Path

    def script_path(self, name: str) -> Path | None:
        # Joined as text, like srtctl does it: an absolute name does not escape /configs.
        places = (Path(f"{self.configs}/{folder}{name}") for folder in ("", "patches/"))
        return next((place for place in places if place.is_file()), None)


def is_recipe(name: str) -> bool:
    return name.endswith((".yaml", ".yml"))


def read_recipe(name: str) -> Recipe:
    path = Path(name).expanduser().absolute()
    variants = _variants(_load(path))
    cluster_file = _find_cluster_file(path)
    cluster = _load(cluster_file) if cluster_file else {}
    homes = [*([cluster_file.parent] if cluster_file else []), *path.parents, Path.cwd()]
    container, *others = _values(variants, path, "model", "container")
    if others:
        remedy = "write each variant as a recipe, or verify the images themselves"
        raise _invalid(path, "its variants have different images", remedy)
    if container is None:
        raise _invalid(path, "has no model.container", "name an srtctl recipe")
    aliases = cluster.get("containers")
    target = _as_target(container, aliases if isinstance(aliases, dict) else {}, homes, path)
    root = _text(cluster.get("srtctl_root"), cluster_file or path, "srtctl_root")
    configs = Path(homes[0], _expanded(root), "configs") if root else _first(homes, "configs")
    return Recipe(target, _values(variants, path, "setup_script"), configs)


def _load(path: Path) -> dict[Any, Any]:
    import yaml

    try:
        document = yaml.safe_load(read_bytes(path, _LARGEST_YAML))
    except (yaml.YAMLError, RecursionError) as error:
        # Not the error's own text, which quotes a line that may hold a token.
        mark = getattr(error, "problem_mark", None)
        message, line = "is not valid YAML", mark.line + 1 if mark else None
        raise UsageError(
            Problem(message, "correct the syntax", file=str(path), line=line)
        ) from None
    except ValueError as error:
        raise _invalid(path, str(error), "correct the path or the file") from None
    if not isinstance(document, dict | None):
        raise _invalid(path, "is not a YAML mapping", "name an srtctl recipe")
    return document or {}


def _variants(document: dict[Any, Any]) -> list[Any]:
    """The recipe's base, and then its overrides."""
    if not isinstance(document.get("base"), dict):
        return [document]
    return [document["base"], *(v for key, v in document.items() if "override_" in str(key))]


def _values(variants: list[Any], path: Path, *keys: str) -> tuple[str | None, ...]:
    """The different values of a key. A zip_override has a list of them."""
    base, *overrides = (_lookup(variant, keys) for variant in variants)
    lists = (each if isinstance(each, list) else [each] for each in overrides if each is not None)
    given = [value for values in lists for value in values]
    values = given if base is None and given else [base, *given]
    return tuple(dict.fromkeys(_text(value, path, ".".join(keys)) for value in values))


def _lookup(value: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: object, path: Path, key: str) -> str | None:
    if not isinstance(value, str | None):
        raise _invalid(path, f"{key} is not a string", "put the value in quotes")
    return (value or "").strip() or None


def _find_cluster_file(recipe: Path) -> Path | None:
    """Where srtctl looks for it, and then above the recipe."""
    if named := os.environ.get("SRTSLURM_CONFIG"):
        return Path(named).absolute()
    folders = [Path.cwd(), *Path.cwd().parents[:2], *recipe.parents]
    return next((f / _CLUSTER_FILE for f in folders if (f / _CLUSTER_FILE).is_file()), None)


def _as_target(container: str, aliases: dict[Any, Any], homes: list[Path], path: Path) -> str:
    image = _expanded(str(aliases.get(container, container)).strip())
    if is_recipe(image):
        raise _invalid(path, f"model.container {image!r} is a recipe", "name an image")
    if image.startswith(("/", ".")) or image.endswith(SQUASHFS_SUFFIXES):
        return os.path.normpath(_first(homes, image))
    if not any(sign in image for sign in "/:#"):
        message = f"model.container {container!r} is no image, and no alias in {_CLUSTER_FILE}"
        suggestion = did_you_mean(image, map(str, aliases))
        remedy = f"run in srtctl's folder, or set SRTSLURM_CONFIG; {suggestion}"
        raise _invalid(path, message, remedy)
    return f"docker://{image.removeprefix('docker://')}"


def _expanded(text: str) -> str:
    return os.path.expanduser(os.path.expandvars(text))


def _first(homes: list[Path], name: str) -> Path:
    places: Iterator[Path] = (home / name for home in homes)
    return next((place for place in places if place.exists()), homes[0] / name)


def _invalid(path: Path, message: str, remedy: str) -> UsageError:
    return UsageError(Problem(message, remedy, file=str(path)))
