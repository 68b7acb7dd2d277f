"""The subcommands. Each reads its options, calls the operation of its name and prints the result.

An operation is imported when its command runs, so that `apply` does not load the others.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from vllm_patchkit import __version__
from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.options import (
    ALLOW_NO_VLLM,
    CATALOG_OPTIONS,
    GUARD,
    JSON,
    RECEIPTS,
    SELECTION_OPTIONS,
    SHADOW,
    TARGET,
    USUAL_OPTIONS,
    Command,
    shared_options,
)
from vllm_patchkit.cli.trailing_words import (
    CommandWithProgram,
    CommandWithSrtctlOptions,
    trailing_words,
)
from vllm_patchkit.model.options import options_from
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import log, log_success, warn
from vllm_patchkit.runtime.delivery import delivery_from
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.locate import own_vllm
from vllm_patchkit.runtime.text import (
    escape_controls,
    problem_lines,
    report_lines,
    summary,
    warning_lines,
)

_KINDS_OF_TARGET = """\b
A TARGET is one of:
  a folder, a .whl, a .sqsh, or an srtctl recipe .yaml[:VARIANT]
  pypi:VERSION       a release, from your package index
  commit:<40 hex>    the wheel of a commit of vLLM's main
  docker://REF       an image in a registry
"""
_setup_script_option = click.option(
    "--setup-script",
    metavar="NAME",
    help="The script that srtctl is given in place of the recipe's own.",
)
_work_option = click.option(
    "--work",
    metavar="DIR",
    shell_complete=completion.folders,
    help="The folder for files with conflicts, which you then resolve. Default: patchkit-work.",
)


def _python_option(text: str) -> Callable[[Command], Command]:
    return click.option("--python", "pythons", multiple=True, metavar="3.N", help=text)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="vllm-patchkit")
def cli() -> None:
    """Patch a pinned vLLM before `vllm serve` starts: exactly, or not at all.

    A catalog holds patches, and manifests that say which build of vLLM gets which of them.
    Run `vllm-patchkit COMMAND --help` for a command's options.

    \b
    Exit codes:
      0  done, or nothing to do
      1  a conflict or a failed check; nothing was written
      2  wrong usage, or an invalid catalog
      3  no manifest for this target
      4  a fault of the environment: no vLLM, read-only, disk full, network, lock
    """


@cli.command(cls=CommandWithProgram)
@shared_options(TARGET, *USUAL_OPTIONS, SHADOW, RECEIPTS, GUARD, ALLOW_NO_VLLM)
def apply(choices: Choices) -> None:
    """Patch an installed vLLM, or change nothing and say why.

    Patches from an earlier run that are no longer selected are taken out. With CMD, the vLLM that
    CMD would load is patched, and on success CMD runs in place of this process.
    """
    from vllm_patchkit.operations.apply import apply_with_delivery, receipt_on_failure

    program = trailing_words()
    with receipt_on_failure(choices.text("receipts")):
        as_json = choices.flag("json")
        options = options_from(choices)
        delivery = delivery_from(choices, program, choices.text("shadow"))
    report = apply_with_delivery(delivery, options, own_vllm)
    log_success(report.to_json(), as_json=as_json)
    if program:
        from vllm_patchkit.runtime.command import become

        become(program, report.shadow)


@cli.command()
@shared_options(TARGET, *USUAL_OPTIONS, GUARD, unused=["--guard"])
def diff(choices: Choices) -> None:
    """Print what apply would change, as a git diff. Write nothing."""
    from vllm_patchkit.operations.diff import diff

    as_json = choices.flag("json")
    report = diff(options_from(choices))
    document = report.to_json()
    if as_json:
        output.print_json(document)
    else:
        log(sys.stderr, [*report_lines(document, written=False), summary(document, written=False)])
        output.print_diff(report.diff or b"")


@cli.command()
@shared_options(TARGET, *USUAL_OPTIONS, GUARD, unused=["--guard"])
@click.option(
    "--check", is_flag=True, help="Exit 1 if apply would change a file, or would meet a conflict."
)
def status(choices: Choices, check: bool) -> int:
    """Show which vLLM is installed, and the state of each patch. Write nothing."""
    from vllm_patchkit.operations.status import status

    as_json = choices.flag("json")
    report = status(options_from(choices))
    if check and not report.is_settled:
        left = report.conflicts or [Problem("files are left to change", "run vllm-patchkit apply")]
        report = replace(report, error=ConflictError(*left))
    document = report.to_json()
    if as_json:
        output.print_json(document)
    else:
        conflicts = problem_lines(problem.to_json() for problem in report.conflicts)
        last_line = summary(document, written=False)
        output.print_lines([*report_lines(document, written=False), *conflicts, last_line])
    return report.error.exit_code if report.error else 0


@cli.command()
@shared_options(
    TARGET,
    *USUAL_OPTIONS,
    unused=["--manifest", "--profile", "--ignore-fixed", "--allow-unmatched", "--no-link-check"],
)
def revert(choices: Choices) -> None:
    """Take every patch out, and restore the original files.

    To take out only one, run `apply --without ID`. If --patch or --without asks to keep a patch,
    revert exits 2 and changes nothing.
    """
    from vllm_patchkit.operations.revert import revert

    as_json = choices.flag("json")
    document = revert(options_from(choices)).to_json()
    lines = [*report_lines(document, written=True), summary(document, written=True)]
    output.print_after_writing(document, lines, as_json=as_json)


@cli.command(name="list")
@shared_options(
    TARGET, *USUAL_OPTIONS, unused=[option.flag for option in (TARGET, *SELECTION_OPTIONS)]
)
def list_catalog(choices: Choices) -> None:
    """List the catalog's patches and manifests."""
    from vllm_patchkit.cli.views import listing_lines
    from vllm_patchkit.operations.list import list_catalog

    as_json = choices.flag("json")
    listing = list_catalog(options_from(choices))
    if as_json:
        output.print_json(listing.to_json())
    else:
        output.print_lines(listing_lines(listing))


