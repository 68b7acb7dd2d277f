"""Finds the steps that are still to do, and lays their wheels over the target."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vllm_patchkit.model.builds import Identity, in_range
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import State
from vllm_patchkit.model.steps import Platform, StepFacts, WantedWheel
from vllm_patchkit.planner.conditions import packages_of, projects_of
from vllm_patchkit.planner.wheels import (
    RequirementCheck,
    WithWheels,
    installed_metadata,
    requirements_in,
)
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import STATE_FOLDER, hash_bytes, package_of
from vllm_patchkit.runtime.other_packages import AsLoaded
from vllm_patchkit.runtime.record import canonical, dist_infos, project_of
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.store.step_log import StepLog, is_in_effect
from vllm_patchkit.runtime.trees import Directory, Tree
from vllm_patchkit.targets.base import python_of
from vllm_patchkit.targets.wheel.installable import InstallableWheel

if TYPE_CHECKING:
    from vllm_patchkit.model.report_json import StepJson
    from vllm_patchkit.operations.planning import Request

# Given further projects to look for, says what the server's Python loads from outside the target.
FindElsewhere = Callable[[Iterable[str]], dict[str, str]]

_USUAL_PYTHON = "3.12"  # that of most of vLLM's images, for a target that has none
_BESIDE_UNREAD = "is installed along with a wheel that could not be read"
_DYNAMO_PROJECTS = ("ai-dynamo-runtime", "ai-dynamo")


@dataclass(frozen=True)
class PlannedSteps:
    """The steps of some patches on one target."""

    facts: StepFacts
    rows: tuple[StepJson, ...]
    platform: Platform
    with_setup: tuple[Patch, ...]  # those with a script, in the order in which they run
    setups: tuple[Patch, ...]  # those of them whose script is still to run
    wanted: Mapping[WantedWheel, str]  # every wheel, with the id of the patch that it is for
    missing: Mapping[WantedWheel, InstallableWheel]  # those that are still to install
    dynamo: str | None  # the version that is installed ahead of srtctl
    shadow_wheels: str | None  # under a shadow, the folder that has the wheels or will have them
    # The target once the wheels are installed:
    baseline: Baseline
    elsewhere: dict[str, str]

    @property
    def left(self) -> list[str]:
        """The names of the steps that are still to run."""
        return [row["name"] for row in self.rows if row["state"] == State.APPLIES.value]

    @property
    def in_shadow(self) -> list[str]:
        """The top-level names that a shadow gets from the wheels. It links a NAME.libs itself."""
        names = [name for name, folder in self.elsewhere.items() if folder == self.shadow_wheels]
        return [n for n in names if not (n.endswith(".libs") and n.removesuffix(".libs") in names)]

    def watched_files(self, tree: Tree) -> dict[str, list[str]]:
        """The files by which the guard sees that a wheel was replaced, with the patches' ids."""
        watched = {}
        for wanted, patch_id in self.wanted.items():
            # Another build of one version has the same folder, and perhaps the same WHEEL.
            name = "RECORD" if wanted.sha256 else "WHEEL"
            for folder in dist_infos(tree, wanted.project):
                watched[f"{folder}/{name}"] = [patch_id]
        return watched


def setup_key(patch: Patch) -> str:
    """The name of a patch's script in the step log."""
    assert patch.setup
    return f"setup {patch.id} {patch.setup.sha256}"


def install_key(wanted: WantedWheel) -> str:
    """The name of a wheel in the step log."""
    return f"install {wanted.key}"


def dynamo_wheels(version: str) -> list[WantedWheel]:
    """The wheels that srtctl asks for."""
    return [WantedWheel(project, version) for project in _DYNAMO_PROJECTS]


def plan_steps(
    request: Request,
    baseline: Baseline,
    patches: Sequence[Patch],
    identity: Identity,
    find_elsewhere: FindElsewhere,
    *,
    must_open: bool,
) -> PlannedSteps:
    """The steps of these patches. Without `must_open`, a wheel that cannot be had is no error."""
    planner = _StepPlanner(request, baseline, identity)
    planner.collect([patch for patch in patches if not patch.fixed])
    planner.find_missing(find_elsewhere)
    planner.open_missing(must_open)
    planner.check_dynamo_keeps_wheels()
    planner.lay_wheels(find_elsewhere)
    return planner.result()


