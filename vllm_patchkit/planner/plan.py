"""Makes a plan: judges each patch in turn, on the tree that the earlier ones have left."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from vllm_patchkit.edits.checks import result_problems
from vllm_patchkit.edits.editor import Editor
from vllm_patchkit.edits.overlay import Overlay, OverlaySource
from vllm_patchkit.edits.rewrite import Rewrite
from vllm_patchkit.model.edit import Edit, Effect
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import EditResult, PatchResult, State
from vllm_patchkit.planner import conditions
from vllm_patchkit.planner.partial_fix import lacking_edits
from vllm_patchkit.planner.survival import PlannedPatch, UndecidedError, undone_patches
from vllm_patchkit.planner.unbuilt import Unbuilt
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, hash_file
from vllm_patchkit.runtime.record import Record, dist_infos
from vllm_patchkit.runtime.trees import Layered, Tree

if TYPE_CHECKING:
    from vllm_patchkit.model.steps import StepFacts
    from vllm_patchkit.planner.linkcheck import LinkFinding


@dataclass(frozen=True)
class Rules:
    """What a plan depends on, besides the tree and the patches.

    `vllm_alone` is true for a wheel, which cannot show what other packages an image has.
    `pinned` has the ids of the patches that the catalog gives to this very build, by commit or
    image. Their overlays need no `base_sha256`.
    """

    vllm_version: str | None
    ignore_fixed: bool = False
    link_check: bool = True
    vllm_alone: bool = False
    unbuilt: Unbuilt | None = None  # set for a revision of a clone
    server: str = "vllm"  # the package that such a wheel holds
    pinned: tuple[str, ...] = ()
    steps: StepFacts | None = None  # without it, every step counts as still to run


@dataclass(frozen=True)
class Plan:
    """The patches' states on the baseline, and the files that then differ from it.

    A patch that patchkit has applied still `applies` here. `rests_on` has the hash of each file
    that was read for the plan.
    """

    results: tuple[PatchResult, ...]
    files: dict[str, File | None]
    patches_by_file: dict[str, list[str]]
    rests_on: dict[str, str | None]

    @property
    def has_conflict(self) -> bool:
        return any(result.state is State.CONFLICT for result in self.results)


PlanMaker = Callable[[Tree, Record, Sequence[Patch], Rules, OverlaySource], Plan]


def make_plan(
    baseline: Tree,
    record: Record,
    patches: Sequence[Patch],
    rules: Rules,
    fetch: OverlaySource,
) -> Plan:
    """The plan for these patches, each of which must come after those that it requires.

    `verify` remembers plans, so a plan must depend on nothing but these arguments.
    """
    planner = _Planner(baseline, record, patches, rules, fetch)
    planner.add_all()
    return with_links_checked(planner.plan(), baseline, patches, rules)


def with_links_checked(plan: Plan, baseline: Tree, patches: Sequence[Patch], rules: Rules) -> Plan:
    """The plan with the link check's findings, unless the rules leave that check out.

    It does not run beside a conflict or an `unknown`, since a missing patch gives false alarms.
    """
    states = {result.state for result in plan.results}
    if not plan.files or not rules.link_check or states & {State.CONFLICT, State.UNKNOWN}:
        return plan
    from vllm_patchkit.planner.linkcheck import link_check

    tree = _RecordingTree(baseline)
    results = {result.id: result for result in plan.results}
    allowed = {patch.id: patch.link_check_allows for patch in patches}
    problems = []
    for finding in link_check(tree, Layered(tree, plan.files), plan.files):
        ids = plan.patches_by_file[finding.cause]
        if waiving := [name for name in ids if finding.is_waived_by(allowed[name])]:
            result = results[waiving[-1]]
            results[result.id] = replace(result, warnings=(*result.warnings, finding.as_warning()))
        elif rules.unbuilt and rules.unbuilt.may_gain_module(finding.absent_module):
            reason = f"uses {finding.absent_module}, which only a build has"
            results[ids[-1]] = replace(results[ids[-1]], state=State.UNKNOWN, reason=reason)
        else:
            problems.append(_link_problem(finding, ids))
    _add_problems(results, problems)
    return replace(plan, results=tuple(results.values()), rests_on=plan.rests_on | tree.hashes)


def _link_problem(finding: LinkFinding, ids: list[str]) -> Problem:
    """The finding as a problem of the last of the patches that change the file to blame."""
    *others, last = ids
    problem = finding.problem.changed(patch=last)
    if not others:
        return problem
    return problem.changed(
        message=f"{problem.message} ({finding.cause} is also changed by {', '.join(others)})",
        remedy=f"{_clash_remedy(others)}; otherwise, {problem.remedy}",
    )


def local_overlay(edit: Overlay) -> bytes:
    """An overlay's bytes if the catalog has them. Otherwise its patch is `unknown`."""
    if edit.payload is None:
        raise UndecidedError("needs a download, which is made only for a selected patch")
    return edit.payload


