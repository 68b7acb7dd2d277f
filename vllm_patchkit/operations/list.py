"""`list`: the catalog's patches and manifests."""

from __future__ import annotations

from dataclasses import dataclass

from vllm_patchkit.catalog import load_catalog
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patches import Manifest, Patch, Variant
from vllm_patchkit.model.results import JSON_FORMAT
from vllm_patchkit.planner.selection import with_required

_PATCH_KEYS = "id summary why removal upstream symptoms requires conflicts needs origin"
_MANIFEST_KEYS = (
    "name summary patches profiles images commits versions arch match_all package origin"
)


@dataclass(frozen=True)
class Listing:
    """A catalog's entries, sorted by name. No manifest selects the patches in `unused`."""

    patches: tuple[Patch, ...]
    manifests: tuple[Manifest, ...]
    notes: tuple[str, ...]
    unused: frozenset[str]

    def to_json(self) -> dict[str, object]:
        return {
            "format": JSON_FORMAT,
            "patches": [self._patch_json(patch) for patch in self.patches],
            "manifests": [_fields(manifest, _MANIFEST_KEYS) for manifest in self.manifests],
            "notes": self.notes,
        }

    def _patch_json(self, patch: Patch) -> dict[str, object]:
        variants = [_fields(variant, "commits versions fixed") for variant in patch.variants]
        return {
            **_fields(patch, _PATCH_KEYS),
            "variants": variants,
            "unused": patch.id in self.unused,
        }


def list_catalog(options: Options) -> Listing:
    """The entries of the catalog that the options name."""
    catalog = load_catalog(options.catalogs, options.builtin_catalog)
    listed = [name for manifest in catalog.manifests.values() for name in manifest.listed]
    used = with_required(catalog, listed)
    return Listing(
        unused=frozenset(catalog.patches) - {patch.id for patch in used},
        patches=tuple(catalog.patches[name] for name in sorted(catalog.patches)),
        manifests=tuple(catalog.manifests[name] for name in sorted(catalog.manifests)),
        notes=tuple(catalog.notes),
    )


def _fields(entry: Patch | Variant | Manifest, keys: str) -> dict[str, object]:
    """The fields of an entry that `keys` names, separated by spaces."""
    return {key: getattr(entry, key) for key in keys.split()}
