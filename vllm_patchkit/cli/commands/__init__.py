"""The subcommands, one to a module. Each calls the operation of its name and prints the result.

Each is imported when it is asked for, so that `apply` does not load the others.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module

import click

from vllm_patchkit import __version__
from vllm_patchkit.cli.help import CommandGroup

_SUMMARIES = {
    "Commands for job launchers": {
        "submit": "Submit an srtctl recipe as a patched job.",
        "bundle": "Write one setup script, for any other launcher.",
        "apply": "Patch an installed vLLM, and then start the server.",
        "audit": "Check that every task of a job has loaded its patches.",
        "explain": "Name the patch for a failure in a job's logs.",
    },
    "Commands for image maintainers": {
        "verify": "Show which patches an image or a release still needs.",
        "port": "Carry patches to another build.",
        "pin": "Write the manifest for a new image.",
        "lock": "Lock what each build gets, or check that lock.",
        "report": "Print a Markdown disclosure of a build's patches.",
    },
    "Commands for developers": {
        "new": "Write a patch from edits, a diff, a pull request or a script.",
        "diff": "Print what apply would change.",
        "status": "Show which build a target is, and the state of each patch.",
        "revert": "Take every patch out again.",
        "list": "List the catalog's patches and manifests.",
    },
}
_NAMES = [name for commands in _SUMMARIES.values() for name in commands]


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


_EXIT_CODES = """\b
Exit codes:
  0  done, or nothing to do
  1  a conflict or a failed check
  2  wrong usage, or an invalid catalog
  3  no manifest for this target
  4  a fault of the environment: no vLLM, read-only, disk full, network, lock
"""


@click.group(
    cls=CommandGroup,
    commands=_LazyCommands(),
    summaries=_SUMMARIES,
    epilog=_EXIT_CODES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="vllm-patchkit")
def cli() -> None:
    """Patch a pinned vLLM before `vllm serve` starts: exactly, or not at all.

    A catalog holds patches, and manifests that say which build of vLLM gets which of them.
    Run `vllm-patchkit COMMAND --help` for a command's examples and options.
    """
