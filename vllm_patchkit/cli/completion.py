"""click's `shell_complete` callbacks. They import late: a normal run calls none of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from vllm_patchkit.runtime.errors import PatchkitError
from vllm_patchkit.runtime.text import one_line

if TYPE_CHECKING:
    from click import Context, Parameter
    from click.shell_completion import CompletionItem

    from vllm_patchkit.catalog import Catalog


def patch_ids(context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    return _offer({name: p.summary for name, p in _catalog(context).patches.items()}, typed)


def manifest_names(context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    return _offer({name: m.summary for name, m in _catalog(context).manifests.items()}, typed)


def profile_names(context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    """Those of --manifest, or else of all manifests."""
    manifests, named = _catalog(context).manifests, context.params.get("manifest")
    chosen = [manifests[named]] if named in manifests else manifests.values()
    profiles = {name: ", ".join(ids) for m in chosen for name, ids in m.profiles.items()}
    return _offer(profiles, typed)


def architectures(_context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    from vllm_patchkit.model.builds import ARCHITECTURES

    return _offer(dict.fromkeys(ARCHITECTURES, ""), typed)


def folders(_context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    from click.shell_completion import CompletionItem

    return [CompletionItem(typed, type="dir")]


def paths(_context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    from click.shell_completion import CompletionItem

    return [CompletionItem(typed, type="file")]


def _catalog(context: Context) -> Catalog:
    """An invalid catalog is empty here: an error would garble the line that is being typed."""
    from vllm_patchkit.catalog import Catalog, load_catalog

    # An option that was not given can be a sentinel of click's while it completes.
    given = context.params.get("catalogs")
    builtin = context.params.get("no_builtin_catalog") is not True
    try:
        return load_catalog(given if isinstance(given, tuple) else (), builtin)
    except (PatchkitError, OSError):
        return Catalog()


def _offer(summaries: Mapping[str, str], typed: str) -> list[CompletionItem]:
    from click.shell_completion import CompletionItem

    names = sorted(name for name in summaries if name.startswith(typed) and name.isprintable())
    return [CompletionItem(name, help=one_line(summaries[name]) or None) for name in names]
