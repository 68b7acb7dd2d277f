"""An engine bundle's run: the same as `apply`, on the catalog and the overlays that it carries."""

from __future__ import annotations

import os
import sys

from vllm_patchkit.operations.bundle.bytecode import load_bytecode, save_bytecode
from vllm_patchkit.operations.bundle.native import NativeImporter
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.job import Job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.model.patches import Overlay
    from vllm_patchkit.runtime.loader import Importer

CATALOG = "catalog.pickle"


def overlay_entry(edit: Overlay) -> str:
    return f"overlays/{edit.sha256 or f'{edit.source}/{edit.file}'}"


def main(importer: Importer) -> int:
    cached = load_bytecode(importer)
    job, native = Job(importer.payload), NativeImporter(importer.payload)
    sys.meta_path.insert(0, native)
    code = job.run(lambda: _patch(job), check=lambda: _check_python(job, native))
    if len(importer.bytecode) > cached:
        save_bytecode(importer)
    return code


def _check_python(job: Job, native: NativeImporter) -> None:
    version, carried = "{}.{}".format(*sys.version_info), job.settings["pythons"]
    if version not in carried:
        message = f"this bundle is for Python {' and '.join(carried)}, but python3 is {version}"
        raise SystemFailureError(Problem(message, f"make it again with --python {version}"))
    if native.entry is None:
        message = f"this bundle has no libcst for this Python's ABI on {os.uname().machine}"
        raise SystemFailureError(Problem(message, "make a frozen one, with `bundle --for`"))


def _patch(job: Job) -> None:
    import pickle

    from vllm_patchkit.model.choices import options_from
    from vllm_patchkit.operations.reporting import reporting
    from vllm_patchkit.operations.run import Run

    # Safe to unpickle: it is part of the program, like the code beside it.
    catalog = pickle.loads(job.payload.read(CATALOG))
    with reporting() as report:
        report.location = job.locate()
        run = Run(options_from(job.choice), catalog, report, fetch=lambda edit: _overlay(job, edit))
        run.apply(report.location)
    job.report = report.to_json()


def _overlay(job: Job, edit: Overlay) -> bytes:
    if edit.payload is not None:
        return edit.payload
    if overlay_entry(edit) not in job.payload.entries:
        remedy = "make the bundle with the options that select this patch"
        raise SystemFailureError(
            Problem("its overlay is not in this bundle", remedy, file=edit.file)
        )
    return job.payload.read(overlay_entry(edit))
