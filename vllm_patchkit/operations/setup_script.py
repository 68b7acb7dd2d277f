"""Checks that a recipe's setup script exists, and that its bundle would do what is planned."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.user_script import read_script
from vllm_patchkit.model.options import Options, StrPath, filled_in
from vllm_patchkit.operations.bundle.comparing import engine_mismatches, frozen_mismatches
from vllm_patchkit.operations.bundle.script import BundleFile, read_bundle
from vllm_patchkit.operations.planning import Outcome, Request
from vllm_patchkit.operations.sources import TargetSource, job_options
from vllm_patchkit.planner.selection import check_options
from vllm_patchkit.runtime.choices import Choices, refuse_empty
from vllm_patchkit.runtime.errors import ConflictError, PatchkitError, Problem, UsageError
from vllm_patchkit.runtime.images import are_other_images
from vllm_patchkit.runtime.provenance import PROVENANCE
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.variable_checks import refuse_unobeyed_variables
from vllm_patchkit.srtctl.checks import python_problems, submit_refusals
from vllm_patchkit.srtctl.recipe import Recipe, is_recipe
from vllm_patchkit.srtctl.scripts import (
    find_script,
    script_problem,
    variables_warning,
    visibility_problems,
)
from vllm_patchkit.targets.identity import Fact

# What a bundle says of itself, in its entry settings.json. This is a stored format.
#   form, options       "engine" or "frozen", and the options that were baked in
#   before, after       the names of the chained scripts
#   patches             the digest of each patch in the catalog
# An engine bundle has:
#   pythons, manifests  those that it was made for
#   requires, variants  by patch: what it requires, and its variants' commits, versions and digest
#   pins                from `submit` or `--for`: each build, with its patches and manifest
# A frozen bundle has:
#   builds              for each target: the hashes that it `rests_on`, its `needs`, `removals`
#                       and `machine`, and the `files` that it gets
# These may be absent:
#   wheels              by "NAME==VERSION[#SHA256] PYTHON ARCH": a staged wheel's path and sha256
#   dynamo              the version that is installed where a patch is about Dynamo
#   servers             the packages of which a container must have one
#   sealed, for_recipe  that it reads no variable, and that it was planned with a recipe's
#   beside              the path of the chained script from the bundle's folder
#   made_with           the hash of NAME=VALUE for each variable that chose catalogs or patches
Settings = dict[str, Any]

_REMAKE = "make it again with `vllm-patchkit bundle`"
_USE_SUBMIT = "start the job with `vllm-patchkit submit`"
_AS_SUBMITTED = "this is what the job would get from `vllm-patchkit submit`"


@dataclass(frozen=True)
class SetupScript:
    """The setup script that a recipe runs in one image. It has `bundle` if it is one of ours.

    `options` are the user's, with the job's in place of those that the user has not given.
    `variables` are those of the recipe that the bundle reads. `notes` say what was not simulated.
    `problems` were found before any plan was made. Where a recipe runs no bundle, the job is taken
    to be one that `submit` starts.
    """

    source: TargetSource
    options: Options
    name: str | None = None
    bundle: BundleFile | None = None
    variables: Mapping[str, str] | None = None
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()

    @property
    def needs_submit(self) -> bool:
        """Whether this is a recipe that gets patches only if `submit` starts it."""
        return self.source.recipe is not None and self.bundle is None

    @property
    def may_edit(self) -> bool:
        """Whether the job runs a script of the user's, whose effect is not known."""
        if self.bundle:
            return bool(self.bundle.settings["before"] or self.bundle.settings["after"])
        return self.name is not None

    @property
    def _choices(self) -> Choices:
        """The options as the script reads them in the job."""
        baked = self.bundle.settings["options"] if self.bundle else {}
        return Choices(baked, self.variables or {})

    def with_image(self, request: Request) -> Request:
        """The request with the job's --image, if the target has no name that says otherwise.

        The target's name comes first, since after a bump the bundle may name the old image.
        """
        image = self._choices.text("image")
        if image and not request.target.image and not self._contradicting_name(image, request):
            target = replace(request.target, image=Fact(image, "the bundle's --image"))
            return replace(request, target=target)
        return request

    def mismatches(self, request: Request, outcome: Outcome, baseline: Baseline) -> list[Problem]:
        """Each way in which the bundle would not do what `outcome` has planned."""
        if self.source.recipe and (
            problems := python_problems(request.target.python, self.source.target)
        ):
            return problems
        if self.bundle is None:
            return []
        image = self._choices.text("image")
        if image and (name := self._contradicting_name(image, request)):
            message = f"is out of date: it has --image {image}, but the recipe runs {name}"
            return [script_problem(self.name, message, _REMAKE)]
        if self.bundle.settings["form"] == "frozen":
            messages = frozen_mismatches(self.bundle, outcome, baseline)
        else:
            messages = engine_mismatches(self.bundle, self._choices, request, outcome, baseline)
        problems = []
        try:
            # The generator raises where the job would stop. Its earlier messages still count.
            for message in messages:
                problems.append(script_problem(self.name, message, _REMAKE))
        except PatchkitError as error:
            problems += _would_stop(self.name, error)
        return problems

    def mismatches_without_vllm(self, python: str | None) -> list[Problem]:
        """Why the script would stop in an image that has this Python and rightly no vLLM."""
        problems = [*self.problems, *python_problems(python, self.source.target)]
        if self.bundle and not self._choices.flag("allow_no_vllm"):
            message = "would stop the frontend or the other engine, whose image has no vLLM"
            problems.append(script_problem(self.name, message, "make it with --allow-no-vllm"))
        return problems

    def strict_problems(self, outcome: Outcome) -> list[Problem]:
        """The problems of --strict: without `submit`, or on an older srtctl, patches may lack."""
        problems = []
        if outcome.report.unmatched:
            remedy = "write one with `vllm-patchkit pin`"
            problems.append(Problem("no manifest says which patches this build needs", remedy))
        needs_patching = outcome.plan.files and not outcome.report.is_settled
        if self.needs_submit and needs_patching and not self.problems:
            message = "the job runs no patchkit bundle, so it would not get its patches"
            problems.append(Problem(message, _USE_SUBMIT))
        if self.variables:
            remedy = f"give those options to `bundle`, or {_USE_SUBMIT}"
            problems.append(Problem(variables_warning(self.variables), remedy, file=self.name))
        return problems

    def with_problems(self, *problems: Problem) -> SetupScript:
        """A copy with these problems too."""
        return replace(self, problems=(*self.problems, *problems))

    def _contradicting_name(self, image: str, request: Request) -> str | None:
        """A name of the recipe's image that is certainly not `image`."""
        names = self.source.image.names if self.source.image else []
        for name in (*names, request.target.container.labels.get(PROVENANCE)):
            if name and are_other_images(image, name):
                return name
        return None


