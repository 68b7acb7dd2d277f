"""An image maintainer's commands. They import their work late, to keep `apply` quick."""

from __future__ import annotations

import click

from vllm_patchkit.cli.completion import manifest_names, paths
from vllm_patchkit.cli.meter import Meter
from vllm_patchkit.cli.shared import shared_options
from vllm_patchkit.model.options import Options
from vllm_patchkit.runtime.console import print_json, print_lines, print_saved

TARGETS = """\b
A TARGET is one of:
  a folder, a .whl, a .sqsh, or an srtctl recipe .yaml
  pypi:VERSION       a release, from your package index
  commit:<40 hex>    the wheel of a commit of vLLM's main
  docker://REF       an image in a registry
"""
_setup_script = click.option(
    "--setup-script", metavar="NAME", help="As given to srtctl, in place of a recipe's own."
)


@click.command(epilog=TARGETS)
@click.argument("targets", metavar="TARGET...", nargs=-1, shell_complete=paths, required=True)
@click.option(
    "--fail-on",
    type=click.Choice(["conflict", "fixed"]),
    help="fixed: also exit 1 for a selected patch that upstream has fixed.",
)
@click.option("--markdown", is_flag=True, help="Print the matrix as Markdown.")
@_setup_script
@shared_options
def verify(
    options: Options,
    as_json: bool,
    targets: tuple[str, ...],
    fail_on: str | None,
    markdown: bool,
    setup_script: str | None,
) -> int:
    """Judge every patch on images or releases. They need not be installed."""
    from vllm_patchkit.cli.matrix import matrix_lines, matrix_markdown
    from vllm_patchkit.operations import verify as verifying

    result = verifying.verify(
        targets,
        options,
        fail_on_fixed=fail_on == "fixed",
        setup_script=setup_script,
        progress=Meter(),
    )
    if as_json:
        print_json(result.to_json())
    else:
        print_lines((matrix_markdown if markdown else matrix_lines)(result))
    return result.exit_code


@click.command(epilog=TARGETS)
@click.argument("target_name", metavar="TARGET", shell_complete=paths)
@click.option(
    "--like",
    required=True,
    metavar="MANIFEST",
    shell_complete=manifest_names,
    help="The manifest to start from.",
)
@click.option("--name", required=True, metavar="NAME", help="The new manifest's name.")
@shared_options
def pin(options: Options, as_json: bool, target_name: str, like: str, name: str) -> None:
    """Write a new image's manifest into --catalog DIR. Fixed patches are left out."""
    from vllm_patchkit.operations import pin as pinning

    made = pinning.pin(target_name, options, like=like, name=name, progress=Meter())
    print_saved(made.to_json(), as_json=as_json)


@click.command(epilog=TARGETS)
@click.argument("target_name", metavar="TARGET", shell_complete=paths)
@_setup_script
@shared_options
def report(options: Options, as_json: bool, target_name: str, setup_script: str | None) -> None:
    """Print a Markdown disclosure of the patches that a target gets."""
    from vllm_patchkit.operations.report import disclose

    made = disclose(target_name, options, setup_script=setup_script, progress=Meter())
    if as_json:
        print_json(made.to_json())
    else:
        print_lines((made.markdown or "").splitlines())


COMMANDS = (verify, pin, report)
