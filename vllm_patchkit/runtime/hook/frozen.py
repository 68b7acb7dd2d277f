"""A frozen bundle's run: recognise the build by its hashes, then write the planned bytes."""

from __future__ import annotations

import os

from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import STEP_LOG, File, hash_file
from vllm_patchkit.runtime.hook.job import Job
from vllm_patchkit.runtime.locate import names_of
from vllm_patchkit.runtime.receipts import blank_report
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.store.baseline import Update
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any, TypedDict

    from vllm_patchkit.model.report_json import ReportJson
    from vllm_patchkit.runtime.hook.deployment import Deployment
    from vllm_patchkit.runtime.hook.loader import Importer
    from vllm_patchkit.runtime.store.baseline import Baseline
    from vllm_patchkit.runtime.trees import Tree

    class PlannedFile(TypedDict):
        sha256: str
        mode: int | None  # None keeps the mode of the file that it replaces

    class FrozenBuild(TypedDict):
        """One build that the bundle was frozen for: how to know it, and what it gets."""

        label: str
        rests_on: dict[str, str | None]  # the hash of each file that the plan read
        needs: dict[str, list[str]]  # the installed versions of each project that matters
        removals: list[str]  # globs, which must match no other files than they did
        machine: str | None  # the architecture to expect, where no file of the build gives it
        files: dict[str, PlannedFile | None]  # None is a file to delete
        patches_by_file: dict[str, list[str]]
        preconditions: Mapping[str, list[str]]
        memo: Any
        report: ReportJson


_DIFFERENCES_LISTED = 10


def main(importer: Importer, bash: str, *arguments: str) -> int:
    """The entry of a frozen bundle. Returns its exit code."""
    return FrozenJob(importer, bash).run(arguments)


class FrozenJob(Job):
    """Writes the files that were planned when the bundle was made."""

    def patch(self, root: str, deployment: Deployment) -> ReportJson:
        if image := self.choices.given.get("image"):
            from vllm_patchkit.runtime.provenance import check_provenance, own_labels

            check_provenance(image, own_labels())
        builds = self.settings["builds"]
        elsewhere = self._find_elsewhere(root, deployment)
        report = blank_report(root)

        def plan(baseline: Baseline) -> Update:
            nonlocal report
            build, update = self._plan(baseline, elsewhere)
            self.build = f"{builds.index(build) + 1}: {build['label']}"
            report = {
                **build["report"],
                "target": {**build["report"]["target"], "location": root},
                "changed": [*update.files, *update.files_elsewhere],
                "removed": update.removed,
            }
            if deployment.step_log or baseline.current.read(STEP_LOG):
                from vllm_patchkit.runtime.store.step_log import StepLog

                log = deployment.step_log or StepLog()
                report["script_changes"] = log.script_changes(baseline)
            return deployment.prepare(baseline, update, report)

        timeout = self.choices.lock_timeout()
        update = deployment.access(root, plan, timeout)
        deployed = deployment.finish(update, report, timeout)
        report["notes"] = deployed.notes
        if deployed.guard:
            report["guard"] = deployed.guard
        if deployed.shadow:
            report["shadow"] = deployed.shadow
        if deployment.dry_run:
            from vllm_patchkit.runtime.hook.arguments import mark_as_still_to_do

            mark_as_still_to_do(report)
        return report

    def _find_elsewhere(self, root: str, deployment: Deployment) -> dict[str, str]:
        """The packages that the builds rest on and that Python loads from outside `root`."""
        builds = self.settings["builds"]
        paths = {path for build in builds for path in build["rests_on"]}
        installed = [server for server in self.servers() if Directory(root).names(server)]
        server = installed[0] if installed else "vllm"
        paths = {path for path in paths if not path.startswith((f"{server}/", f"{server}-"))}
        projects = {project for build in builds for project in build["needs"]} - {server}
        if not (paths or projects):
            return {}
        from vllm_patchkit.runtime.other_packages import find_elsewhere

        pythons = deployment.pythons(self.choices.text("target"), root)
        return find_elsewhere(root, pythons, paths, projects, server)

    def _plan(self, baseline: Baseline, elsewhere: dict[str, str]) -> tuple[FrozenBuild, Update]:
        """The build that the target is, and the update that gives it its files."""
        tree: Tree = baseline
        if elsewhere:
            from vllm_patchkit.runtime.other_packages import AsLoaded

            tree = AsLoaded(baseline, elsewhere)
        build, is_patched = recognise(self.settings["builds"], tree, os.uname().machine)
        files = {} if is_patched else self._planned_files(build, tree)
        if build["report"].get("unmatched"):
            return build, Update()
        update = baseline.update_to(files, build["patches_by_file"], build["memo"], elsewhere)
        update.preconditions = build["preconditions"]
        return build, update

    def _planned_files(self, build: FrozenBuild, baseline: Tree) -> dict[str, File | None]:
        files: dict[str, File | None] = {}
        for path, planned in build["files"].items():
            if planned is None:
                files[path] = None
            else:
                old = baseline.read(path) or File(b"")
                data = self.payload.read(f"files/{planned['sha256']}")
                files[path] = File(data, planned["mode"] or old.mode, old.owner)
        return files


def recognise(builds: list[FrozenBuild], baseline: Tree, machine: str) -> tuple[FrozenBuild, bool]:
    """The build that the baseline is, and whether it has the result already. Raises for none."""
    misses = []
    for build in builds:
        for is_patched in (False, True):
            differences = list(_differences(build, baseline, machine, is_patched))
            if not differences:
                return build, is_patched
            misses.append((build["label"], differences))
    label, differences = min(misses, key=lambda miss: len(miss[1]))
    excerpt = "\n".join([f"the nearest is {label}, but:", *differences[:_DIFFERENCES_LISTED]])
    server = builds[0]["report"]["target"].get("package", "vllm")
    versions = " and ".join(dist_infos(baseline, server).values()) or "of unknown version"
    message = (
        f"this {names_of([server])} ({versions}) is not a build that the bundle was frozen for"
    )
    remedy = "submit again, or make the bundle again with `bundle --for` this image, or without it"
    raise ConflictError(Problem(message, remedy, excerpt=excerpt))


def planned_hashes(build: FrozenBuild) -> dict[str, str | None]:
    """The hash of each file that the build gets, or None for one that is deleted."""
    return {path: file["sha256"] if file else None for path, file in build["files"].items()}


def _differences(
    build: FrozenBuild, baseline: Tree, machine: str, is_patched: bool
) -> Iterator[str]:
    """Each way in which the baseline is not the build, taken before or after its patches."""
    expected = build["rests_on"]
    if is_patched:
        expected = expected | planned_hashes(build)
    for path in build["rests_on"]:
        found = hash_file(baseline.read(path))
        if found != expected[path]:
            yield f"{path} is absent" if found is None else f"{path} differs"
    for project, versions in build["needs"].items():
        if list(dist_infos(baseline, project).values()) != versions:
            yield f"{project} is not at version {' and '.join(versions) or 'none'}"
    for pattern in build["removals"]:
        from vllm_patchkit.runtime.globs import files_matching

        for path in files_matching(baseline, pattern):
            if path not in build["files"]:
                yield f"{path} is new"
    if build["machine"] not in (None, machine):
        yield f"this machine is {machine}, not {build['machine']}"
