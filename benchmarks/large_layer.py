"""The peak memory of `verify` on a layer of over 2 GiB that does not compress.

Run from the checkout: python -m benchmarks.large_layer. It needs docker-registry and 5 GB of disk.
"""

import gzip
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.targets.image.large import peak_megabytes, push_large_layer
from tests.targets.image.registries import running_registry

SMALL_FILES = 100_000


def stored_gzip(path: Path) -> gzip.GzipFile:
    return gzip.GzipFile(path, "wb", compresslevel=0)


def main() -> None:
    with TemporaryDirectory() as name, running_registry(Path(name)) as registry:
        size = push_large_layer(registry, Path(name), stored_gzip, os.urandom(1 << 20), SMALL_FILES)
        print(f"a gzip layer of {size / 1e9:.2f} GB: one 2 GiB binary, {SMALL_FILES} small files")
        env = {"PATCHKIT_CACHE": f"{name}/cache", "DOCKER_CONFIG": name}
        for cache in ("empty", "warm"):
            start = time.perf_counter()
            peak = peak_megabytes(registry.name("large"), env)
            print(f"{cache} cache: {peak:.0f} MB peak RSS, {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
