"""Plans the patches for a target, and makes the report. Every command shares this.

A `Request` says what to plan and for which target. `plan` turns it into an `Outcome`, whose
`report` the command returns. An error carries the report as far as it was known.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

from vllm_patchkit import __version__
from vllm_patchkit.catalog import Catalog, load_catalog, overlays
from vllm_patchkit.edits.overlay import OverlaySource
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.planner import memo, prebuilt, without
from vllm_patchkit.planner.conditions import other_paths_of, preconditions_of, projects_of
from vllm_patchkit.planner.plan import Plan, PlanMaker, Rules, local_overlay, make_plan
from vllm_patchkit.planner.selection import (
    Selection,
    StoredSelection,
    check_options,
    for_build,
    identity_to_patch,
    pinned_patches,
    select,
    select_submitted,
    servers_for,
    with_required,
)
from vllm_patchkit.planner.unbuilt import Unbuilt
from vllm_patchkit.runtime.errors import (
    ConflictError,
    PatchkitError,
    Problem,
    as_patchkit_error,
)
from vllm_patchkit.runtime.files import STEP_LOG, hash_bytes, hash_file, package_of
from vllm_patchkit.runtime.images import without_login
from vllm_patchkit.runtime.locate import likely_pythons, locate
from vllm_patchkit.runtime.provenance import check_provenance
from vllm_patchkit.runtime.pythons import Python
from vllm_patchkit.runtime.receipts import UNMATCHED
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.store.baseline import Baseline, Update
from vllm_patchkit.runtime.trees import Directory, Tree
from vllm_patchkit.runtime.variables import variable_for
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.identity import (
    Fact,
    Install,
    identify,
    this_container,
)

if TYPE_CHECKING:
    from vllm_patchkit.model.steps import DynamoInstall, Platform, WantedWheel
    from vllm_patchkit.operations.steps.planning import PlannedSteps
    from vllm_patchkit.runtime.store.step_log import StepLog
    from vllm_patchkit.targets.wheel.installable import InstallableWheel

# The folders whose code decides the result of a plan.
_PLANNER_FOLDERS = ("planner", "edits", "model", "runtime")


@cache
def planner_hash() -> str:
    """A hash of the planner's own source, so that no stored memo outlives a change of it."""
    package = os.path.dirname(os.path.dirname(__file__))
    paths = []  # as plain strings, since every `apply` pays for this and pathlib is slow
    for top in _PLANNER_FOLDERS:
        for folder, subfolders, names in os.walk(os.path.join(package, top)):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            paths += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    sources = [__version__.encode()]
    for path in sorted(paths):
        with open(path, "rb") as stream:
            sources.append(stream.read())
    return hash_bytes(b"\0".join(sources))


def _open_published(wanted: WantedWheel, platform: Platform) -> InstallableWheel:
    from vllm_patchkit.targets.wheel.for_install import PublishedWheel

    return PublishedWheel(wanted, platform)


