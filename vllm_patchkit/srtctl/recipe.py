"""Reads from an srtctl recipe each image that its jobs run, and how they start it.

`overrides` expands a recipe into its jobs, and `cluster` resolves their aliases and folders.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.model.steps import DynamoInstall
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.images import DOCKER_SCHEME, SQUASHFS_SUFFIXES, without_login
from vllm_patchkit.runtime.variables import is_ours
from vllm_patchkit.srtctl.changes import RecipeChange, make_changes
from vllm_patchkit.srtctl.cluster import CLUSTER_FILE, Cluster, find_cluster
from vllm_patchkit.srtctl.documents import (
    Document,
    invalid,
    load_yaml,
    lookup,
    mapping_at,
    string_at,
)
from vllm_patchkit.srtctl.dynamo import dynamo_of
from vllm_patchkit.srtctl.overrides import jobs_of, sweep_values

_RECIPE = re.compile(r"(.*\.ya?ml)(?::([^:/]*))?", re.DOTALL)
_FRONTEND = "frontend"
# The frontends that run the setup script in the workers' image. The default is Dynamo's.
_FRONTENDS_WITH_A_SCRIPT = (None, "dynamo", "vllm-router")
_DISAGGREGATED_KEYS = ("prefill_nodes", "prefill_environment", "decode_nodes", "decode_environment")
# The GPUs that come with a Grace or Vera CPU, and those that sit in x86 machines.
_ARCH_OF_GPU = {"aarch64": r"(gb|gh|vr)\d", "x86_64": r"([abhlv]|mi)\d|rtx"}


@dataclass(frozen=True)
class RecipeImage:
    """One image, as some of a recipe's containers start it."""

    target: str  # the name of a TARGET
    alias: str | None  # the recipe's own name for it, if that is an image's name too
    gpu_type: str | None
    setup_script: str | None
    variables: Mapping[str, str]  # patchkit's own, from the recipe's environment
    users: tuple[str, ...]  # the overrides and roles that run it, such as "override_a prefill"
    serves: bool  # false where only a frontend or another engine runs it, which needs no vLLM
    catalogs: tuple[Path, ...] = ()  # where this machine has the folders of PATCHKIT_CATALOG
    builtin_catalog: bool = True

    @property
    def arch(self) -> str | None:
        """The architecture of the nodes that have this GPU, if it is a known one."""
        for arch, pattern in _ARCH_OF_GPU.items():
            if re.match(pattern, (self.gpu_type or "").lower()):
                return arch
        return None

    @property
    def names(self) -> list[str]:
        """Its alias and its target, where those are spelt like an image's name."""
        names = []
        if self.alias:
            names.append(self.alias)
        if self.target.startswith(DOCKER_SCHEME) or self.target.endswith(SQUASHFS_SUFFIXES):
            names.append(without_login(self.target))
        return names


@dataclass(frozen=True)
class Recipe:
    """What srtctl runs for the value of its `-f`.

    `runs_nothing` is true for a file with a `base` alone, whose images are those of `base`.
    """

    name: str
    images: tuple[RecipeImage, ...]
    cluster: Cluster
    dynamo: DynamoInstall | None  # what srtctl installs after the setup script
    runs_nothing: bool
    mounts_configs: bool  # whether another folder is mounted over /configs
    services: tuple[str, ...] = ()  # the names of the containers that never run the setup script

    def label(self, image: RecipeImage) -> str:
        """What a report calls one of the images."""
        if len(self.images) == 1:
            return self.name
        users = ", ".join(image.users[:2])
        if len(image.users) > 2:
            users += ", ..."
        return f"{self.name} ({users})"


def is_recipe(name: str) -> bool:
    """Whether a TARGET is a recipe: `FILE.yaml`, or `FILE.yaml:SELECTOR`."""
    return bool(_RECIPE.fullmatch(name)) and not name.startswith(DOCKER_SCHEME)


def read_recipe(name: str, changes: Sequence[RecipeChange] = ()) -> Recipe:
    """Reads a recipe, some of its overrides, or each recipe in a folder, with these changes."""
    path, selector = _split_selector(name)
    if path.is_dir():
        labels = {file: str(file.relative_to(path)) for file in _recipes_in(path)}
        cluster = find_cluster(path)
    else:
        labels = {path: ""}
        cluster = find_cluster(path.parent)

    images: list[RecipeImage] = []
    services: list[str] = []
    mounts_configs = False
    runs_nothing = False
    all_jobs: list[Document] = []
    for file, label in labels.items():
        document = load_yaml(file)
        make_changes(document, changes, file)
        jobs = jobs_of(document, selector, file)
        if not jobs:
            runs_nothing = True
            jobs = jobs_of(document, "base", file)
        for job_name, job in jobs.items():
            all_jobs.append(job)
            images += _images_of(job, [label, job_name], file, cluster)
            services += _services(job)
            mounts_configs |= "/configs" in _mounts(job, cluster)
    names = tuple(dict.fromkeys(services))
    dynamo = dynamo_of(all_jobs)
    return Recipe(name, _merge_alike(images), cluster, dynamo, runs_nothing, mounts_configs, names)


def _split_selector(name: str) -> tuple[Path, str | None]:
    """The absolute path and the selector in `FILE[:SELECTOR]`, or in the name of a folder."""
    selector = None
    if match := _RECIPE.fullmatch(name):
        name, selector = match.groups()
    return Path(name).expanduser().absolute(), selector


