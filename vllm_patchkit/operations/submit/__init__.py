"""`submit`: submits an srtctl recipe as a job that has exactly the patches shown, or stops.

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
from vllm_patchkit.operations.submit.bundling import write_job_bundle
from vllm_patchkit.runtime.console import warn
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.srtctl import command_line as srtctl
from vllm_patchkit.srtctl.recipe import read_recipe

_WAIT_SECONDS = 3600


@dataclass(frozen=True)
class Submission:
    """A recipe's bundle, and what became of the job.

    `command` runs srtctl, with the variables of `environment` added to this process's.
    `exit_code` is srtctl's, and 0 before it has run. `submitted` says whether srtctl has named a
    job, and `audits` has the `audit` command for each job.
    """

    bundle: str
    form: str
    command: tuple[str, ...]
    environment: dict[str, str]
    results: tuple[Report, ...]
    warnings: tuple[str, ...]
    outputs: str  # where srtctl puts each job's output folder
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
    parsed = read_recipe(name)
    bundle = write_job_bundle(parsed, catalog, options, pythons, allow_unreadable, progress)
    prepared = Submission(
        bundle=bundle.path,
        form=bundle.form,
        command=srtctl.apply_command(name, Path(bundle.path), srtctl_options),
        environment=srtctl.environment_for(parsed.cluster),
        results=bundle.reports,
        warnings=bundle.warnings,
        outputs=srtctl.output_folder(srtctl_options, parsed.cluster),
    )
    if dry_run:
        return prepared
    return run_srtctl(prepared)


def run_srtctl(prepared: Submission, *, to_stderr: bool = False) -> Submission:
    """Submits what a dry run has prepared. With `to_stderr`, all of srtctl's output goes there."""
    exit_code, output = srtctl.run(prepared.command, prepared.environment, to_stderr=to_stderr)
    jobs = srtctl.job_ids(output)
    submitted = bool(jobs)
    if exit_code == 0 and not submitted:
        warn("srtctl printed no job id, so check in its output whether it submitted a job")
        jobs = ["JOB_ID"]
    audits = tuple(_audit_command(job, prepared) for job in jobs)
    return replace(prepared, submitted=submitted, exit_code=exit_code, audits=audits)


def _audit_command(job: str, submission: Submission) -> tuple[str, ...]:
    """The strictest audit that a job with these images can pass."""
    folder = srtctl.log_folder(submission.outputs, job)
    # --job, since the user's shell may itself be in a job.
    words = ["vllm-patchkit", "audit", folder, "--job", job, "--wait", str(_WAIT_SECONDS)]
    with_vllm = [report for report in submission.results if not report.no_vllm]
    in_every_image = set.intersection(*map(_needed_patches, with_vllm))
    for name in sorted(in_every_image):
        words += ["--require", name]
    return tuple(words)


def _needed_patches(report: Report) -> set[str]:
    """The ids of the selected patches that upstream has not fixed."""
    return {patch.id for patch in report.patches if patch.selected and patch.state != State.FIXED}
