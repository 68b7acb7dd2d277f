"""Bundles and `submit` with steps: the wheels are staged, and the job has no index."""

import shutil

import pytest

from tests.runtime.venvs import A
from tests.support.catalogs import replace
from tests.support.cli import THIS_PYTHON, patchkit
from tests.support.servers import Answer
from tests.support.wheelhouse import address_of
from tests.targets.wheel.hosting import Index
from vllm_patchkit.operations.bundle.script import read_bundle

LIB = "lib/__init__.py"


@pytest.fixture(autouse=True)
def patches(catalog, wheels):
    wheels.for_engine_bundles().add("lib", "2")
    catalog.steps("deps", "lib==2", setup="echo set up")
    catalog.patch("edit", replace("limit = 1", "limit = 2", LIB), replace("x = 1", "x = 2"))


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_bundle_moves_with_its_wheels(container, wheels, tmp_path, is_pinned):
    words = ["--for", container.venv] if is_pinned else []
    container.bundle(*words, code=2).says("--wheels DIR")
    container.bundle(*words, "--wheels", tmp_path / "out/-r x;$(y) [z]#")
    shutil.rmtree(wheels.folder)
    script = (tmp_path / "out").rename(tmp_path / "configs") / "hook.sh"

    before = container.site.snapshot()
    dry = container.launch(script, "--dry-run").exits(0)
    assert [step["state"] for step in dry.json["steps"]] == ["applies"] * 2
    assert container.site.snapshot() == before and "set up" not in dry.text
    assert container.launch(script).exits(0).states == {"deps": "applied", "edit": "applied"}
    assert container.shows("lib.version, lib.limit", "lib") == "2 2"
    if is_pinned:
        container.launch(script, PATCHKIT_WITH="edit").exits(2).says("was not made with that")


def test_a_staged_wheel_with_another_hash_stops_the_job(container, wheels, tmp_path):
    script = container.bundle("--wheels", tmp_path / "staged")
    [staged] = (tmp_path / "staged").iterdir()
    staged.write_bytes(staged.read_bytes() + b" ")
    (tmp_path / "configs").symlink_to("out")
    (tmp_path / "srtslurm.yaml").write_text(f"srtctl_root: {tmp_path}\n")
    recipe = tmp_path / "job.yaml"
    recipe.write_text(f"model: {{container: {container.venv.folder}}}\nsetup_script: hook.sh\n")
    patchkit("verify", recipe, *container.words()).exits(1).says("this staged wheel has sha256")
    assert "set up" not in container.launch(script).exits(4).says("staged wheel has sha256").text
    assert container.site.read(A) == "x = 1\n"

    container.launch(container.bundle("--wheels", tmp_path / "staged")).exits(0)
    assert staged.read_bytes().endswith(b" ")  # a file that is not ours is not replaced


def test_the_wheels_are_those_of_the_jobs_machine(container, catalog, wheels, tmp_path):
    abi = "cp" + THIS_PYTHON.replace(".", "")
    for tag in ("2_17_x86_64", "2_28_aarch64", "2_39_aarch64"):
        wheels.add("native", "1", tag=f"{abi}-{abi}-manylinux_{tag}")
    wheels.add("native", "1", tag="cp39-cp39-manylinux_2_17_aarch64")
    wheels.add("native", "1", tag=f"{abi}-{abi}-musllinux_1_1_aarch64")
    catalog.steps("deps", "lib==2", "native==1")
    container.site.install({A: "x = 1\n"}, arch="aarch64")
    container.bundle("--for", container.venv, "--wheels", tmp_path / "staged")
    assert sorted(path.name for path in (tmp_path / "staged").iterdir()) == [
        "lib-2-py3-none-any.whl",
        f"native-1-{abi}-{abi}-manylinux_2_28_aarch64.whl",
    ]


def test_a_wheel_is_fetched_once_and_no_login_is_kept(
    container, catalog, wheels, server, monkeypatch, tmp_path
):
    index, wheel = Index(server), wheels.add("lib", "2")
    other = wheels.add("other", "1")
    ranged = index.ranged(wheel.read_bytes())
    full = Answer(wheel.read_bytes())
    server.serve(f"/{wheel.name}", lambda asked: ranged(asked) if asked.headers["Range"] else full)
    server.serve("/simple/lib/", f'<a href="{address_of(wheel, f"/{wheel.name}")}">'.encode())
    url = server.serve(f"/{other.name}", other.read_bytes())
    catalog.steps("deps", "lib==2", address_of(other, f"{url}?token=hunter2"))
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple".replace("//", "//me:hunter2@"))

    for _ in range(2):
        script = container.bundle("--wheels", tmp_path / "staged", "--receipts", tmp_path / "logs")
    downloads = [h for path, h in server.requests if wheel.name in path and not h["Range"]]
    assert len(downloads) == 1 and downloads[0]["Authorization"]
    server.stop()
    output = container.launch(script).exits(0).text
    payload = read_bundle(script).payload
    kept = [output.encode(), script.read_bytes(), *map(payload.read, payload.entries)]
    kept += [path.read_bytes() for path in (tmp_path / "logs").iterdir()]
    kept += [container.site.read(".vllm-patchkit/steps.json").encode()]
    assert not [data for data in kept if b"hunter2" in data]


def test_a_bundle_for_a_recipe_keeps_what_its_variables_chose(container, catalog, tmp_path):
    """Older branches of srtctl do not pass the recipe's variables to the setup script."""
    catalog.patch("edit", replace("x = 1", "x = 2"), fixed_when=[{"file": A, "text": "x = 1"}])
    recipe = tmp_path / "job.yaml"
    recipe.write_text(
        f"model: {{container: {container.venv.folder}}}\n"
        "environment: {PATCHKIT_IGNORE_FIXED: 1}\n"
    )
    script = container.bundle("--for", recipe, "--wheels", tmp_path / "staged")
    assert container.launch(script).exits(0).states["edit"] == "applied"
    container.launch(script, PATCHKIT_IGNORE_FIXED="1").exits(0)
    assert container.site.read(A) == "x = 2\n"
