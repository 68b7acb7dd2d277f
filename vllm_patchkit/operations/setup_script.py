"""What srtctl does not check: that a recipe's setup script is there, and that its bundle fits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.choices import options_from
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patch_digest import patch_digest
from vllm_patchkit.model.patches import Manifest, Patch
from vllm_patchkit.operations.bundle.reading import read_settings
from vllm_patchkit.operations.run import Run
from vllm_patchkit.planner.selection import check_options, select
from vllm_patchkit.runtime.errors import ConflictError, PatchkitError, Problem, UsageError
from vllm_patchkit.runtime.files import digest_of
from vllm_patchkit.runtime.frozen import recognise
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.targets.identity import Finding, identify
from vllm_patchkit.targets.recipe import Recipe, is_recipe, read_recipe

_CHAINS = ("before", "after")
_REMAKE = "make it again with `vllm-patchkit bundle`"


class SetupScript:
    """The script of a target that is a recipe. `name` stands for srtctl's --setup-script."""

    def __init__(self, target: str, name: str | None, notes: list[str]) -> None:
        self.problems: list[Problem] = []
        self._settings: dict[str, Any] | None = None
        self._name = name
        if is_recipe(target):
            notes += self._load(read_recipe(target))
        elif name:
            notes.append("--setup-script is checked only for a recipe")

    def with_its_choices(self, options: Options, catalog: Catalog) -> Options:
        """The bundle's options stand in for those that the user has not given."""
        if self._settings is None:
            return options
        baked, default = options_from(self._settings["options"].get), Options()
        names = (field.name for field in fields(Options) if field.name != "image")
        unset = (name for name in names if getattr(options, name) == getattr(default, name))
        merged = replace(options, **{name: getattr(baked, name) for name in unset})
        try:
            check_options(catalog, merged)
        except PatchkitError as error:
            self._fail(f"does not fit the catalog: {error.problems[0].message}", _REMAKE)
            return options
        return merged

    def lend_its_image(self, run: Run) -> None:
        """Only to a target without a name: after a bump, the bundle may name the old image."""
        if (
            self._settings
            and run.image is None
            and (image := self._settings["options"].get("image"))
        ):
            run.image = Finding(image, "the bundle's --image")

    def check_fit(self, run: Run, baseline: Baseline) -> None:
        """Adds to `problems` where the bundle would not do what `run` has planned."""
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

    def _load(self, recipe: Recipe) -> Iterator[str]:
        """Gives the notes on what is not simulated."""
        if not self._name and len(recipe.setup_scripts) > 1:
            remedy = "check each with --setup-script NAME"
            raise UsageError(Problem("the recipe's variants have different setup scripts", remedy))
        self._name = name = self._name or recipe.setup_scripts[0]
        if name is None:
            yield "the recipe has no setup_script: give --setup-script if the launcher does"
            return
        if path := recipe.script_path(name):
            yield from self._read(path)
        else:
            message = f"is not in {recipe.configs}; srtctl would only warn, and run vLLM unpatched"
            self._fail(message, "copy it there, or correct its name")
        chained = [s for when in _CHAINS for s in (self._settings or {}).get(when, ())]
        for own in filter(None, recipe.setup_scripts):
            if own != name and Path(own).name not in chained:
                yield f"{name} takes the place of the recipe's {own}, which will not run"

    def _read(self, path: Path) -> Iterator[str]:
        try:
            self._settings = settings = read_settings(path)
        except ConflictError as error:
            self.problems += error.problems
            return
        if settings is None:
            yield f"{self._name} is not a patchkit bundle, and was not simulated"
            return
        for when in _CHAINS:
            for script in settings[when]:
                yield f"{self._name} chains {script} (--{when}), which was not simulated"
        if target := settings["options"].get("target"):
            yield f"{self._name} patches --target {target}, which was not looked for in the image"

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
    if run.options.ignore_fixed and not settings["options"].get("ignore_fixed"):
        yield "was made without --ignore-fixed"
    carried = {
        patch.id: settings["patches"][patch.id] for patch in _its_selection(settings, run, baseline)
    }
    wanted = {p.id: patch_digest(p) for p in (run.selection.patches if run.selection else ())}
    if carried.keys() != wanted.keys():
        theirs, ours = (", ".join(sorted(ids)) or "no patch" for ids in (carried, wanted))
        yield f"would select {theirs}, not {ours}: it is out of date, or needs --image"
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
