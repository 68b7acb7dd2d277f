"""The options that commands share. Each has a VLLM_PATCHKIT_* variable."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from vllm_patchkit.cli import completion
from vllm_patchkit.model.options import LOCK_TIMEOUT, Options
from vllm_patchkit.runtime.choices import names_in

Command = Callable[..., Any]


class _Name(click.types.StringParamType):
    """In a variable, names are separated by commas or spaces."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return names_in(rv)


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    """click.option, with the variable that is named after the flag."""
    variable = "VLLM_PATCHKIT_" + flag[2:].upper().replace("-", "_")
    return click.option(flag, *names, envvar=variable, show_envvar=True, **settings)


def _names(flag: str, name: str, metavar: str, text: str) -> Callable[[Command], Command]:
    complete = completion.patch_ids if metavar == "ID" else completion.profile_names
    return option(
        flag, name, multiple=True, type=_Name(), metavar=metavar, help=text, shell_complete=complete
    )


json_option = option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")
target_option = option(
    "--target",
    metavar="DIR",
    help="A site-packages, vllm folder, venv or checkout. Default: the vLLM on PATH.",
    shell_complete=completion.folders,
)
receipts_option = option(
    "--receipts",
    metavar="DIR",
    help="Leave a receipt of each run in DIR, for `audit`.",
    shell_complete=completion.folders,
)
_CATALOG = [
    option(
        "--catalog",
        "catalogs",
        multiple=True,
        type=click.Path(readable=False),
        metavar="DIR",
        help="A catalog to layer over the shipped one. Repeatable.",
        shell_complete=completion.folders,
    ),
    option("--no-builtin-catalog", is_flag=True, help="Leave the shipped catalog out."),
]
_SELECTION = [
    # The API reads this one's variable, so that the report can say where the image came from.
    click.option(
        "--image",
        metavar="REF",
        help="The image, in any spelling.  [env var: VLLM_PATCHKIT_IMAGE]",
    ),
    option(
        "--arch",
        metavar="ARCH",
        help="x86_64 or aarch64. Default: the wheel's.",
        shell_complete=completion.architectures,
    ),
    option(
        "--manifest",
        metavar="NAME",
        help="Use this manifest, whatever it matches.",
        shell_complete=completion.manifest_names,
    ),
    _names("--profile", "profiles", "NAME", "Add a profile of the manifest. Repeatable."),
    _names("--with", "with_patches", "ID", "Add a patch to the manifest's. Repeatable."),
    _names("--without", "without_patches", "ID", "Leave a patch out. Repeatable."),
    _names("--patch", "patches", "ID", "Use this patch in place of a manifest. Repeatable."),
    option("--ignore-fixed", is_flag=True, help="Apply a patch although its fixed_when holds."),
    option("--allow-unmatched", is_flag=True, help="With no manifest, exit 0 and touch nothing."),
    option("--no-link-check", is_flag=True, help="Skip the static check of the patched code."),
    option(
        "--lock-timeout",
        type=click.FloatRange(min=0),
        default=LOCK_TIMEOUT,
        metavar="SECONDS",
        help=f"How long to wait for another run. Default: {LOCK_TIMEOUT:g}.",
    ),
]


def shared_options(command: Command) -> Command:
    """Adds the shared options, and hands them to the command as one `Options`."""

    @functools.wraps(command)
    def gather(*, no_builtin_catalog: bool, no_link_check: bool, **values: Any) -> Any:
        shared = {f.name: values.pop(f.name) for f in fields(Options) if f.name in values}
        options = Options(
            builtin_catalog=not no_builtin_catalog, link_check=not no_link_check, **shared
        )
        return command(options, **values)

    decorated: Command = gather
    for add in reversed([*_CATALOG, *_SELECTION, json_option]):
        decorated = add(decorated)
    return decorated
