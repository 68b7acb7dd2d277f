"""The built package, away from the checkout."""

import os
import subprocess
import sys
import zipfile

from tests.support.cli import CHECKOUT, run


def test_the_wheel_carries_the_catalog(vllm_024, tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, CHECKOUT]
    subprocess.run(build, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")

    command = [sys.executable, "-m", "vllm_patchkit"]
    listed = run(*command, "list", "--json", cwd=tmp_path / "installed").json
    assert len(listed["manifests"]) == len(os.listdir(CHECKOUT / "manifests"))
    assert all(patch["origin"].startswith(str(tmp_path)) for patch in listed["patches"])
    run(*command, "apply", "--target", vllm_024, cwd=tmp_path / "installed").says("1 file changed")
