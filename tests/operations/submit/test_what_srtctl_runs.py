"""`submit` plans on what srtctl will run: its options, its cluster's defaults, and 2.x's keys."""

import shutil
from pathlib import Path

import pytest

from tests.operations.submit.clusters import selected
from tests.support.cli import patchkit
from tests.support.system import needs
from vllm_patchkit import ConflictError, SystemFailureError, UsageError, submit
from vllm_patchkit.srtctl.recipe import read_recipe


def fake_srtctl(cluster, text):
    cluster.home.write("bin/srtctl", f"#!/bin/sh\n{text}\n")
    (cluster.home.root / "bin/srtctl").chmod(0o755)
    return {"PATH": f"{cluster.home.root}/bin:/usr/bin:/bin"}


def test_set_and_unset_change_the_plan_and_are_handed_on(cluster):
    cluster.image("old", "8")
    cluster.recipe(setup_script="gone.sh")
    words = ("--set", "benchmark.x=1", "--set", "model.container=old", "--unset", "setup_script")
    submission = cluster.plan(srtctl=words)
    assert (selected(submission), submission.form) == ([["y"]], "frozen")
    assert submission.command[-6:] == words


def test_set_is_refused_where_srtctl_would_take_it_for_the_setup_script(cluster):
    words = ["submit", "-f", "job.yaml", "--", "--set", "a=1"]
    old = fake_srtctl(cluster, "echo '[--setup-script NAME]'")
    cluster.patchkit(*words, env=old).exits(2).says("this srtctl has no --set")
    new = fake_srtctl(cluster, "echo '[--setup-script NAME] [--set KEY=VALUE]'")
    cluster.patchkit(*words, env=new).exits(0)


@needs("bwrap", root=True)
def test_the_script_of_the_command_line_is_chained_in_place_of_the_recipes(cluster):
    name = "-my $(echo script).sh"
    cluster.own_script("echo from the recipe")
    cluster.home.write(f"configs/{name}", "echo from the launcher")
    submission = cluster.plan(srtctl=[f"--setup-script={name}", "-y"])
    assert submission.command[-3:] == ("--setup-script", Path(submission.bundle).name, "-y")
    result = cluster.start(submission.bundle, cluster.main).exits(0)
    assert "from the recipe" not in result.says("from the launcher", "serves 2").text
    with pytest.raises(ConflictError, match="setup script is not in"):
        cluster.plan(srtctl=["--setup-script", "gone.sh"])


def test_no_word_is_read_by_a_shell_or_as_an_option(cluster):
    cluster.recipe(file="-a $(b).yaml")
    path = fake_srtctl(cluster, "printf '<%s>' \"$@\"")
    words = ["--file=-a $(b).yaml", "--", "--set", "name=`c`; d"]
    result = cluster.patchkit("submit", *words, env=path).exits(0)
    result.says("<-f><./-a $(b).yaml>", "<--set><name=`c`; d>")


def test_an_option_of_srtctl_belongs_after_the_dashes(cluster):
    result = patchkit("submit", "-f", "job.yaml", "--tags", "x").exits(2)
    assert "--catalog" not in result.says("put it after `--`").text
    patchkit("submit", "--catalgo", "x").exits(2).says("--catalog", "put it after `--`")


def test_the_clusters_gpu_counts_where_the_recipe_names_none(cluster):
    cluster.home.write("srtslurm.yaml", "default_gpu_type: gb300")
    for resources, arch in [({}, "aarch64"), ({"gpu_type": "b300"}, "x86_64")]:
        cluster.recipe("a/b:c", resources=resources)
        assert [image.arch for image in read_recipe("job.yaml").images] == [arch]


@pytest.mark.parametrize("engine", ["tilert", {"type": "sglang"}])
def test_a_role_with_another_engine_needs_no_vllm(cluster, engine):
    shutil.rmtree(cluster.image("other").site.root / "vllm")
    decode = {"engine": engine, "container": "other"}
    cluster.recipe(roles={"prefill": {"engine": "vllm"}, "decode": decode})
    submission = cluster.plan()
    assert [report.no_vllm for report in submission.results] == [False, True]
    assert cluster.verify(setup_script=Path(submission.bundle).name).exit_code == 0
    for roles in ({"decode": decode}, {"prefill": {}, "decode": decode | {"engine": "vllm"}}):
        cluster.recipe(roles=roles)
        with pytest.raises(SystemFailureError, match="holds no vLLM"):
            cluster.plan()


def test_vllms_router_runs_the_script_in_the_models_image(cluster):
    cluster.image("old", "8")
    for kind, patches in [("vllm-router", [["y"], ["x"]]), ("sglang", [["y"]])]:
        cluster.recipe(roles={"agg": {"container": "old"}}, frontend={"type": kind})
        assert selected(cluster.plan()) == patches


def test_services_are_said_to_be_unpatched(cluster):
    cluster.recipe(services=[{"name": "store", "container": "main"}, {"type": "etcd"}])
    [warning] = cluster.plan().warnings
    assert warning.endswith("not patched or audited: store, etcd")


@pytest.mark.parametrize("place", ["/configs/ours", "/mounted/ours", "here"])
def test_the_recipes_catalog_is_read_with_its_other_variables(cluster, catalog, place):
    catalog.patch("z", {"file": "vllm/a.py", "append": "z = 1"})
    shutil.copytree(catalog.root, cluster.configs / "ours")
    place = place.replace("here", str(catalog.root))
    variables = {"CATALOG": place, "WITH": "z", "NO_BUILTIN_CATALOG": 1}
    cluster.recipe(
        environment={f"PATCHKIT_{name}": value for name, value in variables.items()},
        extra_mount=[f"{cluster.configs}:/mounted:ro"],
    )
    assert selected(submit("job.yaml", dry_run=True)) == [["x", "z"]]
    patchkit("diff", "--target", "job.yaml").exits(0).says("+z = 1")
    patchkit("report", "job.yaml").exits(0).says("## z")
    patchkit("verify", "job.yaml").exits(0)
    patchkit("bundle", "-o", "configs/hook.sh", "--for", "job.yaml").exits(0)
    patchkit("verify", "job.yaml", "--setup-script", "hook.sh").exits(0)


def test_a_catalog_that_cannot_be_taken_from_the_recipe_must_be_given(cluster, catalog):
    cluster.recipe(environment={"PATCHKIT_CATALOG": "/in/the/image", "PATCHKIT_WITH": "x"})
    with pytest.raises(UsageError, match="has no folder /in/the/image"):
        submit("job.yaml", dry_run=True)
    patchkit("verify", "job.yaml").exits(2).says("give --catalog here")
    assert selected(cluster.plan()) == [["x"]]

    cluster.recipe(
        roles={"decode": {"env": {"PATCHKIT_CATALOG": str(catalog.root)}}, "prefill": {}}
    )
    with pytest.raises(UsageError, match="not for every worker"):
        submit("job.yaml", dry_run=True)
