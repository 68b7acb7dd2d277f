"""Times `verify pypi:VERSION` against `pip download` plus unzip: whole processes, cold caches.

Both use the index that pip is configured with. Usage: verify_release.py [VERSION] [--runs N]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from unittest import mock

from vllm_patchkit.cli import cli
from vllm_patchkit.download.client import Client

COMMAND = Path(sys.executable).with_name("vllm-patchkit")
PLATFORMS = [f"--platform=manylinux_2_{glibc}_{os.uname().machine}" for glibc in range(24, 40)]


def timed(*command, **variables):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | variables)
    return time.perf_counter() - start


def verify(version):
    with tempfile.TemporaryDirectory() as cache:
        return timed(COMMAND, "verify", f"pypi:{version}", "--json", PATCHKIT_CACHE=cache)


def download_and_unzip(version):
    """The seconds of each, and the wheel's size."""
    options = ["-q", "--no-deps", "--no-cache-dir", "--only-binary=:all:", *PLATFORMS]
    pip = [sys.executable, "-m", "pip", "download", *options, f"vllm=={version}"]
    with tempfile.TemporaryDirectory() as folder:
        download = timed(*pip, "-d", folder)
        [wheel] = Path(folder).glob("*.whl")
        unzip = [sys.executable, "-m", "zipfile", "-e", wheel, f"{folder}/site"]
        if shutil.which("unzip"):
            unzip = ["unzip", "-q", wheel, "-d", f"{folder}/site"]
        return download, timed(*unzip), wheel.stat().st_size


def traffic(version):
    """The requests and the bytes of their bodies, from one more cold run, in this process."""
    moved, chunks = [], Client._chunks

    def counted(*arguments, **keywords):
        moved.append(0)
        for chunk in chunks(*arguments, **keywords):
            moved[-1] += len(chunk)
            yield chunk

    with tempfile.TemporaryDirectory() as cache, ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, PATCHKIT_CACHE=cache))
        stack.enter_context(mock.patch.object(Client, "_chunks", counted))
        stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        cli.main(["verify", f"pypi:{version}", "--json"], standalone_mode=False)
    return len(moved), sum(moved)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", nargs="?", default="0.24.0")
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    runs = [(verify(given.version), *download_and_unzip(given.version)) for _ in range(given.runs)]
    ours, download, unzip, size = map(statistics.median, zip(*runs, strict=True))
    requests, moved = traffic(given.version)
    print(f"vLLM {given.version}, medians of {given.runs} runs")
    print(f"verify        {ours:6.2f} s  {moved:,} bytes in {requests} requests")
    print(f"pip download  {download:6.2f} s  {size:,.0f} bytes")
    print(f"unzip         {unzip:6.2f} s")
    print(f"{(download + unzip) / ours:.1f} times as fast, with {moved / size:.2%} of the bytes")


if __name__ == "__main__":
    main()
