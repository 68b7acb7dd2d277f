"""Reads and writes catalogs: folders of patches and manifests, written in TOML.

`loading` walks the folders. It hands each file, as a `table.Table`, to `patch_file`,
`manifest_file` or `lock_file`. `overlays` fetches the files that patches name, and `writing` adds
new entries.
"""

from vllm_patchkit.catalog.loading import Catalog, load_catalog

__all__ = ["Catalog", "load_catalog"]
