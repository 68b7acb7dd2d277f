"""The command `bundle`, and what it prints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

from vllm_patchkit.cli import output
from vllm_patchkit.cli.help import Subcommand
from vllm_patchkit.cli.options import (
    ALLOW_NO_VLLM,
    GUARD,
    KINDS_OF_TARGET,
    NO_GUARD,
    RECEIPTS,
    TARGET,
    USUAL_OPTIONS,
    python_option,
    shared_options,
)
from vllm_patchkit.cli.progress import show_progress
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.bundle.make import Bundle, make_bundle
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import warn
from vllm_patchkit.runtime.text import escape_controls, report_lines


@click.command(
    "bundle",
    cls=Subcommand,
    epilog=KINDS_OF_TARGET,
    examples=["bundle -o setup.sh --catalog catalog --for docker://IMAGE --arch aarch64"],
)
@click.option("-o", "--output", "file", required=True, metavar="FILE", help="The script to write.")
@click.option(
    "--for",
    "targets",
    multiple=True,
    metavar="TARGET",
    help="Make a frozen bundle for this build. Repeatable.",
)
@python_option("A Python that an engine bundle must run on. Repeatable. Default: 3.12 and 3.14.")
@click.option(
    "--before",
    multiple=True,
    metavar="FILE",
    help="A script to run before the patching. Repeatable.",
)
@click.option(
    "--after", multiple=True, metavar="FILE", help="A script to run after the patching. Repeatable."
)
@click.option(
    "--wheels",
    metavar="DIR",
    help="Save the wheels that the patches install here. Keep it with the bundle.",
)
@shared_options(
    RECEIPTS,
    GUARD,
    NO_GUARD,
    ALLOW_NO_VLLM,
    replace(
        TARGET, help="The vLLM to patch, as a path in the container. Default: the vLLM on its PATH."
    ),
    *USUAL_OPTIONS,
)
def command(choices: Choices, file: str, **keywords: Any) -> None:
    """Write one self-contained setup script, which needs no network.

    Run it in the container with `bash FILE`. By default it is an engine bundle, which plans there
    for whichever build it finds. With --for it is a frozen bundle, which is much smaller: it holds
    the planned changes, and stops on any other build. Patches with steps need the engine, so with
    those --for gives an engine bundle for exactly these builds.
    """
    as_json = choices.flag("json")
    made = make_bundle(
        file,
        options_from(choices),
        receipts=choices.text("receipts"),
        guard=choices.guard(),
        allow_no_vllm=choices.flag("allow_no_vllm"),
        progress=show_progress(),
        **keywords,
    )
    for warning in made.warnings:
        warn(warning)
    output.print_after_writing(made.to_json(), bundle_lines(made), as_json=as_json)


def bundle_lines(bundle: Bundle) -> Iterator[str]:
    """What `bundle` prints: the plan for each target of a frozen bundle, and the file."""
    for report in bundle.reports:
        yield from report_lines(report.to_json(), written=False)
        yield ""
    size = f"{bundle.size / 1e3:.0f} KB"
    if bundle.size >= 1e6:
        size = f"{bundle.size / 1e6:.1f} MB"
    yield f"vllm-patchkit: wrote the {bundle.form} bundle {escape_controls(bundle.path)} ({size})"
