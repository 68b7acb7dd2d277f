"""Where output goes: results on stdout, errors on stderr, and with --json one document."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress

import click

from vllm_patchkit.errors import PatchkitError
from vllm_patchkit.output.text import failure_lines, report_lines
from vllm_patchkit.results import Report


def print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    """One write for all lines, so that the tasks that share a log do not interleave."""
    encoding = (sys.stderr if err else sys.stdout).encoding
    text = "".join(f"{line}\n" for line in lines).encode(encoding, "backslashreplace")
    colour = False if os.environ.get("NO_COLOR") else None
    # A log on a full disk must not turn a finished run into a failure, nor hide an exit code.
    with suppress(OSError):
        click.echo(text.decode(encoding), nl=False, err=err, color=colour)


def print_json(document: Mapping[str, object]) -> None:
    print_lines([json.dumps(document, indent=2)])


def print_failure(error: PatchkitError, *, as_json: bool) -> None:
    report = error.report or Report()
    if as_json:
        print_json({**report.to_json(), "error": error.to_json()})
    context = () if as_json else report_lines(report, written=False)
    print_lines([*context, *failure_lines(error)], err=True)
