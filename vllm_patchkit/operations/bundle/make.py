"""Makes a bundle of either form."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vllm_patchkit import __version__
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.user_script import read_script
from vllm_patchkit.model.options import (
    DEFAULT_OPTIONS,
    Options,
    Progress,
    StrPath,
    as_choices,
    silent,
)
from vllm_patchkit.model.patch_digest import patch_digest
from vllm_patchkit.model.results import JSON_FORMAT, Report
from vllm_patchkit.operations.bundle.engine import engine_contents
from vllm_patchkit.operations.bundle.frozen import FrozenPlan, freeze, frozen_contents
from vllm_patchkit.operations.bundle.pinned import (
    DEFAULT_PYTHONS,
    likely_pythons_of,
    pinned_contents,
)
from vllm_patchkit.operations.bundle.saving import refuse_to_overwrite, save_bundle
from vllm_patchkit.operations.bundle.script import BundleContents, assemble, is_bundle
from vllm_patchkit.operations.bundle.staging import Staging
from vllm_patchkit.operations.planning import (
    Outcome,
    Request,
    catalog_for,
    given_image,
    plan_or_refuse,
)
from vllm_patchkit.operations.sources import (
    FrontendOnly,
    TargetSource,
    sources_of_builds,
    with_recipes_catalogs,
    without_followers,
    work_on,
)
from vllm_patchkit.planner.selection import selectable, servers_for
from vllm_patchkit.runtime.choices import Choices, refuse_empty
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.hook.job import SETTINGS
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.text import one_line
from vllm_patchkit.runtime.variable_checks import variable_hash
from vllm_patchkit.runtime.variables import SELECTING_SETTINGS, setting

Script = tuple[str, bytes]  # a chained script's name and text

# A frozen bundle that chains no script does without the first two. It needs the others only on a
# root where scripts have run before, so it has them compressed.
_FOR_SCRIPTS = ("vllm_patchkit/runtime/hook/scripts.py", "vllm_patchkit/runtime/hook/measuring.py")
_AFTER_SCRIPTS = ("vllm_patchkit/runtime/store/step_log.py", "vllm_patchkit/runtime/step_text.py")
_DESCRIPTIONS = {
    "engine": "It plans in the container, for whichever build it finds there.",
    "frozen": "It writes the changes below on exactly these builds, and stops on any other.",
}


@dataclass(frozen=True)
class Bundle:
    """A bundle that was written. `form` is "engine" or "frozen".

    A frozen one has a report for each of its targets.
    """

    path: str
    form: str
    size: int
    reports: tuple[Report, ...]
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, object]:
        return {
            "format": JSON_FORMAT,
            "path": self.path,
            "form": self.form,
            "size": self.size,
            "warnings": self.warnings,
            "results": [report.to_json() for report in self.reports],
        }


def make_bundle(
    output: StrPath,
    options: Options = DEFAULT_OPTIONS,
    *,
    targets: Sequence[StrPath] = (),
    pythons: Sequence[str] = (),
    before: Sequence[StrPath] = (),
    after: Sequence[StrPath] = (),
    receipts: StrPath | None = None,
    guard: bool | None = None,
    allow_no_vllm: bool = False,
    wheels: StrPath | None = None,
    progress: Progress = silent,
) -> Bundle:
    """Writes one self-contained setup script. With `targets`, it runs on those alone.

    The wheels that its steps install are saved in the folder `wheels`.
    """
    refuse_empty("receipts", receipts)
    refuse_empty("wheels", wheels)
    if targets and pythons and not wheels:
        message = "--python has no effect with --for: a frozen bundle runs on any Python"
        raise UsageError(Problem(message, "leave it out"))
    sources = sources_of_builds(targets)
    options = with_recipes_catalogs(options, sources)
    catalog = catalog_for(options)
    scripts_before = [_chained_script(Path(path), Path(output)) for path in before]
    scripts_after = [_chained_script(Path(path), Path(output)) for path in after]
    refuse_to_overwrite(Path(output))  # before any download
    warnings = list(catalog.notes)
    staging = Staging()
    if targets:
        chained = [name for name, _ in scripts_before + scripts_after]
        plans = [_plan_for(each, catalog, options, progress) for each in without_followers(sources)]
        contents = _contents_for(plans, catalog, pythons, staging, bool(before))
        if any(source.recipe for source in sources):
            contents = replace(contents, settings={**contents.settings, "for_recipe": True})
        warnings += _displaced_scripts(sources, chained)
    else:
        versions = checked_pythons(pythons or DEFAULT_PYTHONS)
        manifests, patches = selectable(catalog, options)
        staging.add_unplanned(patches, versions, options.arch)
        contents = engine_contents(versions, catalog, manifests, patches)
        settings = {**contents.settings, "servers": servers_for(catalog, options)}
        contents = replace(contents, settings=settings)
    folder = Path(wheels).expanduser() if wheels else None
    contents = staging.stage(contents, folder, Path(output).absolute().parent)
    warnings += contents.warnings
    made_with = _variables_used(options, sources)
    contents = replace(contents, settings={**contents.settings, "made_with": made_with})

    allow_no_vllm = allow_no_vllm or any(report.no_vllm for report in contents.reports)
    baked = baked_options(options, receipts=receipts, guard=guard, allow_no_vllm=allow_no_vllm)
    data = bundle_bytes(contents, catalog, baked, scripts_before, scripts_after)
    save_bundle(Path(output), data, catalog, map(Path, [*before, *after]))
    return Bundle(os.fspath(output), contents.form, len(data), contents.reports, tuple(warnings))


def bundle_bytes(
    contents: BundleContents,
    catalog: Catalog,
    baked: dict[str, Any],
    before: Sequence[Script],
    after: Sequence[Script],
) -> bytes:
    """The file of a bundle with these contents, options and chained scripts."""
    settings = {
        "form": contents.form,
        "options": baked,
        "before": [name for name, _ in before],
        "after": [name for name, _ in after],
        "patches": {name: patch_digest(patch) for name, patch in catalog.patches.items()},
        **contents.settings,
    }
    readable = {SETTINGS: json.dumps(settings, sort_keys=True).encode()}
    for when, scripts in (("before", before), ("after", after)):
        for number, (_, text) in enumerate(scripts):
            readable[f"{when}/{number}"] = text
    head = [*_head(settings), *contents.head]
    packed = dict(contents.packed)
    for name, data in contents.readable.items():
        if before or after or name not in (*_FOR_SCRIPTS, *_AFTER_SCRIPTS):
            readable[name] = data
        elif name in _AFTER_SCRIPTS:
            packed[name] = data
    return assemble(contents.form, head, readable, packed)


def baked_options(
    options: Options, *, receipts: StrPath | None, guard: bool | None, allow_no_vllm: bool
) -> dict[str, Any]:
    """The options to store in the bundle. The others can still come from variables in the job."""
    image = given_image(options)
    baked = as_choices(replace(options, image=image.value if image else None))
    others = {
        "receipts": os.fspath(receipts or ""),
        "guard": guard is True,
        "no_guard": guard is False,
        "allow_no_vllm": allow_no_vllm,
    }
    baked |= {name: value for name, value in others.items() if value}
    Choices(baked, variables={}).check()  # refuses now what the job would refuse later
    return baked


def _variables_used(options: Options, sources: Sequence[TargetSource]) -> list[str]:
    """The digests of the variables that the bundle obeys without having their options baked in.

    A job has them too: Slurm hands on this shell's variables, and srtctl the recipe's.
    """
    used = [
        (name, setting(name, source.image.variables))
        for source in sources
        if source.image
        for name in SELECTING_SETTINGS
    ]
    if tuple(os.fspath(each) for each in options.catalogs) == Choices({}).folders("catalog"):
        used.append(("catalog", setting("catalog")))
    for source in sources:
        if source.image and source.image.catalogs == options.catalogs:
            used.append(("catalog", setting("catalog", source.image.variables)))
        if source.image and not options.builtin_catalog:
            name = "no_builtin_catalog"
            used.append((name, setting(name, source.image.variables)))
    if not options.builtin_catalog:
        used.append(("no_builtin_catalog", setting("no_builtin_catalog")))
    return sorted({variable_hash(name, value) for name, value in used if value})


@dataclass(frozen=True)
class _TargetPlan:
    """The plan for one target of --for. One with steps cannot be frozen."""

    request: Request
    outcome: Outcome
    frozen: FrozenPlan | None

    @property
    def report(self) -> Report:
        return self.frozen.report if self.frozen else self.outcome.report


def _plan_for(
    source: TargetSource, catalog: Catalog, options: Options, progress: Progress
) -> _TargetPlan | FrontendOnly:
    def plan(request: Request, baseline: Baseline) -> _TargetPlan:
        outcome = plan_or_refuse(request, baseline)
        return _TargetPlan(request, outcome, None if outcome.steps else freeze(outcome, baseline))

    return work_on(source, catalog, source.with_variables(options), progress, plan)


def _contents_for(
    found: Sequence[_TargetPlan | FrontendOnly],
    catalog: Catalog,
    pythons: Sequence[str],
    staging: Staging,
    has_script: bool,
) -> BundleContents:
    """The contents of a bundle for these targets, with a report on each. Its wheels get staged."""
    plans = [each for each in found if isinstance(each, _TargetPlan)]
    reports = tuple(each.report for each in found)
    frozen = [plan.frozen for plan in plans if plan.frozen]
    if len(frozen) == len(plans):
        return replace(frozen_contents(frozen), reports=reports)
    versions = list(pythons)
    for plan in plans:
        target = plan.request.target
        own = checked_pythons(
            [target.python] if target.python else pythons or likely_pythons_of(target)
        )
        versions += own
        if plan.outcome.steps:
            staging.add_planned(plan.outcome.steps, own, has_script)
    selections = [plan.outcome.selection for plan in plans]
    options = [plan.request.options for plan in plans]
    contents = pinned_contents(checked_pythons(versions), catalog, selections, options)
    servers = list(dict.fromkeys(selection.identity.package for selection in selections))
    return replace(contents, settings={**contents.settings, "servers": servers}, reports=reports)


def _displaced_scripts(sources: list[TargetSource], chained: list[str]) -> list[str]:
    """A warning for each script of a recipe's own that the bundle does not chain."""
    warnings = []
    for source in sources:
        name = source.image.setup_script if source.image else None
        if source.recipe and name and Path(name).name not in chained:
            path = source.recipe.cluster.script_path(name)
            if path and not is_bundle(path):
                warnings.append(f"the recipe's {name} will not run, unless you give it to --before")
    return list(dict.fromkeys(warnings))


