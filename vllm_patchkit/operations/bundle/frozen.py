"""The frozen form: plans for known builds, made now, and `runtime/` to write them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING

from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.bundle.hints import without_hints
from vllm_patchkit.operations.bundle.script import PACKAGE, BundleContents, own_sources
from vllm_patchkit.operations.planning import Outcome, error_report, refuse_unknown
from vllm_patchkit.planner.conditions import projects_of
from vllm_patchkit.planner.memo import removal_patterns
from vllm_patchkit.planner.prebuilt import prebuilt_globs
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.files import File, hash_bytes, hash_file, package_of, version_file
from vllm_patchkit.runtime.other_packages import AsLoaded
from vllm_patchkit.runtime.receipts import UNMATCHED
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.text import one_line
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets.identity import MACHINE, RECIPE_GPU

if TYPE_CHECKING:
    from vllm_patchkit.runtime.hook.frozen import FrozenBuild, PlannedFile


@dataclass(frozen=True)
class FrozenPlan:
    """One target's share of a bundle. `entries` are the planned files, by their names in it."""

    build: FrozenBuild
    report: Report
    diff: bytes
    entries: dict[str, bytes]


def frozen_contents(plans: Sequence[FrozenPlan]) -> BundleContents:
    """The contents of a frozen bundle with these plans."""
    builds = [plan.build for plan in plans]
    _refuse_lookalikes(builds)
    servers = [plan.report.target.package for plan in plans if plan.report.target]
    return BundleContents(
        form="frozen",
        head=[line for plan in plans for line in _head(plan)],
        settings={"builds": builds, "servers": list(dict.fromkeys(servers))},
        packed={name: data for plan in plans for name, data in plan.entries.items()},
        # The package's own __init__ is the public API, which a frozen bundle does not have.
        readable={"vllm_patchkit/__init__.py": b"", **_runtime_sources()},
    )


def _runtime_sources() -> dict[str, bytes]:
    """The code that a frozen bundle carries. The guard is the same file as that of `apply`."""
    return {
        name: code if name.endswith("/in_server.py") else without_hints(code)
        for name, code in own_sources(PACKAGE / "runtime").items()
    }


def freeze(outcome: Outcome, baseline: Baseline) -> FrozenPlan:
    """A target's share of a bundle, planned from its baseline even if it is patched already."""
    files = outcome.plan.files
    report = replace(
        outcome.report,
        patches=outcome.plan.results,
        changed=tuple(sorted(files)),
        removed=(),
        guard=None,
        script_changes=None,
    )
    refuse_unknown(report, "freeze for the image or an install of it, or make an engine bundle")
    with error_report(report):
        loaded = AsLoaded(baseline, outcome.update.elsewhere)
        build = _build(outcome, report, loaded)
        diff = git_diff(loaded, files)
    entries = {f"files/{hash_bytes(file.data)}": file.data for file in files.values() if file}
    return FrozenPlan(build, report, diff, entries)


def _build(outcome: Outcome, report: Report, baseline: Tree) -> FrozenBuild:
    """What the bundle stores of a build: all that its plan depends on, and the result."""
    identity = outcome.selection.identity
    patches = outcome.selection.patches
    plan = outcome.plan
    wheel_files = [source for source in identity.sources.values() if source.endswith("/WHEEL")]
    identifying = {
        path: hash_file(baseline.read(path))
        for path in (version_file(identity.package), *wheel_files)
    }
    projects = {
        "vllm",
        identity.package,
        *(project for patch in patches for project in projects_of(patch)),
    }
    kernels = [glob for globs in prebuilt_globs(patches, plan.results).values() for glob in globs]
    projects |= set(map(package_of, kernels))  # they may be installed outside the target
    arch_is_from_a_file = not identity.sources["arch"].startswith((MACHINE, RECIPE_GPU))
    notes = [UNMATCHED] if outcome.selection.unmatched else []
    return {
        "label": identity.label,
        "rests_on": identifying | plan.rests_on,
        "needs": {name: list(dist_infos(baseline, name).values()) for name in sorted(projects)},
        "removals": [*removal_patterns(patches), *dict.fromkeys(kernels)],
        "machine": None if arch_is_from_a_file else identity.arch,
        "files": {path: _planned(file, baseline.read(path)) for path, file in plan.files.items()},
        "patches_by_file": plan.patches_by_file,
        "preconditions": outcome.update.preconditions,
        "memo": outcome.update.memo,
        # No path of this machine goes into the bundle.
        "report": replace(report, location=None, changed=(), notes=notes).applied().to_json(),
    }


def _planned(file: File | None, old: File | None) -> PlannedFile | None:
    if file is None:
        return None
    keeps_mode = old is not None and old.mode == file.mode
    return {"sha256": hash_bytes(file.data), "mode": None if keeps_mode else file.mode}


def _refuse_lookalikes(builds: list[FrozenBuild]) -> None:
    """Refuses two builds that get other files, but that the bundle could not tell apart."""
    for one, other in combinations(builds, 2):
        shared = one["rests_on"].keys() & other["rests_on"].keys()
        same_files = all(one["rests_on"][path] == other["rests_on"][path] for path in shared)
        projects = one["needs"].keys() & other["needs"].keys()
        same_version = all(one["needs"][name] == other["needs"][name] for name in projects)
        if same_files and same_version and one["files"] != other["files"]:
            raise lookalike_error(one["label"])


def lookalike_error(label: str) -> UsageError:
    """The error for two targets that get different patches, but are one build to a bundle."""
    message = f"two targets look alike from inside ({label}), but get other patches"
    remedy = (
        "make a bundle for each, as with RECIPE:OVERRIDE. Or give them the same patches: move a "
        "role's PATCHKIT_* variable to the recipe's `environment`, or choose with --manifest"
    )
    return UsageError(Problem(message, remedy))


def _head(plan: FrozenPlan) -> Iterator[str]:
    """The comments that tell a reviewer what one build gets, with the whole diff."""
    report = plan.report
    yield ""
    yield f"== {plan.build['label']}"
    if report.target and report.target.image:
        yield f"image     {one_line(report.target.image)}"
    if report.manifest:
        yield f"manifest  {report.manifest}"
    for patch in report.patches:
        yield f"{patch.state:<9} {patch.id}: {one_line(patch.summary)}"
    yield ""
    yield plan.diff.decode(errors="backslashreplace").removesuffix("\n") or "No file changes."