@dataclass(frozen=True)
class Request:
    """What to plan, and for which target. Its reports start with `location` and `notes`."""

    options: Options
    catalog: Catalog
    target: Target
    location: str
    notes: tuple[str, ...] = ()
    servers: Sequence[str] = ()  # the packages that may be the server; by default, by the options
    takes_given_image: bool = True  # false where the image that the user names is another target
    make_plan: PlanMaker | None = None  # stands in for the planner's own, with the same results
    dynamo: DynamoInstall | None = None  # what the launcher installs after the hook
    step_log: StepLog | None = None  # that of a run with steps or scripts; by default, the target's
    # An engine bundle brings these four along.
    open_wheel: Callable[[WantedWheel, Platform], InstallableWheel] = field(
        default_factory=lambda: cache(_open_published)
    )
    fetch: OverlaySource = overlays.content
    planner_hash: str = field(default_factory=planner_hash)
    submitted: Sequence[StoredSelection] = ()

    def identify(self, tree: Tree) -> Identity:
        """Which vLLM the tree is. An image that the user names wins over the target's own."""
        given = given_image(self.options) if self.takes_given_image else None
        image = given or self.target.image
        servers = self.servers or servers_for(self.catalog, self.options)
        if len(servers) > 1:
            present = [server for server in servers if tree.names(server)]
            servers = present or servers[:1]
        container, arch = self.target.container, self.options.arch
        with error_report(self.report()):
            found = [identify(tree, container, image, arch, server) for server in servers]
            if revision := self.target.revision:
                sources = {**found[0].sources, "commit": "the revision"}
                return replace(found[0], commit=revision.commit, sources=sources)
            return identity_to_patch(self.catalog, self.options, found)

    def rules(self, identity: Identity) -> Rules:
        """The planner's settings for this build."""
        return Rules(
            vllm_version=identity.version if identity.package == "vllm" else None,
            ignore_fixed=self.options.ignore_fixed,
            link_check=self.options.link_check,
            vllm_alone=not self.target.holds_other_packages,
            unbuilt=self._unbuilt(identity),
            server=identity.package,
            pinned=pinned_patches(self.catalog, identity, self.options, self.submitted),
        )

    def _unbuilt(self, identity: Identity) -> Unbuilt | None:
        if self.target.revision is None:
            return None
        by_version = [
            patch.id
            for patch in self.catalog.patches.values()
            if any(variant.versions for variant in patch.variants)
            and patch.for_build(identity).variant is None
        ]
        return Unbuilt(self.target.revision.is_made_by_build, bool(identity.version), by_version)

    def report(
        self,
        selection: Selection | None = None,
        patches: Iterable[PatchResult] = (),
        update: Update | None = None,
    ) -> Report:
        """The report on this target, with as much as has been found out."""
        update = update or Update()
        report = Report(
            location=self.location,
            patches=tuple(patches),
            changed=(*update.files, *update.files_elsewhere),
            removed=tuple(update.removed),
            notes=list(self.notes),
            guard=update.guard,
        )
        if selection is None:
            return report
        return replace(
            report,
            target=selection.identity,
            manifest=selection.manifest.name if selection.manifest else None,
            matched_by=selection.matched_by,
            notes=[*self.notes, UNMATCHED] if selection.unmatched else report.notes,
            unmatched=selection.unmatched,
        )


@dataclass(frozen=True)
class Outcome:
    """The result of planning. `update` is what `apply` writes: nothing, if there is a conflict."""

    selection: Selection
    plan: Plan
    update: Update
    report: Report
    loaded: LoadedTarget  # what the plan was made on

    @property
    def steps(self) -> PlannedSteps | None:
        return self.loaded.steps


class LoadedTarget:
    """A target as the server's Python will find it, with the steps' wheels and before any edit.

    `elsewhere` has the folder of each part that lies outside the target, which `tree` shows too.
    """

    def __init__(
        self, baseline: Baseline, elsewhere: dict[str, str], steps: PlannedSteps | None = None
    ) -> None:
        self.baseline = baseline
        self.elsewhere = elsewhere
        self.steps = steps
        self.tree: Tree = baseline
        self.record = baseline.record
        if elsewhere:
            from vllm_patchkit.runtime.other_packages import AsLoaded

            self.tree = AsLoaded(baseline, elsewhere)
            self.record = Record(self.tree)

    def with_steps(self, rules: Rules) -> Rules:
        """The rules for a plan on this target."""
        return replace(rules, steps=self.steps.facts) if self.steps else rules


@contextmanager
def error_report(report: Report) -> Iterator[None]:
    """Gives `report` to an error of the layers below, which know nothing of reports.

    An OSError becomes a SystemFailureError. An error that has a report already keeps it.
    """
    try:
        yield
    except (PatchkitError, OSError) as caught:
        error = as_patchkit_error(caught)
        error.report = error.report or replace(report, changed=(), removed=())
        raise error from error.__cause__


