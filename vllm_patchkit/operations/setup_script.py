"""What srtctl does not check: that a recipe's setup script is there, and that its bundle fits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, options_from
from vllm_patchkit.model.patch_digest import patch_digest
from vllm_patchkit.model.patches import Manifest, Patch
from vllm_patchkit.operations.bundle.engine import carried_prose
from vllm_patchkit.operations.bundle.script import BundleFile, read_bundle
from vllm_patchkit.operations.planning import Outcome, Request
from vllm_patchkit.planner.selection import check_options, select
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import ConflictError, PatchkitError, Problem, UsageError
from vllm_patchkit.runtime.files import digest_of
from vllm_patchkit.runtime.frozen import planned_hashes, recognise
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.targets.identity import Finding, identify
from vllm_patchkit.targets.recipe import Recipe, is_recipe, read_recipe

Settings = dict[str, Any]  # what a bundle says of itself; docs/formats.md lists the keys

_REMAKE = "make it again with `vllm-patchkit bundle`"


@dataclass(frozen=True)
class SetupScript:
    """A recipe's setup script. It has `bundle` if it is one of ours.

    `options` are the user's, with the bundle's in place of those that the user has not given.
    `notes` say what was not simulated, and `problems` what is wrong before any plan is made.
    """

    options: Options
    name: str | None = None
    bundle: BundleFile | None = None
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()

    def with_image(self, request: Request) -> Request:
        """The request with the bundle's --image, if the target has no name of its own.

        The target's name comes first, since after a bump the bundle may name the old image.
        """
        if self.bundle is None or request.image:
            return request
        if image := self.bundle.settings["options"].get("image"):
            return replace(request, image=Finding(image, "the bundle's --image"))
        return request

    def misfits(self, request: Request, outcome: Outcome, baseline: Baseline) -> list[Problem]:
        """Each way in which the bundle would not do what `outcome` has planned."""
        if self.bundle is None:
            return []
        if self.bundle.settings["form"] == "frozen":
            messages = _frozen_misfits(self.bundle.settings, outcome, baseline)
        else:
            messages = _engine_misfits(self.bundle, request, outcome, baseline)
        problems = []
        try:
            for message in messages:
                problems.append(_problem(self.name, message, _REMAKE))
        except PatchkitError as error:
            for problem in error.problems:
                message = f"would stop with exit {error.exit_code}: {problem.message}"
                problems.append(problem.changed(message=message, file=self.name))
        return problems


def read_setup_script(
    target: str, name: str | None, catalog: Catalog, options: Options
) -> SetupScript:
    """The script that a TARGET would run. `name` stands for srtctl's --setup-script."""
    if not is_recipe(target):
        notes = ("--setup-script is checked only for a recipe",) if name else ()
        return SetupScript(options, notes=notes)
    recipe = read_recipe(target)
    if not name and len(recipe.setup_scripts) > 1:
        remedy = "check each with --setup-script NAME"
        raise UsageError(Problem("the recipe's variants have different setup scripts", remedy))
    name = name or recipe.setup_scripts[0]
    if name is None:
        note = "the recipe has no setup_script: give --setup-script if the launcher does"
        return SetupScript(options, notes=(note,))
    script = _read_file(recipe, name, catalog, options)
    return replace(script, notes=(*script.notes, *_displaced_scripts(recipe, script)))


def _read_file(recipe: Recipe, name: str, catalog: Catalog, options: Options) -> SetupScript:
    """The script of this name in the recipe's configs folder."""
    path = recipe.script_path(name)
    if path is None:
        message = f"is not in {recipe.configs}; srtctl would only warn, and run vLLM unpatched"
        problem = _problem(name, message, "copy it there, or correct its name")
        return SetupScript(options, name, problems=(problem,))
    try:
        bundle = read_bundle(path)
    except ConflictError as error:
        return SetupScript(options, name, problems=error.problems)
    if bundle is None:
        note = f"{name} is not a patchkit bundle, and was not simulated"
        return SetupScript(options, name, notes=(note,))

    notes = tuple(_not_simulated(name, bundle.settings))
    merged = _filled_in(options, _baked_options(bundle.settings))
    try:
        check_options(catalog, merged)
    except PatchkitError as error:
        problem = _problem(name, f"does not fit the catalog: {error.problems[0].message}", _REMAKE)
        return SetupScript(options, name, bundle, notes, (problem,))
    return SetupScript(merged, name, bundle, notes)


