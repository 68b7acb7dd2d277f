"""The commands that work on an installed vLLM, and `list`."""

from __future__ import annotations

import os
import sys

import click

from vllm_patchkit import api
from vllm_patchkit.catalog import load_catalog
from vllm_patchkit.cli.handover import TakesCommand, become, given_command
from vllm_patchkit.cli.printing import print_json, print_lines
from vllm_patchkit.cli.shared import option, shared_options, target_option
from vllm_patchkit.errors import ConflictError, Problem
from vllm_patchkit.options import Options
from vllm_patchkit.output.catalog_json import catalog_json
from vllm_patchkit.output.text import catalog_lines, counted, problem_lines, report_lines
from vllm_patchkit.results import Report

_DIFF_COLOURS = {b"+": b"\x1b[32m", b"-": b"\x1b[31m", b"@": b"\x1b[36m"}


@click.command(cls=TakesCommand)
@target_option
@shared_options
@option(
    "--shadow", metavar="DIR", help="Patch copies in DIR, and put it first on CMD's PYTHONPATH."
)
def apply(options: Options, as_json: bool, shadow: str | None) -> None:
    """Patch the target. On success, become CMD."""
    command = given_command()
    report = api.apply(options, shadow=shadow)
    _print_done(report, as_json, _summary(report, options, "changed"))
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
    summary = _summary(report, options, "to change")
    print_lines([*report_lines(report, written=False), summary], err=True)
    return click.echo(_coloured(report.diff or b""), nl=False)


@click.command()
@target_option
@shared_options
@click.option("--check", is_flag=True, help="Exit 1 unless nothing is left to do.")
def status(options: Options, as_json: bool, check: bool) -> int:
    """Show the target's identity, its manifest and each patch's state."""
    report = api.status(options)
    failed = check and not report.is_settled
    if as_json:
        left = report.conflicts or [Problem("files are left to change", "run vllm-patchkit apply")]
        error = {"error": ConflictError(*left).to_json()} if failed else {}
        print_json({**report.to_json(), **error})
    else:
        lines = [*report_lines(report, written=False), *problem_lines(report.conflicts)]
        print_lines([*lines, _summary(report, options, "to change")])
    return ConflictError.exit_code if failed else 0


@click.command()
@target_option
@shared_options
def revert(options: Options, as_json: bool) -> None:
    """Take every patch out, and restore the original files."""
    report = api.revert(options)
    restored = f"{counted(len(report.changed), 'file')} restored"
    summary = f"vllm-patchkit: {restored if report.changed else 'nothing to revert'}"
    _print_done(report, as_json, summary)


@click.command(name="list")
@target_option
@shared_options
def list_catalog(options: Options, as_json: bool) -> None:
    """List the catalog's patches and manifests."""
    catalog = load_catalog(options.catalogs, options.builtin_catalog)
    if as_json:
        print_json(catalog_json(catalog))
    else:
        print_lines(catalog_lines(catalog))


COMMANDS = (apply, diff, status, revert, list_catalog)


def _print_done(report: Report, as_json: bool, summary: str) -> None:
    if as_json:
        print_json(report.to_json())
        warnings = (f"warning: {p.id}: {text}" for p in report.patches for text in p.warnings)
        print_lines(warnings, err=True)
    else:
        print_lines([*report_lines(report, written=True), summary])


def _summary(report: Report, options: Options, verb: str) -> str:
    if report.conflicts:
        outcome = "apply would stop at the conflicts above"
    elif report.changed:
        outcome = f"{counted(len(report.changed), 'file')} {verb}"
    elif report.manifest is None and not options.patches:
        outcome = "no manifest matches, so nothing is touched (--allow-unmatched)"
    else:
        outcome = "nothing to do"
    return f"vllm-patchkit: {outcome}"


def _coloured(text: bytes) -> bytes:
    if os.environ.get("NO_COLOR") or not sys.stdout.isatty():
        return text
    lines = ((_DIFF_COLOURS.get(line[:1]), line) for line in text.split(b"\n"))
    return b"\n".join(colour + line + b"\x1b[0m" if colour else line for colour, line in lines)