def refuse_unused_name(name: str | None, targets: Iterable[StrPath]) -> None:
    """Refuses --setup-script where no target is a recipe."""
    refuse_empty("setup_script", name)
    if name and not any(is_recipe(os.fspath(target)) for target in targets):
        message = "--setup-script has no effect, since no target is a recipe"
        raise UsageError(Problem(message, "name the recipe, or leave it out"))


def read_setup_script(
    source: TargetSource, name: str | None, catalog: Catalog, options: Options
) -> SetupScript:
    """The script that a source would run. `name` stands for srtctl's --setup-script."""
    if source.recipe is None or source.image is None:
        return SetupScript(source, options)
    script = SetupScript(source, options, name or source.image.setup_script)
    script = _read_file(script, source.recipe)
    script = script.with_problems(*_lost_script(script))
    if script.bundle and script.name:
        script = script.with_problems(*visibility_problems(source.recipe, script.name))
        return _with_options_of_job(script, catalog)
    script = script.with_problems(*submit_refusals(source.recipe, source.image))
    as_submitted = source.leader.with_variables(options)
    check_options(catalog, as_submitted)
    return replace(script, options=as_submitted)


def _lost_script(script: SetupScript) -> Iterator[Problem]:
    """The problem of a recipe's own script that is replaced, and is not chained as it is now."""
    assert script.source.recipe and script.source.image
    own = script.source.image.setup_script
    if own is None or own == script.name:
        return
    chained = _chained_scripts(script.bundle) if script.bundle else {}
    path = script.source.recipe.cluster.script_path(own)
    if Path(own).name not in chained:
        message = f"{script.name} takes the place of the recipe's {own}, which will not run"
        yield Problem(message, f"bundle it with --before, or {_USE_SUBMIT}")
    elif path and read_script(path) != chained[Path(own).name]:
        yield script_problem(
            script.name, f"is out of date: it chains another version of {own}", _REMAKE
        )