def _not_simulated(name: str, settings: Settings) -> Iterator[str]:
    """A note for each thing that the bundle does and that cannot be checked from here."""
    for when in ("before", "after"):
        for script in settings[when]:
            yield f"{name} chains {script} (--{when}), which was not simulated"
    if target := settings["options"].get("target"):
        yield f"{name} patches --target {target}, which was not looked for in the image"


def _displaced_scripts(recipe: Recipe, script: SetupScript) -> Iterator[str]:
    """A note for each script of the recipe's own that `script` replaces and does not chain."""
    chained = []
    if script.bundle:
        chained = script.bundle.settings["before"] + script.bundle.settings["after"]
    for own in recipe.setup_scripts:
        if own and own != script.name and Path(own).name not in chained:
            yield f"{script.name} takes the place of the recipe's {own}, which will not run"


def _baked_options(settings: Settings) -> Options:
    """The options in the bundle. This machine's variables are not those of the job."""
    return options_from(Choices(settings["options"], variables={}))


def _filled_in(given: Options, baked: Options) -> Options:
    """The given options, with the baked ones in place of defaults. See `with_image` for --image."""
    unset = [
        field.name
        for field in fields(Options)
        if field.name != "image"
        and getattr(given, field.name) == getattr(DEFAULT_OPTIONS, field.name)
    ]
    return replace(given, **{name: getattr(baked, name) for name in unset})


def _problem(name: str | None, message: str, remedy: str) -> Problem:
    return Problem(f"this setup script {message}", remedy, file=name)


def _frozen_misfits(settings: Settings, outcome: Outcome, baseline: Baseline) -> Iterator[str]:
    """How a frozen bundle's bytes differ from the plan's. Raises if it is for other builds."""
    build, _ = recognise(settings["builds"], baseline, outcome.selection.identity.arch)
    planned = {path: digest_of(file) for path, file in outcome.plan.files.items()}
    if stale := {path for path, _ in planned.items() ^ planned_hashes(build).items()}:
        yield f"is out of date: the catalog now gives other bytes for {', '.join(sorted(stale))}"


def _engine_misfits(
    bundle: BundleFile, request: Request, outcome: Outcome, baseline: Baseline
) -> Iterator[str]:
    """How an engine bundle would differ from the plan. Raises if it would select nothing."""
    settings = bundle.settings
    if request.python not in (None, *settings["pythons"]):
        yield f"does not carry the image's Python: it needs --python {request.python}"
    if request.options.ignore_fixed and not settings["options"].get("ignore_fixed"):
        yield "was made without --ignore-fixed"
    carried = {name: settings["patches"][name] for name in _its_ids(settings, request, baseline)}
    wanted = {patch.id for patch in outcome.selection.patches}
    if carried.keys() != wanted:
        theirs = ", ".join(sorted(carried)) or "no patch"
        ours = ", ".join(sorted(wanted)) or "no patch"
        yield f"would select {theirs}, not {ours}: it is out of date, or needs --image"
        return
    # A new link or a better wording changes no byte of the job, so the bundle's own are put in.
    prose = carried_prose(bundle)
    stale = [
        patch.id
        for patch in outcome.selection.patches
        if patch_digest(replace(patch, **prose.get(patch.id, {}))) != carried[patch.id]
    ]
    if stale:
        yield f"is out of date: it carries another version of {', '.join(stale)}"


def _its_ids(settings: Settings, request: Request, baseline: Baseline) -> list[str]:
    """The patches that an engine bundle would select.

    In the container it has its own manifests, and nobody tells it the target's name.
    """
    options = _baked_options(settings)
    # Selection looks at no more of a patch than what it requires.
    patches = {
        name: Patch(name, "", (), "", requires=tuple(settings["requires"].get(name, ())))
        for name in settings["patches"]
    }
    manifests = {each["name"]: Manifest(**each) for each in settings["manifests"]}
    image = Finding(options.image, "--image") if options.image else None
    identity = identify(baseline, request.container, image, options.arch)
    return [patch.id for patch in select(Catalog(patches, manifests), identity, options).patches]
