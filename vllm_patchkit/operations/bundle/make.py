"""Makes a bundle of either form."""

from __future__ import annotations

import json
import os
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
from vllm_patchkit.operations.bundle.engine import DEFAULT_PYTHONS, checked_pythons, engine_contents
from vllm_patchkit.operations.bundle.frozen import freeze
from vllm_patchkit.operations.bundle.known_builds import (
    KnownBuild,
    contents_for,
    likely_pythons_of,
    staging_for,
)
from vllm_patchkit.operations.bundle.saving import refuse_to_overwrite, save_bundle
from vllm_patchkit.operations.bundle.script import BundleContents, assemble, is_bundle
from vllm_patchkit.operations.bundle.staging import Staging
from vllm_patchkit.operations.planning import Request, catalog_for, given_image, plan_or_refuse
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
    pythons = checked_pythons(pythons)
    sources = sources_of_builds(targets)
    options = with_recipes_catalogs(options, sources)
    catalog = catalog_for(options)
    scripts_before = [_chained_script(Path(path), Path(output)) for path in before]
    scripts_after = [_chained_script(Path(path), Path(output)) for path in after]
    refuse_to_overwrite(Path(output))  # before any download
    warnings = list(catalog.notes)
    found = [
        _plan(each, catalog, options, pythons, progress) for each in without_followers(sources)
    ]
    reports = tuple(each.report for each in found)
    if targets:
        builds = [each for each in found if isinstance(each, KnownBuild)]
        contents, options = contents_for(builds, catalog, options, pythons)
        staging = staging_for(builds, has_script=bool(before))
        if any(source.recipe for source in sources):
            contents = contents.with_settings(for_recipe=True)
        chained = [name for name, _ in scripts_before + scripts_after]
        warnings += _displaced_scripts(sources, chained)
    else:
        versions = pythons or DEFAULT_PYTHONS
        manifests, patches = selectable(catalog, options)
        staging = Staging()
        staging.add_unplanned(patches, versions, options.arch)
        servers = servers_for(catalog, options)
        contents = engine_contents(versions, servers, catalog, manifests, patches)
    folder = Path(wheels).expanduser() if wheels else None
    contents = staging.stage(contents, folder, Path(output).absolute().parent)
    warnings += contents.warnings
    contents = contents.with_settings(made_with=_variables_used(options, sources))

    allow_no_vllm = allow_no_vllm or any(report.no_vllm for report in reports)
    baked = baked_options(options, receipts=receipts, guard=guard, allow_no_vllm=allow_no_vllm)
    data = bundle_bytes(contents, catalog, baked, scripts_before, scripts_after)
    save_bundle(Path(output), data, catalog, map(Path, [*before, *after]))
    return Bundle(os.fspath(output), contents.form, len(data), reports, tuple(warnings))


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


def _plan(
    source: TargetSource,
    catalog: Catalog,
    options: Options,
    pythons: Sequence[str],
    progress: Progress,
) -> KnownBuild | FrontendOnly:
    """Plans on one target of --for. One with steps cannot be frozen."""

    def plan(request: Request, baseline: Baseline) -> KnownBuild:
        outcome = plan_or_refuse(request, baseline)
        target = request.target
        versions = [target.python] if target.python else pythons or likely_pythons_of(target)
        frozen = None if outcome.steps else freeze(outcome, baseline)
        return KnownBuild(request.options, versions, outcome, frozen)

    return work_on(source, catalog, source.with_variables(options), progress, plan)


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
