"""Reads from an srtctl recipe its image and its setup script."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_patchkit.catalog.table import nearest, read_bytes
from vllm_patchkit.errors import Problem, UsageError

_CLUSTER_FILE = "srtslurm.yaml"
_LARGEST_YAML = 4 << 20


@dataclass(frozen=True)
class Recipe:
    """`container` is a TARGET. `configs` is the folder that the container sees as /configs."""

    container: str
    setup_script: str | None
    configs: Path

    def script_path(self, name: str) -> Path | None:
        # Joined as text, like srtctl does it: an absolute name does not escape /configs.
        places = (Path(f"{self.configs}/{folder}{name}") for folder in ("", "patches/"))
        return next((place for place in places if place.is_file()), None)


def is_recipe(name: str) -> bool:
    return name.endswith((".yaml", ".yml"))


def read_recipe(name: str) -> Recipe:
    path = Path(name).expanduser().absolute()
    recipe = _base_of(_load(path), path)
    cluster_file = _find_cluster_file(path)
    cluster = _load(cluster_file) if cluster_file else {}
    homes = [*([cluster_file.parent] if cluster_file else []), *path.parents, Path.cwd()]
    container = _text(recipe, path, "model", "container")
    if container is None:
        raise _invalid(path, "has no model.container", "name an srtctl recipe")
    aliases = cluster.get("containers")
    target = _as_target(container, aliases if isinstance(aliases, dict) else {}, homes, path)
    root = _text(cluster, cluster_file or path, "srtctl_root")
    configs = Path(homes[0], _expanded(root), "configs") if root else _first(homes, "configs")
    return Recipe(target, _text(recipe, path, "setup_script"), configs)


def _load(path: Path) -> dict[Any, Any]:
    import yaml

    try:
        document = yaml.safe_load(read_bytes(path, _LARGEST_YAML))
    except (yaml.YAMLError, RecursionError) as error:
        raise _invalid(path, f"is not valid YAML: {error}", "correct the syntax") from None
    except ValueError as error:
        raise _invalid(path, str(error), "correct the path or the file") from None
    if not isinstance(document, dict | None):
        raise _invalid(path, "is not a YAML mapping", "name an srtctl recipe")
    return document or {}


def _base_of(document: dict[Any, Any], path: Path) -> dict[Any, Any]:
    """A recipe with variants is one target as long as they share the image and the script."""
    if not isinstance(base := document.get("base"), dict):
        return document
    for key, variant in document.items():
        if "override_" in str(key) and isinstance(variant, dict):
            model = variant.get("model")
            if "setup_script" in variant or (isinstance(model, dict) and "container" in model):
                message = f"{key} has an image or a setup script of its own"
                raise _invalid(path, message, "write each variant as a recipe, and verify those")
    return base


def _text(document: dict[Any, Any], path: Path, *keys: str) -> str | None:
    value: Any = document
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, str | None):
        raise _invalid(path, f"{'.'.join(keys)} is not a string", "put the value in quotes")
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
    if image.startswith(("/", ".")) or image.endswith((".sqsh", ".squashfs")):
        return os.path.normpath(_first(homes, image))
    if not any(sign in image for sign in "/:#"):
        message = f"model.container {container!r} is no image, and no alias in {_CLUSTER_FILE}"
        remedy = (
            f"run in srtctl's folder, or set SRTSLURM_CONFIG; {nearest(image, map(str, aliases))}"
        )
        raise _invalid(path, message, remedy)
    return f"docker://{image.removeprefix('docker://')}"


def _expanded(text: str) -> str:
    return os.path.expanduser(os.path.expandvars(text))


def _first(homes: list[Path], name: str) -> Path:
    places: Iterator[Path] = (home / name for home in homes)
    return next((place for place in places if place.exists()), homes[0] / name)


def _invalid(path: Path, message: str, remedy: str) -> UsageError:
    return UsageError(Problem(message, remedy, file=str(path)))
