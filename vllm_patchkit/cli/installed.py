"""The commands that work on an installed vLLM, and `list`."""

from __future__ import annotations

from dataclasses import replace

import click

from vllm_patchkit.catalog import load_catalog
from vllm_patchkit.cli.handover import TakesCommand, become, given_command
from vllm_patchkit.cli.shared import option, receipts_option, shared_options, target_option
from vllm_patchkit.model.options import Options
from vllm_patchkit.operations import api
from vllm_patchkit.operations.reporting import reporting
from vllm_patchkit.runtime.console import print_json, print_lines, print_success, wants_colour
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.locate import own_vllm
from vllm_patchkit.runtime.text import problem_lines, report_lines, summary

_DIFF_COLOURS = {b"+": b"\x1b[32m", b"-": b"\x1b[31m", b"@": b"\x1b[36m"}


@click.command(cls=TakesCommand)
@target_option
@shared_options
@option("--shadow", metavar="DIR", help="Patch copies in DIR, first on CMD's PYTHONPATH.")
@receipts_option
def apply(options: Options, as_json: bool, shadow: str | None, receipts: str | None) -> None:
    """Patch the target. On success, become CMD."""
    with reporting(receipts, on_success=False):
        command = given_command()
    options = replace(options, target=options.target or own_vllm())
    report = api.apply(options, shadow=shadow, receipts=receipts)
    print_success(report.to_json(), as_json=as_json)
    if command:
        become(command, first_on_path=report.shadow)


@click.command()
@target_option
@shared_options
def diff(options: Options, as_json: bool) -> None:
    """Print what apply would change, as a git diff. Write nothing."""
    report = api.diff(options)
    if as_json:
        return print_json(report.to_json())
    document = report.to_json()
    print_lines(
        [*report_lines(document, written=False), summary(document, written=False)], err=True
    )
    return click.echo(_coloured(report.diff or b""), nl=False)


@click.command()
@target_option
@shared_options
@click.option("--check", is_flag=True, help="Exit 1 unless nothing is left to do.")
def status(options: Options, as_json: bool, check: bool) -> int:
    """Show the target's identity, its manifest and each patch's state."""
    report = api.status(options)
    document, failed = report.to_json(), check and not report.is_settled
    if as_json:
        left = report.conflicts or [Problem("files are left to change", "run vllm-patchkit apply")]
        print_json({**document, **({"error": ConflictError(*left).to_json()} if failed else {})})
    else:
        conflicts = problem_lines(problem.to_json() for problem in report.conflicts)
        lines = [*report_lines(document, written=False), *conflicts]
        print_lines([*lines, summary(document, written=False)])
    return ConflictError.exit_code if failed else 0


@click.command()
@target_option
@shared_options
def revert(options: Options, as_json: bool) -> None:
    """Take every patch out, and restore the original files."""
    print_success(api.revert(options).to_json(), as_json=as_json)


@click.command(name="list")
@target_option
@shared_options
def list_catalog(options: Options, as_json: bool) -> None:
    """List the catalog's patches and manifests."""
    from vllm_patchkit.cli.listing import catalog_json, catalog_lines

    catalog = load_catalog(options.catalogs, options.builtin_catalog)
    if as_json:
        print_json(catalog_json(catalog))
    else:
        print_lines(catalog_lines(catalog))


COMMANDS = (apply, diff, status, revert, list_catalog)


def _coloured(text: bytes) -> bytes:
    if not wants_colour():
        return text
    lines = ((_DIFF_COLOURS.get(line[:1]), line) for line in text.split(b"\n"))
    return b"\n".join(colour + line + b"\x1b[0m" if colour else line for colour, line in lines)
