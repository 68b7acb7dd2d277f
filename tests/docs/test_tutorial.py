"""Types the commands of docs/tutorial.md, and checks the lines that it shows.

The releases, pip and Slurm are real. srtctl and msgpack are stand-ins.
"""

import re
import shutil

import pytest
import yaml

from tests.docs.pages import examples
from tests.operations.submit.clusters import STAND_IN_FOR_SRTCTL
from tests.runtime.venvs import Venv
from tests.support.cli import CHECKOUT, COMMAND, run
from tests.support.releases import wheel
from tests.support.sites import Site
from tests.support.slurm import in_a_cluster, needs_slurm
from tests.support.system import needs
from tests.support.wheelhouse import Wheelhouse, with_pip

pytestmark = [pytest.mark.slow, needs_slurm, needs("bwrap", "git")]

EXAMPLE = CHECKOUT / "examples/tutorial"
SESSION = "".join(text for name, text in examples("console").items() if "tutorial" in name)
STEPS = [step.splitlines() for step in re.split(r"(?m)^\$ ", SESSION)[1:]]
# `make_image` and a copy do the same as these, without unpacking 280 MB.
SET_UP = [
    "cp -r examples/tutorial ../patchkit-tutorial",
    "cd ../patchkit-tutorial",
    "python3 -m venv image",
    "image/bin/pip install --no-deps --no-compile vllm==0.24.0",
]


def make_image(folder):
    """A venv with pip and vLLM 0.24.0, whose `vllm` is the tutorial's server."""
    venv = with_pip(Venv(folder))
    for small_vllm in venv.site.root.glob("vllm*"):
        shutil.rmtree(small_vllm)
    venv.site.install_release("0.24.0")
    venv.program("vllm", f"#!{venv.python}\n{(EXAMPLE / 'serve.py').read_text()}")
    return venv


def make_login_node(home, image):
    """Makes `home` srtctl's folder, with a recipe that runs the image."""
    (home.root / "configs").mkdir()
    home.write("srtslurm.yaml", yaml.dump({"containers": {"main": str(image.folder)}}))
    recipe = {
        "model": {"container": "main"},
        "roles": {"prefill": {}, "decode": {}},
        "frontend": {"container_image": "main"},
    }
    home.write("recipe.yaml", yaml.dump(recipe))
    home.write("bin/srtctl", STAND_IN_FOR_SRTCTL)
    (home.root / "bin/srtctl").chmod(0o755)


def test_the_tutorial_goes_as_the_page_says(tmp_path, monkeypatch):
    releases = [wheel("0.24.0"), wheel("0.25.0")]
    wheels = Wheelhouse(tmp_path / "wheelhouse", monkeypatch).for_engine_bundles()
    wheels.add("msgpack", "1.1.2")
    for release in releases:
        (wheels.folder / release.name).symlink_to(release)

    assert [step[0] for step in STEPS[: len(SET_UP)]] == SET_UP
    home = Site(shutil.copytree(EXAMPLE, tmp_path / "tutorial"))
    make_image(home.root / "image")
    cluster_image = make_image(tmp_path / "cluster-image")
    make_login_node(home, cluster_image)
    variables = {
        "PATH": f"{home.root}/bin:{COMMAND.parent}:/usr/sbin:/usr/bin:/bin",
        "TMPDIR": str(tmp_path),
        "FAULT": "none",
        "BENCHMARK_SECONDS": "600",
    }

    for command, *shown in STEPS[len(SET_UP) :]:
        start = in_a_cluster if " submit " in command else run
        result = start("bash", "-c", command, cwd=home.root, env=variables)
        result.exits(int("# exits 1" in command)).says(*shown)
    assert "warn-backend" in (home.root / "outputs/1/logs/localhost_decode_w0.out").read_text()

    # The page's `submit` also gives ARM nodes the patches that were pinned on x86.
    cluster_image.site.rebuild("0.24.0", "ee0da84ab", "aarch64")
    [submit] = [step[0] for step in STEPS if " submit " in step[0]]
    plan = submit.replace("--wait", "--dry-run")
    run("bash", "-c", plan, cwd=home.root, env=variables).exits(0).says("aarch64", "warn-backend")
