"""What `list` prints."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.patches import Manifest
from vllm_patchkit.model.results import JSON_FORMAT
from vllm_patchkit.runtime.text import escape_controls, one_line, styled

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


def catalog_lines(catalog: Catalog) -> Iterator[str]:
    yield from (f"note: {escape_controls(note)}" for note in catalog.notes)
    yield styled("patches", "bold")
    width = max(map(len, catalog.patches), default=0)
    for name, patch in sorted(catalog.patches.items()):
        yield f"  {name:<{width}}  {one_line(patch.summary)}"
    yield styled("manifests", "bold")
    for name, manifest in sorted(catalog.manifests.items()):
        yield f"  {name}  {one_line(manifest.summary)}"
        yield from (f"      {key:<9} {one_line(value)}" for key, value in _facts(manifest) if value)


def _facts(manifest: Manifest) -> Iterator[tuple[str, str | None]]:
    yield from (("image", image) for image in manifest.images)
    yield from (("commit", commit) for commit in manifest.commits)
    yield "versions", manifest.versions
    yield "arch", manifest.arch
    yield "patches", ", ".join(manifest.patches) or "none"
    for name, ids in manifest.profiles.items():
        yield "profile", f"{name} adds {', '.join(ids) or 'none'}"
