"""Finds the wheels that a `pip install` would bring to a target today.

pip cannot say that on a laptop: it judges markers by the machine that it runs on. This takes the
newest wheel that fits, and gives up where pip would have to search. Such a command goes to `setup`.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from email.message import Message

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from vllm_patchkit.authoring.convert.pip_command import PipCommand
from vllm_patchkit.download.client import Client
from vllm_patchkit.model.builds import in_range
from vllm_patchkit.model.steps import Platform, WantedWheel
from vllm_patchkit.planner.wheels import installed_metadata, requirements_in, runs_on
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.wheel.for_install import PublishedWheel, wheels_for
from vllm_patchkit.targets.wheel.pages import WheelLink, wheels_in
from vllm_patchkit.targets.wheel.settings import IndexSource, index_settings


@dataclass(frozen=True)
class Pick:
    """The version that a project gets. It has no `wheel` if the target's own stays."""

    version: str
    metadata: Message
    wheel: PublishedWheel | None = None
    link: WheelLink | None = None
    source: IndexSource | None = None


def installed(tree: Tree, project: str) -> Pick | None:
    """The project as the tree has it."""
    for version in dist_infos(tree, project).values():
        return Pick(version, installed_metadata(tree, project))
    return None


def applicable(requirements: Sequence[Requirement], platform: Platform) -> list[Requirement]:
    """The requirements whose markers hold on the platform."""
    metadata = Message()
    for requirement in requirements:
        metadata["Requires-Dist"] = str(requirement)
    return list(requirements_in(metadata, (), platform))


class PipResolver:
    """Resolves one command on `tree`, which is the target after the earlier commands."""

    def __init__(
        self,
        command: PipCommand,
        sources: Sequence[IndexSource],
        tree: Tree,
        target: Target,
        platform: Platform,
    ) -> None:
        self._command = command
        self._sources = sources
        self._tree = tree
        self._target = target
        self._platform = platform
        self._named = applicable(list(command.requirements.values()), platform)
        self._limits: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        self._known: dict[tuple[str, str], Pick | None] = {}

    def resolve(self, *, with_dependencies: bool) -> dict[str, Pick] | None:
        """The pick for each project that is named or required. None if one has no wheel."""
        picks: dict[str, Pick] = {}
        seen = set()
        pending = deque(self._named)
        while pending:
            requirement = pending.popleft()
            project = canonicalize_name(requirement.name)
            self._limits[project] &= requirement.specifier
            if project in picks and not in_range(
                picks[project].version, str(self._limits[project])
            ):
                return self.resolve(with_dependencies=with_dependencies)  # now with this limit
            pick = picks.get(project) or self._pick(project)
            if pick is None or requirement.url:
                return None
            picks[project] = pick
            key = (project, frozenset(requirement.extras))
            if with_dependencies and key not in seen:
                seen.add(key)
                pending += requirements_in(pick.metadata, requirement.extras, self._platform)
        return picks

    def _pick(self, project: str) -> Pick | None:
        """The version that is there if it may stay, and else the newest that fits."""
        limit = self._limits[project]
        self._target.expect((), [project])
        there = installed(self._tree, project)
        if there and not in_range(there.version, str(limit)):
            there = None
        is_named = any(canonicalize_name(each.name) == project for each in self._named)
        if there and not (self._command.reinstall or (self._command.upgrade and is_named)):
            return there
        key = (project, str(limit))
        if key not in self._known:
            self._known[key] = next(self._candidates(project, limit), None)
        newest = self._known[key]
        if there and not self._command.reinstall:
            is_newer = newest and in_range(newest.version, f">{there.version.partition('+')[0]}")
            return newest if is_newer else there
        return newest

    def _candidates(self, project: str, limit: SpecifierSet) -> Iterator[Pick]:
        """The wheels that fit, the newest first. Of equal versions, the earlier source wins."""
        with Client(certificates=index_settings().certificates) as client:
            offers = [
                (link, source)
                for source in self._sources
                for link in wheels_for(self._platform, wheels_in(source, project, client))
                if not link.yanked or any(each.operator == "==" for each in limit)
            ]
        versions = {link.name.version for link, _source in offers}
        allowed = limit.filter(versions, prereleases=self._command.pre or None)
        for version in sorted(allowed, reverse=True):
            link, source = next(offer for offer in offers if offer[0].name.version == version)
            wheel = PublishedWheel(WantedWheel(project, str(version)), self._platform, link)
            if runs_on(wheel.metadata, self._platform):
                yield Pick(str(version), wheel.metadata, wheel, link, source)