def in_working_order(patches: Sequence[Patch]) -> list[Patch]:
    """The patches as selected, but with an overlay before the other edits of its file."""
    overlays_by_file: dict[str, set[str]] = {}
    for patch in patches:
        for edit in patch.edits:
            for path in edit.overwrites:
                overlays_by_file.setdefault(path, set()).add(patch.id)
    waits_for = {patch.id: _predecessors(patch, overlays_by_file) for patch in patches}

    pending = list(patches)
    ordered: dict[str, Patch] = {}
    while pending:
        ready = (patch for patch in pending if waits_for[patch.id] <= ordered.keys())
        # If none is ready, the selection's order stands, and `survival` reports what is lost.
        patch = next(ready, pending[0])
        pending.remove(patch)
        ordered[patch.id] = patch
    return list(ordered.values())


def _predecessors(patch: Patch, overlays_by_file: dict[str, set[str]]) -> set[str]:
    """The ids of the patches that it requires, or that overlay a file that it edits."""
    ids = set(patch.requires)
    for edit in patch.edits:
        if not edit.overwrites:
            for path in edit.files:
                ids |= overlays_by_file.get(path, set())
    return ids - {patch.id}


class _RecordingTree:
    """A tree that notes the hash of each file that is read."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.hashes: dict[str, str | None] = {}

    def read(self, path: str) -> File | None:
        file = self._tree.read(path)
        # An installer rewrites RECORD, so its hash says nothing of the build.
        if path not in self.hashes and ".dist-info/" not in path:
            self.hashes[path] = hash_file(file)
        return file

    def names(self, folder: str) -> list[str]:
        return self._tree.names(folder)


class _Planner:
    """Builds one plan. `tree` is the baseline with the patches that were added so far."""

    def __init__(
        self,
        baseline: Tree,
        record: Record,
        patches: Sequence[Patch],
        rules: Rules,
        fetch: OverlaySource,
    ) -> None:
        self.baseline = _RecordingTree(baseline)
        self.record = record
        self.patches = patches
        self.rules = rules
        self.editor = Editor(self.baseline, record, patches, fetch, rules.pinned)
        self.changes: dict[str, File | None] = {}
        self.tree = Layered(self.baseline, self.changes)
        self.planned_patches: list[PlannedPatch] = []
        self.results: dict[str, PatchResult] = {}

    def add_all(self) -> None:
        """Judges each patch, and then checks them against each other."""
        for patch in in_working_order(self.patches):
            self._add(patch)
        _add_problems(self.results, list(self._declared_conflicts()))
        undone = undone_patches(
            self.planned_patches, self.patches, self.baseline, self.tree, self.editor
        )
        _add_problems(self.results, undone)

    def _add(self, patch: Patch) -> None:
        """Judges the patch, and makes its edits on the tree unless it has a conflict."""
        try:
            if patch.fixed:
                self.planned_patches.append(PlannedPatch(patch))
                result = _uniform_result(patch, State.FIXED, patch.fixed)
            elif self.rules.steps and patch.id in self.rules.steps.unknown:
                raise UndecidedError(self.rules.steps.unknown[patch.id])
            elif patch.has_steps:
                result = self._judge_steps(patch)
            elif self._is_fixed(patch):
                result = self._judge_fixed(patch)
            else:
                self._require_decidable(patch)
                result = self._judge_edits(patch)
        except UndecidedError as error:
            result = _uniform_result(patch, State.UNKNOWN, str(error))
        except ConflictError as error:
            result = _in_conflict(_uniform_result(patch, State.CONFLICT), error.problems)
        self.results[patch.id] = replace(result, variant=patch.variant)
        if self.rules.steps:
            own = [problem for problem in self.rules.steps.problems if problem.patch == patch.id]
            _add_problems(self.results, own)

    def _judge_steps(self, patch: Patch) -> PatchResult:
        """The result of a patch that has steps in place of edits."""
        self._require_decidable(patch)
        problems = conditions.unmet_needs(patch, self.baseline, self.rules.vllm_version)
        if problems := [*problems, *self._failed_requirements(patch)]:
            raise ConflictError(*problems)
        steps = self.rules.steps
        if steps and patch.id not in steps.to_do:
            return _uniform_result(patch, State.APPLIED)
        result = _uniform_result(patch, State.APPLIES)
        if steps and patch.install and self.rules.vllm_alone:
            warning = (
                f"its wheels were read for {steps.platform}. This target shows no other packages, "
                "so what they require of those, and prebuilt kernels, are checked only in the job"
            )
            return replace(result, warnings=(warning,))
        return result

    def plan(self) -> Plan:
        """The plan of the patches that were added, before the link check."""
        files = {p: file for p, file in self.changes.items() if file != self.baseline.read(p)}
        patches_by_file: dict[str, list[str]] = {path: [] for path in files}
        for planned in self.planned_patches:
            for path in planned.changes.keys() & files.keys():
                patches_by_file[path].append(planned.patch.id)
        results = tuple(self.results[patch.id] for patch in self.patches)
        return Plan(results, files, patches_by_file, self.baseline.hashes)

    def _is_fixed(self, patch: Patch) -> bool:
        """Whether the patch's `fixed_when` holds, and --ignore-fixed is not given."""
        if self.rules.ignore_fixed:
            return False
        return conditions.fix_is_there(patch, self.baseline)

    def _judge_fixed(self, patch: Patch) -> PatchResult:
        """The result for a patch whose `fixed_when` holds."""
        lacking = lacking_edits(patch, self.tree, self.editor)
        by_hand = self._manual_change([probe.file for probe in patch.fixed_when])
        if lacking and by_hand:  # someone may have made a part of it, so the rest is made too
            self._require_decidable(patch)
            return self._judge_edits(patch)
        self.planned_patches.append(PlannedPatch(patch))
        if by_hand:
            return _uniform_result(patch, State.APPLIED, by_hand)
        result = _uniform_result(patch, State.FIXED, conditions.describe_fix(patch))
        return _with_lacking_edits(result, lacking)

    def _require_decidable(self, patch: Patch) -> None:
        """Raises UndecidedError if the patch's state depends on something outside the target.

        It raises ConflictError instead if the part within the target is sure to have a conflict.
        """
        for name in patch.requires:
            if self.results[name].state is State.UNKNOWN:
                raise UndecidedError(f"requires {name}, which is unknown")
        if unbuilt := self.rules.unbuilt:
            unbuilt.require_decidable(patch, self.baseline, ignore_fixed=self.rules.ignore_fixed)
        packages, projects = self._out_of_sight(patch)
        if not (packages or projects):
            return
        inside = conditions.apart_from(patch, packages, projects)
        # Probes of `fixed_when` in those packages may match, unless one in sight fails.
        may_be_fixed = (
            inside.fixed_when != patch.fixed_when
            and not self.rules.ignore_fixed
            and not conditions.any_probe_fails(inside, self.baseline)
        )
        if not may_be_fixed:
            if inside.edits == patch.edits and inside.needs == patch.needs:
                return
            _, problems = self._make_edits(inside)
            if problems:
                raise ConflictError(*problems)
        names = ", ".join(sorted(packages | projects))
        if self.rules.steps and not self.rules.vllm_alone:
            scripts = " or ".join(self.rules.steps.setups)
            raise UndecidedError(f"depends on {names}, which only the setup of {scripts} can bring")
        wheel = "a vLLM wheel" if self.rules.server == "vllm" else "this wheel"
        if self.rules.unbuilt:
            wheel = "a clone of vLLM"
        raise UndecidedError(f"depends on {names}, which {wheel} does not hold")

    def _out_of_sight(self, patch: Patch) -> tuple[set[str], set[str]]:
        """The patch's packages and distributions that the job may have, and this tree does not."""
        steps = self.rules.steps
        if not (self.rules.vllm_alone or (steps and steps.setups)):
            return set(), set()
        packages = conditions.packages_of(patch) - {self.rules.server}
        projects = conditions.projects_of(patch) - {self.rules.server}
        if self.rules.vllm_alone:
            packages -= set(steps.brought if steps else ())
        else:  # a module at the top is the patch's own to create
            packages = {p for p in packages if "." not in p and not self.baseline.names(p)}
        return packages, {name for name in projects if not dist_infos(self.baseline, name)}

    def _judge_edits(self, patch: Patch) -> PatchResult:
        """The result of the patch's own edits. They go into the tree unless it has a conflict."""
        planned, problems = self._make_edits(patch)
        effects = [effect for _, effect in planned.effects]
        result = replace(
            _uniform_result(patch, State.APPLIES),
            edits=tuple(self._edit_results(planned)),
            warnings=tuple(warning for effect in effects for warning in effect.warnings),
            left_out=tuple(path for effect in effects for path in effect.left_out),
        )
        if not problems:
            result = replace(result, files=tuple(planned.after))
            if not planned.changes:
                state, reason = self._state_of_present_edits(patch.edits, planned.after)
                result = replace(result, state=state, reason=reason)
        if result.state is not State.FIXED:
            problems += conditions.unmet_needs(patch, self.baseline, self.rules.vllm_version)
            problems += self._failed_requirements(patch)
        if not problems:
            problems += self._repeating_edits(planned)
            problems += map(self._with_earlier_patches, result_problems(planned.effects, self.tree))
        if problems:
            return _in_conflict(result, problems)
        self.changes.update(planned.changes)
        self.planned_patches.append(planned)
        return result

    def _make_edits(self, patch: Patch) -> tuple[PlannedPatch, list[Problem]]:
        """Tries the edits on a draft. Returns those that fit, and the others' problems."""
        changes: dict[str, File | None] = {}
        draft = Layered(self.tree, changes)
        effects = []
        problems = []
        for edit in patch.edits:
            try:
                effect = self.editor.effect(edit, draft)
            except ConflictError as error:
                problems += [
                    self._with_earlier_patches(problem, edit) for problem in error.problems
                ]
            else:
                effects.append((edit, effect))
                changes.update(effect.changes)
        before = {path: self.tree.read(path) for path in changes}
        after = {path: draft.read(path) for _, effect in effects for path in effect.paths}
        return PlannedPatch(patch, effects, changes, before, after), problems

    def _with_earlier_patches(self, problem: Problem, edit: Edit | None = None) -> Problem:
        """The problem, also naming the earlier patches that have changed its file."""
        earlier = [
            planned.patch.id for planned in self.planned_patches if problem.file in planned.changes
        ]
        if not earlier:
            return problem
        message = f"{problem.message} (in the file as {', '.join(earlier)} left it)"
        if edit is None or self._effect_on_baseline(edit) is None:
            return problem.changed(message=message)
        return problem.changed(message=message, remedy=_clash_remedy(earlier))

    def _effect_on_baseline(self, edit: Edit) -> Effect | None:
        """What the edit would do if it were the only one; None if it would have a conflict."""
        try:
            return self.editor.effect(edit, self.baseline)
        except ConflictError:
            return None

    def _edit_results(self, planned: PlannedPatch) -> Iterator[EditResult]:
        """The state of each of the patch's edits. One that is not in `planned` has a conflict."""
        effects = {id(edit): effect for edit, effect in planned.effects}
        for edit in planned.patch.edits:
            effect = effects.get(id(edit))
            if effect is None:
                yield EditResult(edit.kind, State.CONFLICT, edit.files)
            elif effect.changes:
                yield EditResult(edit.kind, State.APPLIES, effect.paths)
            else:
                state, _ = self._state_of_present_edits([edit], effect.paths, planned.changes)
                yield EditResult(edit.kind, state, effect.paths)

    def _state_of_present_edits(
        self, edits: Sequence[Edit], paths: Collection[str], drafted: Collection[str] = ()
    ) -> tuple[State, str]:
        """The state and the reason for edits whose results are in these files already.

        `drafted` are the files that the patch's own other edits change.
        """
        if any(path in self.changes or path in drafted for path in paths):
            effects = (self._effect_on_baseline(edit) for edit in edits)
            if any(effect is None or effect.changes for effect in effects):
                return State.APPLIES, "an earlier patch makes the same change"
        if reason := self._manual_change(paths):
            return State.APPLIED, reason
        if self.rules.unbuilt:
            return State.FIXED, "the revision has this very change"
        if all(self.record.covers(path) for path in paths):
            return State.FIXED, "the installed release has this very change"
        return State.APPLIED, "already there, and no RECORD says who put it in"

    def _manual_change(self, paths: Collection[str]) -> str | None:
        """A reason that names the first of these files that a person has changed, if any."""
        for path in paths:
            if self.record.shows_change(path, self.baseline.read(path)):
                return f"already there, perhaps put in by hand: {path} differs from RECORD"
        return None

    def _failed_requirements(self, patch: Patch) -> Iterator[Problem]:
        for name in patch.requires:
            if self.results[name].state is State.CONFLICT:
                yield Problem(f"requires {name}, which has a conflict", f"fix {name} first")

    def _repeating_edits(self, planned: PlannedPatch) -> Iterator[Problem]:
        """A problem for each rewrite that a later edit of its patch makes apply again."""
        for number, (edit, _) in enumerate(planned.effects[:-1], start=1):
            if not isinstance(edit, Rewrite):
                continue
            file = planned.changes.get(edit.file)
            if file and edit.is_present(file, self.editor.context_of(edit)) is False:
                yield Problem(
                    f"[[edit]] {number} would apply a second time, after the patch's other edits",
                    "merge the edits that touch the same code",
                    file=edit.file,
                )

    def _declared_conflicts(self) -> Iterator[Problem]:
        """A problem for each `conflicts` entry between two patches that are not `fixed`."""
        active = [p for p in self.patches if self.results[p.id].state is not State.FIXED]
        remedy = "leave one of the two out with --without"
        for name, other in conditions.declared_conflicts(active):
            yield Problem(f"conflicts with {other}, also selected", remedy, patch=name)


