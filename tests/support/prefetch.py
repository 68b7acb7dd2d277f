"""Fills the tests' cache ahead of them: python -m tests.support.prefetch

A test downloads what it lacks by itself. This only lets the downloads overlap with other work.
"""

from concurrent.futures import ThreadPoolExecutor

from tests.support.last_release import last_release
from tests.support.releases import release
from tests.support.system import bare_python

if __name__ == "__main__":
    with ThreadPoolExecutor(max_workers=8) as pool:
        jobs = [pool.submit(release, version) for version in ("0.24.0", "0.25.0", "0.25.1")]
        jobs += [pool.submit(bare_python, version) for version in ("3.11", "3.12", "3.14")]
        jobs += [pool.submit(bare_python, "3.12", "linux-aarch64"), pool.submit(last_release)]
    for job in jobs:
        job.result()
