"""The commands around a job's setup script. They import their work late, to keep `apply` quick."""

from __future__ import annotations

from typing import Any

import click

from vllm_patchkit.cli.completion import folders
from vllm_patchkit.cli.meter import Meter
from vllm_patchkit.cli.shared import json_option, option, receipts_option, shared_options
from vllm_patchkit.model.options import Options
from vllm_patchkit.runtime.console import print_json, print_lines
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.text import escape_controls, report_lines


@click.command()
@click.option("-o", "--output", required=True, metavar="FILE", help="The script to write.")
@click.option(
    "--for",
    "targets",
    multiple=True,
    metavar="TARGET",
    help="Freeze the plan for this build, in place of carrying the engine. Repeatable.",
)
@click.option(
    "--python",
    "pythons",
    multiple=True,
    metavar="3.N",
    help="A Python for the engine to run on. Repeatable. Default: 3.12 and 3.14.",
)
@click.option("--before", multiple=True, metavar="FILE", help="A script to run first. Repeatable.")
@click.option("--after", multiple=True, metavar="FILE", help="A script to run last. Repeatable.")
@receipts_option
@option(
    "--target", metavar="DIR", help="The place in the container. Default: the vLLM on its PATH."
)
@shared_options
def bundle(options: Options, as_json: bool, output: str, **choices: Any) -> None:
    """Write one self-contained setup script, which needs no network."""
    from vllm_patchkit.operations.bundle.making import make_bundle

    made = make_bundle(output, options, progress=Meter(), **choices)
    print_lines((f"warning: {escape_controls(warning)}" for warning in made.warnings), err=True)
    if as_json:
        return print_json(made.to_json())
    for report in made.reports:
        print_lines([*report_lines(report.to_json(), written=False), ""])
    size = f"{made.size / 1e6:.1f} MB" if made.size >= 1e6 else f"{made.size / 1e3:.0f} KB"
    return print_lines(
        [f"vllm-patchkit: wrote the {made.form} bundle {escape_controls(made.path)} ({size})"]
    )


@click.command()
@click.argument("folder", metavar="DIR", shell_complete=folders)
@click.option("--expect", type=click.IntRange(min=1), metavar="N", help="Fail on fewer receipts.")
@json_option
def audit(folder: str, expect: int | None, as_json: bool) -> int:
    """Check from a job's receipts that all tasks run the same code."""
    from vllm_patchkit.cli.audit_table import audit_lines
    from vllm_patchkit.operations.audit import audit as audit_receipts

    result = audit_receipts(folder, expect)
    if as_json:
        print_json(result.to_json())
    else:
        print_lines(audit_lines(result))
    return 0 if result.passed else ConflictError.exit_code


COMMANDS = (bundle, audit)