@cli.command(epilog=_KINDS_OF_TARGET)
@click.option("-o", "--output", "file", required=True, metavar="FILE", help="The script to write.")
@click.option(
    "--for",
    "targets",
    multiple=True,
    metavar="TARGET",
    help="Make a frozen bundle for this build. Repeatable.",
)
@_python_option("A Python that an engine bundle must run on. Repeatable. Default: 3.12 and 3.14.")
@click.option(
    "--before",
    multiple=True,
    metavar="FILE",
    help="A script to run before the patching. Repeatable.",
)
@click.option(
    "--after", multiple=True, metavar="FILE", help="A script to run after the patching. Repeatable."
)
@shared_options(
    RECEIPTS,
    GUARD,
    ALLOW_NO_VLLM,
    replace(
        TARGET, help="The vLLM to patch, as a path in the container. Default: the vLLM on its PATH."
    ),
    *USUAL_OPTIONS,
)
def bundle(choices: Choices, file: str, **keywords: Any) -> None:
    """Write one self-contained setup script, which needs no network.

    Run it in the container with `bash FILE`. By default it is an engine bundle, which plans there
    for whichever build it finds. With --for it is a frozen bundle, which is much smaller: it holds
    the planned changes, and stops on any other build.
    """
    from vllm_patchkit.cli.views import bundle_lines
    from vllm_patchkit.operations.bundle.make import make_bundle

    as_json = choices.flag("json")
    made = make_bundle(
        file,
        options_from(choices),
        receipts=choices.text("receipts"),
        guard=choices.flag("guard"),
        allow_no_vllm=choices.flag("allow_no_vllm"),
        progress=output.ProgressMeter(),
        **keywords,
    )
    for warning in made.warnings:
        warn(warning)
    output.print_after_writing(made.to_json(), bundle_lines(made), as_json=as_json)


@cli.command(cls=CommandWithSrtctlOptions)
@click.option(
    "-f",
    "--file",
    "recipe",
    required=True,
    metavar="RECIPE[:VARIANT]",
    shell_complete=completion.paths,
    help="A recipe, some of its variants or a folder of recipes, as for srtctl.",
)
@click.option("--dry-run", is_flag=True, help="Write the bundle, but do not run srtctl.")
@click.option(
    "--allow-unreadable",
    is_flag=True,
    help="Go on if an image cannot be read here. The job then chooses its patches, or stops.",
)
@_python_option("A Python that an unreadable image may have, besides 3.12 and 3.14. Repeatable.")
@shared_options(TARGET, *USUAL_OPTIONS, unused=["--target"])
def submit(choices: Choices, recipe: str, dry_run: bool, **keywords: Any) -> int:
    """Submit an srtctl recipe as a patched job.

    This plans on each image of the recipe, writes a setup script (a bundle) into srtctl's configs
    folder, and runs `srtctl apply`. The job has exactly the patches shown, or it stops.
    """
    from vllm_patchkit.cli.views import srtctl_result_lines, submission_lines
    from vllm_patchkit.operations.submit import run_srtctl, submit

    as_json = choices.flag("json")
    submission = submit(
        recipe,
        options_from(choices),
        srtctl_options=trailing_words(),
        dry_run=True,  # the plan is shown before srtctl runs
        progress=output.ProgressMeter(),
        **keywords,
    )
    for warning in submission.warnings:
        warn(warning)
    if not as_json:
        output.print_lines(submission_lines(submission))
    if not dry_run:
        submission = run_srtctl(submission, to_stderr=as_json)
    lines = srtctl_result_lines(submission, dry_run=dry_run)
    output.print_after_writing(submission.to_json(), lines, as_json=as_json)
    return submission.exit_code


