"""The command `list`, and what it prints."""

from __future__ import annotations

from collections.abc import Iterator

import click

from vllm_patchkit.cli import output
from vllm_patchkit.cli.help import Subcommand
from vllm_patchkit.cli.options import (
    CATALOG_OPTIONS,
    JSON,
    shared_options,
)
from vllm_patchkit.model.options import options_from
from vllm_patchkit.model.patches import Manifest
from vllm_patchkit.operations.list import Listing, list_catalog
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.text import escape_controls, one_line, styled


@click.command("list", cls=Subcommand, examples=["list --catalog catalog"], rare=())
@shared_options(*CATALOG_OPTIONS, JSON)
def command(choices: Choices) -> None:
    """List the catalog's patches and manifests."""
    as_json = choices.flag("json")
    listing = list_catalog(options_from(choices))
    if as_json:
        output.print_json(listing.to_json())
    else:
        output.print_lines(listing_lines(listing))


def listing_lines(listing: Listing) -> Iterator[str]:
    """What `list` prints."""
    for note in listing.notes:
        yield f"note: {escape_controls(note)}"
    yield styled("patches", "bold")
    width = max((len(patch.id) for patch in listing.patches), default=0)
    for patch in listing.patches:
        remark = "  (unused: no manifest selects it)" if patch.id in listing.unused else ""
        yield f"  {patch.id:<{width}}  {one_line(patch.summary)}{remark}"
        for variant in patch.variants:
            builds = ", ".join(filter(None, [*variant.commits, variant.versions]))
            label = "fixed on" if variant.fixed else "variant"
            yield f"      {label:<9} {one_line(builds)}"
    yield styled("manifests", "bold")
    for manifest in listing.manifests:
        yield f"  {manifest.name}  {one_line(manifest.summary)}"
        for label, value in _manifest_facts(manifest):
            yield f"      {label:<9} {one_line(value)}"


def _manifest_facts(manifest: Manifest) -> Iterator[tuple[str, str]]:
    if manifest.package != "vllm":
        yield "package", manifest.package
    for image in manifest.images:
        yield "image", image
    for commit in manifest.commits:
        yield "commit", commit
    if manifest.versions:
        yield "versions", manifest.versions
    if manifest.arch:
        yield "arch", manifest.arch
    if manifest.match_all:
        yield "match", "all of these"
    yield "patches", ", ".join(manifest.patches) or "none"
    for name, ids in manifest.profiles.items():
        yield "profile", f"{name} adds {', '.join(ids) or 'none'}"
