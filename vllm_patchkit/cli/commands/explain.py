"""The command `explain`."""

from __future__ import annotations

import sys

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.options import (
    TARGET,
    USUAL_OPTIONS,
    shared_options,
)
from vllm_patchkit.model.options import options_from
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import log
from vllm_patchkit.runtime.text import (
    problem_lines,
)


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, shell_complete=completion.paths)
@shared_options(
    TARGET,
    *USUAL_OPTIONS,
    without=["--ignore-fixed", "--allow-unmatched", "--no-link-check", "--lock-timeout"],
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