@cli.command()
@click.argument("folder", metavar="DIR", shell_complete=completion.folders)
@click.option(
    "--expect",
    type=click.IntRange(min=1),
    metavar="N",
    help="Fail if there are fewer than N tasks.",
)
@click.option(
    "--require",
    multiple=True,
    metavar="ID",
    shell_complete=completion.patch_ids,
    help="Fail unless every task with vLLM has this patch, applied or fixed. Repeatable.",
)
@click.option(
    "--loaded",
    is_flag=True,
    help="Fail unless every worker has loaded the patched vLLM. The job needs --guard for this.",
)
@click.option(
    "--wait", type=float, metavar="SECONDS", help="Wait up to this long for the audit to pass."
)
@click.option("--job", metavar="ID", help="The Slurm job to check, if DIR has receipts of several.")
@shared_options(JSON)
def audit(choices: Choices, folder: str, expect: int | None, **keywords: Any) -> int:
    """Check that every task of a job is patched.

    DIR is the folder that --receipts named when the job was patched, or srtctl's log folder.
    """
    from vllm_patchkit.cli.views import audit_lines
    from vllm_patchkit.operations.audit import audit

    as_json = choices.flag("json")
    result = audit(folder, expect, **keywords)
    if as_json:
        output.print_json(result.to_json())
    else:
        output.print_lines(audit_lines(result))
    return 0 if result.passed else ConflictError.exit_code


@cli.command(epilog=_KINDS_OF_TARGET)
@click.argument(
    "targets", metavar="TARGET...", nargs=-1, required=True, shell_complete=completion.paths
)
@click.option(
    "--fail-on",
    type=click.Choice(["conflict", "fixed"]),
    help="A selected patch with a conflict is always exit 1. "
    "With `fixed`, so is one that upstream has fixed.",
)
@click.option(
    "--strict",
    is_flag=True,
    help="Also exit 1 where a job would not get its patches, or would lose its own script.",
)
@click.option(
    "--markdown", is_flag=True, help="Print a Markdown table of each patch's state on each target."
)
@click.option(
    "--details", is_flag=True, help="Explain every conflict, and give the reason for each state."
)
@_setup_script_option
@shared_options(*USUAL_OPTIONS, unused=["--allow-unmatched", "--lock-timeout"])
def verify(
    choices: Choices,
    targets: tuple[str, ...],
    fail_on: str | None,
    strict: bool,
    markdown: bool,
    details: bool,
    setup_script: str | None,
) -> int:
    """Show the state of every patch on images or releases.

    They need not be installed, and are not changed.
    """
    from vllm_patchkit.cli.matrix import matrix_markdown, overview_lines
    from vllm_patchkit.operations.verify import verify

    as_json = choices.flag("json")
    if as_json and markdown:
        warn("--markdown has no effect with --json")
    if details and (as_json or markdown):
        warn("--details has no effect with --json or --markdown")
    result = verify(
        targets,
        options_from(choices),
        fail_on_fixed=fail_on == "fixed",
        setup_script=setup_script,
        strict=strict,
        progress=output.ProgressMeter(),
    )
    if as_json:
        output.print_json(result.to_json())
    elif markdown:
        output.print_lines(matrix_markdown(result))
    else:
        output.print_lines(overview_lines(result, details=details))
    return result.exit_code


@cli.command(epilog=_KINDS_OF_TARGET)
@click.argument("target_name", metavar="TARGET", shell_complete=completion.paths)
@click.option(
    "--like",
    metavar="MANIFEST",
    shell_complete=completion.manifest_names,
    help="The manifest to start from. Default: the one that matches now, if any.",
)
@click.option("--name", required=True, metavar="NAME", help="The new manifest's name.")
@shared_options(
    *USUAL_OPTIONS,
    unused=["--allow-unmatched", "--lock-timeout"],
    refused=["--manifest", "--patch"],
)
def pin(choices: Choices, target_name: str, like: str | None, name: str) -> None:
    """Write a new image's manifest into --catalog DIR.

    It gets the patches of the manifest that it starts from, except those that upstream has fixed.
    """
    from vllm_patchkit.operations.pin import pin

    as_json = choices.flag("json")
    progress = output.ProgressMeter()
    report = pin(target_name, options_from(choices), like=like, name=name, progress=progress)
    _print_saved(report.to_json(), as_json=as_json)


