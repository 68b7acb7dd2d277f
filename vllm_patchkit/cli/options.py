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
    """An option that has a variable. One without a `metavar` takes no value."""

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
    "--shadow", "DIR", "Patch copies in DIR, first on CMD's PYTHONPATH.", completion.folders
)
GUARD = SharedOption("--guard", None, "Stop any later process that would load vLLM unpatched.")
ALLOW_NO_VLLM = SharedOption("--allow-no-vllm", None, "Let a container without vLLM pass.")
JSON = SharedOption("--json", None, "Print one JSON document on stdout.")
CATALOG_OPTIONS = (
    SharedOption(
        "--catalog",
        "DIR",
        "A catalog to layer over the shipped one.",
        completion.folders,
        repeatable=True,
    ),
    SharedOption("--no-builtin-catalog", None, "Leave the shipped catalog out."),
)
SELECTION_OPTIONS = (
    SharedOption("--image", "REF", "The image, in any spelling."),
    SharedOption(
        "--arch", "ARCH", "x86_64 or aarch64. Default: the wheel's.", completion.architectures
    ),
    SharedOption(
        "--manifest", "NAME", "Use this manifest, whatever it matches.", completion.manifest_names
    ),
    SharedOption(
        "--profile",
        "NAME",
        "Add a profile of the manifest.",
        completion.profile_names,
        repeatable=True,
    ),
    SharedOption(
        "--with", "ID", "Add a patch to the manifest's.", completion.patch_ids, repeatable=True
    ),
    SharedOption("--without", "ID", "Leave a patch out.", completion.patch_ids, repeatable=True),
    SharedOption(
        "--patch",
        "ID",
        "Use this patch in place of a manifest.",
        completion.patch_ids,
        repeatable=True,
    ),
    SharedOption("--ignore-fixed", None, "Apply a patch although its fixed_when holds."),
    SharedOption("--allow-unmatched", None, "With no manifest, exit 0 and touch nothing."),
    SharedOption("--no-link-check", None, "Skip the static check of the patched code."),
    SharedOption(
        "--lock-timeout", "SECONDS", f"How long to wait for another run. Default: {LOCK_TIMEOUT:g}."
    ),
)
USUAL_OPTIONS = (*CATALOG_OPTIONS, *SELECTION_OPTIONS, JSON)


def shared_options(
    *options: SharedOption, unused: Collection[str] = (), refused: Collection[str] = ()
) -> Callable[[Command], Command]:
    """A decorator that adds these options, and hands them to the command as its first argument.

    Every release accepts the flags of the last. So a flag that the command has no use for is only
    left out of --help: an `unused` one gives a warning, and the operation says why it has `refused`
    one.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**values: Any) -> Any:
            given = {option.name: values.pop(option.name) for option in options}
            for option in options:
                if option.flag in unused and given[option.name]:
                    name = click.get_current_context().info_name
                    warn(f"{option.flag} has no effect on `{name}`")
            return command(Choices(given), **values)

        decorated: Command = gather
        for option in reversed(options):
            decorated = option.add_to(decorated, hidden=option.flag in (*unused, *refused))
        return decorated

    return decorate
