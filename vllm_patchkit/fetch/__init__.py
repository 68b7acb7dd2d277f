"""The network and the download cache. requests is imported only when something is downloaded."""

from vllm_patchkit.fetch.addresses import is_secure, public
from vllm_patchkit.fetch.cache import cached

__all__ = ["cached", "download", "is_secure", "public"]


def download(url: str, limit: int) -> bytes:
    """The whole body at `url`, of `limit` bytes at most."""
    from vllm_patchkit.fetch.client import Client

    with Client() as client:
        return client.get(url, limit).body