def _add_problems(results: dict[str, PatchResult], problems: Iterable[Problem]) -> None:
    """Adds each problem to the result of the patch that it names."""
    for problem in problems:
        assert problem.patch
        results[problem.patch] = _in_conflict(results[problem.patch], [problem])


def _uniform_result(patch: Patch, state: State, reason: str | None = None) -> PatchResult:
    """The result of a patch whose edits all have its own state, with the files that they name."""
    edits = tuple(EditResult(edit.kind, state, edit.files) for edit in patch.edits)
    files = tuple(patch.files)
    return PatchResult(patch.id, state, patch.summary, reason=reason, files=files, edits=edits)


def _with_lacking_edits(result: PatchResult, numbers: list[int]) -> PatchResult:
    """The result of a `fixed` patch, with a warning for each of these edits that upstream lacks."""
    if not numbers:
        return result
    reason = f"{result.reason}, but upstream lacks [[edit]] {' and '.join(map(str, numbers))}"
    edits = list(result.edits)
    warnings = []
    for number in numbers:
        edit = replace(edits[number - 1], state=State.APPLIES)
        edits[number - 1] = edit
        place = f" in {', '.join(edit.files)}" if edit.files else ""
        warnings.append(
            f"upstream lacks its [[edit]] {number} ({edit.kind}{place}), which is not made, since "
            "`fixed_when` names only the part that upstream has. Add an entry for that edit, or "
            "for the code that makes it needless"
        )
    return replace(result, reason=reason, edits=tuple(edits), warnings=tuple(warnings))


def _clash_remedy(earlier: list[str]) -> str:
    """The remedy for a patch that fails on the code as these earlier ones have left it."""
    flags = " or ".join(f"--without {name}" for name in earlier)
    return f"if the patches make the same change or clash, leave one out, as with {flags}"


def _in_conflict(result: PatchResult, problems: Iterable[Problem]) -> PatchResult:
    """The result as a conflict, with these problems added to its own."""
    added = tuple(problem.changed(patch=result.id) for problem in problems)
    return replace(result, state=State.CONFLICT, reason=None, problems=result.problems + added)
