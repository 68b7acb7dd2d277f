"""The document that `list --json` prints."""

from __future__ import annotations

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.results import JSON_FORMAT

_PATCH_FIELDS = (
    *("id", "summary", "why", "removal", "upstream", "symptoms"),
    *("requires", "conflicts", "needs", "origin"),
)
_MANIFEST_FIELDS = (
    *("name", "summary", "patches", "profiles"),
    *("images", "commits", "versions", "arch", "origin"),
)


def catalog_json(catalog: Catalog) -> dict[str, object]:
    patches = (patch for _, patch in sorted(catalog.patches.items()))
    manifests = (manifest for _, manifest in sorted(catalog.manifests.items()))
    return {
        "format": JSON_FORMAT,
        "patches": [{key: getattr(each, key) for key in _PATCH_FIELDS} for each in patches],
        "manifests": [{key: getattr(each, key) for key in _MANIFEST_FIELDS} for each in manifests],
        "notes": catalog.notes,
    }