def catalog_for(options: Options) -> Catalog:
    """The catalog that the options name, with the options checked against it."""
    with error_report(Report()):
        catalog = load_catalog(options.catalogs, options.builtin_catalog)
        check_options(catalog, options)
    return catalog


def given_image(options: Options) -> Fact | None:
    """The image that the user has named, with --image or with its variable."""
    variable = variable_for("image")
    for source, text in (("--image", options.image), (variable, os.environ.get(variable))):
        if image := without_login((text or "").strip()):
            return Fact(image, source)
    return None


def installed_request(options: Options) -> Request:
    """The request for the installed vLLM that the options name, or for the one on PATH."""
    catalog = catalog_for(options)
    with error_report(Report(notes=list(catalog.notes))):
        root = locate(options.target, servers_for(catalog, options))
    target = installed_target(root, likely_pythons(options.target, root))
    return Request(options, catalog, target, root, tuple(catalog.notes))


def installed_target(root: str, pythons: Sequence[Python]) -> Target:
    """The site-packages `root` of this container, which one of these Pythons may load."""
    return Target(Directory(root), this_container(), install=Install(root, pythons))


def plan(request: Request, baseline: Baseline) -> Outcome:
    """Identifies the build, selects its patches and plans them. A conflict is in the report."""
    selection = _select(request, baseline)
    is_edited = bool(baseline.edited)
    baseline = with_edited_files(request, selection, baseline)
    if selection.unmatched:
        staying = _staying_patches(request, selection, baseline)
        loaded = LoadedTarget(baseline, {})
        return _outcome(request, selection, Plan((), {}, {}, {}), Update(), staying, loaded)

    patches, identity = selection.patches, selection.identity
    with error_report(request.report(selection)):
        loaded = as_loaded(request, baseline, patches, identity)
        tree, record, elsewhere, steps = loaded.tree, loaded.record, loaded.elsewhere, loaded.steps
        rules = loaded.with_steps(request.rules(identity))
        key = memo.plan_key(baseline, patches, rules, request.planner_hash)
        planned = None
        # A memo says nothing of files outside the target, or of steps to come.
        if not elsewhere and (steps is None or not (steps.left or steps.facts.problems)):
            planned = memo.recall(baseline, key)
        if planned is None:
            planned = (request.make_plan or make_plan)(tree, record, patches, rules, request.fetch)
        new_memo = memo.memo_of(loaded.baseline, patches, planned, key)
        update = loaded.baseline.update_to(
            planned.files, planned.patches_by_file, new_memo, elsewhere
        )
        if is_edited and update.guard:
            update.guard = "added"  # The one that is in place refuses the edited files.
        planned = replace(planned, results=prebuilt.with_conflicts(patches, planned.results, tree))
        update.preconditions = preconditions_of(patches, planned.results, tree)
        if steps:
            update.preconditions = steps.watched_files(tree) | update.preconditions
            update.installed = steps.in_shadow
        planned = _resting_on_left_out(request, identity, planned, tree)
    results = [
        _current_result(patch, result, loaded.baseline, update)
        for patch, result in zip(patches, planned.results, strict=True)
    ]
    results += _staying_patches(request, selection, baseline)
    return _outcome(request, selection, planned, update, results, loaded)


def _select(request: Request, baseline: Baseline) -> Selection:
    """Identifies the build, and selects its patches."""
    identity = request.identify(baseline)
    with error_report(request.report(Selection(identity))):
        if identity.image and not identity.image_is_hint:
            check_provenance(identity.image, request.target.container.labels)
        if request.submitted:
            return select_submitted(request.catalog, identity, request.submitted)
        return select(request.catalog, identity, request.options)


