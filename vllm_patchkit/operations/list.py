"""`list`: the catalog's patches and manifests."""

from __future__ import annotations

from dataclasses import dataclass

from vllm_patchkit.catalog import load_catalog
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patches import Manifest, Patch
from vllm_patchkit.model.results import JSON_FORMAT

_PATCH_KEYS = "id summary why removal upstream symptoms requires conflicts needs origin"
_MANIFEST_KEYS = "name summary patches profiles images commits versions arch origin"


@dataclass(frozen=True)
class Listing:
    """A catalog's entries, sorted by name."""

    patches: tuple[Patch, ...]
    manifests: tuple[Manifest, ...]
    notes: tuple[str, ...]

    def to_json(self) -> dict[str, object]:
        return {
            "format": JSON_FORMAT,
            "patches": [_picked(patch, _PATCH_KEYS) for patch in self.patches],
            "manifests": [_picked(manifest, _MANIFEST_KEYS) for manifest in self.manifests],
            "notes": self.notes,
        }


def list_catalog(options: Options) -> Listing:
    """The entries of the catalog that the options name."""
    catalog = load_catalog(options.catalogs, options.builtin_catalog)
    return Listing(
        patches=tuple(catalog.patches[name] for name in sorted(catalog.patches)),
        manifests=tuple(catalog.manifests[name] for name in sorted(catalog.manifests)),
        notes=tuple(catalog.notes),
    )


def _picked(entry: Patch | Manifest, keys: str) -> dict[str, object]:
    return {key: getattr(entry, key) for key in keys.split()}
