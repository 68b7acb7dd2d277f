"""An engine bundle's run: the same as `apply`, on the catalog and the overlays that it carries."""

from __future__ import annotations

import os
import pickle
import sys
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.hook.job import Job

if TYPE_CHECKING:
    from vllm_patchkit.edits.overlay import Overlay
    from vllm_patchkit.model.report_json import ReportJson
    from vllm_patchkit.model.steps import DynamoInstall, Platform, WantedWheel
    from vllm_patchkit.runtime.hook.deployment import Deployment
    from vllm_patchkit.runtime.hook.loader import Importer, Payload
    from vllm_patchkit.targets.wheel.installable import InstallableWheel

CATALOG = "catalog.pickle"
_NATIVE_MODULE = "libcst.native"


def overlay_entry(edit: Overlay) -> str:
    """The name under which a bundle carries a downloaded overlay."""
    if edit.sha256:
        return f"overlays/{edit.sha256}"
    return f"overlays/{edit.source}/{edit.file}"


def main(importer: Importer, bash: str, *arguments: str) -> int:
    """The entry of an engine bundle. Returns its exit code."""
    return EngineJob(importer, bash).run(arguments)


class EngineJob(Job):
    """Plans in the container, for whichever build it finds there."""

    def check(self) -> None:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        carried = self.settings["pythons"]
        if version not in carried:
            message = f"this bundle is for Python {' and '.join(carried)}, but python3 is {version}"
            raise SystemFailureError(Problem(message, f"make it again with --python {version}"))
        self._native_entry()

    def patch(self, root: str, deployment: Deployment) -> ReportJson:
        # Imported once `check` has passed: the carried libraries may not suit another Python.
        from vllm_patchkit.model.options import options_from
        from vllm_patchkit.operations.apply import deploy
        from vllm_patchkit.operations.planning import Request, installed_target

        sys.meta_path.insert(0, _NativeImporter(self.payload, self._native_entry()))
        # Safe to unpickle: it is part of the program, like the code beside it.
        catalog = pickle.loads(self.payload.read(CATALOG))
        options = options_from(self.choices)
        submitted = self.settings.get("pins", ())
        request = Request(
            options,
            catalog,
            installed_target(root, deployment.pythons(options.target, root)),
            root,
            servers=self.servers() if submitted else (),
            dynamo=self._dynamo(),
            step_log=deployment.step_log,
            open_wheel=cache(self._staged_wheel),
            fetch=self._overlay,
            planner_hash=self.settings["planner"],
            submitted=submitted,
        )
        report = deploy(request, deployment)
        if submitted and report.target:
            self.build = report.target.label
        return report.to_json()

    def _native_entry(self) -> str:
        """The entry that holds libcst's compiled parser for this Python and this machine."""
        for suffix in EXTENSION_SUFFIXES:
            if f"libcst/native{suffix}" in self.payload.entries:
                return f"libcst/native{suffix}"
        message = f"this bundle has no libcst for this Python's ABI on {os.uname().machine}"
        raise SystemFailureError(Problem(message, "make a frozen one, with `bundle --for`"))

    def _dynamo(self) -> DynamoInstall | None:
        """The Dynamo that srtctl will install next, if a patch is about it."""
        if "dynamo" not in self.settings:
            return None
        from vllm_patchkit.model.steps import DynamoInstall

        return DynamoInstall(self.settings["dynamo"])

    def _staged_wheel(self, wanted: WantedWheel, platform: Platform) -> InstallableWheel:
        from vllm_patchkit.operations.bundle.staged_wheels import StagedWheel

        return StagedWheel(self.importer.path, self.settings, wanted, platform)

    def _overlay(self, edit: Overlay) -> bytes:
        """An overlay's bytes, from the catalog or from the bundle. Nothing is downloaded."""
        if edit.payload is not None:
            return edit.payload
        if overlay_entry(edit) not in self.payload.entries:
            remedy = "make the bundle with the options that select this patch"
            problem = Problem("its overlay is not in this bundle", remedy, file=edit.file)
            raise SystemFailureError(problem)
        return self.payload.read(overlay_entry(edit))


class _NativeImporter(ExtensionFileLoader):
    """Loads libcst's compiled parser, the one module that Python cannot import from memory."""

    def __init__(self, payload: Payload, entry: str) -> None:
        super().__init__(_NATIVE_MODULE, "")
        self._payload = payload
        self._entry = entry

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _NATIVE_MODULE else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        from vllm_patchkit.runtime.hook.scripts import scratch_folder  # a rerun needs no parser

        # The file is needed only until the library is mapped.
        with scratch_folder(for_a_library=True) as folder:
            spec.origin = os.path.join(folder, "native.so")
            with open(spec.origin, "wb") as stream:
                stream.write(self._payload.read(self._entry))
            return super().create_module(spec)
