"""`new`: from a source to a proven patch in the user's catalog."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vllm_patchkit.catalog import load_catalog, overlays
from vllm_patchkit.catalog.table import FORMAT
from vllm_patchkit.catalog.writing import catalog_so_far, destination, to_toml
from vllm_patchkit.model.options import Options, Progress, StrPath, silent
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.new.change import Change, listed
from vllm_patchkit.operations.new.drafting import Draft, draft
from vllm_patchkit.operations.planning import error_report, open_request
from vllm_patchkit.planner.plan import Plan, Rules, make_plan
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.file_io import save
from vllm_patchkit.runtime.files import File, digest_of
from vllm_patchkit.runtime.locate import locate
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Directory

_TO_FILL_IN = """
# For `report` and `explain`, say more here:
# why = "What fails without this patch."
# removal = "When it can go."
# symptoms = ["Text that the bug puts in a log"]
"""


def new_patch(
    patch_id: str,
    options: Options,
    *,
    from_diff: StrPath | None = None,
    from_pr: int | str | None = None,
    from_edits: bool = False,
    from_script: StrPath | None = None,
    base: StrPath | None = None,
    packages: Sequence[str] = (),
    exclude: Sequence[str] = (),
    summary: str | None = None,
    progress: Progress = silent,
) -> Report:
    """Saves a patch in the last of `options.catalogs`. `from_script` runs the user's code."""
    with error_report(Report()):
        if [from_diff, from_pr, from_edits or None, from_script].count(None) != 3:
            remedy = "give one of --from-diff, --from-pr, --from-edits and --from-script"
            raise UsageError(Problem("a new patch needs exactly one source", remedy))
        folder, catalog = destination(options, "patches", patch_id), catalog_so_far(options)
        name = os.fspath(options.target or locate(None))
        with open_request(name, catalog, options, progress) as (run, tree):
            identity, wanted = run.identify(tree), ["vllm", *packages]
            report = replace(run.report(), target=identity)
            if from_edits:
                from vllm_patchkit.operations.new.from_edits import from_edits as edited

                change = edited(tree, identity, wanted, os.fspath(base) if base else None, progress)
            elif from_script is not None:
                from vllm_patchkit.operations.new.rehearsal import from_script as rehearsed

                root = tree.root if isinstance(tree, Directory) else None
                change = rehearsed(Path(from_script), Baseline(tree), wanted, root)
            else:
                change = _from_text(from_diff, from_pr, exclude, Baseline(tree))
            change.summary = (summary or "").strip() or change.summary
            with error_report(report):
                _save_proven(folder, change, run.rules(identity), report)
        if patch_id in catalog.patches:
            report.notes.append(f"it replaces {catalog.patches[patch_id].origin}")
        return report


def _from_text(
    diff: StrPath | None, pull_request: int | str | None, exclude: Sequence[str], baseline: Baseline
) -> Change:
    if diff is not None:
        from vllm_patchkit.operations.new.from_diff import from_diff, read_diff

        return from_diff(read_diff(os.fspath(diff), exclude), baseline)
    from vllm_patchkit.operations.new.from_pr import from_pr

    return from_pr(str(pull_request), exclude, baseline)


def _save_proven(folder: Path, change: Change, rules: Rules, report: Report) -> None:
    """The proof reads the patch back from disk, as `apply` will."""
    drafted = draft(change)
    with tempfile.TemporaryDirectory(prefix="vllm-patchkit-") as scratch:
        trial = Path(scratch, "patches", folder.name)
        _write(trial, change, drafted)
        [patch] = load_catalog([scratch], builtin=False).patches.values()
    plan = _planned(patch, change, replace(rules, link_check=False))
    report.patches = plan.results
    _refuse_unless_same(plan, change, report)
    report.patches = (replace(plan.results[0], warnings=_link_warnings(patch, change, rules)),)
    partial = folder.with_name(f".{folder.name}.{os.urandom(6).hex()}")
    try:
        _write(partial, change, drafted)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    report.changed, report.saved = tuple(sorted(plan.files)), str(folder / "patch.toml")
    for kind in dict.fromkeys(drafted.kinds.values()):
        report.notes.append(
            f"as {kind}: {listed([p for p, k in drafted.kinds.items() if k == kind])}"
        )
    report.notes += change.notes


def _planned(patch: Patch, change: Change, rules: Rules) -> Plan:
    return make_plan(change.before, Record(change.before), [patch], rules, overlays.content)


def _link_warnings(patch: Patch, change: Change, rules: Rules) -> tuple[str, ...]:
    """No reason to lose the work: the patch may be meant to follow another, and `apply` stops."""
    problems = _planned(patch, change, rules).results[0].problems if rules.link_check else ()
    return tuple(
        f"alone, it fails the link check: {p.file}:{p.line}: {p.message}" for p in problems
    )


def _write(folder: Path, change: Change, drafted: Draft) -> None:
    head = to_toml(
        {"format": FORMAT, "summary": change.summary, "upstream": change.upstream or None}
    )
    text = f"{head}{_TO_FILL_IN}\n{to_toml({'edit': drafted.edits})}"
    for name, data in {**drafted.beside, "patch.toml": text.encode()}.items():
        save(folder / name, data)


def _refuse_unless_same(plan: Plan, change: Change, report: Report) -> None:
    if report.conflicts:
        with error_report(report):
            raise ConflictError(*report.conflicts)
    made, meant = ({p: _essence(f) for p, f in each.items()} for each in (plan.files, change.files))
    if wrong := sorted({path for path, _ in made.items() ^ meant.items()}):
        message = f"no patch was found that gives the same result for {listed(wrong)}"
        raise ConflictError(Problem(message, "write this patch by hand"))


def _essence(file: File | None) -> tuple[str | None, bool]:
    """A patch carries bytes and the execute bit."""
    return digest_of(file), bool(file and file.mode & 0o100)
