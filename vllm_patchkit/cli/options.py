"""The options that commands share. `runtime/choices.py` reads their values and their variables."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import click

from vllm_patchkit.cli import completion
from vllm_patchkit.runtime.choices import LOCK_TIMEOUT, Choices
from vllm_patchkit.runtime.console import warn
from vllm_patchkit.runtime.variables import variable_for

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

    def add_to(self, command: Command, *, hidden: bool) -> Command:
        """The command with this option. A `hidden` one is left out of --help."""
        text = f"{self.help} Repeatable." if self.repeatable else self.help
        add = click.option(
            self.flag,
            self.name,
            # Not False: click would take that to mean that the value may be left out.
            is_flag=True if self.metavar is None else None,
            multiple=self.repeatable,
            metavar=self.metavar,
            help=f"{text}  [env var: {variable_for(self.name, {})}]",
            shell_complete=self.complete,
            hidden=hidden,
        )
        return add(command)


TARGET = SharedOption(
    "--target",
    "DIR",
    "A site-packages, vllm folder, venv or checkout. Default: the vLLM on PATH.",
    completion.folders,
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
GUARD = SharedOption("--guard", None, "Stop any later process that would load vLLM unpatched.")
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
USUAL_OPTIONS = (*CATALOG_OPTIONS, *SELECTION_OPTIONS, JSON)


def shared_options(
    *options: SharedOption, unused: Collection[str] = (), refused: Collection[str] = ()
) -> Callable[[Command], Command]:
    """A decorator that adds these options, and hands them to the command as its first argument.

    A flag that was once released stays accepted. One that the command has no use for is only left
    out of --help: an `unused` one gives a warning, and a `refused` one is for the operation to
    reject.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_choices(**values: Any) -> Any:
            given = {option.name: values.pop(option.name) for option in options}
            for option in options:
                if option.flag in unused and given[option.name]:
                    name = click.get_current_context().info_name
                    warn(f"{option.flag} has no effect on `{name}`")
            return command(Choices(given), **values)

        decorated: Command = with_choices
        for option in reversed(options):
            decorated = option.add_to(decorated, hidden=option.flag in (*unused, *refused))
        return decorated

    return decorate
