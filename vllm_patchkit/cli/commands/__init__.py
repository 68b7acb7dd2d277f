"""The subcommands, one to a module. Each calls the operation of its name and prints the result.

An operation is imported when its command runs, so that `apply` does not load the others.
"""

import click

from vllm_patchkit import __version__
from vllm_patchkit.cli.commands.apply import apply
from vllm_patchkit.cli.commands.audit import audit
from vllm_patchkit.cli.commands.bundle import bundle
from vllm_patchkit.cli.commands.diff import diff
from vllm_patchkit.cli.commands.explain import explain
from vllm_patchkit.cli.commands.list import list_catalog
from vllm_patchkit.cli.commands.lock import lock
from vllm_patchkit.cli.commands.new import new
from vllm_patchkit.cli.commands.pin import pin
from vllm_patchkit.cli.commands.port import port
from vllm_patchkit.cli.commands.report import report
from vllm_patchkit.cli.commands.revert import revert
from vllm_patchkit.cli.commands.status import status
from vllm_patchkit.cli.commands.submit import submit
from vllm_patchkit.cli.commands.verify import verify

_COMMANDS = [
    apply,
    diff,
    status,
    revert,
    list_catalog,
    bundle,
    submit,
    audit,
    verify,
    pin,
    port,
    lock,
    report,
    new,
    explain,
]


@click.group(
    commands=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="vllm-patchkit")
def cli() -> None:
    """Patch a pinned vLLM before `vllm serve` starts: exactly, or not at all.

    A catalog holds patches, and manifests that say which build of vLLM gets which of them.
    Run `vllm-patchkit COMMAND --help` for a command's options.

    \b
    Exit codes:
      0  done, or nothing to do
      1  a conflict or a failed check; nothing was written
      2  wrong usage, or an invalid catalog
      3  no manifest for this target
      4  a fault of the environment: no vLLM, read-only, disk full, network, lock
    """
