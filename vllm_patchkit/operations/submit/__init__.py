"""`submit`: submits an srtctl recipe as a job that has exactly the patches shown, or stops.

`bundling` reads the recipe's images and writes the bundle, and `srtctl` hands it to the launcher.
`following` then waits for each job's audit.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, StrPath, silent
from vllm_patchkit.model.results import JSON_FORMAT, Report, State
from vllm_patchkit.operations.audit.snapshot import Criteria
from vllm_patchkit.operations.planning import catalog_for
from vllm_patchkit.operations.sources import sources_in, with_recipes_catalogs
from vllm_patchkit.operations.submit.bundling import write_job_bundle
from vllm_patchkit.operations.submit.following import AuditedJob, BeforeSubmitting, follow_jobs
from vllm_patchkit.runtime.console import warn
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError, UsageError
from vllm_patchkit.srtctl import command_line as srtctl
from vllm_patchkit.srtctl.recipe import read_recipe

WAIT_SECONDS = 3600


@dataclass(frozen=True)
class Submission:
    """A recipe's bundle, and what became of the job.

    `command` runs srtctl, with the variables of `environment` added to this process's.
    `exit_code` is srtctl's, or else 1 if a wait has ended in a failed audit. `submitted` says
    whether srtctl has named a job, `audits` has the `audit` command for each job, and after a wait
    `jobs` has the result for each.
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
    jobs: tuple[AuditedJob, ...] = ()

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
            "jobs": [job.to_json() for job in self.jobs],
        }


def submit(
    recipe: StrPath,
    options: Options = DEFAULT_OPTIONS,
    *,
    srtctl_options: Sequence[str] = (),
    dry_run: bool = False,
    wait: bool | float = False,
    allow_unreadable: bool = False,
    pythons: Sequence[str] = (),
    progress: Progress = silent,
) -> Submission:
    """Plans on each image of the recipe, writes its bundle, and unless `dry_run`, runs srtctl.

    With `wait`, it then audits each job, and cancels one that fails. A number gives the seconds
    that a job has for its audit once it starts containers, in place of an hour.
    """
    limit = wait_limit(wait, dry_run=dry_run)
    if isinstance(srtctl_options, str):
        raise UsageError(Problem("srtctl_options is one string", "put its words in a list"))
    name = os.fspath(recipe)
    for_srtctl = srtctl.read_options(srtctl_options)
    srtctl.check_version(for_srtctl)
    parsed = read_recipe(name, for_srtctl.changes)
    options = with_recipes_catalogs(options, sources_in(parsed))
    catalog = catalog_for(options)
    bundle = write_job_bundle(parsed, catalog, options, pythons, allow_unreadable, progress)
    prepared = Submission(
        bundle=bundle.path,
        form=bundle.form,
        command=srtctl.apply_command(name, Path(bundle.path), for_srtctl),
        environment=srtctl.environment_for(parsed.cluster),
        results=bundle.reports,
        warnings=bundle.warnings,
        outputs=srtctl.output_folder(for_srtctl, parsed.cluster),
    )
    if dry_run:
        return prepared
    return run_srtctl(prepared, limit)


def wait_limit(wait: bool | float, *, dry_run: bool) -> float | None:
    """The seconds that `wait` gives each job, or None for no wait."""
    if wait is False:
        return None
    if dry_run:
        message = "--wait has no effect with --dry-run, which submits no job"
        raise UsageError(Problem(message, "leave one of them out"))
    if wait is True:
        return WAIT_SECONDS
    if not (isinstance(wait, int | float) and wait > 0):
        remedy = "give a positive number of seconds, or none"
        raise UsageError(Problem(f"cannot wait for {wait!r} seconds", remedy))
    return wait


def run_srtctl(
    prepared: Submission,
    limit: float | None = None,
    *,
    to_stderr: bool = False,
    on_change: Callable[[Submission], None] = lambda submission: None,
) -> Submission:
    """Submits what a dry run has prepared, and with a `limit`, waits for each job's audit.

    With `to_stderr`, all of srtctl's output goes there. `on_change` is told once srtctl has ended,
    and after each job's audit.
    """
    before = BeforeSubmitting.now(prepared.outputs) if limit else None
    exit_code, output = srtctl.run(prepared.command, prepared.environment, to_stderr=to_stderr)
    if exit_code == 0 and (failed := srtctl.failed_recipes(output)):
        warn(f"srtctl could not submit {failed} of the folder's recipes")
        exit_code = ConflictError.exit_code if limit else 0
    ids = srtctl.job_ids(output)
    submitted = bool(ids)
    if exit_code == 0 and not submitted:
        remedy = "check in its output whether it submitted a job"
        if limit:
            message = "srtctl printed no job id, so there is no job to wait for"
            raise SystemFailureError(Problem(message, remedy))
        warn(f"srtctl printed no job id, so {remedy}")
        ids = ["JOB_ID"]
    audits = [_strictest_audit(job, prepared) for job in ids]
    commands = tuple(map(_audit_command, audits))
    submission = replace(prepared, submitted=submitted, exit_code=exit_code, audits=commands)
    on_change(submission)
    if limit and before and audits:
        for job in follow_jobs(audits, limit, before):
            if not job.audit.passed:
                exit_code = exit_code or ConflictError.exit_code
            submission = replace(submission, jobs=(*submission.jobs, job), exit_code=exit_code)
            on_change(submission)
    return submission


def _strictest_audit(job: str, submission: Submission) -> Criteria:
    """The strictest audit that a job with these images can pass."""
    with_vllm = [report for report in submission.results if not report.no_vllm]
    in_every_image = set.intersection(*map(_needed_patches, with_vllm))
    return Criteria(
        folder=srtctl.log_folder(submission.outputs, job),
        expect=None,
        required=tuple(sorted(in_every_image)),
        loaded=True,
        job=job,
        job_is_own=False,
        waits=True,
    )


def _audit_command(criteria: Criteria) -> tuple[str, ...]:
    assert criteria.job
    # --job, since the user's shell may itself be in a job.
    words = ["vllm-patchkit", "audit", criteria.folder, "--job", criteria.job]
    words += ["--wait", str(WAIT_SECONDS)]
    for name in criteria.required:
        words += ["--require", name]
    return tuple(words)


def _needed_patches(report: Report) -> set[str]:
    """The ids of the selected patches that upstream has not fixed."""
    return {patch.id for patch in report.patches if patch.selected and patch.state != State.FIXED}