@cli.command(epilog=_KINDS_OF_TARGET)
@click.argument("ids", metavar="[ID]...", nargs=-1, shell_complete=completion.patch_ids)
@click.option("--from", "source", metavar="TARGET", help="The build that the patches are for.")
@click.option("--to", "target", metavar="TARGET", help="The build to carry them to.")
@click.option(
    "--continue",
    "resume",
    is_flag=True,
    help="Go on, once you have resolved the conflicts in --work.",
)
@_work_option
@click.option(
    "--fixed",
    multiple=True,
    metavar="ID",
    shell_complete=completion.patch_ids,
    help="Record that the new build no longer needs this patch. Repeatable.",
)
@click.option("--why", metavar="TEXT", help="For --fixed: how upstream has fixed the bug.")
@shared_options(*USUAL_OPTIONS, unused=["--allow-unmatched", "--lock-timeout"])
def port(
    choices: Choices,
    ids: tuple[str, ...],
    source: str | None,
    target: str | None,
    resume: bool,
    **keywords: Any,
) -> int:
    """Carry patches to another build, as variants in --catalog DIR.

    Without an ID, it carries the patches that are selected for --from. What that build gets never
    changes.
    """
    from vllm_patchkit.cli.views import port_lines
    from vllm_patchkit.operations.port import continue_port, port

    as_json = choices.flag("json")
    keywords["progress"] = output.ProgressMeter()
    if resume and (ids or source or target):
        raise click.UsageError(
            "--continue goes on with the patches and builds in --work, so it takes no ID, --from "
            "or --to"
        )
    if resume:
        for option in (*CATALOG_OPTIONS, *SELECTION_OPTIONS):
            if choices.given[option.name]:
                warn(f"{option.flag} has no effect with --continue, which keeps the first run's")
        result = continue_port(**keywords)
    elif source and target:
        result = port(ids, options_from(choices), source=source, target=target, **keywords)
    else:
        raise click.UsageError("port needs --from and --to, or --continue")
    output.print_after_writing(result.to_json(), port_lines(result), as_json=as_json)
    return result.exit_code


@cli.command(epilog=_KINDS_OF_TARGET)
@click.argument("targets", metavar="[TARGET]...", nargs=-1, shell_complete=completion.paths)
@click.option(
    "--check",
    is_flag=True,
    help="Exit 1 if the catalog has changed in a way that affects a locked build. Needs no TARGET.",
)
@shared_options(
    *USUAL_OPTIONS,
    unused=["--profile", "--allow-unmatched", "--lock-timeout"],
    refused=["--patch", "--with", "--without", "--ignore-fixed"],
)
def lock(choices: Choices, targets: tuple[str, ...], check: bool) -> int:
    """Record which patches each build gets, or check that record.

    The record is patchkit.lock in --catalog DIR. With it, apply, bundle, submit and verify exit 1
    if a locked build would get other changes than those recorded.
    """
    from vllm_patchkit.cli.views import lock_lines
    from vllm_patchkit.operations.lock import check_lock, lock

    as_json = choices.flag("json")
    if check and targets:
        raise click.UsageError("--check takes no target; `verify` checks the lock on one")
    if check:
        result = check_lock(options_from(choices))
    else:
        result = lock(targets, options_from(choices), progress=output.ProgressMeter())
    output.print_after_writing(result.to_json(), lock_lines(result), as_json=as_json)
    return 0 if result.passed else ConflictError.exit_code


@cli.command(epilog=_KINDS_OF_TARGET)
@click.argument("target_name", metavar="TARGET", shell_complete=completion.paths)
@_setup_script_option
@click.option(
    "--strict",
    is_flag=True,
    help="Exit 1 if a patch to apply lacks the key why, upstream or removal.",
)
@shared_options(*USUAL_OPTIONS, unused=["--lock-timeout"])
def report(choices: Choices, target_name: str, setup_script: str | None, strict: bool) -> None:
    """Print a Markdown disclosure of the patches that a target gets."""
    from vllm_patchkit.operations.report import disclose

    as_json = choices.flag("json")
    progress = output.ProgressMeter()
    made = disclose(
        target_name,
        options_from(choices),
        setup_script=setup_script,
        strict=strict,
        progress=progress,
    )
    if as_json:
        output.print_json(made.to_json())
    else:
        output.print_lines((made.markdown or "").removesuffix("\n").split("\n"))


