"""What srtctl knows of one cluster: the aliases of its images, and its own folders."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vllm_patchkit.runtime.errors import did_you_mean
from vllm_patchkit.runtime.images import DOCKER_SCHEME, SQUASHFS_SUFFIXES
from vllm_patchkit.runtime.pythons import python_of
from vllm_patchkit.srtctl.documents import (
    Document,
    invalid,
    load_yaml,
    mapping_at,
    string_at,
)

CLUSTER_FILE = "srtslurm.yaml"
CLUSTER_VARIABLE = "SRTSLURM_CONFIG"


@dataclass(frozen=True)
class Cluster:
    """The settings in srtslurm.yaml. `file` is None if there is no such file.

    `folders` are those that a relative path may start from, the most likely first.
    """

    file: Path | None
    settings: Document
    folders: tuple[Path, ...]

    @cached_property
    def root(self) -> Path:
        """srtctl's own folder: `srtctl_root`, or else the checkout that `srtctl` runs from."""
        if self.file and (named := string_at(self.settings, self.file, "srtctl_root")):
            return self.folders[0] / _expand(named)
        if python := python_of(["srtctl"]):
            roots, _ = python.find(["srtctl"])
            if "srtctl" in roots:
                return Path(roots["srtctl"]).parent  # the package lies in src/
        return self._find("configs").parent

    @property
    def configs(self) -> Path:
        """The folder that a container sees as /configs."""
        return self.root / "configs"

    @property
    def outputs(self) -> Path:
        """The folder that holds each job's output folder."""
        if self.file and (named := string_at(self.settings, self.file, "output_dir")):
            return Path(_expand(named)).absolute()
        return self.root / "outputs"

    @property
    def gpu_type(self) -> str | None:
        """The GPU of a recipe that names none."""
        return string_at(self.settings, self.file, "default_gpu_type") if self.file else None

    def outside(self, path: str, mounts: Mapping[str, str]) -> Path:
        """Where this machine has a path of a container. `mounts` has the folders, by their places.

        A path that is not mounted is taken to be the same here.
        """
        inside = Path(path)
        folders = {Path("/configs"): str(self.configs)}
        folders |= {Path(place): folder for place, folder in mounts.items()}
        for place in (inside, *inside.parents):
            if place in folders:
                return self._find(_expand(folders[place])) / inside.relative_to(place)
        return self._find(path)

    def script_path(self, name: str) -> Path | None:
        """The file that srtctl would run as the setup script `name`, or None if there is none."""
        # Joined as text, like srtctl does it: an absolute name does not escape /configs.
        for path in (Path(f"{self.configs}/{name}"), Path(f"{self.configs}/patches/{name}")):
            if path.is_file():
                return path
        return None

    def target_for(self, container: str, recipe: Path) -> str:
        """The TARGET for a recipe's container, which is an alias, a path or an image's name."""
        aliases = mapping_at(self.settings, "containers")
        image = _expand(str(aliases.get(container, container)).strip())
        if image.endswith((".yaml", ".yml")):
            raise invalid(recipe, f"its container {image!r} is a recipe", "name an image")
        if image.startswith(("/", ".")) or image.endswith(SQUASHFS_SUFFIXES):
            return os.path.normpath(self._find(image))
        # A single word is far more often an unknown alias than an image of Docker Hub's library.
        if not any(sign in image for sign in "/:#"):
            message = f"its container {container!r} is no image, and no alias in {CLUSTER_FILE}"
            suggestion = did_you_mean(image, map(str, aliases))
            remedy = f"run in srtctl's folder, or set {CLUSTER_VARIABLE}; {suggestion}"
            raise invalid(recipe, message, remedy)
        return DOCKER_SCHEME + image.removeprefix(DOCKER_SCHEME)

    def _find(self, name: str) -> Path:
        """The path of `name` in the first folder that has it, or else in the first folder."""
        for folder in self.folders:
            if (folder / name).exists():
                return folder / name
        return self.folders[0] / name


def find_cluster(recipe_folder: Path) -> Cluster:
    """The cluster that a recipe in this folder would run on."""
    above_recipe = (recipe_folder, *recipe_folder.parents)
    folders = (*above_recipe, Path.cwd())
    file = _cluster_file(above_recipe)
    if file is None:
        return Cluster(None, {}, folders)
    return Cluster(file, load_yaml(file), (file.parent, *folders))


def _cluster_file(above_recipe: tuple[Path, ...]) -> Path | None:
    """The srtslurm.yaml that srtctl would find, or else the nearest one above the recipe."""
    if named := os.environ.get(CLUSTER_VARIABLE):
        return Path(named).absolute()
    for folder in (Path.cwd(), *Path.cwd().parents[:2], *above_recipe):
        if (folder / CLUSTER_FILE).is_file():
            return folder / CLUSTER_FILE
    return None


def _expand(text: str) -> str:
    """The text with its `$VARIABLES` and `~` expanded."""
    return os.path.expanduser(os.path.expandvars(text))
