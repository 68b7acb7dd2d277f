"""What srtctl does not check: that a recipe's setup script is there, and that its bundle fits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

from vllm_patchkit.bundle.reading import read_settings
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.errors import ConflictError, PatchkitError, Problem
from vllm_patchkit.files import digest_of
from vllm_patchkit.hook.choices import options_from
from vllm_patchkit.hook.frozen import recognise
from vllm_patchkit.identity import Finding, identify
from vllm_patchkit.model import Manifest, Patch
from vllm_patchkit.options import Options
from vllm_patchkit.plan.memo import patch_digest
from vllm_patchkit.run import Run
from vllm_patchkit.selection import check_options, select
from vllm_patchkit.store.baseline import Baseline
from vllm_patchkit.targets.recipe import read_recipe

_REMAKE = "make it again with `vllm-patchkit bundle`"


class SetupScript:
    """`name` stands for srtctl's --setup-script, which replaces the recipe's own."""

    def __init__(self, recipe_file: str, name: str | None, notes: list[str]) -> None:
        recipe = read_recipe(recipe_file)
        self.problems: list[Problem] = []
        self._settings: dict[str, Any] | None = None
        self._name = name = name or recipe.setup_script
        if name is None:
            notes.append("the recipe has no setup_script: give --setup-script if the launcher does")
        elif path := recipe.script_path(name):
            try:
                self._settings = read_settings(path)
                notes += self._not_simulated()
            except ConflictError as error:
                self.problems += error.problems
        else:
            message = f"is not in {recipe.configs}; srtctl would only warn, and run vLLM unpatched"
            self._fail(message, "copy it there, or correct its name")

    def with_its_choices(self, options: Options, catalog: Catalog) -> Options:
        """The bundle's options stand in for those that the user has not given."""
        if self._settings is None:
            return options
        baked, default = options_from(self._settings["options"].get), Options()
        unset = (
            f.name for f in fields(Options) if getattr(options, f.name) == getattr(default, f.name)
        )
        merged = replace(options, **{name: getattr(baked, name) for name in unset})
        try:
            check_options(catalog, merged)
        except PatchkitError as error:
            self._fail(f"does not fit the catalog: {error.problems[0].message}", _REMAKE)
            return options
        return merged

    def check_fit(self, run: Run, baseline: Baseline) -> None:
        if self._settings is None:
            return
        check = _frozen_misfits if self._settings["form"] == "frozen" else _engine_misfits
        try:
            for misfit in check(self._settings, run, baseline):
                self._fail(misfit, _REMAKE)
        except PatchkitError as error:
            for problem in error.problems:
                message = f"would stop with exit {error.exit_code}: {problem.message}"
                self.problems.append(problem.changed(message=message, file=self._name))

    def _not_simulated(self) -> Iterator[str]:
        if self._settings is None:
            yield f"{self._name} is not a patchkit bundle, and was not simulated"
            return
        for when in ("before", "after"):
            for script in self._settings[when]:
                yield f"{self._name} chains {script} (--{when}), which was not simulated"

    def _fail(self, message: str, remedy: str) -> None:
        self.problems.append(Problem(f"this setup script {message}", remedy, file=self._name))


def _frozen_misfits(settings: dict[str, Any], run: Run, baseline: Baseline) -> Iterator[str]:
    build, _ = recognise(settings["builds"], baseline, run.identify(baseline).arch)
    frozen = {path: file and file["sha256"] for path, file in build["files"].items()}
    planned = {p: digest_of(f) for p, f in (run.planned.files if run.planned else {}).items()}
    absent = object()
    if stale := [p for p in frozen | planned if frozen.get(p, absent) != planned.get(p, absent)]:
        yield f"is out of date: the catalog now gives other bytes for {', '.join(sorted(stale))}"


def _engine_misfits(settings: dict[str, Any], run: Run, baseline: Baseline) -> Iterator[str]:
    if run.python not in (None, *settings["pythons"]):
        yield f"does not carry the image's Python: it needs --python {run.python}"
    carried = {
        patch.id: settings["patches"][patch.id] for patch in _its_selection(settings, run, baseline)
    }
    wanted = {p.id: patch_digest(p) for p in (run.selection.patches if run.selection else ())}
    if carried.keys() != wanted.keys():
        theirs, ours = (", ".join(sorted(ids)) or "no patch" for ids in (carried, wanted))
        yield f"would select {theirs}, not {ours}: it is out of date, or lacks --image or an option"
    elif stale := [name for name in wanted if carried[name] != wanted[name]]:
        yield f"is out of date: it carries another version of {', '.join(stale)}"


def _its_selection(settings: dict[str, Any], run: Run, baseline: Baseline) -> tuple[Patch, ...]:
    """In the container the bundle has its own manifests, and is not told the image's name."""
    options = options_from(settings["options"].get)
    image = Finding(options.image, "--image") if options.image else None
    patches = {
        name: Patch(name, "", (), "", requires=tuple(settings["requires"].get(name, ())))
        for name in settings["patches"]
    }
    manifests = {each["name"]: Manifest(**each) for each in settings["manifests"]}
    identity = identify(baseline, run.container, image, options.arch)
    return select(Catalog(patches, manifests), identity, options).patches
