"""The subcommands, one to a module. Each calls the operation of its name and prints the result.

Each is imported when it is asked for, so that `apply` does not load the others.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module

import click

from vllm_patchkit import __version__

_NAMES = (
    "apply", "diff", "status", "revert", "list", "bundle", "submit", "audit",
    "verify", "pin", "port", "lock", "report", "new", "explain",
)  # fmt: skip


class _LazyCommands(Mapping[str, click.Command]):
    """The `command` of each module here, by its name."""

    def __getitem__(self, name: str) -> click.Command:
        if name not in _NAMES:
            raise KeyError(name)
        command: click.Command = import_module(f"{__name__}.{name}").command
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


@click.group(
    commands=_LazyCommands(),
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
