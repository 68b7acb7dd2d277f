"""The command `explain`, and what it prints."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.help import RARE_FLAGS, Subcommand
from vllm_patchkit.cli.options import (
    ANY_TARGET,
    SELECTION_FLAGS,
    USUAL_OPTIONS,
    shared_options,
)
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.explain import Cause, Explanation, explain
from vllm_patchkit.operations.explain.searching import QUOTE_MARK
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import log
from vllm_patchkit.runtime.text import counted, escape_controls, one_line, problem_lines, styled


@click.command(
    "explain",
    cls=Subcommand,
    examples=["explain logs --catalog catalog"],
    rare=[*RARE_FLAGS, *SELECTION_FLAGS],
)
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, shell_complete=completion.paths)
@shared_options(
    ANY_TARGET,
    *USUAL_OPTIONS,
    without=["--ignore-fixed", "--allow-unmatched", "--no-link-check", "--lock-timeout"],
)
def command(choices: Choices, logs: tuple[str, ...]) -> int:
    """Find known symptoms in job logs, and name the patch for each.

    A LOG is a file (plain or gzip), a folder, a pipe, or - for stdin. Exits 1 if nothing is found.
    Every patch of the catalog is searched for: --target and the options that select patches are
    only repeated in the commands that it suggests.
    """
    as_json = choices.flag("json")
    result = explain(logs, options_from(choices))
    if as_json:
        output.print_json(result.to_json())
    else:
        output.print_lines(explanation_lines(result))
    if result.error:
        log(sys.stderr, problem_lines(problem.to_json() for problem in result.error.problems))
    return result.exit_code


def explanation_lines(explanation: Explanation) -> Iterator[str]:
    """What `explain` prints: each likely cause, with its hits and the commands to try."""
    for note in explanation.notes:
        yield f"note: {escape_controls(note)}"
    for cause in explanation.patches:
        yield from _cause_lines(cause)
        yield ""
    if explanation.patches:
        causes = counted(len(explanation.patches), "likely cause")
        yield f"vllm-patchkit: {causes} in {counted(explanation.searched, 'log')}"


def _cause_lines(cause: Cause) -> Iterator[str]:
    yield f"likely cause: {styled(cause.id, 'bold')}  {one_line(cause.summary)}"
    hits = f"{counted(cause.count, 'hit')} in {counted(cause.file_count, 'log')}"
    if cause.count > len(cause.hits):
        hits += f"; the first {len(cause.hits)}"
    yield f"  {hits}:"
    for hit in cause.hits:
        yield f"    {_printable(hit.file)}:{hit.line}"
        yield f"      {styled(QUOTE_MARK, 'dim')} {_printable(hit.excerpt.expandtabs(1))}"
    if cause.why:
        yield f"  why       {one_line(cause.why)}"
    for link in cause.upstream:
        yield f"  upstream  {one_line(link)}"
    commands = cause.commands
    yield f"  check     {escape_controls(commands.status)}"
    yield f"  apply     {escape_controls(commands.apply)}"
    if commands.apply_without_manifest != commands.apply:
        yield f"  or, if no manifest matches: {escape_controls(commands.apply_without_manifest)}"


def _printable(text: str) -> str:
    """The text with all unprintable characters spelt out, changes of writing direction too."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
