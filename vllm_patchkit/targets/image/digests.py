"""Checks what a registry sends against the digest that names it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vllm_patchkit.runtime.errors import Problem, SystemFailureError


class Blob(NamedTuple):
    digest: str
    size: int


def verified(chunks: Iterable[bytes], blob: Blob) -> Iterator[bytes]:
    """The same chunks. They can be trusted only once the iterator has ended without an error."""
    algorithm, _, expected = blob.digest.partition(":")
    hasher, size = hashlib.new(algorithm), 0
    for chunk in chunks:
        size += len(chunk)
        if size > blob.size:
            break
        hasher.update(chunk)
        yield chunk
    if size != blob.size or hasher.hexdigest() != expected:
        message = f"what the registry sent for {blob.digest} does not match that digest"
        remedy = "run again; if it stays so, the registry or a proxy holds a damaged copy"
        raise SystemFailureError(Problem(message, remedy))


def checked(data: bytes, digest: str) -> bytes:
    return b"".join(verified([data], Blob(digest, len(data))))
