"""`submit`: from an srtctl recipe to a job that has exactly the patches shown, or stops.

`bundling` reads the recipe's images and writes the bundle, and `srtctl` hands it to the launcher.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, StrPath, silent
from vllm_patchkit.model.results import JSON_FORMAT, Report, State
from vllm_patchkit.operations.planning import catalog_for
from vllm_patchkit.operations.submit import srtctl
from vllm_patchkit.operations.submit.bundling import write_job_bundle
from vllm_patchkit.runtime.console import warn
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.receipts import UNMATCHED
from vllm_patchkit.targets.recipe import read_recipe

_WAIT_SECONDS = 3600


@dataclass(frozen=True)
class Submission:
    """A recipe's bundle, and what became of the job.

    `command` is srtctl's, and `environment` has the variables that it gets besides this process's.
    `exit_code` is srtctl's too, and 0 before it has run. `submitted` says that it has named
    a job, and `audits` has a command for each.
    """

    bundle: str
    form: str
    command: tuple[str, ...]
    environment: dict[str, str]
    results: tuple[Report, ...]
    warnings: tuple[str, ...]
    outputs: str  # the folder in which srtctl makes one for each job
    submitted: bool = False
    exit_code: int = 0
    audits: tuple[tuple[str, ...], ...] = ()

    def to_json(self) -> dict[str, object]:
        return {
            "format": JSON_FORMAT,
            "bundle": self.bundle,
            "form": self.form,
            "command": list(self.command),
            "environment": self.environment,
            "results": [report.to_json() for report in self.results],
            "warnings": list(self.warnings),
            "submitted": self.submitted,
            "exit_code": self.exit_code,
            "audits": [list(command) for command in self.audits],
        }


def submit(
    recipe: StrPath,
    options: Options = DEFAULT_OPTIONS,
    *,
    srtctl_options: Sequence[str] = (),
    dry_run: bool = False,
    allow_unreadable: bool = False,
    pythons: Sequence[str] = (),
    progress: Progress = silent,
) -> Submission:
    """Plans on each image of the recipe, writes its bundle, and unless `dry_run`, runs srtctl."""
    if isinstance(srtctl_options, str):
        raise UsageError(Problem("srtctl_options is one string", "put its words in a list"))
    name = os.fspath(recipe)
    srtctl.check_options(srtctl_options)
    catalog = catalog_for(options)
    read = read_recipe(name)
    bundle = write_job_bundle(read, catalog, options, pythons, allow_unreadable, progress)
    words = ("-f", name, "--setup-script", Path(bundle.path).name, *srtctl_options)
    prepared = Submission(
        bundle=bundle.path,
        form=bundle.form,
        command=("srtctl", "apply", *words),
        environment=srtctl.environment_for(read.cluster),
        results=bundle.reports,
        warnings=bundle.warnings,
        outputs=srtctl.output_folder(srtctl_options) or str(read.cluster.outputs),
    )
    return prepared if dry_run else hand_over(prepared)


def hand_over(prepared: Submission, *, stdout_is_taken: bool = False) -> Submission:
    """Runs srtctl for a dry run's result. With `stdout_is_taken`, all its output goes to stderr."""
    exit_code, output = srtctl.run(prepared.command, prepared.environment, stdout_is_taken)
    folders = srtctl.log_folders(output, prepared.outputs)
    submitted = bool(folders)
    if exit_code == 0 and not submitted:
        warn("srtctl has named no job, so see in its output whether it submitted one")
        folders = [os.path.join(prepared.outputs, "JOB_ID", "logs")]
    audits = tuple(_audit_command(folder, prepared.results) for folder in folders)
    return replace(prepared, submitted=submitted, exit_code=exit_code, audits=audits)


def _audit_command(folder: str, results: Sequence[Report]) -> tuple[str, ...]:
    """The strictest audit that a job with these images can pass."""
    words = ["vllm-patchkit", "audit", folder, "--wait", str(_WAIT_SECONDS)]
    with_vllm = [report for report in results if not report.no_vllm]
    if not any(UNMATCHED in report.notes for report in with_vllm):
        words.append("--loaded")
    wanted = [
        {patch.id for patch in report.patches if patch.selected and patch.state != State.FIXED}
        for report in with_vllm
    ]
    for name in sorted(set.intersection(*wanted)):
        words += ["--require", name]
    return tuple(words)
