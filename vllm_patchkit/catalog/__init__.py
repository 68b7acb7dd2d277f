"""Reads and writes catalogs: folders of patches and manifests, written in TOML.

`loading` walks the folders, and hands each file to `patch_file`, `manifest_file` or `lock_file`.
`overlays` fetches the files that patches name. `writing`, `toml_text` and `transaction` add new
entries.
"""

from vllm_patchkit.catalog.loading import Catalog, load_catalog

__all__ = ["Catalog", "load_catalog"]
