"""Compares a bundle that was made earlier with what the catalog gives a build today."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patch_digest import patch_digest
from vllm_patchkit.model.patches import Manifest, Patch, Variant
from vllm_patchkit.operations.bundle.engine_job import CATALOG
from vllm_patchkit.operations.bundle.script import BundleFile
from vllm_patchkit.operations.bundle.staged_wheels import staged_file
from vllm_patchkit.operations.planning import Outcome, Request
from vllm_patchkit.operations.sources import job_options
from vllm_patchkit.planner.selection import select_ids, stored_for
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.files import hash_file
from vllm_patchkit.runtime.hook.frozen import planned_hashes, recognise
from vllm_patchkit.runtime.other_packages import AsLoaded
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.targets.identity import Fact, identify

# The keys of a patch that are prose, and change nothing in a job.
_PROSE_KEYS = ("summary", "why", "removal", "upstream", "symptoms")


def frozen_mismatches(bundle: BundleFile, outcome: Outcome, baseline: Baseline) -> Iterator[str]:
    """How a frozen bundle's bytes differ from the plan's. Raises if it is for other builds."""
    if outcome.steps:
        yield "is out of date: it is frozen, and the plan now has steps"
        return
    tree = AsLoaded(baseline, outcome.update.elsewhere)
    build, _ = recognise(bundle.settings["builds"], tree, outcome.selection.identity.arch)
    planned = {path: hash_file(file) for path, file in outcome.plan.files.items()}
    differences = planned.items() ^ planned_hashes(build).items()
    if stale := {path for path, _ in differences}:
        yield f"is out of date: the catalog now gives other bytes for {', '.join(sorted(stale))}"


def engine_mismatches(
    bundle: BundleFile, choices: Choices, request: Request, outcome: Outcome, baseline: Baseline
) -> Iterator[str]:
    """How an engine bundle would differ from the plan. Raises if it would select nothing."""
    python = request.target.python
    if python and python not in bundle.settings["pythons"]:
        yield f"does not carry the image's Python: it needs --python {python}"
    if request.options.ignore_fixed and not choices.flag("ignore_fixed"):
        yield "was made without --ignore-fixed"

    # In the container, the bundle does not know the name by which the target was opened.
    options, build = job_options(choices), outcome.selection.identity
    image = Fact(options.image, "--image") if options.image else None
    in_job = identify(baseline, request.target.container, image, options.arch, build.package)
    selected = set(_selected_ids(bundle, in_job, options))
    wanted = {patch.id for patch in outcome.selection.patches}
    if selected != wanted:
        theirs = ", ".join(sorted(selected)) or "no patch"
        ours = ", ".join(sorted(wanted)) or "no patch"
        yield f"would select {theirs}, not {ours}: it is out of date, or needs --image"
        return

    # A new link or wording changes no byte of the job, so the digest takes the bundle's texts.
    prose = _carried_prose(bundle)
    stale = []
    for patch in outcome.selection.patches:
        reworded = replace(patch, **prose.get(patch.id, {}))
        if patch_digest(reworded) != _carried_digest(bundle, patch, build):
            stale.append(patch.id)
    if stale:
        yield f"is out of date: it carries another version of {', '.join(stale)}"
    elif steps := outcome.steps:
        if steps.dynamo and steps.dynamo != bundle.settings.get("dynamo"):
            yield f"does not install Dynamo {steps.dynamo} ahead of srtctl, as `submit` would"
            return
        for wheel in steps.missing:
            staged_file(str(bundle.path), bundle.settings, wheel, steps.platform)


def _selected_ids(bundle: BundleFile, build: Identity, options: Options) -> Sequence[str]:
    """The ids of the patches that an engine bundle would select, by its own manifests."""
    settings = bundle.settings
    if "pins" in settings:
        return list(stored_for(build, settings["pins"])["patches"])
    manifests = {each["name"]: Manifest(**each) for each in settings["manifests"]}
    _, ids = select_ids(manifests, settings["requires"], build, options)
    return ids


def _carried_digest(bundle: BundleFile, patch: Patch, build: Identity) -> str:
    """The digest of the form in which an engine bundle would apply a patch to this build."""
    rows = bundle.settings.get("variants", {}).get(patch.id, [])
    carried_variants = tuple(Variant(tuple(row["commits"]), row["versions"]) for row in rows)
    number, _ = replace(patch, variants=carried_variants).variant_for(build)
    digests: list[str] = [bundle.settings["patches"][patch.id], *(row["digest"] for row in rows)]
    return digests[number]


def _carried_prose(bundle: BundleFile) -> dict[str, dict[str, Any]]:
    """The prose of each patch in an engine bundle, which every release has only in its pickle."""
    try:
        catalog = _DataUnpickler(io.BytesIO(bundle.payload.read(CATALOG))).load()
        return {
            name: {key: getattr(patch, key) for key in _PROSE_KEYS}
            for name, patch in catalog.patches.items()
        }
    except Exception:  # noqa: BLE001 (a bad pickle can raise anything; digests then decide alone)
        return {}


class _DataUnpickler(pickle.Unpickler):
    """Reads a pickle as plain data: it imports nothing, and calls nothing that the pickle names."""

    def find_class(self, module: str, name: str) -> type:
        class Attributes:
            def __init__(self, *_: object) -> None:
                pass

        return Attributes