def baseline_of(request: Request) -> Baseline:
    """The target's baseline. Raises ConflictError for edited files that no patch holds."""
    baseline = Baseline(request.target.tree, allow_edited=True)
    if not baseline.edited:
        return baseline
    return with_edited_files(request, Selection(request.identify(baseline)), baseline)


def with_edited_files(request: Request, selection: Selection, baseline: Baseline) -> Baseline:
    """The baseline, ready to be updated. Raises ConflictError for edits that no patch holds."""
    if not baseline.edited:
        return baseline
    from vllm_patchkit.planner.applied import Replay, with_saved_edits

    identity = selection.identity
    replay = Replay(baseline, request.catalog, identity, request.rules(identity), request.fetch)
    with error_report(request.report(selection)):
        return with_saved_edits(replay, [patch.id for patch in selection.patches])


def _outcome(
    request: Request,
    selection: Selection,
    planned: Plan,
    update: Update,
    results: Sequence[PatchResult],
    loaded: LoadedTarget,
) -> Outcome:
    """The outcome of a plan, checked against the catalog's lock."""
    problems: Sequence[Problem] = ()
    notes: Sequence[str] = ()
    if request.catalog.locks:
        from vllm_patchkit.planner.lock_check import check_plan

        problems, notes = check_plan(
            request.catalog, selection, request.options, planned, loaded.tree
        )
    if problems or any(result.problems for result in results):
        update = Update()
    report = request.report(selection, results, update)
    report = replace(report, notes=[*report.notes, *notes], lock_problems=tuple(problems))
    if loaded.steps:
        report = replace(report, steps=loaded.steps.rows)
    if request.step_log or loaded.baseline.current.read(STEP_LOG):
        report = _with_script_changes(request, report, loaded)
    return Outcome(selection, planned, update, report, loaded)


def _with_script_changes(request: Request, report: Report, loaded: LoadedTarget) -> Report:
    from vllm_patchkit.runtime.store.step_log import StepLog

    listed = [wanted.project for wanted in loaded.steps.wanted] if loaded.steps else []
    changes = (request.step_log or StepLog()).script_changes(loaded.baseline, listed)
    return replace(report, script_changes=changes)


def as_loaded(
    request: Request,
    baseline: Baseline,
    patches: Sequence[Patch],
    identity: Identity,
    *,
    must_open_wheels: bool = True,
) -> LoadedTarget:
    """The baseline with the patches' wheels, and their other packages from where Python finds them.

    Without `must_open_wheels`, a patch whose wheel cannot be had will be `unknown`.
    """
    server = identity.package
    paths = {path for path in other_paths_of(patches) if package_of(path) != server}
    needed = {project for patch in patches for project in projects_of(patch)}

    def elsewhere(further_projects: Iterable[str] = ()) -> dict[str, str]:
        projects = {*needed, *further_projects} - {server}
        if not (request.target.install and (paths or projects)):
            return {}
        from vllm_patchkit.runtime.other_packages import find_elsewhere

        return find_elsewhere(*request.target.install, paths, projects, server)

    if not (request.dynamo or any(patch.has_steps for patch in patches)):
        return LoadedTarget(baseline, elsewhere())
    from vllm_patchkit.operations.steps.planning import plan_steps

    steps = plan_steps(request, baseline, patches, identity, elsewhere, must_open=must_open_wheels)
    has_any = steps.rows or steps.facts.problems
    return LoadedTarget(steps.baseline, steps.elsewhere, steps if has_any else None)


def plan_or_refuse(request: Request, baseline: Baseline) -> Outcome:
    """Like `plan`, but a conflict is raised."""
    outcome = plan(request, baseline)
    refuse_conflicts(outcome.report)
    return outcome


def refuse_conflicts(report: Report) -> None:
    """Raises ConflictError, with the report, if a selected patch has a conflict."""
    refuse(report, report.conflicts)


