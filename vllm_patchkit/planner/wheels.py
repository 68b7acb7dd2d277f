"""A target as it will be once wheels are installed, and what those wheels then lack."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from email.message import Message
from email.parser import BytesHeaderParser

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier
from packaging.utils import canonicalize_name

from vllm_patchkit.model.builds import in_range
from vllm_patchkit.model.steps import Platform, WantedWheel
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.files import File, package_of
from vllm_patchkit.runtime.record import dist_infos, record_rows
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets.wheel.archive import PathIndex
from vllm_patchkit.targets.wheel.installable import InstallableWheel


class Uninstalled:
    """A tree without some distributions: without their dist-infos, and the files that they list."""

    def __init__(self, below: Tree, projects: Iterable[str]) -> None:
        self._below = below
        self._dist_infos = {folder for each in projects for folder in dist_infos(below, each)}
        self._paths = {row[0] for folder in self._dist_infos for row in record_rows(below, folder)}
        self._index = PathIndex(self._paths)
        self._is_emptied: dict[str, bool] = {}

    def read(self, path: str) -> File | None:
        if path in self._paths or package_of(path) in self._dist_infos:
            return None
        return self._below.read(path)

    def names(self, folder: str) -> list[str]:
        if package_of(folder) in self._dist_infos:
            return []
        start = f"{folder}/" if folder else ""
        listed = set(self._index.names(folder)) | {f"{name}/" for name in self._dist_infos}
        names = self._below.names(folder)
        return [name for name in names if name not in listed or not self._is_gone(start + name)]

    def _is_gone(self, path: str) -> bool:
        """Whether a listed file or folder goes. A folder stays if anything else is in it."""
        if not path.endswith("/"):
            return True
        if path not in self._is_emptied:
            self._is_emptied[path] = set(self.names(path.removesuffix("/"))) <= {"__pycache__/"}
        return self._is_emptied[path]


class WithWheels:
    """A tree with wheels in place of their projects. Of two that ship one path, the later wins."""

    def __init__(self, below: Tree, wheels: Mapping[WantedWheel, InstallableWheel]) -> None:
        self._below = Uninstalled(below, [wanted.project for wanted in wheels])
        self._wheels = list(wheels.values())

    def read(self, path: str) -> File | None:
        for wheel in reversed(self._wheels):
            if path in wheel:
                return wheel.read(path)
        return self._below.read(path)

    def names(self, folder: str) -> list[str]:
        of_wheels = [name for wheel in self._wheels for name in wheel.names(folder)]
        return sorted({*self._below.names(folder), *of_wheels})


def installed_metadata(tree: Tree, project: str) -> Message:
    """The fields of an installed project's METADATA; none if it has no such file."""
    for folder in dist_infos(tree, project):
        if file := tree.read(f"{folder}/METADATA"):
            return BytesHeaderParser().parsebytes(file.data)
    return Message()


def requirements_in(
    metadata: Message, extras: Collection[str], platform: Platform
) -> Iterator[Requirement]:
    """What a distribution requires on a platform, with these extras."""
    environment = {
        "python_version": platform.python,
        "python_full_version": _full_version(platform),
        "implementation_version": _full_version(platform),
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "platform_machine": platform.arch,
        "platform_system": "Linux",
        "sys_platform": "linux",
        "os_name": "posix",
    }
    for text in metadata.get_all("Requires-Dist", []):
        try:
            requirement = Requirement(str(text))
        except InvalidRequirement:
            continue  # the installer has the last word on such a wheel
        marker = requirement.marker
        if not marker or any(marker.evaluate({**environment, "extra": x}) for x in ("", *extras)):
            yield requirement


def runs_on(metadata: Message, platform: Platform) -> bool:
    """Whether a distribution's Requires-Python allows the platform's."""
    return _allows(str(metadata.get("Requires-Python", "")), _full_version(platform))


class RequirementCheck:
    """Finds the requirements that a tree, which has the wheels by now, does not meet.

    `visible` is for a target that shows only some projects: no others are judged. `versions` has
    those that are known without a dist-info.
    """

    def __init__(
        self,
        tree: Tree,
        platform: Platform,
        versions: Mapping[str, str],
        visible: Collection[str] | None,
    ) -> None:
        self._tree = tree
        self._platform = platform
        self._versions = versions
        self._visible = visible

    def problems(
        self, wanted: WantedWheel, metadata: Message, extras: Collection[str]
    ) -> Iterator[Problem]:
        """A problem for each requirement of this wheel that is not met."""
        if not runs_on(metadata, self._platform):
            pythons = metadata["Requires-Python"]
            message = f"{wanted} requires Python {pythons}, and the target has {self._platform}"
            yield Problem(message, "name a version that runs there")
        pending = list(requirements_in(metadata, extras, self._platform))
        seen = set()
        while pending:
            requirement = pending.pop(0)
            project = canonicalize_name(requirement.name)
            text = f"{project}{requirement.specifier}"
            key = (text, frozenset(requirement.extras))
            if key in seen or (self._visible is not None and project not in self._visible):
                continue
            seen.add(key)
            versions = self._versions_of(project)
            if versions and all(_allows(str(requirement.specifier), each) for each in versions):
                pending += self._required_by_extras(project, requirement.extras)
                continue
            found = f"has {' and '.join(versions)}" if versions else "does not have it"
            remedy = f'add "{project}==VERSION" to install, which takes only what it lists'
            yield Problem(f"{wanted} requires {text}, but the target {found}", remedy)

    def _versions_of(self, project: str) -> Sequence[str]:
        if project in self._versions:
            return [self._versions[project]]
        return list(dist_infos(self._tree, project).values())

    def _required_by_extras(self, project: str, extras: Collection[str]) -> Iterator[Requirement]:
        """What these extras add to the requirements of an installed project."""
        if extras:
            metadata = installed_metadata(self._tree, project)
            own = list(requirements_in(metadata, (), self._platform))
            with_extras = requirements_in(metadata, extras, self._platform)
            yield from (each for each in with_extras if each not in own)


def _allows(specifier: str, version: str) -> bool:
    try:
        return not specifier or in_range(version, specifier)
    except InvalidSpecifier:
        return True  # pip ignores it too


def _full_version(platform: Platform) -> str:
    """A Python's version. An image does not show the last part, which is taken to be recent."""
    return f"{platform.python}.99"
