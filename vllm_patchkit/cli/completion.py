"""Shell completion: click's `shell_complete` callbacks, each of which offers one kind of value.

`click.shell_completion` is imported late, since `apply` loads this module at every start.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from vllm_patchkit.catalog import Catalog, load_catalog
from vllm_patchkit.model.builds import ARCHITECTURES
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import PatchkitError
from vllm_patchkit.runtime.text import one_line

if TYPE_CHECKING:
    from click import Context, Parameter
    from click.shell_completion import CompletionItem


def patch_ids(context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    patches = _catalog(context).patches
    return _offer({name: patch.summary for name, patch in patches.items()}, typed)


def manifest_names(context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    manifests = _catalog(context).manifests
    return _offer({name: manifest.summary for name, manifest in manifests.items()}, typed)


def profile_names(context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    """The profiles of --manifest, or else of all manifests."""
    manifests = _catalog(context).manifests
    named = context.params.get("manifest") or Choices({}).text("manifest")
    chosen = [manifests[named]] if named in manifests else manifests.values()
    profiles = {name: ", ".join(ids) for each in chosen for name, ids in each.profiles.items()}
    return _offer(profiles, typed)


def architectures(_context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    return _offer(dict.fromkeys(ARCHITECTURES, ""), typed)


def folders(_context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    """Folders. The item only tells the shell to complete them by itself."""
    from click.shell_completion import CompletionItem

    return [CompletionItem(typed, type="dir")]


def paths(_context: Context, _: Parameter, typed: str) -> list[CompletionItem]:
    """Files and folders. The item only tells the shell to complete them by itself."""
    from click.shell_completion import CompletionItem

    return [CompletionItem(typed, type="file")]


def _catalog(context: Context) -> Catalog:
    """The catalog of the line being typed. An invalid one counts as empty, without an error."""
    # During completion, click may give a sentinel for an option that was not typed.
    given = {key: value for key, value in context.params.items() if isinstance(value, tuple | bool)}
    choices = Choices(given)
    try:
        return load_catalog(choices.folders("catalog"), not choices.flag("no_builtin_catalog"))
    except (PatchkitError, OSError):
        return Catalog()


def _offer(summaries: Mapping[str, str], typed: str) -> list[CompletionItem]:
    """The names that start with what is typed, each with its summary."""
    from click.shell_completion import CompletionItem

    names = sorted(name for name in summaries if name.startswith(typed) and name.isprintable())
    return [CompletionItem(name, help=one_line(summaries[name]) or None) for name in names]
