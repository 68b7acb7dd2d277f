"""`report`: the disclosure that reviewers ask for before they accept a patched image."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, StrPath, silent
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.operations import markdown
from vllm_patchkit.operations.planning import (
    Outcome,
    Request,
    catalog_for,
    error_report,
    plan_or_refuse,
    refuse,
)
from vllm_patchkit.operations.setup_script import SetupScript, read_setup_script, refuse_unused_name
from vllm_patchkit.operations.sources import (
    FrontendOnly,
    sources_of,
    with_recipes_catalogs,
    work_on,
)
from vllm_patchkit.planner.plan import in_working_order, make_plan
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.locate import names_of
from vllm_patchkit.runtime.step_text import changes_in_words, step_state
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Layered

_STATE_TEXTS = {
    State.APPLIES: "applied before vLLM starts",
    State.APPLIED: "already in the image, and not part of the vLLM that it shipped",
    State.FIXED: "not applied: this build has the fix",
    State.CONFLICT: "not applied: it does not fit this build",
    State.UNKNOWN: "applied before vLLM starts, but not checked on this target",
}
_STATE_TEXTS_WITHOUT_A_BUNDLE = _STATE_TEXTS | {
    State.APPLIES: "would be applied by `vllm-patchkit submit`; the recipe alone does not do that",
    State.UNKNOWN: "would be applied by `vllm-patchkit submit`, but is not checked on this target",
}
_NOT_STATED = "*not stated*"


def disclose(
    target: StrPath,
    options: Options = DEFAULT_OPTIONS,
    *,
    setup_script: str | None = None,
    strict: bool = False,
    progress: Progress = silent,
) -> Report:
    """The report on a target, with the disclosure in its `markdown`. A conflict is raised.

    For a recipe it is the report on the first image, and the disclosure covers them all. With
    `strict`, a patch that is applied must say why, link upstream, and say when it can go.
    """
    refuse_unused_name(setup_script, [target])
    sources = sources_of(os.fspath(target))
    options = with_recipes_catalogs(options, sources)
    catalog = catalog_for(options)
    reports = []
    for source in sources:
        with error_report(Report()):
            script = read_setup_script(source, setup_script, catalog, options)
        work = partial(_report_with_disclosure, script, strict)
        found = work_on(source, catalog, script.options, progress, work, script.notes)
        if not isinstance(found, FrontendOnly):
            reports.append(found)
        elif problems := script.mismatches_without_vllm(found.python):
            raise ConflictError(*problems)
    text = "\n".join(report.markdown or "" for report in reports)
    return replace(reports[0], markdown=text)


def _report_with_disclosure(
    script: SetupScript, strict: bool, request: Request, baseline: Baseline
) -> Report:
    """The report on the script's source. Raises if the job would not get those patches."""
    request = script.with_image(request)
    patches = request.catalog.patches
    outcome = plan_or_refuse(request, baseline)
    refuse(outcome.report, [*script.problems, *script.mismatches(request, outcome, baseline)])
    if strict:
        refuse(outcome.report, list(_missing_keys(outcome.report, patches)))
    diffs = dict(_diffs(request, outcome))
    text = _disclosure(outcome.report, patches, diffs, script)
    return replace(outcome.report, markdown=text)


def _missing_keys(report: Report, patches: Mapping[str, Patch]) -> Iterator[Problem]:
    """A problem for each patch that is applied, but lacks `why`, `upstream` or `removal`."""
    for result in report.patches:
        patch = patches[result.id]
        missing = [key for key in ("why", "upstream", "removal") if not getattr(patch, key)]
        if missing and result.state is not State.FIXED:
            message = f"does not state {', '.join(missing)}"
            yield Problem(message, "add those keys", patch=patch.id, file=patch.origin)


def _diffs(request: Request, outcome: Outcome) -> Iterator[tuple[str, bytes]]:
    """What each patch changes, on the files as the patches before it leave them."""
    identity = outcome.selection.identity
    patches = in_working_order(outcome.selection.patches)
    rules = replace(outcome.loaded.with_steps(request.rules(identity)), link_check=False)
    tree, record = outcome.loaded.tree, outcome.loaded.record

    def tree_with(applied: Sequence[Patch]) -> Layered:
        return Layered(tree, make_plan(tree, record, applied, rules, request.fetch).files)

    for number, patch in enumerate(patches):
        paths = [path for path, ids in outcome.plan.patches_by_file.items() if patch.id in ids]
        sharing = {name for path in paths for name in outcome.plan.patches_by_file[path]}
        if sharing <= {patch.id}:  # no other patch changes these files
            yield patch.id, git_diff(tree, {path: outcome.plan.files[path] for path in paths})
            continue
        before, after = tree_with(patches[:number]), tree_with(patches[: number + 1])
        yield patch.id, git_diff(before, {path: after.read(path) for path in paths})