def _recipes_in(folder: Path) -> list[Path]:
    found = [path for pattern in ("*.yaml", "*.yml") for path in folder.rglob(pattern)]
    files = sorted(path for path in found if path.name != CLUSTER_FILE)
    if not files:
        raise invalid(folder, "holds no recipe", "name a .yaml file, or a folder of them")
    return files


def _mounts(job: Document, cluster: Cluster) -> dict[str, str]:
    """The folders that a job's containers have mounted, by their places in a container."""
    pairs = [
        *mapping_at(cluster.settings, "default_mounts").items(),
        *mapping_at(job, "container_mounts").items(),
    ]
    extra_mounts = job.get("extra_mount")
    if isinstance(extra_mounts, list):
        pairs += [str(mount).partition(":")[::2] for mount in extra_mounts]
    # Options, such as `ro`, may follow the place.
    return {str(place).partition(":")[0].rstrip("/"): str(folder) for folder, place in pairs}


def _services(job: Document) -> list[str]:
    services = job.get("services")
    if not isinstance(services, list):
        return []
    return [str(lookup(each, "name") or lookup(each, "type") or "unnamed") for each in services]


def _merge_alike(images: Iterable[RecipeImage]) -> tuple[RecipeImage, ...]:
    """The images, with those that are started in the same way merged into one."""
    merged: dict[object, RecipeImage] = {}
    for image in images:
        variables = frozenset(image.variables.items())
        key = (image.target, image.alias, image.arch, image.setup_script, variables, image.catalogs)
        first = merged.get(key, image)
        users = tuple(dict.fromkeys(first.users + image.users))
        merged[key] = replace(first, users=users, serves=first.serves or image.serves)
    return tuple(merged.values())


def _images_of(
    job: Document, labels: list[str], path: Path, cluster: Cluster
) -> Iterator[RecipeImage]:
    """An image for each role of one job, and for each run of its sweep.

    `labels` are the names of the file and of the override, or "" for one that needs no name.
    """
    gpu_type = string_at(job, path, "resources", "gpu_type") or cluster.gpu_type or ""
    mounts = _mounts(job, cluster)
    script = string_at(job, path, "setup_script") or ""
    other_engines = _roles_of_other_engines(job)
    for role, container, environment in _roles(job, path):
        if container is None:
            raise invalid(path, "has no model.container", "name an srtctl recipe")
        ours = {name: str(value) for name, value in environment.items() if is_ours(str(name))}
        user = " ".join(word for word in [*labels, role] if word)
        for filled in sweep_values([container, gpu_type, script, *ours.values()], job, path):
            name, gpu, setup_script, *values = filled
            variables = dict(zip(ours, values, strict=True))
            asked = Choices({}, variables)
            yield RecipeImage(
                target=cluster.target_for(name, path),
                alias=name if _is_alias_and_image(name, cluster) else None,
                gpu_type=gpu or None,
                setup_script=setup_script or None,
                variables=variables,
                users=(user,),
                serves=role != _FRONTEND and role not in other_engines,
                catalogs=tuple(
                    cluster.outside(folder, mounts) for folder in asked.folders("catalog")
                ),
                builtin_catalog=not asked.flag("no_builtin_catalog"),
            )


def _roles(job: Document, path: Path) -> Iterator[tuple[str, str | None, Document]]:
    """Each kind of container that runs the setup script, with its image and its variables."""
    default = string_at(job, path, "model", "container")
    shared = mapping_at(job, "environment")
    roles = mapping_at(job, "roles")
    for role in roles:
        container = string_at(job, path, "roles", role, "container") or default
        yield str(role), container, mapping_at(roles, role, "env") | shared
    if not roles:
        for mode in _modes(job):
            yield mode, default, mapping_at(job, "backend", f"{mode}_environment") | shared

    own_image = string_at(job, path, _FRONTEND, "container_image")
    if own_image or (default and lookup(job, _FRONTEND, "type") in _FRONTENDS_WITH_A_SCRIPT):
        yield _FRONTEND, own_image or default, shared | mapping_at(job, _FRONTEND, "env")


def _roles_of_other_engines(job: Document) -> set[str]:
    """The roles that name another engine, in a job where some role has vLLM."""
    others = set()
    roles = mapping_at(job, "roles")
    for role in roles:
        engine = lookup(roles, role, "engine")
        if (lookup(engine, "type") if isinstance(engine, dict) else engine) not in (None, "vllm"):
            others.add(str(role))
    return others if len(others) < len(roles) else set()


def _modes(job: Document) -> list[str]:
    """The kinds of worker in a recipe without `roles`."""
    resources = mapping_at(job, "resources")
    backend = mapping_at(job, "backend")
    if resources.get("agg_nodes") or resources.get("agg_workers"):
        return ["aggregated"]
    if any(key in resources or key in backend for key in _DISAGGREGATED_KEYS):
        return ["prefill", "decode"]
    return ["aggregated"]


def _is_alias_and_image(container: str, cluster: Cluster) -> bool:
    """Whether the container is an alias that is spelt like an image, as InferenceX's are."""
    is_alias = container in mapping_at(cluster.settings, "containers")
    return is_alias and bool(re.fullmatch(r"\w\S*[/#]\S+:\S+", container))