def checked_pythons(given: Sequence[str]) -> list[str]:
    """The versions of Python for an engine bundle, sorted."""
    for python in given:
        if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", python.strip()):
            message = f"--python {python!r} is not 3.11 or later"
            raise UsageError(Problem(message, "write it as 3.12"))
    return sorted({python.strip() for python in given})


def _chained_script(path: Path, output: Path) -> Script:
    """A --before or --after script, which must not be the bundle's own file."""
    text = read_script(path)
    if output.exists() and output.samefile(path):
        message = "this script is also the output, which would overwrite it"
        raise UsageError(Problem(message, "give -o another name", file=str(path)))
    return path.name, text


def _head(settings: dict[str, Any]) -> Iterator[str]:
    """The first comments of the file: what it is, its options and its chained scripts."""
    form = settings["form"]
    yield f"vllm-patchkit {__version__}, {form} bundle. Run it as `bash FILE` before vLLM starts."
    if settings.get("pins"):
        yield "It plans in the container, for exactly the builds and patches below."
    else:
        yield _DESCRIPTIONS[form]
    yield "Do not edit it: it checks its own bytes. Make it again with `vllm-patchkit bundle`."
    yield ""
    for name, value in settings["options"].items():
        words = [f"--{name.replace('_', '-')}"]
        if isinstance(value, list):
            words += value
        elif isinstance(value, str):
            words.append(value)
        yield f"option    {one_line(' '.join(words))}"
    for when in ("before", "after"):
        for name in settings[when]:
            yield f"{when:<9} {one_line(name)}"
