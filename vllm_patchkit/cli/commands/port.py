"""The command `port`, and what it prints."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.help import RARE_FLAGS, Subcommand
from vllm_patchkit.cli.options import (
    CATALOG_OPTIONS,
    KINDS_OF_TARGET,
    SELECTION_OPTIONS,
    USUAL_OPTIONS,
    WORK_OPTION,
    shared_options,
)
from vllm_patchkit.cli.progress import show_progress
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.port import Port, PortedPatch, continue_port, port
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.text import escape_controls, one_line, problem_lines, styled

_OUTCOME_STYLES = {
    "unchanged": "applied",
    "review": "unknown",
    "upstream": "fixed",
    "merged": "applies",
    "conflict": "conflict",
}
_NEXT_STEPS = {
    "unchanged": "keep",
    "review": "look at",
    "upstream": "retire",
    "merged": "port",
    "conflict": "port",
}


@click.command(
    "port",
    cls=Subcommand,
    epilog=KINDS_OF_TARGET,
    examples=["port --from pypi:0.24.0 --to pypi:0.25.0 --catalog catalog", "port --continue"],
    rare=[*RARE_FLAGS, "--image", "--profile", "--with", "--without", "--patch"],
)
@click.argument("ids", metavar="[ID]...", nargs=-1, shell_complete=completion.patch_ids)
@click.option("--from", "source", metavar="TARGET", help="The build that the patches are for.")
@click.option("--to", "target", metavar="TARGET", help="The build to carry them to.")
@click.option(
    "--continue",
    "resume",
    is_flag=True,
    help="Go on, once you have resolved the conflicts in --work.",
)
@WORK_OPTION
@click.option(
    "--fixed",
    multiple=True,
    metavar="ID",
    shell_complete=completion.patch_ids,
    help="Say that the new build no longer needs this patch. Repeatable.",
)
@click.option("--why", metavar="TEXT", help="For --fixed: how upstream has fixed the bug.")
@click.option(
    "--drop",
    multiple=True,
    metavar="ID:N",
    help="Give up the patch's Nth edit for the new build. Repeatable.",
)
@click.option("--dry-run", is_flag=True, help="Say what would become of each patch; write nothing.")
@shared_options(*USUAL_OPTIONS, without=["--allow-unmatched", "--lock-timeout"])
def command(
    choices: Choices,
    ids: tuple[str, ...],
    source: str | None,
    target: str | None,
    resume: bool,
    dry_run: bool,
    **keywords: Any,
) -> int:
    """Carry patches to another build, as variants in --catalog DIR.

    Without an ID, it carries the patches that are selected for --from. What that build gets never
    changes.
    """
    as_json = choices.flag("json")
    keywords["progress"] = show_progress()
    if resume and (ids or source or target):
        raise click.UsageError(
            "--continue goes on with the patches and builds in --work, so it takes no ID, --from "
            "or --to"
        )
    if dry_run and (resume or keywords["work"]):
        raise click.UsageError("--dry-run uses no work folder, so it takes no --continue or --work")
    if resume:
        for option in SELECTION_OPTIONS:
            if choices.given.get(option.name):
                raise click.UsageError(
                    f"{option.flag} has no effect with --continue, which keeps the first run's"
                )
        has_catalog = any(choices.given.get(option.name) for option in CATALOG_OPTIONS)
        result = continue_port(options=options_from(choices) if has_catalog else None, **keywords)
    elif source and target:
        options = options_from(choices)
        result = port(ids, options, source=source, target=target, dry_run=dry_run, **keywords)
    else:
        raise click.UsageError("port needs --from and --to, or --continue")
    output.print_after_writing(result.to_json(), port_lines(result), as_json=as_json)
    return result.exit_code


def port_lines(result: Port) -> Iterator[str]:
    """What `port` prints: each patch's outcome, changes and diffs, and then the conflicts."""
    for label, build in (("from", result.source), ("to", result.target)):
        if build:
            yield f"{label:<9} {one_line(build.label)}"
    width = max((len(patch.id) for patch in result.patches), default=0)
    for patch in result.patches:
        yield from _patch_lines(patch, width)
    for note in result.notes:
        yield f"note: {escape_controls(note)}"
    yield from problem_lines(problem.to_json() for problem in result.problems)
    for patch in result.patches:
        if patch.saved:
            yield f"vllm-patchkit: wrote {escape_controls(patch.saved)}"
    if result.work:
        command = escape_controls(
            f"vllm-patchkit port --continue --work {shlex.quote(result.work)}"
        )
        yield f"vllm-patchkit: once the conflicts are resolved, run `{command}`"
        yield "vllm-patchkit: for a patch that is no longer needed, add `--fixed ID --why TEXT`"
        yield "vllm-patchkit: for one such edit of a patch, add `--drop ID:N`"
    if result.dry_run:
        yield "vllm-patchkit: this was a dry run, so nothing is written"
    yield f"vllm-patchkit: {_summary(result.patches)}"


def _patch_lines(patch: PortedPatch, width: int) -> Iterator[str]:
    """One patch's outcome and all that explains it. `width` is that of the column of ids."""
    outcome = styled(f"{patch.outcome:<9}", _OUTCOME_STYLES[patch.outcome])
    yield f"{outcome} {patch.id:<{width}}  {one_line(patch.detail)}"
    for change in patch.changes:
        place = f"{change.file}:{change.line}  {change.detail}"
        yield f"{'':<9} {change.outcome:<9} {one_line(place)}"
    yield from _diff_lines("the patch now does:", patch.diff)
    yield from _diff_lines("upstream did, to the definitions that it edits:", patch.upstream_diff)
    if patch.commits:
        yield "  in these commits:"
        yield from (f"    {one_line(str(commit))}" for commit in patch.commits)


def _diff_lines(title: str, diff: bytes) -> Iterator[str]:
    if diff:
        yield f"  {title}"
    for line in diff.decode(errors="backslashreplace").splitlines():
        yield f"    {escape_controls(line)}"


def _summary(patches: Sequence[PortedPatch]) -> str:
    """How many patches need a look, and how many there are to keep, look at, retire and port."""
    looks = sum(patch.needs_a_look for patch in patches)
    total = "1 patch" if len(patches) == 1 else f"{len(patches)} patches"
    summary = f"{looks} of {total} {'needs' if 1 in (looks, len(patches)) else 'need'} a look"
    counts = Counter(_NEXT_STEPS[patch.outcome] for patch in patches)
    steps = [
        f"{counts[step]} to {step}" for step in dict.fromkeys(_NEXT_STEPS.values()) if counts[step]
    ]
    return f"{summary} ({', '.join(steps)})" if steps else summary
