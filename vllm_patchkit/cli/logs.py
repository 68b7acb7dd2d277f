"""The command that reads job logs. It imports its work late, to keep `apply` quick."""

from __future__ import annotations

import click

from vllm_patchkit.cli.completion import paths
from vllm_patchkit.cli.shared import shared_options, target_option
from vllm_patchkit.model.options import Options
from vllm_patchkit.runtime.console import print_json, print_lines
from vllm_patchkit.runtime.text import problem_lines


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, shell_complete=paths)
@target_option
@shared_options
def explain(options: Options, as_json: bool, logs: tuple[str, ...]) -> int:
    """Find known symptoms in job logs, and name the patch for each.

    A LOG is a file (plain or gzip), a folder, a pipe, or - for stdin. Exits 1 if nothing is found.
    """
    from vllm_patchkit.cli.explanation import explanation_lines
    from vllm_patchkit.operations import explain as explaining

    result = explaining.explain(logs, options)
    if as_json:
        print_json(result.to_json())
    else:
        print_lines(explanation_lines(result))
    if result.error:
        print_lines(problem_lines(p.to_json() for p in result.error.problems), err=True)
    return result.exit_code


COMMANDS = (explain,)
