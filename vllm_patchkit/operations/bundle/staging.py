"""Downloads the wheels that a bundle's steps may install, so that the job needs no index."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from vllm_patchkit.model.builds import normal_arch
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.progress import with_progress
from vllm_patchkit.model.steps import DynamoInstall, Platform, WantedWheel
from vllm_patchkit.operations.bundle.script import BundleContents
from vllm_patchkit.operations.bundle.staged_wheels import staged_key
from vllm_patchkit.operations.steps.planning import PlannedSteps, dynamo_wheels, is_about_dynamo
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError, UsageError
from vllm_patchkit.targets.wheel.for_install import NoWheelError, PublishedWheel
from vllm_patchkit.targets.wheel.installable import InstallableWheel

_ARCHITECTURES = ("x86_64", "aarch64")  # those that an engine bundle runs on


class Staging:
    """The wheels of one bundle. Add those of each container that it is for, and then `stage`."""

    def __init__(self) -> None:
        self._wheels: dict[str, InstallableWheel] = {}  # by `staged_key`
        self._warnings: list[str] = []
        self._dynamo: str | None = None

    def add_planned(self, steps: PlannedSteps, pythons: Sequence[str], has_script: bool) -> None:
        """Adds the wheels of a planned target, whose Python is one of `pythons`."""
        self._dynamo = self._dynamo or steps.dynamo
        for wanted, wheel in steps.missing.items():
            if steps.platform.python in pythons:
                self._wheels[staged_key(wanted, steps.platform)] = wheel
        platforms = [Platform(python, steps.platform.arch) for python in sorted(set(pythons))]
        for wanted, patch_id in steps.wanted.items():
            if wanted in steps.missing:
                self._add(wanted, patch_id, platforms, is_needed=True)
            elif has_script or steps.setups:  # which may replace the version that the image has
                self._add(wanted, patch_id, platforms, is_needed=False)

    def add_unplanned(
        self,
        patches: Iterable[Patch],
        pythons: Sequence[str],
        arch: str | None,
        dynamo: DynamoInstall | None = None,
    ) -> None:
        """Adds the wheels of each patch that the job may choose. `arch` is None for any."""
        architectures = [normal_arch(arch)] if arch else _ARCHITECTURES
        platforms = [Platform(python, each) for python in pythons for each in architectures]
        for patch in patches:
            wheels = list(patch.install)
            if dynamo and any(map(is_about_dynamo, patch.forms)):
                if dynamo.refusal:
                    raise ConflictError(dynamo.refusal.changed(patch=patch.id))
                self._dynamo = dynamo.version
                wheels += dynamo_wheels(str(dynamo.version))
            for wanted in wheels:
                self._add(wanted, patch.id, platforms, is_needed=True)

    def _add(
        self, wanted: WantedWheel, patch_id: str, platforms: Sequence[Platform], *, is_needed: bool
    ) -> None:
        """Adds the wheel for each platform that has one. One that `is_needed` must have some."""
        errors = {}
        for platform in platforms:
            key = staged_key(wanted, platform)
            try:
                if key not in self._wheels:
                    self._wheels[key] = PublishedWheel(wanted, platform)
            except SystemFailureError as error:
                if is_needed and not isinstance(error, NoWheelError):
                    raise
                errors[platform] = error.problems[0]
        if is_needed and len(errors) == len(platforms):
            raise NoWheelError(errors[platforms[0]].changed(patch=patch_id))
        if errors:
            self._warnings.append(
                f"{patch_id}: no wheel of {wanted} was found for {' or '.join(map(str, errors))}, "
                "so such a job stops if it has to install that"
            )

    def stage(self, contents: BundleContents, folder: Path | None, bundle: Path) -> BundleContents:
        """Saves the wheels in `folder`, and returns the contents of a bundle that finds them.

        `bundle` is the folder of the bundle itself.
        """
        if self._wheels and folder is None:
            message = "the patches install wheels, which a bundle does not carry"
            raise UsageError(Problem(message, "give --wheels DIR, a folder near the bundle"))
        settings, head = dict(contents.settings), list(contents.head)
        if self._dynamo:
            settings["dynamo"] = self._dynamo
        saved: dict[tuple[str, str], dict[str, str]] = {}  # one wheel may suit many platforms
        for key in with_progress("staging wheels", sorted(self._wheels)):
            assert folder
            wheel = self._wheels[key]
            same = (wheel.filename, wheel.fingerprint)
            if same not in saved:
                path, sha256 = wheel.fetch(folder)
                relative = os.path.relpath(os.path.realpath(path), os.path.realpath(bundle))
                saved[same] = {"path": relative, "sha256": sha256}
                head.append(f"wheel     {relative}: sha256 {sha256}")
            settings.setdefault("wheels", {})[key] = saved[same]
        warnings = (*contents.warnings, *dict.fromkeys(self._warnings))
        return replace(contents, settings=settings, head=head, warnings=warnings)
