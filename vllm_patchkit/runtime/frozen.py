"""A frozen bundle's run: recognise the build by its hashes, then write the planned bytes."""

from __future__ import annotations

import os

from vllm_patchkit.runtime.choices import seconds_in
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, digest_of
from vllm_patchkit.runtime.job import Job
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.store.access import converge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from vllm_patchkit.runtime.loader import Importer
    from vllm_patchkit.runtime.store.baseline import Baseline, Update

    Build = dict[str, Any]


def main(importer: Importer) -> int:
    job = Job(importer.payload)

    def patch() -> None:
        timeout = seconds_in(job.choice("lock_timeout") or str(job.settings["lock_timeout"]))
        update = converge(job.locate(), lambda baseline: _plan(job, baseline), timeout)
        job.report.update(changed=list(update.files), removed=update.removed)

    return job.run(patch)


def recognise(builds: list[Build], baseline: Baseline, machine: str) -> tuple[Build, bool]:
    """The build that the baseline is, and whether it is patched already. Raises if it is none."""
    misses = []
    for build in builds:
        for patched in (False, True):
            if not (found := list(_differences(build, baseline, machine, patched))):
                return build, patched
            misses.append((len(found), found, build))
    _, found, nearest = min(misses, key=lambda miss: miss[0])
    versions = " and ".join(dist_infos(baseline, "vllm").values()) or "of unknown version"
    message = f"this vLLM ({versions}) is not a build that the bundle was frozen for"
    remedy = "make the bundle again with `bundle --for` this image, or without --for"
    excerpt = "\n".join([f"the nearest is {nearest['label']}, but:", *found[:10]])
    raise ConflictError(Problem(message, remedy, excerpt=excerpt))


def _differences(build: Build, baseline: Baseline, machine: str, patched: bool) -> Iterator[str]:
    planned = build["files"] if patched else {}
    for path, before in build["rests_on"].items():
        expected = (planned[path] and planned[path]["sha256"]) if path in planned else before
        if (found := digest_of(baseline.read(path))) != expected:
            yield f"{path} {'is absent' if found is None else 'differs'}"
    for project, versions in build["needs"].items():
        if list(dist_infos(baseline, project).values()) != versions:
            yield f"{project} is not at version {' and '.join(versions) or 'none'}"
    for pattern in build["removals"]:
        from vllm_patchkit.runtime.globs import files_matching as found_in

        yield from (f"{p} is new" for p in found_in(baseline, pattern) if p not in build["files"])
    if build["machine"] not in (None, machine):
        yield f"this machine is {machine}, not {build['machine']}"


def _plan(job: Job, baseline: Baseline) -> Update:
    build, patched = recognise(job.settings["builds"], baseline, os.uname().machine)
    planned = {} if patched else build["files"]
    files = {path: _file(job, baseline, path, each) for path, each in planned.items()}
    target = {**build["report"]["target"], "location": job.report["target"]["location"]}
    job.report = {**build["report"], "target": target}
    return baseline.update_to(files, build["patches_by_file"], build["memo"])


def _file(job: Job, baseline: Baseline, path: str, planned: dict[str, Any] | None) -> File | None:
    if planned is None:
        return None
    old = baseline.read(path) or File(b"")
    data = job.payload.read(f"files/{planned['sha256']}")
    return File(data, planned["mode"] or old.mode, old.owner)
