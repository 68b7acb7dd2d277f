"""The frozen form: plans for known builds, made now, and the writer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options, Progress
from vllm_patchkit.model.results import Report, State
from vllm_patchkit.operations.bundle.contents import Contents
from vllm_patchkit.operations.bundle.script import PACKAGE, own_sources
from vllm_patchkit.operations.opening import opened
from vllm_patchkit.operations.reporting import reporting
from vllm_patchkit.operations.run import Run
from vllm_patchkit.planner import Plan
from vllm_patchkit.planner.memo import removal_patterns
from vllm_patchkit.planner.reach import projects_of
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import File, digest, digest_of
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.text import one_line
from vllm_patchkit.targets.identity import MACHINE, VERSION_FILE


@dataclass
class _Frozen:
    build: dict[str, Any]
    report: Report
    diff: bytes
    blobs: dict[str, bytes] = field(default_factory=dict)


def frozen_contents(
    targets: Sequence[str], catalog: Catalog, options: Options, progress: Progress
) -> Contents:
    frozen = [_freeze(name, catalog, options, progress) for name in targets]
    _refuse_lookalikes([each.build for each in frozen])
    return Contents(
        head=[line for each in frozen for line in _head(each)],
        settings={"builds": [each.build for each in frozen]},
        code={"vllm_patchkit/__init__.py": b"", **own_sources((PACKAGE / "runtime").rglob("*.py"))},
        packed={f"files/{name}": data for each in frozen for name, data in each.blobs.items()},
        reports=[each.report for each in frozen],
    )


def _freeze(name: str, catalog: Catalog, options: Options, progress: Progress) -> _Frozen:
    with reporting() as report, opened(name, catalog, options, report, progress) as (run, baseline):
        memo = run.plan_or_refuse(baseline).memo
        plan = run.planned or Plan((), {}, {}, {})
        _refuse_unknown(plan)
        report.patches, report.changed, report.removed = plan.results, tuple(sorted(plan.files)), ()
        build = {
            **_conditions(run, baseline, plan),
            **_result(report, baseline, plan),
            "memo": memo,
        }
        blobs = {digest(file.data): file.data for file in plan.files.values() if file}
        return _Frozen(build, report, git_diff(baseline, plan.files), blobs)


def _refuse_unknown(plan: Plan) -> None:
    remedy = "freeze for the image or an install of it, or make an engine bundle"
    unknown = [result for result in plan.results if result.state is State.UNKNOWN]
    if unknown:
        raise ConflictError(
            *(Problem(each.reason or "", remedy, patch=each.id) for each in unknown)
        )


def _conditions(run: Run, baseline: Baseline, plan: Plan) -> dict[str, Any]:
    """All that the choice of patches and their result depend on."""
    identity = run.identify(baseline)
    patches = run.selection.patches if run.selection else ()
    witnesses = [VERSION_FILE, *(s for s in identity.sources.values() if s.endswith("/WHEEL"))]
    projects = sorted({"vllm"}.union(*map(projects_of, patches)))
    return {
        "rests_on": {**{p: digest_of(baseline.read(p)) for p in witnesses}, **plan.rests_on},
        "needs": {name: list(dist_infos(baseline, name).values()) for name in projects},
        "removals": removal_patterns(patches),
        "machine": identity.arch if identity.sources["arch"] == MACHINE else None,
    }


def _result(report: Report, baseline: Baseline, plan: Plan) -> dict[str, Any]:
    # No path of this machine goes into the bundle.
    document = replace(report, location=None, changed=(), notes=[]).applied().to_json()
    return {
        "label": _label(report.target),
        "report": document,
        "files": {path: _planned(file, baseline.read(path)) for path, file in plan.files.items()},
        "patches_by_file": plan.patches_by_file,
    }


def _planned(file: File | None, old: File | None) -> dict[str, Any] | None:
    if file is None:
        return None
    keeps_mode = old is not None and old.mode == file.mode
    return {"sha256": digest(file.data), "mode": None if keeps_mode else file.mode}


def _label(identity: Identity | None) -> str:
    version, commit, arch = (getattr(identity, key) for key in ("version", "commit", "arch"))
    return f"vLLM {version or 'of unknown version'}, commit {commit or 'unknown'}, {arch}"


def _refuse_lookalikes(builds: list[dict[str, Any]]) -> None:
    for one, other in combinations(builds, 2):
        shared = one["rests_on"].keys() & other["rests_on"].keys()
        alike = all(one["rests_on"][path] == other["rests_on"][path] for path in shared)
        if (
            alike
            and one["needs"]["vllm"] == other["needs"]["vllm"]
            and one["files"] != other["files"]
        ):
            message = f"two targets look alike from inside ({one['label']}), but get other patches"
            raise UsageError(Problem(message, "make a bundle for each"))


def _head(frozen: _Frozen) -> Iterator[str]:
    report = frozen.report
    yield ""
    yield f"== {frozen.build['label']}"
    if report.target and report.target.image:
        yield f"image     {one_line(report.target.image)}"
    if report.manifest:
        yield f"manifest  {report.manifest}"
    yield from (f"{p.state:<9} {p.id}: {one_line(p.summary)}" for p in report.patches)
    yield ""
    yield frozen.diff.decode(errors="backslashreplace").removesuffix("\n") or "No file changes."
