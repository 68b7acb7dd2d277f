"""Reads catalogs: folders of patches and manifests, written in TOML."""

from vllm_patchkit.catalog.loading import Catalog, load_catalog

__all__ = ["Catalog", "load_catalog"]
