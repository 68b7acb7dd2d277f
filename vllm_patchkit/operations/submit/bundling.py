"""Plans on each image of a recipe, and writes the one bundle that all its containers run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.user_script import read_script
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options, Progress, as_choices
from vllm_patchkit.model.results import Report, State
from vllm_patchkit.operations.bundle.engine import DEFAULT_PYTHONS, checked_pythons, engine_contents
from vllm_patchkit.operations.bundle.frozen import freeze
from vllm_patchkit.operations.bundle.known_builds import (
    KnownBuild,
    contents_for,
    likely_pythons_of,
    staging_for,
)
from vllm_patchkit.operations.bundle.make import Bundle, baked_options, bundle_bytes
from vllm_patchkit.operations.bundle.saving import save_bundle
from vllm_patchkit.operations.bundle.script import BundleContents, read_bundle
from vllm_patchkit.operations.planning import Request, plan_or_refuse, refuse
from vllm_patchkit.operations.sources import (
    FrontendOnly,
    TargetSource,
    sources_in,
    without_followers,
    work_on,
)
from vllm_patchkit.planner.selection import select, selectable, servers_for
from vllm_patchkit.runtime.errors import (
    ConflictError,
    NoVllmError,
    Problem,
    SystemFailureError,
    UsageError,
)
from vllm_patchkit.runtime.files import hash_bytes
from vllm_patchkit.runtime.images import without_login
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.variables import SELECTING_SETTINGS
from vllm_patchkit.srtctl import scripts
from vllm_patchkit.srtctl.checks import arch_problems, check_submittable, python_problems
from vllm_patchkit.srtctl.logs import RECEIPTS
from vllm_patchkit.srtctl.recipe import Recipe
from vllm_patchkit.targets.identity import identify

_WHEELS = "patchkit-wheels"  # in configs/


@dataclass(frozen=True)
class _Image:
    """What was found in one image. One without `build` has no vLLM, or could not be read."""

    source: TargetSource
    report: Report
    build: KnownBuild | None = None
    seen_from_inside: Identity | None = None  # its identity without the image's name

    @property
    def is_unread(self) -> bool:
        """Whether the image could not be read."""
        return self.build is None and not self.report.no_vllm


def write_job_bundle(
    recipe: Recipe,
    catalog: Catalog,
    options: Options,
    pythons: Sequence[str],
    allow_unreadable: bool,
    progress: Progress,
) -> Bundle:
    """Writes the recipe's bundle into srtctl's configs folder, named by its hash."""
    options = replace(options, target=None)  # the job patches the vLLM that it will load
    pythons = checked_pythons(pythons)
    check_submittable(recipe, options)
    own_script = scripts.own_script(recipe)
    if own_script:
        _refuse_to_undo_a_bundle(own_script, catalog, options)
    images = []
    for source in without_followers(sources_in(recipe)):
        try:
            images.append(_read(source, catalog, options, pythons, progress))
        except SystemFailureError as error:
            images.append(_unread(source, error, allow_unreadable))

    builds = [image.build for image in images if image.build]
    unread = [image.source for image in images if image.is_unread]
    unread_pythons = checked_pythons([*pythons, *DEFAULT_PYTHONS])
    if unread:
        contents, options = _choosing_in_job(images, catalog, options, unread_pythons)
    else:
        # The recipe's script may install anything, so after one only the job can make the plan.
        contents, options = contents_for(
            builds, catalog, options, pythons, may_freeze=not own_script
        )
    staging = staging_for(builds, has_script=bool(own_script))
    for source in unread:
        assert source.image
        _, patches = selectable(catalog, options)
        arch = options.arch or source.image.arch
        staging.add_unplanned(patches, unread_pythons, arch, recipe.dynamo)
    contents = staging.stage(contents, recipe.cluster.configs / _WHEELS, recipe.cluster.configs)
    contents = contents.with_settings(sealed=True, for_recipe=True)
    before = []
    if own_script:
        before.append((own_script.name, read_script(own_script)))
        in_configs = own_script.relative_to(recipe.cluster.configs)
        contents = contents.with_settings(beside=str(in_configs))
    may_lack_vllm = any(each.build is None and each.source.may_lack_vllm for each in images)
    baked = baked_options(options, receipts=RECEIPTS, guard=True, allow_no_vllm=may_lack_vllm)
    data = bundle_bytes(contents, catalog, baked, before, [])

    path = recipe.cluster.configs / f"patchkit-{hash_bytes(data)[:16]}.sh"
    save_bundle(path, data, catalog, [own_script] if own_script else [])
    warnings = (*contents.warnings, *_warnings(recipe, images))
    reports = tuple(image.report for image in images)
    return Bundle(str(path), contents.form, len(data), reports, warnings)


def _refuse_to_undo_a_bundle(script: Path, catalog: Catalog, options: Options) -> None:
    """Refuses a recipe's own bundle that has other choices than ours, which runs last and wins."""
    bundle = read_bundle(script)
    if bundle is None:
        return
    theirs, ours = bundle.settings["options"], as_choices(options)
    lost = []
    for name in SELECTING_SETTINGS:
        if name in ("image", "arch") or name not in theirs:  # those two come from the recipe
            continue
        is_narrower = isinstance(theirs[name], list) and set(theirs[name]) - set(ours.get(name, ()))
        if name not in ours or is_narrower:
            lost.append(f"--{name.replace('_', '-')}")
    if bundle.settings["patches"].keys() - catalog.patches.keys():
        lost.append("--catalog")
    if lost:
        message = (
            f"the recipe's setup script is a bundle that was made with {', '.join(lost)}, and "
            "submit's own bundle would replace its patches"
        )
        remedy = "give submit the same options, or take that script out of the recipe"
        raise UsageError(Problem(message, remedy, file=script.name))


