"""A layer of 2 GiB, and the peak memory of a `verify` that reads it."""

import hashlib
import io
import os
import sys
import tarfile

from tests.support.cli import COMMAND, run
from tests.support.sites import as_bytes
from tests.targets.image.registries import OCI, SITE, installed

# A child's peak starts at its parent's size, so a small parent takes the measure.
_MEASURE = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:], stdout=2);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
)


class Repeating:
    def __init__(self, block):
        self.block = block

    def read(self, size):
        return self.block[:size]


def push_large_layer(registry, folder, opener, block, small_files):
    """One binary of 2 GiB, made of `block` (1 MiB) again and again, then small files, then vLLM."""
    path = folder / "large-layer"
    sources = ((f"{SITE}/many/{n // 50}/m{n}.py", f"x = {n}\n" * 200) for n in range(small_files))
    with opener(path) as out, tarfile.open(fileobj=out, mode="w", copybufsize=1 << 20) as archive:
        _add(archive, f"{SITE}/torch/lib/libtorch_cuda.so", 2 << 30, Repeating(block))
        for name, text in (*sources, *installed().items()):
            _add(archive, name, len(text), io.BytesIO(as_bytes(text)))
    with path.open("rb") as stream:
        name = f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}"
        stream.seek(0)
        descriptor = registry.upload(stream, name, os.path.getsize(path), OCI["layer"])
    path.unlink()
    registry.push("large", descriptor)
    return descriptor["size"]


def _add(archive, name, size, stream):
    info = tarfile.TarInfo(name)
    info.size = size
    archive.addfile(info, stream)


def peak_megabytes(target, env=None):
    result = run(sys.executable, "-c", _MEASURE, COMMAND, "verify", target, env=env).exits(0)
    return int(result.out) * 1024 / 1e6
