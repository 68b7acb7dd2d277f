"""Turns a script's installs into the steps of a patch, while the script runs.

No installer runs here. The wheels that pip would bring are laid into the copy, so that the script
can check and edit them. They become `install`, and whatever that cannot say becomes `setup`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vllm_patchkit.authoring.convert.inside.programs import FILE_PROGRAMS, SYSTEM_INSTALLERS
from vllm_patchkit.authoring.convert.pip_command import PipCommand, read_pip_command
from vllm_patchkit.authoring.convert.resolving import Pick, PipResolver, installed
from vllm_patchkit.authoring.convert.script import Script
from vllm_patchkit.authoring.convert.setup_text import (
    BUILD_VARIABLE,
    CommandWriter,
    LoggedCommand,
    hash_check,
)
from vllm_patchkit.authoring.convert.workspace import Workspace
from vllm_patchkit.authoring.masking import key_like_variables, masked_addresses, secret_variables
from vllm_patchkit.download.addresses import parse_address
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.steps import Platform, WantedWheel
from vllm_patchkit.planner.wheels import RequirementCheck, Uninstalled, WithWheels, requirements_in
from vllm_patchkit.runtime.errors import PatchkitError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.record import canonical, dist_infos, record_rows
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Layered, Tree, walk
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.wheel.settings import IndexSource, index_settings

_SWITCH = re.compile(r"\d{1,3}|(?i:on|off|true|false)")
_SET_BY_BASH = ("SHLVL", "_", "PWD", "OLDPWD")

_UNSEEN = (
    "These are not pinned, and did not run on the copy, so an edit of what they bring may not fit"
)
_UNKNOWN_IMAGE = (
    "The target does not show the image's packages, so pip chooses the dependencies of these in "
    "the job. With --target IMAGE they would be listed in `install`"
)
_LOCAL_FILES = "These use files that the script has made. Add the commands for that to setup.sh"
_WHOLE_SCRIPT = (
    "These scripts are about the job's machine, and did not run here. setup.sh runs them from "
    "/configs. Read each for secrets, and put its text there in place of the call"
)


@dataclass(frozen=True)
class Step:
    """One command. If `install` can say it, `entries` has the entry for each of its projects."""

    line: str  # for `setup`
    entries: Mapping[str, str] | None = None
    picks: Mapping[str, Pick] = field(default_factory=dict)
    follows_pip: bool = True  # whether it must run after the script's earlier installs


class Steps:
    """The steps of one run. `tree` is the target after them, as far as that can be known here.

    `doubts` has lines of `setup`, under a sentence that says what is unsure about them.
    """

    def __init__(
        self,
        workspace: Workspace,
        script: Script,
        target: Target,
        identity: Identity,
        platform: Platform,
    ) -> None:
        self._workspace = workspace
        self._script = script
        self._target = target
        self._identity = identity
        self._platform = platform
        text = script.all_text.decode(errors="replace")
        # A model's class may look like a key too, so such a value is kept out of commands alone.
        self._writer = CommandWriter(workspace, secret_variables(text) | key_like_variables(text))
        self._baseline = Baseline(target.tree)
        self._has_unseen_install = False
        self.tree: Tree = self._baseline
        self.commands: list[Step] = []
        self.doubts: dict[str, list[str]] = {}

    def add(self, call: Mapping[str, Any]) -> None:
        """Takes a command as its stub has logged it, and lays its wheels into the copy."""
        bin_folder = f"{self._workspace.python.parent}/"
        words = [word.removeprefix(bin_folder) for word in call["words"]]
        command = LoggedCommand(words, call["folder"], self._variables_of(call))
        pip = read_pip_command(words, command.variables)
        if words[0] == "bash":
            step = self._whole_script(command)
        elif words[0] in (*SYSTEM_INSTALLERS, *FILE_PROGRAMS):
            is_about_packages = any(str(self._workspace.site) in word for word in words)
            step = Step(self._writer.line(command), follows_pip=is_about_packages)
        elif pip and pip.is_plain and not pip.installs:
            step = self._uninstall(command, pip)
        else:
            step = self._install(command, pip)
        if any(map(self._is_temporary, (command.folder, *words))):
            self._doubt(_LOCAL_FILES, step.line)
        self.commands.append(step)

    def divided(self) -> tuple[list[str], list[str], Tree]:
        """The entries of `install`, the lines of `setup`, and the target with those entries.

        `setup` runs first. So it also gets each install that one of its commands has to follow.
        """
        listed: list[Step] = []
        for step in self.commands:
            if step.entries is not None:
                listed.append(step)
            elif step.follows_pip:
                listed = []
        entries: dict[str, str] = {}
        picks: dict[str, Pick] = {}
        for step in listed:
            entries.update(step.entries or {})
            picks.update(
                (name, p) for name, p in step.picks.items() if p.wheel or name not in picks
            )
        tree = _with_wheels(self._baseline, picks)
        # pip would only warn, but `install` refuses, both before `setup` has run and after it.
        if self._lacks_requirements(tree, picks) or self._lacks_requirements(self.tree, picks):
            return [], [step.line for step in self.commands], self._baseline
        lines = [step.line for step in self.commands if not any(step is each for each in listed)]
        return list(entries.values()), lines, tree

    def _install(self, command: LoggedCommand, pip: PipCommand | None) -> Step:
        """The step for any command that may bring packages."""
        # pip's own variables are part of `pip`. Any other on its line is meant for a compiler.
        others = [name for name in command.variables if not name.startswith(("PIP_", "UV_"))]
        compiles = any(self._is_set_on_its_line(name, command) for name in others)
        if pip and pip.is_plain and not compiles:
            resolves = not pip.no_deps and self._knows_the_image()
            picks = self._resolve(pip, command.folder, with_dependencies=resolves)
            if picks is not None:
                return self._resolved(command, pip, picks, is_whole=resolves or pip.no_deps)
        self._has_unseen_install = True
        for requirement in pip.requirements.values() if pip and pip.installs else ():
            self._note_version(requirement)
        line = self._writer.line(command)
        self._doubt(_UNSEEN, line)
        return Step(line)

    def _note_version(self, requirement: Requirement) -> None:
        """Lets the script find the exact version of a new package that only the job will have."""
        exact = re.fullmatch(r"==([\w.+]+)", str(requirement.specifier))
        if exact and not dist_infos(self.tree, requirement.name):
            path = f"{canonical(requirement.name)}-{exact[1]}.dist-info/METADATA"
            metadata = File(f"Name: {requirement.name}\nVersion: {exact[1]}\n".encode())
            self._follow(Layered(self.tree, {path: metadata}), [requirement.name])

    def _resolved(
        self, command: LoggedCommand, pip: PipCommand, picks: Mapping[str, Pick], *, is_whole: bool
    ) -> Step:
        """The step for an install of these picks. Unless `is_whole`, pip may bring more."""
        pinned = [_pinned(pip.requirements.get(word), picks) or word for word in command.words]
        line = self._writer.line(replace(command, words=pinned))
        extras = {str(canonicalize_name(r.name)): r.extras for r in pip.requirements.values()}
        new = {project: pick for project, pick in picks.items() if pick.wheel}
        tree_before = self.tree
        self._follow(_with_wheels(self.tree, new), list(new))

        entries = {}
        for project, pick in picks.items():
            required = requirements_in(pick.metadata, extras.get(project, ()), self._platform)
            if not is_whole and any(required):
                self._doubt(_UNKNOWN_IMAGE, line)
                return Step(line)
            # `install` never replaces the server, and does not install a version a second time.
            is_server = project == self._identity.package
            is_again = (
                project in extras and pick.version in dist_infos(tree_before, project).values()
            )
            entry = _entry(project, pick)
            if entry is None or (project in new and (is_server or is_again)):
                return Step(line)
            if (project in new or project in extras) and not is_server:
                entries[project] = entry
        return Step(line, entries, {project: picks[project] for project in entries})

    def _resolve(
        self, pip: PipCommand, folder: str, *, with_dependencies: bool
    ) -> dict[str, Pick] | None:
        """What the command brings. None if that is not known, as for an index in the cluster."""
        sources = [] if pip.index_url or pip.no_index else index_settings().sources
        indexes = [] if pip.no_index else [*pip.index_url[-1:], *pip.extra_index_url]
        links = [each if "://" in each else os.path.join(folder, each) for each in pip.find_links]
        try:
            sources += [IndexSource(parse_address(each, "pip"), "index") for each in indexes]
            sources += [IndexSource(parse_address(each, "pip"), "find-links") for each in links]
            resolver = PipResolver(pip, sources, self.tree, self._target, self._platform)
            return resolver.resolve(with_dependencies=with_dependencies)
        except PatchkitError:
            if indexes or links:
                return None
            raise

    def _uninstall(self, command: LoggedCommand, pip: PipCommand) -> Step:
        projects = [str(canonicalize_name(each.name)) for each in pip.requirements.values()]
        self._target.expect((), projects)
        self._follow(Uninstalled(self.tree, projects), projects)
        brought = {project for step in self.commands for project in step.entries or ()}
        return Step(self._writer.line(command), follows_pip=not brought.isdisjoint(projects))

    def _whole_script(self, command: LoggedCommand) -> Step:
        mirrored = Path(command.folder, command.words[1]).resolve()
        name = mirrored.relative_to(self._workspace.configs)
        path = self._workspace.in_container(os.path.join(command.folder, command.words[1]))
        command = replace(command, words=["bash", path, *command.words[2:]])
        original = self._script.configs / name
        line = f"{hash_check(path, original)}\n{self._writer.line(command)}"
        self._doubt(_WHOLE_SCRIPT, path)
        return Step(line, follows_pip=" download " in self._script.code_of(original))

    def _follow(self, tree: Tree, projects: list[str]) -> None:
        """Makes `tree` the target from here on, in which these projects have changed."""
        paths = {path for each in (self.tree, tree) for path in _files_of(each, projects)}
        self.tree = tree
        self._workspace.copy.replace_baseline(tree, paths)
        for package in self._script.named_among(self._workspace.copy.packages):
            self._workspace.copy.add(package)

    def _knows_the_image(self) -> bool:
        """Whether `tree` has what the image would have. An unpacked wheel lacks nearly all."""
        if self._has_unseen_install or not self._target.holds_other_packages:
            return False
        server = installed(self._baseline, self._identity.package)
        required = requirements_in(server.metadata, (), self._platform) if server else ()
        names = [requirement.name for requirement in required]
        self._target.expect((), names)
        return 2 * sum(bool(dist_infos(self._baseline, name)) for name in names) >= len(names)

    def _lacks_requirements(self, tree: Tree, picks: Mapping[str, Pick]) -> bool:
        """Whether the planner would find a requirement of these wheels that is not met."""
        visible = None if self._target.holds_other_packages else [self._identity.package, *picks]
        check = RequirementCheck(tree, self._platform, {}, visible)
        for project, pick in picks.items():
            required = requirements_in(pick.metadata, (), self._platform)
            self._target.expect((), [each.name for each in required if each.name not in picks])
            if any(check.problems(WantedWheel(project, pick.version), pick.metadata, ())):
                return True
        return False

    def _variables_of(self, call: Mapping[str, Any]) -> dict[str, str]:
        """The variables that the script has set for this command.

        An exported one counts only if installers or compilers read it, or if it is a switch. Any
        other may hold a secret.
        """
        ours = self._workspace.environment()
        command = LoggedCommand(call["words"], call["folder"], {})
        return {
            name: value
            for name, value in sorted(call["variables"].items())
            if value != ours.get(name) and name not in _SET_BY_BASH and name.isidentifier()
            if BUILD_VARIABLE.fullmatch(name)
            or _SWITCH.fullmatch(value)
            or self._is_set_on_its_line(name, command)
        }

    def _is_set_on_its_line(self, name: str, command: LoggedCommand) -> bool:
        """Whether the script has `NAME=VALUE PROGRAM`, with this command's program."""
        program = "pip" if "pip" in command.words[:3] else command.words[0]
        if program == "bash":
            program = os.path.basename(command.words[1])
        value = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s;"'])*"""
        pattern = rf"\b{name}={value} +(?:\w+={value} +)*[^;&|\n]*{re.escape(program)}"
        return bool(re.search(pattern, self._script.code))

    def _is_temporary(self, word: str) -> bool:
        """Whether the word is a path that is gone after the run."""
        word = word.replace(str(self._workspace.folder), "")
        return bool(re.match(r"(--[\w-]+=)?/(tmp|var/tmp|home)\b", word))

    def _doubt(self, sentence: str, line: str) -> None:
        lines = self.doubts.setdefault(sentence, [])
        if line not in lines:
            lines.append(line)


