"""Judges each patch in turn, on the tree that the earlier ones have left."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from vllm_patchkit.edits.naming import named_files
from vllm_patchkit.model.patches import Patch, Rewrite
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.planner import provenance
from vllm_patchkit.planner.conditions import all_probes_match, fix_is_there, unmet_needs
from vllm_patchkit.planner.effects import Editor, OverlaySource, UndecidedError
from vllm_patchkit.planner.order import all_required, in_working_order
from vllm_patchkit.planner.reach import packages_of, projects_of, within_vllm
from vllm_patchkit.planner.survival import Step, Survival
from vllm_patchkit.planner.witnessed import Witnessed
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Layered, Tree


@dataclass(frozen=True)
class Rules:
    vllm_version: str | None
    ignore_fixed: bool = False
    link_check: bool = True
    # A wheel holds no other package. Not in the memo's key: no plan that it affects is written.
    vllm_alone: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class Plan:
    """States are those of the baseline: a patch that patchkit has put in still `applies` here."""

    results: tuple[PatchResult, ...]
    files: dict[str, File | None]
    patches_by_file: dict[str, list[str]]
    rests_on: dict[str, str | None]

    @property
    def has_conflict(self) -> bool:
        return any(result.state is State.CONFLICT for result in self.results)


def make_plan(
    baseline: Tree, record: Record, patches: Sequence[Patch], rules: Rules, fetch: OverlaySource
) -> Plan:
    """`patches` must come after those that they require."""
    planner = _Planner(Witnessed(baseline), record, patches, rules, fetch)
    for patch in in_working_order(patches):
        planner.judge(patch)
    planner.check_together()
    plan = planner.plan()
    # Where the tree lacks a patch, the check's findings would be false alarms.
    whole = not any(result.state in (State.CONFLICT, State.UNKNOWN) for result in plan.results)
    if rules.link_check and plan.files and whole:
        return _link_checked(plan, planner.baseline)
    return plan


def _link_checked(plan: Plan, baseline: Tree) -> Plan:
    from vllm_patchkit.planner.linkcheck import link_check

    results = {result.id: result for result in plan.results}
    for problem, cause in link_check(baseline, Layered(baseline, plan.files), plan.files):
        *others, last = plan.patches_by_file[cause]
        shared = f" ({cause} is also changed by {', '.join(others)})" if others else ""
        message = problem.message + shared
        results[last] = _in_conflict(results[last], [problem.changed(message=message)])
    return replace(plan, results=tuple(results.values()))


def _untried(patch: Patch) -> PatchResult:
    files = tuple(dict.fromkeys(path for edit in patch.edits for path in named_files(edit)))
    return PatchResult(patch.id, State.APPLIES, patch.summary, files=files)


def _in_conflict(result: PatchResult, problems: Iterable[Problem]) -> PatchResult:
    owned = (*result.problems, *(problem.changed(patch=result.id) for problem in problems))
    return replace(result, state=State.CONFLICT, reason=None, problems=owned)


class _Planner:
    def __init__(
        self,
        baseline: Witnessed,
        record: Record,
        patches: Sequence[Patch],
        rules: Rules,
        fetch: OverlaySource,
    ) -> None:
        self.baseline, self.record, self.patches, self.rules = baseline, record, patches, rules
        self.editor = Editor(baseline, record, patches, fetch)
        self.files: dict[str, File | None] = {}
        self.tree = Layered(baseline, self.files)
        self.steps: list[Step] = []
        self.results: dict[str, PatchResult] = {}

    def judge(self, patch: Patch) -> None:
        self.results[patch.id] = _untried(patch)
        try:
            if not self.rules.ignore_fixed and fix_is_there(patch, self.baseline):
                self._judge_fixed(patch)
            else:
                self._refuse_to_guess(patch)
                self._judge_edits(patch)
        except UndecidedError as error:
            self._set(patch, State.UNKNOWN, str(error))
        except ConflictError as error:
            self._blame(patch.id, error.problems)

    def check_together(self) -> None:
        problems = [
            *self._declared_conflicts(),
            *Survival(self.steps, self.tree, self.editor, all_required(self.patches)).problems(),
        ]
        for problem in problems:
            self._blame(problem.patch or "", [problem])

    def plan(self) -> Plan:
        files = {path: f for path, f in self.files.items() if f != self.baseline.read(path)}
        by_file: dict[str, list[str]] = {path: [] for path in files}
        for step in self.steps:
            for path in step.changes.keys() & files.keys():
                by_file[path].append(step.patch.id)
        results = tuple(self.results[patch.id] for patch in self.patches)
        return Plan(results, files, by_file, self.baseline.hashes)

    def _judge_fixed(self, patch: Patch) -> None:
        self.steps.append(Step(patch))
        self._set(patch, *provenance.of_fix(patch, self.baseline, self.record))

    def _refuse_to_guess(self, patch: Patch) -> None:
        """Where the answer lies outside the target, only a conflict within it is certain."""
        for name in patch.requires:
            if self.results[name].state is State.UNKNOWN:
                raise UndecidedError(f"requires {name}, which is unknown")
        if not self.rules.vllm_alone or (own := within_vllm(patch)) == patch:
            return
        probes_outside = own.fixed_when != patch.fixed_when and not self.rules.ignore_fixed
        if not (probes_outside and all_probes_match(own, self.baseline)):
            if (own.edits, own.needs) == (patch.edits, patch.needs):
                return
            if problems := self._make_edits(own)[1]:
                raise ConflictError(*problems)
        self.results[patch.id] = _untried(patch)
        others = ", ".join(sorted((packages_of(patch) | projects_of(patch)) - {"vllm"}))
        raise UndecidedError(f"depends on {others}, which a vLLM wheel does not hold")

    def _judge_edits(self, patch: Patch) -> None:
        step, problems = self._make_edits(patch)
        if problems or step.changes or not self._judge_present(step):
            problems += unmet_needs(patch, self.baseline, self.rules.vllm_version)
            problems += self._failed_requirements(patch)
        if problems := problems or list(self._unsettled(step)):
            raise ConflictError(*problems)
        self.files.update(step.changes)
        self.steps.append(step)

    def _make_edits(self, patch: Patch) -> tuple[Step, list[Problem]]:
        step = Step(patch)
        draft = Layered(self.tree, step.changes)
        problems: list[Problem] = []
        for edit in patch.edits:
            try:
                effect = self.editor.effect(edit, draft)
            except ConflictError as error:
                problems += map(self._naming_earlier_patches, error.problems)
            else:
                step.effects.append((edit, effect))
                step.changes.update(effect.changes)
        effects = [effect for _, effect in step.effects]
        step.found = {path: self.tree.read(path) for path in step.changes}
        step.left = {path: draft.read(path) for effect in effects for path in effect.paths}
        warnings = tuple(warning for effect in effects for warning in effect.warnings)
        files = self.results[patch.id].files if problems else tuple(step.left)
        left_out = tuple(path for effect in effects for path in effect.left_out)
        self.results[patch.id] = replace(
            self.results[patch.id], files=files, warnings=warnings, left_out=left_out
        )
        return step, problems

    def _unsettled(self, step: Step) -> Iterator[Problem]:
        """An edit whose result a later edit of its patch has spoilt would be made twice."""
        for number, (edit, _) in enumerate(step.effects[:-1], start=1):
            file = step.changes.get(edit.file) if isinstance(edit, Rewrite) else None
            if isinstance(edit, Rewrite) and file and self.editor.standing(edit, file) is False:
                message = (
                    f"[[edit]] {number} would apply a second time, after the patch's other edits"
                )
                yield Problem(message, "merge the edits that touch the same code", file=edit.file)

    def _naming_earlier_patches(self, problem: Problem) -> Problem:
        earlier = ", ".join(step.patch.id for step in self.steps if problem.file in step.changes)
        message = f"{problem.message} (in the file as {earlier} left it)"
        return problem.changed(message=message) if earlier else problem

    def _judge_present(self, step: Step) -> bool:
        """Says who put the patch's result there. Returns whether that was upstream."""
        if self._holds_on_baseline(step):
            self._set(step.patch, *provenance.of_result(step.left, self.baseline, self.record))
        else:
            self._set(step.patch, State.APPLIES, "an earlier patch makes the same change")
        return self.results[step.patch.id].state is State.FIXED

    def _holds_on_baseline(self, step: Step) -> bool:
        if self.files.keys().isdisjoint(step.left):
            return True
        try:
            return not any(self.editor.effect(e, self.baseline).changes for e in step.patch.edits)
        except ConflictError:
            return False

    def _failed_requirements(self, patch: Patch) -> Iterator[Problem]:
        for name in patch.requires:
            if self.results[name].state is State.CONFLICT:
                yield Problem(f"requires {name}, which has a conflict", f"mend {name} first")

    def _declared_conflicts(self) -> Iterator[Problem]:
        active = {name for name, result in self.results.items() if result.state is not State.FIXED}
        remedy = "leave one of the two out with --without"
        for patch in self.patches:
            for other in patch.conflicts if patch.id in active else ():
                if other in active:
                    yield Problem(f"conflicts with {other}, also selected", remedy, patch=patch.id)

    def _set(self, patch: Patch, state: State, reason: str) -> None:
        self.results[patch.id] = replace(self.results[patch.id], state=state, reason=reason)

    def _blame(self, patch_id: str, problems: Iterable[Problem]) -> None:
        self.results[patch_id] = _in_conflict(self.results[patch_id], problems)