def _disclosure(
    report: Report, patches: Mapping[str, Patch], diffs: Mapping[str, bytes], script: SetupScript
) -> str:
    """The disclosure for one target, in Markdown."""
    server = names_of([report.target.package if report.target else "vllm"])
    lines = [f"# Patches to {server}", "", *markdown.table(list(_facts(report)))]
    if report.notes:
        lines += ["", *(f"- {markdown.text(note)}" for note in report.notes)]
    applied = [result for result in report.patches if result.state is not State.FIXED]
    if not applied and script.may_edit:
        lines += ["", f"No patch is applied, but the job's own script may change {server}."]
    elif not applied and not report.steps:
        lines += ["", f"No patch is applied: {server} runs as the image shipped it."]
    states = _STATE_TEXTS_WITHOUT_A_BUNDLE if script.needs_submit else _STATE_TEXTS
    for result in report.patches:
        lines += ["", f"## {markdown.text(result.id)}", ""]
        lines += _section(result, patches[result.id], states)
        lines += _step_lines(report, patches[result.id])
        if diffs.get(result.id):
            lines += ["", *markdown.folded("The diff", diffs[result.id], "diff")]
    lines += _script_change_lines(report)
    return "\n".join(lines) + "\n"


def _step_lines(report: Report, patch: Patch) -> Iterator[str]:
    """The steps that are run for a patch, with the whole text of its script."""
    steps = [step for step in report.steps if step["patch"] == patch.id]
    if not steps:
        return
    yield "- **Steps,** which run before all edits and are not undone:"
    for step in steps:
        line = f"  - {step['kind']} {markdown.code(step['name'])}"
        if step["sha256"]:
            line += f", sha256 {markdown.code(step['sha256'])}"
        yield f"{line}: {step_state(step)}"
    if patch.setup:
        yield ""
        yield from markdown.folded("The setup script, which was not simulated", patch.setup.text)


def _script_change_lines(report: Report) -> Iterator[str]:
    """What scripts were measured to have changed in the target already."""
    if changes := report.script_changes and changes_in_words(report.script_changes):
        yield from ("", "## Changed by scripts", "")
        yield from (f"- {markdown.code(change)}" for change in changes)


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    """The rows of the table about the target."""
    yield "target", markdown.code(report.location or "")
    for name in ("image", "version", "commit", "arch"):
        value = getattr(report.target, name)
        yield name, markdown.code(value) if value else "not known"
    yield "manifest", markdown.code(report.manifest) if report.manifest else "none"


def _section(result: PatchResult, patch: Patch, states: Mapping[State, str]) -> Iterator[str]:
    """The list of facts about one patch."""
    state = states[result.state]
    if patch.has_steps and result.state is State.APPLIED:
        state = "the image has what its steps bring, so they do not run"
    if result.reason:
        state += f" ({markdown.text(result.reason)})"
    yield f"- **What:** {markdown.text(patch.summary)}"
    yield f"- **State:** {state}"
    if len({edit.state for edit in result.edits}) > 1:
        for number, edit in enumerate(result.edits, start=1):
            text = states[edit.state]
            if result.is_fixed_in_part and edit.state is State.APPLIES:
                text = "not applied, although this build lacks it"
            yield f"  - edit {number}: {text}"
    if result.variant:
        yield f"- **Variant:** {markdown.code(result.variant)}"
    yield f"- **Why:** {markdown.text(patch.why or '') or _NOT_STATED}"
    yield f"- **Upstream:** {', '.join(map(markdown.link, patch.upstream)) or _NOT_STATED}"
    yield f"- **Removal:** {markdown.text(patch.removal or '') or _NOT_STATED}"
    if not patch.has_steps:
        yield "- **Files:**"
    for path in result.files:
        yield f"  - {markdown.code(path)}"