def _with_wheels(tree: Tree, picks: Mapping[str, Pick]) -> Tree:
    wheels = {
        WantedWheel(name, pick.version): pick.wheel for name, pick in picks.items() if pick.wheel
    }
    return WithWheels(tree, wheels) if wheels else tree


def _files_of(tree: Tree, projects: list[str]) -> list[str]:
    """The paths that these projects have installed."""
    paths: list[str] = []
    for folder in (folder for project in projects for folder in dist_infos(tree, project)):
        paths += walk(tree, folder)
        paths += [path for path, _hash, _size in record_rows(tree, folder)]
    return paths


def _pinned(requirement: Requirement | None, picks: Mapping[str, Pick]) -> str | None:
    """The requirement with the version of its new wheel, if it gets one."""
    pick = picks.get(canonicalize_name(requirement.name)) if requirement else None
    if not (requirement and pick and pick.wheel) or requirement.marker:
        return None
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}=={pick.version}"


def _entry(project: str, pick: Pick) -> str | None:
    """The entry of `install`. A wheel of the script's own index needs a hash and no secret."""
    if pick.link is None or pick.source in index_settings().sources:
        return f"{project}=={pick.version}"
    address, sha256 = pick.link.address, pick.link.hash
    rest = address.url_with_login().replace(f"/{project}/", "/")
    if address.path or masked_addresses(rest) != rest or not sha256 or sha256.algorithm != "sha256":
        return None
    return f"{address.url}#sha256={sha256.hex}"