def _chained_scripts(bundle: BundleFile) -> dict[str, bytes]:
    """The text of each script that a bundle chains, by its name."""
    return {
        name: bundle.payload.read(f"{when}/{number}")
        for when in ("before", "after")
        for number, name in enumerate(bundle.settings[when])
    }


def _read_file(script: SetupScript, recipe: Recipe) -> SetupScript:
    """The script, with what is found in its file."""
    name = script.name
    if name is None:
        return replace(script, notes=(f"the recipe has no setup_script, so {_AS_SUBMITTED}",))
    try:
        bundle = read_bundle(find_script(recipe, name))
    except ConflictError as error:
        return replace(script, problems=error.problems)
    if bundle is None:
        note = f"{name} is not a patchkit bundle, and was not simulated; {_AS_SUBMITTED}"
        return replace(script, notes=(note,))
    return replace(script, bundle=bundle, notes=tuple(_not_simulated(name, bundle.settings)))


def _with_options_of_job(script: SetupScript, catalog: Catalog) -> SetupScript:
    """A bundle's script, with the options that it has baked in and those that the recipe sets."""
    assert script.bundle and script.source.image and script.source.leader.image
    settings = script.bundle.settings
    variables = script.source.image.variables
    selecting: Mapping[str, str] = {}  # the variables that choose its patches
    if settings.get("for_recipe"):  # they were read when it was made
        selecting = script.source.leader.image.variables
    elif settings["form"] == "engine" and variables:
        selecting = variables
        note = f"the recipe's variables are taken into account, but {variables_warning(variables)}"
        script = replace(script, variables=variables, notes=(*script.notes, note))
    try:
        _check_variables(settings, variables)
    except UsageError as error:
        return script.with_problems(*_would_stop(script.name, error))
    try:
        # The image is left to `with_image`, which knows the target's own name.
        of_job = replace(job_options(Choices(settings["options"], selecting)), image=None)
        merged = filled_in(script.options, of_job)
        check_options(catalog, merged)
    except PatchkitError as error:
        message = f"does not fit the catalog: {error.problems[0].message}"
        return script.with_problems(script_problem(script.name, message, _REMAKE))
    return replace(script, options=merged)


def _check_variables(settings: Settings, variables: Mapping[str, str]) -> None:
    """Raises the UsageError with which a bundle would stop in a job that has these variables."""
    reads_no_variable = settings.get("sealed")
    # A bundle that was frozen for a recipe up to 0.8.0 does not say which variables it has read.
    may_have_read_them = settings.get("for_recipe") and "made_with" not in settings
    if not (reads_no_variable or may_have_read_them):
        Choices(settings["options"], variables).check()
        refuse_unobeyed_variables(settings, variables)


def _would_stop(name: str | None, error: PatchkitError) -> Iterator[Problem]:
    for problem in error.problems:
        message = f"would stop with exit {error.exit_code}: {problem.message}"
        yield problem.changed(message=message, file=name)


def _not_simulated(name: str, settings: Settings) -> Iterator[str]:
    """A note for each thing that the bundle does and that cannot be checked from here."""
    for when in ("before", "after"):
        for script in settings[when]:
            yield f"{name} chains {script} (--{when}), which was not simulated"
    if target := settings["options"].get("target"):
        yield f"{name} patches --target {target}, which was not looked for in the image"