def _read(
    source: TargetSource,
    catalog: Catalog,
    options: Options,
    pythons: Sequence[str],
    progress: Progress,
) -> _Image:
    """Plans on one image. Raises for a conflict, an unknown build, or too old a Python."""
    options = source.with_variables(options)
    found = work_on(source, catalog, options, progress, partial(_plan, source, pythons))
    if not isinstance(found, FrontendOnly):
        return found
    if problems := python_problems(found.python, source.target):
        raise ConflictError(*problems)
    return _Image(source, found.report)


def _plan(
    source: TargetSource, pythons: Sequence[str], request: Request, baseline: Baseline
) -> _Image:
    """What an image with vLLM gets."""
    outcome = plan_or_refuse(request, baseline)
    target, arch = request.target, request.options.arch
    identity = outcome.selection.identity
    python = target.hook_python()
    if python is None:
        python = target.python
    refuse(outcome.report, python_problems(python, source.target))
    assert source.recipe and source.image
    if not arch:
        refuse(outcome.report, arch_problems(source.recipe, source.image, identity.arch))
    frozen = None
    is_unknown = any(patch.state is State.UNKNOWN for patch in outcome.report.patches)
    if not (is_unknown or outcome.steps):
        frozen = freeze(outcome, baseline)
    versions = [python] if python else [*pythons, *likely_pythons_of(target)]
    build = KnownBuild(request.options, versions, outcome, frozen)
    from_inside = identify(baseline, target.container, None, arch, identity.package)
    return _Image(source, build.report, build, from_inside)


def _unread(source: TargetSource, error: SystemFailureError, allowed: bool) -> _Image:
    """A placeholder for an image that cannot be read from here. Raises unless that is `allowed`."""
    was_identified = error.report is not None and error.report.target is not None
    if was_identified or isinstance(error, NoVllmError):
        raise error  # the image was read, and something else has failed
    name = without_login(source.target)
    if allowed:
        why = error.problems[0].message
        note = f"it could not be read, so its patches are chosen and checked in the job: {why}"
        return _Image(source, Report(location=source.location, notes=[*source.notes, note]))
    remedy = "fix that, or give --allow-unreadable: the job then chooses its patches, or stops"
    refusal = SystemFailureError(*error.problems, Problem(f"{name} cannot be read here", remedy))
    refusal.report = error.report
    raise refusal from error


def _choosing_in_job(
    images: list[_Image], catalog: Catalog, options: Options, pythons: Sequence[str]
) -> tuple[BundleContents, Options]:
    """The contents of an engine bundle that goes by the manifests, and the options to store."""
    serving = [image for image in images if not image.report.no_vllm]
    options, *others = [image.source.with_variables(options) for image in serving]
    if any(other != options for other in others):
        raise _cannot_choose_in_job("their variables differ")
    options = _options_to_choose_in_job(serving, catalog, options)
    builds = [image.build for image in serving if image.build]
    versions = [*pythons, *(python for build in builds for python in build.pythons)]
    # An unread image may serve with any of the catalog's packages.
    servers = [*(build.server for build in builds), *servers_for(catalog, options)]
    return engine_contents(versions, servers, catalog, *selectable(catalog, options)), options


def _options_to_choose_in_job(images: list[_Image], catalog: Catalog, options: Options) -> Options:
    """The options with which a bundle's manifests give each image the right patches in the job.

    A bundle can store one image's name. With several images, it has only what it sees inside them.
    """
    by_target = {image.source.target: image.source.image for image in images}
    if len(by_target) == 1:
        [only] = by_target.values()
        assert only
        return replace(options, image=options.image or next(iter(only.names), None))
    for image in images:
        if image.build and image.seen_from_inside:
            in_job = select(catalog, image.seen_from_inside, replace(options, allow_unmatched=True))
            if in_job.patches != image.build.outcome.selection.patches:
                why = f"{image.source.location} gets its patches by its name, which the job lacks"
                raise _cannot_choose_in_job(why)
    return options


def _cannot_choose_in_job(why: str) -> UsageError:
    message = f"an image cannot be read, and the job could not choose every image's patches: {why}"
    return UsageError(
        Problem(message, "submit the overrides one by one, or make the image readable")
    )


def _warnings(recipe: Recipe, images: list[_Image]) -> Iterator[str]:
    """What the user should know of the job, besides the plans."""
    if recipe.services:
        names = ", ".join(recipe.services)
        yield f"these services run no setup script, so they are not patched or audited: {names}"
    has_steps = any(image.build and image.build.outcome.steps for image in images)
    for image in images:
        assert image.source.image
        where, of_recipe = image.source.location, image.source.image
        if of_recipe.variables:
            names = ", ".join(of_recipe.variables)
            yield f"{where}: {names} is read now, for the plan; the job itself reads no variable"
        if image.report.no_vllm and has_steps:
            yield f"{where}: the image has no vLLM, so no step runs and no edit is made there"
        if image.is_unread:
            yield f"{where}: the image could not be read, so nothing was checked on it"
