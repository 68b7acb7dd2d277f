"""The command `port`, and what it prints."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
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
from vllm_patchkit.operations.port import Port, continue_port, port
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.text import escape_controls, one_line, problem_lines, styled

_OUTCOME_STYLES = {
    "unchanged": "applied",
    "upstream": "fixed",
    "merged": "applies",
    "conflict": "conflict",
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
@shared_options(*USUAL_OPTIONS, without=["--allow-unmatched", "--lock-timeout"])
def command(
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
    as_json = choices.flag("json")
    keywords["progress"] = show_progress()
    if resume and (ids or source or target):
        raise click.UsageError(
            "--continue goes on with the patches and builds in --work, so it takes no ID, --from "
            "or --to"
        )
    if resume:
        for option in SELECTION_OPTIONS:
            if choices.given.get(option.name):
                raise click.UsageError(
                    f"{option.flag} has no effect with --continue, which keeps the first run's"
                )
        has_catalog = any(choices.given.get(option.name) for option in CATALOG_OPTIONS)
        result = continue_port(options=options_from(choices) if has_catalog else None, **keywords)
    elif source and target:
        result = port(ids, options_from(choices), source=source, target=target, **keywords)
    else:
        raise click.UsageError("port needs --from and --to, or --continue")
    output.print_after_writing(result.to_json(), port_lines(result), as_json=as_json)
    return result.exit_code


def port_lines(result: Port) -> Iterator[str]:
    """What `port` prints: each patch's outcome, changes and new diff, and then the conflicts."""
    for label, build in (("from", result.source), ("to", result.target)):
        if build:
            yield f"{label:<9} {one_line(build.label)}"
    width = max((len(patch.id) for patch in result.patches), default=0)
    for patch in result.patches:
        outcome = styled(f"{patch.outcome:<9}", _OUTCOME_STYLES[patch.outcome])
        yield f"{outcome} {patch.id:<{width}}  {one_line(patch.detail)}"
        for change in patch.changes:
            place = f"{change.file}:{change.line}  {change.detail}"
            yield f"{'':<9} {change.outcome:<9} {one_line(place)}"
        for line in patch.diff.decode(errors="backslashreplace").splitlines():
            yield f"    {escape_controls(line)}"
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
    else:
        yield f"vllm-patchkit: every patch fits the new build ({len(result.patches)} in all)"
