"""The step log: which steps have run on a root, and what scripts have changed there.

It is only a list of places to look. What it says counts as far as the files still agree with it.
`StoredSteps` lists its keys. A root on which no step or script has left a mark has none.
"""

from __future__ import annotations

import json
import os
from contextlib import contextmanager

from vllm_patchkit.runtime.choices import LOCK_TIMEOUT
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import STEP_LOG, File, hash_bytes, hash_file
from vllm_patchkit.runtime.record import dist_infos, project_of
from vllm_patchkit.runtime.store.disk import cannot_write, discard, write_by_rename
from vllm_patchkit.runtime.store.mutex import Mutex
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from typing import Any, TypedDict

    from vllm_patchkit.model.report_json import ReportJson, ScriptChangesJson
    from vllm_patchkit.runtime.store.baseline import Baseline
    from vllm_patchkit.runtime.trees import Tree

    class FinishedStep(TypedDict):
        patch: str
        left: dict[str, str | None]  # the hashes of the files that show its effect

    class StoredSteps(TypedDict):
        format: int
        finished: dict[str, FinishedStep]  # by the step's key
        installing: list[str]  # the projects whose install has begun, and has not ended well
        measuring: dict[str, Any] | None  # the root before a script that has not been measured
        edited: list[str]  # the paths that scripts have changed
        versions: dict[str, str | None]  # what scripts have changed: the version before them


FORMAT = 1


class StepLog:
    """The log of a root. Under a shadow it is kept there, and starts as a copy of the root's."""

    def __init__(self, shadow: str | None = None, timeout: float = LOCK_TIMEOUT) -> None:
        self.shadow = shadow
        self._timeout = timeout
        self._unsaved: StoredSteps | None = None  # for a folder that cannot be written
        self._last_path = STEP_LOG

    def read(self, root: Tree) -> StoredSteps:
        """The log as it is now. `root` is the target."""
        if self._unsaved:
            return self._unsaved
        file = None
        if self.shadow:
            shadow = Directory(self.shadow)
            file = shadow.read(_path_for_this_container()) or shadow.read(self._last_path)
        return _parse(file or root.read(STEP_LOG))

    def can_be_saved(self, root: str) -> bool:
        """Whether this user can write the folder that keeps the log. A shadow is made for that."""
        if self.shadow:
            from vllm_patchkit.runtime.store.shadow import make_shadow_folder

            make_shadow_folder(root, self.shadow)
        return os.access(self.shadow or root, os.W_OK, effective_ids=True)

    @contextmanager
    def changing(self, root: str) -> Iterator[StoredSteps]:
        """The log to change in a block, during which no other run can."""
        if not self.can_be_saved(root):
            self._unsaved = self.read(Directory(root))
            yield self._unsaved
            return
        folder = self.shadow or root
        with Mutex(folder, self._timeout):
            stored = self.read(Directory(root))
            yield stored
            if self.shadow:
                self._last_path = _path_for_this_container()
            location = os.path.join(folder, self._last_path)
            try:
                if stored == _parse(None):
                    discard(location)
                else:
                    write_by_rename(location, File(json.dumps(stored, sort_keys=True).encode()))
            except OSError as error:
                raise cannot_write(location, error) from error

    def script_changes(self, baseline: Baseline, listed: Collection[str] = ()) -> ScriptChangesJson:
        """What scripts have changed, and is still so. The projects `listed` by steps are not."""
        stored = self.read(baseline.current)
        changes: ScriptChangesJson = {"packages": [], "files": []}
        versions = installed_versions(baseline) if stored["versions"] else {}
        for name, before in sorted(stored["versions"].items()):
            if name not in listed and versions.get(name) != before:
                after = versions.get(name)
                changes["packages"].append({"name": name, "before": before, "after": after})
        for path in stored["edited"]:
            file = baseline.read(path)
            if baseline.record.shows_change(path, file) or (
                file and not baseline.record.covers(path)
            ):
                changes["files"].append({"path": path, "sha256": hash_file(file)})
        return changes


def is_in_effect(step: FinishedStep | None, baseline: Tree) -> bool:
    """Whether a step has run, and no reinstall or edit has undone it since."""
    if step is None:
        return False
    return all(hash_file(baseline.read(path)) == found for path, found in step["left"].items())


def patches_with_steps_in_effect(baseline: Baseline) -> list[str]:
    """The ids of the patches of which a step has run on the root itself, and is not undone."""
    steps = StepLog().read(baseline.current)["finished"].values()
    return sorted({step["patch"] for step in steps if is_in_effect(step, baseline)})


def installed_versions(tree: Tree) -> dict[str, str]:
    """The version of each distribution, by its name as an index spells it."""
    versions: dict[str, list[str]] = {}
    for name in tree.names(""):
        project = project_of(name)
        if project and not name.startswith("~"):  # pip moves what it replaces to such a name
            version = name.partition(".dist-info")[0].rpartition("-")[2]
            versions.setdefault(project.replace("_", "-"), []).append(version)
    return {project: " and ".join(found) for project, found in versions.items()}


def files_to_watch(changes: ScriptChangesJson, tree: Tree) -> list[str]:
    """The files that are no longer the same once what the scripts did is undone."""
    paths = [file["path"] for file in changes["files"]]
    for package in changes["packages"]:
        paths += [f"{folder}/WHEEL" for folder in dist_infos(tree, package["name"])]
    return paths


def added_packages(changes: ScriptChangesJson, tree: Tree) -> dict[str, str]:
    """The packages that the image lacked and scripts have installed, by their watched file."""
    names = [package["name"] for package in changes["packages"] if package["before"] is None]
    return {f"{folder}/WHEEL": name for name in names for folder in dist_infos(tree, name)}


def rows_for_digest(report: ReportJson) -> list[tuple[str, str | None]]:
    """What the steps and the scripts add to the digest of a patch set, besides files."""
    rows = {(f"{step['kind']} {step['name']}", step["sha256"]) for step in report.get("steps", ())}
    if changes := report.get("script_changes"):
        rows |= {(f"package {each['name']}", each["after"]) for each in changes["packages"]}
    return sorted(rows, key=str)


def _path_for_this_container() -> str:
    """The log's path in a shadow, which may outlive the container that a script has set up."""
    status = os.stat("/")
    container = (os.uname().nodename, status.st_dev, status.st_ino, status.st_ctime_ns)
    return STEP_LOG.replace(".json", f"-{hash_bytes(ascii(container).encode())[:16]}.json")


def _parse(file: File | None) -> StoredSteps:
    empty: StoredSteps = {
        "format": FORMAT,
        "finished": {},
        "installing": [],
        "measuring": None,
        "edited": [],
        "versions": {},
    }
    if file is None:
        return empty
    try:
        stored: StoredSteps = json.loads(file.data)
        if stored["format"] == FORMAT and stored.keys() >= empty.keys():
            return stored
    except (ValueError, LookupError, TypeError):
        pass
    message = "is damaged, or from a newer vllm-patchkit"
    remedy = "upgrade vllm-patchkit, or start a fresh container"
    raise SystemFailureError(Problem(message, remedy, file=STEP_LOG))