def refuse_unknown(report: Report, remedy: str) -> None:
    """Raises ConflictError, with the report, if the state of a patch is `unknown`."""
    unknown = [patch for patch in report.patches if patch.state is State.UNKNOWN]
    refuse(report, [Problem(patch.reason or "", remedy, patch=patch.id) for patch in unknown])


def refuse(report: Report, problems: Sequence[Problem]) -> None:
    """Raises ConflictError, with the report, if there are any problems."""
    if problems:
        with error_report(report):
            raise ConflictError(*problems)


def plan_installed(
    request: Request,
    access: Callable[[str, Callable[[Baseline], Update], float], Update],
    planner: Callable[[Request, Baseline], Outcome],
) -> Outcome:
    """Runs `planner` on an installed vLLM, through the store's `preview` or `converge`."""
    # The store plans again if another run wrote meanwhile, and then the last outcome counts.
    outcomes: list[Outcome] = []

    def plan_update(baseline: Baseline) -> Update:
        outcomes.append(planner(request, baseline))
        return outcomes[-1].update

    try:
        access(request.location, plan_update, request.options.lock_timeout)
    except (PatchkitError, OSError):
        with error_report(outcomes[-1].report if outcomes else request.report()):
            raise
    return outcomes[-1]


def judge(
    request: Request, baseline: Baseline, ids: Iterable[str], *, download: bool = False
) -> dict[str, PatchResult]:
    """The results of these patches and of those that they require, whatever is selected.

    Without `download`, a patch that needs one is `unknown`.
    """
    identity = request.identify(baseline)
    patches = for_build(with_required(request.catalog, ids), identity)
    fetch = request.fetch if download else local_overlay
    loaded = as_loaded(request, baseline, patches, identity, must_open_wheels=download)
    rules = loaded.with_steps(request.rules(identity))
    planned = (request.make_plan or make_plan)(loaded.tree, loaded.record, patches, rules, fetch)
    results = prebuilt.with_conflicts(patches, planned.results, loaded.tree)
    return {result.id: result for result in results}


def _left_out(request: Request, identity: Identity) -> tuple[Patch, ...]:
    """The patches that --without names."""
    ids = dict.fromkeys(request.options.without_patches)
    return for_build((request.catalog.patches[name] for name in ids), identity)


def _staying_patches(
    request: Request, selection: Selection, baseline: Baseline
) -> list[PatchResult]:
    """A result with a problem for each patch that --without names, but that would stay."""
    patches = _left_out(request, selection.identity)
    options = replace(request.options, ignore_fixed=True, link_check=False)

    def judge_edits(patch: Patch) -> PatchResult:
        return judge(replace(request, options=options), baseline, [patch.id])[patch.id]

    if selection.unmatched and (written := list(without.written_earlier(patches, baseline))):
        return written
    staying = list(without.held_by_baseline(patches, baseline, judge_edits))
    if any(patch.has_steps for patch in patches):
        staying += without.with_steps_in_effect(patches, baseline)
    return staying


def _resting_on_left_out(request: Request, identity: Identity, planned: Plan, tree: Tree) -> Plan:
    """The plan, resting on the files of the patches that --without names too.

    A frozen bundle then refuses an image that was baked with one of them.
    """
    paths = [path for patch in _left_out(request, identity) for path in patch.files]
    if not request.target.holds_other_packages:
        paths = [path for path in paths if package_of(path) == identity.package]
    hashes = {path: hash_file(tree.read(path)) for path in paths}
    return replace(planned, rests_on=hashes | planned.rests_on)


def _current_result(
    patch: Patch, result: PatchResult, baseline: Baseline, update: Update
) -> PatchResult:
    """A patch's result on the files as they are now, given its result on the baseline."""
    if patch.has_steps:
        return result
    # A file may be about to change for another patch's sake alone.
    pending = [
        path for path in result.files if path in update.files or path in update.files_elsewhere
    ]
    if result.state is State.APPLIES and memo.is_in_place(baseline, patch, pending):
        return result.applied()
    return result
