"""The command `apply`."""

from __future__ import annotations

import click

from vllm_patchkit.cli.options import (
    ALLOW_NO_VLLM,
    GUARD,
    NO_GUARD,
    RECEIPTS,
    SHADOW,
    TARGET,
    USUAL_OPTIONS,
    shared_options,
)
from vllm_patchkit.cli.trailing_words import CommandWithProgram, trailing_words
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.apply import apply_with_deployment, receipt_on_failure
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import log_success
from vllm_patchkit.runtime.hook.deployment import deployment_from
from vllm_patchkit.runtime.locate import own_vllm


@click.command(
    "apply",
    cls=CommandWithProgram,
    examples=["apply -- vllm serve MODEL", "apply --catalog catalog --patch my-fix"],
    rare=(),
)
@shared_options(
    TARGET, *USUAL_OPTIONS, SHADOW, RECEIPTS, GUARD, NO_GUARD, ALLOW_NO_VLLM, leaves_receipts=True
)
def command(choices: Choices) -> None:
    """Patch an installed vLLM, or change nothing and say why. `diff` is its dry run.

    Patches from an earlier run that are no longer selected are taken out. With CMD, the vLLM that
    CMD would load is patched, and on success CMD runs in place of this process.

    Each option has a variable, such as PATCHKIT_PROFILE for --profile, in every command.
    """
    program = trailing_words()
    with receipt_on_failure(choices.text("receipts")):
        as_json = choices.flag("json")
        options = options_from(choices)
        deployment = deployment_from(choices, program, choices.text("shadow"))
    report = apply_with_deployment(deployment, options, own_vllm)
    log_success(report.to_json(), as_json=as_json)
    if program:
        deployment.become_command()
