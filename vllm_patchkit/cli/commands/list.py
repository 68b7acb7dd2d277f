"""The command `list`."""

from __future__ import annotations

import click

from vllm_patchkit.cli import output
from vllm_patchkit.cli.options import (
    CATALOG_OPTIONS,
    JSON,
    shared_options,
)
from vllm_patchkit.model.options import options_from
from vllm_patchkit.runtime.choices import Choices


@click.command(name="list")
@shared_options(*CATALOG_OPTIONS, JSON)
def list_catalog(choices: Choices) -> None:
    """List the catalog's patches and manifests."""
    from vllm_patchkit.cli.views import listing_lines
    from vllm_patchkit.operations.list import list_catalog

    as_json = choices.flag("json")
    listing = list_catalog(options_from(choices))
    if as_json:
        output.print_json(listing.to_json())
    else:
        output.print_lines(listing_lines(listing))
