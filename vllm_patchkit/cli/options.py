"""The options that commands share. `runtime/choices.py` reads their values and their variables."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import click

from vllm_patchkit.cli import completion
from vllm_patchkit.runtime.choices import LOCK_TIMEOUT, Choices, refuse_empty
from vllm_patchkit.runtime.errors import UsageError
from vllm_patchkit.runtime.misspellings import refuse_unknown_variables
from vllm_patchkit.runtime.receipts import failure_report, leave_receipt

Command = Callable[..., Any]


@dataclass(frozen=True)
class SharedOption:
    """An option that has an environment variable. One without a `metavar` takes no value."""

    flag: str
    metavar: str | None
    help: str
    complete: Callable[..., Any] | None = None
    repeatable: bool = False

    @property
    def name(self) -> str:
        """Its name in `Choices`."""
        return self.flag.removeprefix("--").replace("-", "_")

    def add_to(self, command: Command) -> Command:
        """The command with this option."""
        text = f"{self.help} Repeatable." if self.repeatable else self.help
        add = click.option(
            self.flag,
            self.name,
            # Not False: click would take that to mean that the value may be left out.
            is_flag=True if self.metavar is None else None,
            multiple=self.repeatable,
            metavar=self.metavar,
            help=text,
            shell_complete=self.complete,
        )
        return add(command)


TARGET = SharedOption(
    "--target",
    "DIR",
    "A site-packages, vllm folder, venv or checkout. Default: the vLLM on PATH.",
    completion.folders,
)
ANY_TARGET = SharedOption(
    "--target", "TARGET", "The vLLM to read. Default: the one on PATH.", completion.paths
)
RECEIPTS = SharedOption(
    "--receipts", "DIR", "Leave a receipt of each run in DIR, for `audit`.", completion.folders
)
SHADOW = SharedOption(
    "--shadow",
    "DIR",
    "Leave the target alone: patch a copy in DIR, and put that first on CMD's PYTHONPATH.",
    completion.folders,
)
GUARD = SharedOption("--guard", None, "Insist on the guard, which is on by default.")
NO_GUARD = SharedOption(
    "--no-guard",
    None,
    "Do without the guard, which stops a process that would load vLLM unpatched.",
)
ALLOW_NO_VLLM = SharedOption(
    "--allow-no-vllm", None, "Succeed where there is no vLLM, as in a router's container."
)
JSON = SharedOption("--json", None, "Print one JSON document on stdout.")
CATALOG_OPTIONS = (
    SharedOption(
        "--catalog",
        "DIR",
        "A folder of patches and manifests, added to the shipped catalog.",
        completion.folders,
        repeatable=True,
    ),
    SharedOption("--no-builtin-catalog", None, "Leave the shipped catalog out."),
)
SELECTION_OPTIONS = (
    SharedOption("--image", "REF", "The container image's name, which a manifest may match."),
    SharedOption(
        "--arch",
        "ARCH",
        "An architecture, such as aarch64. Default: the target's, or else this machine's.",
        completion.architectures,
    ),
    SharedOption(
        "--manifest",
        "NAME",
        "Use this manifest, even if it does not match the target.",
        completion.manifest_names,
    ),
    SharedOption(
        "--profile",
        "NAME",
        "Add the patches of this profile of the manifest.",
        completion.profile_names,
        repeatable=True,
    ),
    SharedOption(
        "--with",
        "ID",
        "Add a patch to those of the manifest.",
        completion.patch_ids,
        repeatable=True,
    ),
    SharedOption("--without", "ID", "Leave a patch out.", completion.patch_ids, repeatable=True),
    SharedOption(
        "--patch",
        "ID",
        "Use this patch in place of a manifest.",
        completion.patch_ids,
        repeatable=True,
    ),
    SharedOption(
        "--ignore-fixed",
        None,
        "Apply a patch even if its fixed_when says that upstream has the fix.",
    ),
    SharedOption("--allow-unmatched", None, "If no manifest matches, patch nothing and exit 0."),
    SharedOption(
        "--no-link-check",
        None,
        "Skip the static check of the patched code's imports, names and calls.",
    ),
    SharedOption(
        "--lock-timeout",
        "SECONDS",
        f"How long to wait for another run on the same target. Default: {LOCK_TIMEOUT:g}.",
    ),
)
SELECTION_FLAGS = [option.flag for option in SELECTION_OPTIONS]
USUAL_OPTIONS = (*CATALOG_OPTIONS, *SELECTION_OPTIONS, JSON)

KINDS_OF_TARGET = """\b
A TARGET is one of:
  a folder, a .whl, a .sqsh, or an srtctl recipe .yaml[:OVERRIDE]
  pypi:VERSION       a release, from your package index; pypi:latest is the newest
  commit:<40 hex>    the wheel of a commit of vLLM's main
  git:PATH@REV       the sources at a revision of your clone of vLLM
  docker://REF       an image in a registry
"""
SETUP_SCRIPT_OPTION = click.option(
    "--setup-script",
    metavar="NAME",
    help="The script that srtctl is given in place of the recipe's own.",
)
WORK_OPTION = click.option(
    "--work",
    metavar="DIR",
    shell_complete=completion.folders,
    help="The folder for files with conflicts, which you then resolve. Default: patchkit-work.",
)


def python_option(text: str) -> Callable[[Command], Command]:
    """The option --python, with this help."""
    return click.option("--python", "pythons", multiple=True, metavar="3.N", help=text)


def shared_options(
    *options: SharedOption, without: Collection[str] = (), leaves_receipts: bool = False
) -> Callable[[Command], Command]:
    """A decorator that adds these options, and hands them to the command as its first argument.

    `without` has the flags of those that the command has no use for. Before the command runs, any
    empty value and any unknown variable is refused: with a receipt, if it `leaves_receipts`.
    """
    used = [option for option in options if option.flag not in without]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_choices(**values: Any) -> Any:
            given = {option.name: values.pop(option.name) for option in used}
            choices = Choices(given)
            try:
                _refuse_empty_values(click.get_current_context())
                refuse_unknown_variables()
            except UsageError as error:
                if leaves_receipts and (folder := choices.text("receipts") or "").strip():
                    leave_receipt(folder, failure_report(error))
                raise
            return command(choices, **values)

        decorated: Command = with_choices
        for option in reversed(used):
            decorated = option.add_to(decorated)
        return decorated

    return decorate


def _refuse_empty_values(context: click.Context) -> None:
    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        values = value if isinstance(value, tuple) else (value,)
        if isinstance(parameter, click.Option):
            refuse_empty(max(parameter.opts, key=len), *values)
        else:
            refuse_empty(parameter.human_readable_name.strip("[]."), *values)
