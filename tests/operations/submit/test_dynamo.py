"""A patch to Dynamo, which srtctl installs after the setup script."""

import shutil
from pathlib import Path

import pytest

from tests.support.catalogs import replace
from tests.support.cli import THIS_PYTHON
from tests.support.system import needs
from tests.support.wheelhouse import Wheelhouse, add_dynamo, with_uv
from vllm_patchkit import ConflictError

MAIN = "dynamo/vllm/main.py"


@pytest.fixture(autouse=True)
def wheels(cluster, catalog, tmp_path, monkeypatch):
    made = Wheelhouse(tmp_path / "wheelhouse", monkeypatch)
    add_dynamo(made, "1.2.0")
    catalog.patch("port", replace("port = 1", "port = 2", MAIN))
    catalog.manifest("nine", ["x", "port"], versions=">=9")
    return made


@pytest.mark.parametrize(
    "dynamo",
    [{"version": "1.2.0"}, {"wheel": "1.2.0", "version": "0.8"}, {"source": {"pypi": "1.2.0"}}],
)
def test_the_plan_is_made_on_the_recipes_version(cluster, dynamo):
    cluster.main.site.install({MAIN: "port = 0\n"}, "1.0", project="ai_dynamo")
    cluster.recipe(dynamo=dynamo)
    [report] = cluster.verify().results
    assert not report.error and MAIN in report.planned
    assert [step["name"] for step in report.steps] == [
        "ai-dynamo-runtime==1.2.0",
        "ai-dynamo==1.2.0",
    ]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"dynamo": {"hash": "abc"}}, "builds from source"),
        ({"dynamo": {"top_of_tree": True}}, "builds from source"),
        ({"dynamo": {"source": {"rev": "abc"}}}, "builds from source"),
        ({}, "names no exact version"),
        ({"dynamo": {"version": "1.2.0; touch pwned"}}, "names no exact version"),
    ],
)
def test_a_dynamo_that_cannot_be_installed_first_is_refused(cluster, keys, reason):
    cluster.main.site.install({MAIN: "port = 1\n"}, "1.0", project="ai_dynamo")
    cluster.recipe(**keys)
    with pytest.raises(ConflictError, match=reason):
        cluster.plan()
    assert cluster.plan(without_patches=["port"]).form == "frozen"


@pytest.mark.parametrize("keys", [{"dynamo": {"install": False}}, {"frontend": {"type": "vllm"}}])
def test_the_images_own_dynamo_is_patched_where_srtctl_installs_none(cluster, keys):
    cluster.main.site.install({MAIN: "port = 1\n"}, "1.0", project="ai_dynamo")
    cluster.recipe(**keys)
    assert cluster.plan().form == "frozen"


def test_a_patch_cannot_install_a_version_that_srtctl_would_replace(cluster, catalog):
    catalog.steps("deps", "ai-dynamo==1.3")
    cluster.recipe(dynamo={"version": "1.2.0"})
    with pytest.raises(ConflictError, match=r"ai-dynamo==1\.2\.0"):
        cluster.plan(with_patches=["deps"])


@pytest.mark.parametrize("without", [[], ["port"]], ids=["Dynamo is patched", "it is not"])
def test_a_wheel_that_dynamos_install_would_replace_is_a_conflict(
    cluster, catalog, wheels, without
):
    def conflicts_with(entry, dynamo="1.2.0"):
        catalog.steps("deps", entry)
        cluster.recipe(dynamo={"version": dynamo})
        [report] = cluster.verify(with_patches=["deps"], without_patches=without).results
        return [problem.message for problem in report.conflicts]

    wheels.add("ai-dynamo", "1.2.0", {MAIN: "port = 1\n"}, ["MsgPack==1.1"])
    wheels.add("msgpack", "1.1")
    wheels.add("msgpack", "1.2")
    [message] = conflicts_with("msgpack==1.2")
    assert "Dynamo 1.2.0, which requires msgpack==1.1 and would replace it" in message
    assert conflicts_with("msgpack==1.1") == []
    if without:  # no index has this Dynamo, and no patch needs it
        assert conflicts_with("msgpack==1.2", dynamo="1.3.0.dev1") == []


@needs("bwrap")
def test_the_job_runs_the_patched_version(cluster, wheels):
    wheels.for_engine_bundles()
    cluster.recipe(dynamo={"version": "1.2.0"})
    server = "import dynamo.vllm.main as m; print('port', m.port)"
    cluster.start(cluster.plan().bundle, with_uv(cluster.main), server).exits(0).says("port 2")


def test_wheels_are_staged_for_the_recipes_gpu(cluster, wheels):
    wheels.for_engine_bundles()
    cluster.main.site.install({"vllm/a.py": "x = 1\n"}, arch="aarch64")
    cluster.recipe(dynamo={"version": "1.2.0"}, resources={"gpu_type": "gb300"})
    head = Path(cluster.plan().bundle).read_text(errors="replace").partition("# payload")[0]
    staged = sorted(path.name for path in (cluster.configs / "patchkit-wheels").iterdir())
    assert staged == [
        "ai_dynamo-1.2.0-py3-none-any.whl",
        "ai_dynamo_runtime-1.2.0-cp310-abi3-manylinux_2_28_aarch64.whl",
    ]
    assert all(f"patchkit-wheels/{name}: sha256 " in head for name in staged)


@needs("bwrap")
def test_an_image_that_cannot_be_read_gets_the_wheels_too(cluster, wheels):
    wheels.for_engine_bundles([THIS_PYTHON, "3.12", "3.14"])
    cluster.alias("main", "/raid/vllm.sqsh")
    cluster.recipe(dynamo={"version": "1.2.0"})
    bundle = cluster.plan(allow_unreadable=True, pythons=[THIS_PYTHON]).bundle
    server = "import dynamo.vllm.main as m; print('port', m.port)"
    cluster.start(bundle, with_uv(cluster.main), server).exits(0).says("port 2")


def test_a_frontend_that_gets_no_steps_is_named(cluster, wheels):
    wheels.for_engine_bundles()
    shutil.rmtree(cluster.image("router").site.root / "vllm")
    cluster.recipe(dynamo={"version": "1.2.0"}, frontend={"container_image": "router"})
    [warning] = cluster.plan().warnings
    assert warning.startswith("job.yaml (frontend): the image has no vLLM, so no step runs")