@cli.command(epilog=_KINDS_OF_TARGET)
@click.argument("patch_id", metavar="ID")
@click.option(
    "--from-diff", metavar="FILE", help="A unified or git diff, or a folder of them; - reads stdin."
)
@click.option(
    "--from-pr",
    metavar="N",
    help="The number of a vLLM pull request, or the link to any pull request.",
)
@click.option(
    "--from-edits",
    is_flag=True,
    help="Your edits to the installed files, found by the package's RECORD.",
)
@click.option(
    "--from-script",
    metavar="FILE",
    help="A shell or Python patch script. This RUNS it, as you, on a throw-away copy of the "
    "target. Package installs are not captured: they belong in `bundle --before`.",
)
@click.option("--base", metavar="TARGET", help="The vLLM that the edits or the diff were made on.")
@_work_option
@click.option(
    "--package",
    "packages",
    multiple=True,
    metavar="NAME",
    help="A package that the change is about, besides vllm or in its place. Repeatable.",
)
@click.option("--exclude", multiple=True, metavar="GLOB", help="Files to leave out. Repeatable.")
@click.option(
    "--root", metavar="DIR", help="The folder in site-packages that a diff's paths start from."
)
@click.option(
    "--strip",
    type=int,
    metavar="N",
    help="How many folders to strip from a diff's paths, as with `patch -p`.",
)
@click.option("--summary", metavar="TEXT", help="One line on what the patch does.")
@click.option("--why", metavar="TEXT", help="What fails without the patch.")
@click.option("--removal", metavar="TEXT", help="When the patch can be removed.")
@click.option(
    "--upstream",
    multiple=True,
    metavar="URL",
    help="A link to an upstream issue or fix. Repeatable.",
)
@click.option(
    "--add-to",
    metavar="MANIFEST",
    shell_complete=completion.manifest_names,
    help="List the patch in this manifest.",
)
@shared_options(
    replace(
        TARGET,
        metavar="TARGET",
        help="The vLLM to write the patch for. Default: the one on PATH.",
        complete=completion.paths,
    ),
    *USUAL_OPTIONS,
    unused=[
        "--manifest",
        "--profile",
        "--with",
        "--without",
        "--patch",
        "--ignore-fixed",
        "--allow-unmatched",
        "--lock-timeout",
    ],
)
def new(choices: Choices, patch_id: str, **keywords: Any) -> None:
    """Write a new patch into --catalog DIR.

    Give its source with one of the --from options. The target is not changed.
    """
    from vllm_patchkit.operations.new import new_patch

    as_json = choices.flag("json")
    report = new_patch(patch_id, options_from(choices), progress=output.ProgressMeter(), **keywords)
    _print_saved(report.to_json(), as_json=as_json)


@cli.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, shell_complete=completion.paths)
@shared_options(
    TARGET,
    *USUAL_OPTIONS,
    unused=["--ignore-fixed", "--allow-unmatched", "--no-link-check", "--lock-timeout"],
)
def explain(choices: Choices, logs: tuple[str, ...]) -> int:
    """Find known symptoms in job logs, and name the patch for each.

    A LOG is a file (plain or gzip), a folder, a pipe, or - for stdin. Exits 1 if nothing is found.
    Every patch of the catalog is searched for: --target and the options that select patches are
    only repeated in the commands that it suggests.
    """
    from vllm_patchkit.cli.views import explanation_lines
    from vllm_patchkit.operations.explain import explain

    as_json = choices.flag("json")
    result = explain(logs, options_from(choices))
    if as_json:
        output.print_json(result.to_json())
    else:
        output.print_lines(explanation_lines(result))
    if result.error:
        log(sys.stderr, problem_lines(problem.to_json() for problem in result.error.problems))
    return result.exit_code


def _print_saved(document: dict[str, Any], *, as_json: bool) -> None:
    """Prints the report of a command that has added a file to a catalog."""
    if as_json:
        log(sys.stderr, warning_lines(document))
    last_line = f"vllm-patchkit: wrote {escape_controls(document['saved'])}"
    lines = [*report_lines(document, written=False), last_line]
    output.print_after_writing(document, lines, as_json=as_json)