class _StepPlanner:
    """Works out one `PlannedSteps`. Its public methods are called once each, in their order."""

    def __init__(self, request: Request, baseline: Baseline, identity: Identity) -> None:
        self.request = request
        self.baseline = baseline
        self.identity = identity
        self.log = request.step_log or StepLog()
        self.stored = self.log.read(baseline.current)
        self.platform = Platform(python_for_wheels(request), identity.arch)
        self.with_setup: list[Patch] = []
        self.setups: list[Patch] = []
        self.wanted: dict[WantedWheel, str] = {}
        self.listed_by: dict[str, list[WantedWheel]] = {}  # by the patch's id
        self.extras: dict[str, set[str]] = {}  # by project, all that any entry asks for
        self.dynamo: list[WantedWheel] = []
        self.to_install: list[WantedWheel] = []
        self.missing: dict[WantedWheel, InstallableWheel] = {}
        self.shadow_wheels: str | None = None
        self.in_shadow: dict[str, str] = {}  # that folder, by each top-level name that it has
        self.elsewhere: dict[str, str] = {}
        self.problems: list[Problem] = []
        self.unknown: dict[str, str] = {}

    def collect(self, patches: Sequence[Patch]) -> None:
        """Gathers the patches' scripts and wheels, and Dynamo's."""
        self.with_setup = [patch for patch in patches if patch.setup]
        for patch in self.with_setup:
            if not is_in_effect(self.stored["finished"].get(setup_key(patch)), self.baseline):
                self.setups.append(patch)
        for patch in patches:
            self.listed_by[patch.id] = [self._want(wanted, patch.id) for wanted in patch.install]
        if about_dynamo := list(filter(is_about_dynamo, patches)):
            self._want_dynamo(about_dynamo)

    def _want(self, wanted: WantedWheel, patch_id: str) -> WantedWheel:
        """Adds a wheel, and returns it, or else the one that its project has already."""
        self.extras.setdefault(wanted.project, set()).update(wanted.extras)
        for other, other_id in self.wanted.items():
            if other.project != wanted.project:
                continue
            if other.key != wanted.key:
                message = f"needs {wanted}, but {other_id} installs another wheel: {other}"
                self._fail(patch_id, Problem(message, "give both the same version"))
            return other
        self.wanted[wanted] = patch_id
        return wanted

    def _want_dynamo(self, patches: Sequence[Patch]) -> None:
        """Adds what srtctl would install after the hook, so that it finds that there."""
        dynamo = self.request.dynamo
        if dynamo and dynamo.refusal:
            for patch in patches:
                self._fail(patch.id, dynamo.refusal)
        elif dynamo and dynamo.version:
            for wanted in dynamo_wheels(dynamo.version):
                # A patch may name its own build of that very version, which srtctl leaves alone.
                own = [each for each in self.wanted if str(each) == str(wanted)]
                self.dynamo.append(own[0] if own else self._want(wanted, patches[0].id))

    def find_missing(self, find_elsewhere: FindElsewhere) -> None:
        """Finds the wheels that the server's Python does not have yet."""
        self.elsewhere = find_elsewhere(wanted.project for wanted in self.wanted)
        self.request.target.expect((), [wanted.project for wanted in self.wanted])
        tree = AsLoaded(self.baseline, self.elsewhere)
        self.to_install = [wanted for wanted in self.wanted if not self._is_there(wanted, tree)]
        for wanted in self.to_install:
            if canonical(wanted.project) == canonical(self.identity.package):
                message = f"installs {wanted}, but the patches are chosen for {self.identity.label}"
                self._fail(self.wanted[wanted], Problem(message, "use an image that has it"))
        if self.log.shadow and self.to_install:
            self.shadow_wheels = self._folder_in(self.log.shadow)
            if os.path.isdir(self.shadow_wheels):
                names = [name.removesuffix("/") for name in Directory(self.shadow_wheels).names("")]
                self.in_shadow = {n: self.shadow_wheels for n in names if n != "__pycache__"}
                self.elsewhere = self._without(names) | self.in_shadow
                self.to_install = []

    def _is_there(self, wanted: WantedWheel, tree: Tree) -> bool:
        """Whether it is installed, and whole. Only the log tells two builds of a version apart."""
        folders = dist_infos(tree, wanted.project)
        if len(folders) != 1 or wanted.project in self.stored["installing"]:
            return False
        if wanted.sha256:
            return is_in_effect(self.stored["finished"].get(install_key(wanted)), tree)
        return all(in_range(version, f"=={wanted.version}") for version in folders.values())

    def _folder_in(self, shadow: str) -> str:
        """The place for these wheels on this root. A shadow may be used with several images."""
        distributions = [name for name in self.baseline.names("") if project_of(name)]
        keys = [wanted.key for wanted in self.to_install]
        inputs = (keys, self.platform, self.request.location, distributions)
        name = f"wheels-{hash_bytes(ascii(inputs).encode())[:16]}"
        return os.path.join(shadow, STATE_FOLDER, name)

    def open_missing(self, must_open: bool) -> None:
        """Opens the wheels to install. That reads their lists of files."""
        for wanted in self.to_install if not self.problems else ():
            try:
                self.missing[wanted] = self.request.open_wheel(wanted, self.platform)
            except SystemFailureError as error:
                patch_id = self.wanted[wanted]
                if must_open:
                    problems = (problem.changed(patch=patch_id) for problem in error.problems)
                    raise SystemFailureError(*problems) from error
                self.unknown[patch_id] = f"needs a wheel, but {error.problems[0].message}"

    def check_dynamo_keeps_wheels(self) -> None:
        """Fails each wheel that srtctl's install of Dynamo would replace, as the guard would."""
        version = self.request.dynamo.version if self.request.dynamo else None
        listed = {wanted.project: wanted for wanted in self.wanted if wanted not in self.dynamo}
        if not (version and listed):
            return
        for requirement in self._required_by_dynamo(version):
            wanted = listed.get(canonicalize_name(requirement.name))
            if wanted and not requirement.specifier.contains(wanted.version, prereleases=True):
                message = (
                    f"installs {wanted}, but srtctl then installs Dynamo {version}, which requires "
                    f"{wanted.project}{requirement.specifier} and would replace it"
                )
                remedy = "name a version that Dynamo allows, or leave that package to Dynamo"
                self._fail(self.wanted[wanted], Problem(message, remedy))

    def _required_by_dynamo(self, version: str) -> Iterator[Requirement]:
        tree = AsLoaded(self.baseline, self.elsewhere)
        for wanted in self.dynamo or dynamo_wheels(version):
            # A nightly is on an index that the user may not have. The guard still checks the job.
            with suppress(SystemFailureError):
                if self._is_there(wanted, tree):
                    metadata = installed_metadata(tree, wanted.project)
                else:
                    metadata = self.request.open_wheel(wanted, self.platform).metadata
                yield from requirements_in(metadata, (), self.platform)

    def lay_wheels(self, find_elsewhere: FindElsewhere) -> None:
        """Makes the baseline that of the target with the wheels, and checks what they require."""
        if len(self.missing) < len(self.to_install):  # the reason is among the results
            self.unknown = {self.wanted[w]: _BESIDE_UNREAD for w in self.missing} | self.unknown
            self.missing = {}
            return
        metadata = self._metadata_to_check()
        listed = [wanted.project for wanted in self.wanted]
        required = [
            requirement.name
            for wanted, fields in metadata.items()
            for requirement in requirements_in(fields, self.extras[wanted.project], self.platform)
        ]
        self.request.target.expect((), [name for name in required if name not in listed])
        if required:
            self.elsewhere = find_elsewhere([*listed, *required])
        self.elsewhere = self._without([*self._brought(), *self.in_shadow]) | self.in_shadow
        if self.missing:
            self.baseline = Baseline(WithWheels(self.baseline.current, self.missing))

        server, version = self.identity.package, self.identity.version
        visible = None if self.request.target.holds_other_packages else [server, *listed]
        tree = AsLoaded(self.baseline, self.elsewhere)
        check = RequirementCheck(tree, self.platform, {server: version} if version else {}, visible)
        for wanted, fields in metadata.items():
            for problem in check.problems(wanted, fields, self.extras[wanted.project]):
                self._fail(self.wanted[wanted], problem)

    def _metadata_to_check(self) -> dict[WantedWheel, Message]:
        """The METADATA of each wheel, installed or not. srtctl brings what Dynamo requires."""
        tree = AsLoaded(self.baseline, self.elsewhere)
        metadata = {}
        for wanted in self.wanted:
            if wanted in self.dynamo:
                continue
            if wanted in self.missing:
                metadata[wanted] = self.missing[wanted].metadata
            else:
                metadata[wanted] = installed_metadata(tree, wanted.project)
        return metadata

    def _brought(self) -> list[str]:
        """The top-level names of the wheels to install."""
        names = {name for wheel in self.missing.values() for name in wheel.names("")}
        return sorted(name.removesuffix("/") for name in names)

    def _without(self, names: Sequence[str]) -> dict[str, str]:
        """What is loaded from elsewhere, less these top-level names and their projects."""
        projects = set(filter(None, map(project_of, names)))
        return {
            path: folder
            for path, folder in self.elsewhere.items()
            if package_of(path) not in names and project_of(path) not in projects
        }

    def _fail(self, patch_id: str, problem: Problem) -> None:
        self.problems.append(problem.changed(patch=patch_id))

    def result(self) -> PlannedSteps:
        to_do = {patch.id for patch in self.setups}
        for patch_id, wheels in self.listed_by.items():
            if any(wanted in self.to_install for wanted in wheels):
                to_do.add(patch_id)
        facts = StepFacts(
            to_do=tuple(sorted(to_do)),
            problems=tuple(self.problems),
            unknown=self.unknown,
            platform=self.platform,
            brought=tuple(self._brought()),
            fingerprints=tuple(wheel.fingerprint for wheel in self.missing.values()),
            setups=tuple(patch.id for patch in self.setups),
        )
        return PlannedSteps(
            facts=facts,
            rows=tuple(self._rows()),
            platform=self.platform,
            with_setup=tuple(self.with_setup),
            setups=tuple(self.setups),
            wanted=self.wanted,
            missing=self.missing,
            dynamo=self.dynamo[0].version if self.dynamo else None,
            shadow_wheels=self.shadow_wheels,
            baseline=self.baseline,
            elsewhere=self.elsewhere,
        )

    def _rows(self) -> Iterator[StepJson]:
        for patch in self.with_setup:
            assert patch.setup
            yield _row(
                patch.id, "setup", patch.setup.source, patch.setup.sha256, patch in self.setups
            )
        for wanted, patch_id in self.wanted.items():
            yield _row(patch_id, "install", str(wanted), wanted.sha256, wanted in self.to_install)


def _row(patch_id: str, kind: str, name: str, sha256: str | None, is_to_do: bool) -> StepJson:
    state = State.APPLIES if is_to_do else State.APPLIED
    return {
        "patch": patch_id,
        "kind": kind,
        "name": name,
        "sha256": sha256,
        "state": state.value,
        "ran": False,
    }


def is_about_dynamo(patch: Patch) -> bool:
    """Whether the patch's state depends on the Dynamo that is installed."""
    projects = {*projects_of(patch), *(wanted.project for wanted in patch.install)}
    has_project = set(map(canonical, projects)) & set(map(canonical, _DYNAMO_PROJECTS))
    return "dynamo" in packages_of(patch) or bool(has_project)


def python_for_wheels(request: Request) -> str:
    """The version of the Python that the wheels are for."""
    target = request.target
    if target.install:
        running = f"{sys.version_info.major}.{sys.version_info.minor}"
        return python_of(target.install.root) or running
    return target.python or _USUAL_PYTHON
