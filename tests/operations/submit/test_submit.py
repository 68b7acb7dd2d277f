"""submit: the job has exactly the patches that it showed, or it stops."""

import os
import shutil
from pathlib import Path

import pytest

from tests.operations.submit.clusters import selected
from tests.runtime.venvs import A, Venv
from tests.support.catalogs import replace
from tests.support.cli import THIS_PYTHON
from tests.support.network import needs_network
from tests.support.system import needs
from vllm_patchkit import (
    ConflictError,
    NoManifestError,
    SystemFailureError,
    UsageError,
    audit,
    make_bundle,
    submit,
)

in_containers = needs("bwrap", root=True)
SRTCTL = """#!/bin/sh
echo "srtctl got $* with $ENROOT_ROOTFS_WRITABLE $SRTSLURM_CONFIG $PATCHKIT_SKIP_GUARD."
[ "${CODE:-0}" = 0 ] && echo "Job 41 submitted!" && echo '{"slurm_job_id": "42"}'
exit "${CODE:-0}"
"""


@pytest.fixture(params=["frozen", "engine"])
def form(request, cluster):
    """The keys of a recipe that gets this form of bundle."""
    if request.param == "engine":
        cluster.own_script()
        return {"setup_script": "deps.sh"}
    return {}


@pytest.fixture
def srtctl(cluster):
    cluster.home.write("bin/srtctl", SRTCTL)
    (cluster.home.root / "bin/srtctl").chmod(0o755)
    return {"PATH": f"{cluster.home.root}/bin:/usr/bin:/bin"}


def test_it_runs_srtctl_with_the_bundle_and_prints_the_audit(cluster, srtctl):
    words = ["-f", "job.yaml", "--", "--tags", "a", "-o", "out"]
    result = cluster.patchkit("submit", *words, env={**srtctl, "PATCHKIT_SKIP_GUARD": "1"})
    [bundle] = cluster.configs.iterdir()
    home = cluster.home.root
    result.exits(0).says(
        "applies   x",
        f"got apply -f job.yaml --setup-script {bundle.name} --tags a -o out with y "
        f"{home}/srtslurm.yaml .",
        f"vllm-patchkit audit {home}/out/41/logs --job 41 --wait 3600 --require x\n",
        f"{home}/out/42/logs",
    )
    assert result.out.index("applies   x") < result.out.index("srtctl got")


def test_it_exits_as_srtctl_does_and_keeps_its_json_apart(cluster, srtctl):
    result = cluster.patchkit("submit", "-f", "job.yaml", "--json", env={**srtctl, "CODE": "7"})
    document = result.exits(7).json
    name = Path(document["bundle"]).name
    assert document["command"] == ["srtctl", "apply", "-f", "job.yaml", "--setup-script", name]
    assert (document["audits"], len(document["results"])) == ([], 1)
    assert "srtctl got" in result.err


def test_a_dry_run_stops_before_srtctl_and_a_missing_one_is_named(cluster, srtctl):
    result = cluster.patchkit("submit", "-f", "job.yaml", "--dry-run", env=srtctl).exits(0)
    assert "srtctl got" not in result.text
    cluster.patchkit("submit", "-f", "job.yaml", env={"PATH": "/bin"}).exits(4).says("on PATH")


@pytest.mark.parametrize("word", ["--se", "--s=a.sh", "-f", "-fa.yaml", "-yf", "--bash"])
def test_srtctls_options_may_not_undo_it(cluster, word):
    with pytest.raises(UsageError, match="cannot be given"):
        submit("job.yaml", cluster.options(), srtctl_options=["-y", word])


@pytest.mark.parametrize(
    "words", ["-o out", "-oout", "-o=out", "-yo out", "--output=out", "--out out", "-o a --ou=out"]
)
def test_each_spelling_of_srtctls_output_folder_is_read(cluster, words):
    submission = submit("job.yaml", cluster.options(), srtctl_options=words.split(), dry_run=True)
    assert submission.outputs == f"{cluster.home.root}/out"


def test_a_bundle_is_named_by_its_content(cluster, catalog):
    first = cluster.plan().bundle
    queued = Path(first).read_bytes()
    assert cluster.plan().bundle == first
    catalog.patch("x", replace("x = 1", "x = 9"))
    assert cluster.plan().bundle != first
    assert Path(first).read_bytes() == queued


def test_it_goes_into_the_checkout_that_srtctl_runs_from(cluster, tmp_path, monkeypatch):
    venv, checkout = Venv(tmp_path / "tools"), tmp_path / "checkout"
    (checkout / "src/srtctl").mkdir(parents=True)
    (checkout / "src/srtctl/__init__.py").touch()
    venv.site.write("srtctl.pth", f"{checkout}/src\n")
    venv.program("srtctl", f"#!{venv.python}\n")
    monkeypatch.setenv("PATH", venv.path["PATH"])
    with pytest.raises(UsageError, match="configs folder is not found"):
        cluster.plan()
    (checkout / "configs").mkdir()
    assert Path(cluster.plan().bundle).parent == checkout / "configs"


def test_a_conflict_or_an_unknown_build_stops_it_before_anything_is_written(cluster, form):
    before = set(cluster.configs.iterdir())
    cluster.image("old", "7.0")
    cluster.recipe(roles={"prefill": {}, "decode": {"container": "old"}}, **form)
    with pytest.raises(NoManifestError):
        cluster.plan()
    cluster.main.site.install({A: "x = 5\n"})
    with pytest.raises(ConflictError):
        cluster.plan()
    assert set(cluster.configs.iterdir()) == before


@in_containers
def test_each_image_gets_its_own_patches_and_any_other_build_stops(cluster, form):
    old = cluster.image("old", "8")
    cluster.recipe(roles={"prefill": {}, "decode": {"container": "old"}}, **form)
    submission = cluster.plan()
    assert (selected(submission), submission.form == "engine") == ([["x"], ["y"]], bool(form))
    cluster.start(submission.bundle, cluster.main).exits(0).says("serves 2", "guard     added")
    cluster.start(submission.bundle, old).exits(0).says("serves 3")
    assert audit(cluster.folder / "logs", 2, loaded=True).passed
    assert cluster.verify(setup_script=Path(submission.bundle).name, strict=True).exit_code == 0

    moved = cluster.image("moved", "9.1.0")  # its manifest would give it x
    assert cluster.start(submission.bundle, moved).code in (1, 3)
    assert moved.site.read(A) == "x = 1\n"


@in_containers
def test_no_variable_of_the_job_changes_the_patches(cluster, form, site):
    variables = {"WITHOUT": "x", "PATCH": "y", "TARGET": str(site.root), "JSON": "ture"}
    variables |= {"SHADOW": "/nowhere", "PROFLE": "more"}
    variables = {f"PATCHKIT_{name}": value for name, value in variables.items()}
    cluster.start(cluster.plan().bundle, cluster.main, **variables).exits(0).says("serves 2")


@in_containers
def test_the_recipes_variables_choose_when_it_is_submitted(cluster, form):
    cluster.recipe(environment={"PATCHKIT_WITHOUT": "x"}, **form)
    submission = cluster.plan()
    assert selected(submission) == [[]]
    assert "PATCHKIT_WITHOUT" in submission.warnings[0]
    cluster.start(submission.bundle, cluster.main).exits(0).says("serves 1")
    assert cluster.verify(setup_script=Path(submission.bundle).name).exit_code == 0


def test_two_images_that_look_alike_but_need_other_patches_are_refused(cluster, catalog, form):
    catalog.manifest("special", ["y"], images=["team/vllm:special"])
    cluster.image("team/vllm:special")
    cluster.recipe(roles={"prefill": {}, "decode": {"container": "team/vllm:special"}}, **form)
    with pytest.raises(UsageError, match=r"(?s)look alike from inside.*with --manifest"):
        cluster.plan()
    assert selected(cluster.plan(manifest="special")) == [["y"], ["y"]]


def test_a_patch_for_one_role_is_refused_with_a_remedy_that_works(cluster, form):
    variables = {"PATCHKIT_PATCH": "y"}
    cluster.recipe(roles={"prefill": {}, "decode": {"env": variables}}, **form)
    with pytest.raises(UsageError, match="variable to the recipe's `environment`"):
        cluster.plan()
    cluster.recipe(roles={"prefill": {}, "decode": {}}, environment=variables, **form)
    assert selected(cluster.plan()) == [["y"]]


def test_a_login_node_without_an_index_is_told_what_to_bring(cluster, tmp_path):
    cluster.home.write("configs/deps.sh", "true\n")
    cluster.recipe(setup_script="deps.sh")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "PATCHKIT_CACHE": str(tmp_path / "empty")}
    result = cluster.patchkit("submit", "-f", "job.yaml", "--dry-run", env=offline)
    assert "--for" not in result.exits(4).says("libcst==", "PIP_FIND_LINKS=FOLDER").text


@in_containers
def test_the_recipes_script_runs_first_and_beside_its_neighbours(cluster):
    cluster.home.write(
        "configs/patches/more.sh", f"echo 'x = 1; z = 0' > {cluster.main.site.root / A}"
    )
    cluster.own_script('bash "$(dirname "$0")/more.sh"', name="patches/deps.sh")
    bundle = cluster.plan().bundle
    cluster.start(bundle, cluster.main).exits(0).says("serves 2")
    assert cluster.main.site.read(A) == "x = 2; z = 0\n"

    cluster.own_script("echo as submitted")
    bundle = cluster.plan().bundle
    cluster.own_script("echo edited later")
    cluster.start(bundle, cluster.main).exits(0).says("as submitted")


def test_the_bundle_is_no_more_open_than_the_recipes_script(cluster):
    cluster.own_script()
    cluster.recipe(setup_script="deps.sh")
    (cluster.home.root / "configs/deps.sh").chmod(0o600)
    assert (cluster.home.root / cluster.plan().bundle).stat().st_mode & 0o077 == 0


@in_containers
def test_a_script_that_installs_another_vllm_stops_the_job(cluster):
    cluster.own_script(f"sed -i s/9.0.0/9.1.0/ {cluster.main.site.root}/vllm/_version.py")
    cluster.start(cluster.plan().bundle, cluster.main).exits(3).says("was submitted for vLLM 9.0.0")


@in_containers
def test_only_a_frontend_may_lack_vllm(cluster, form):
    router = cluster.image("router")
    shutil.rmtree(router.site.root / "vllm")
    cluster.start(cluster.plan().bundle, router).exits(4).says("no vLLM found")

    cluster.recipe(frontend={"container_image": "router"}, **form)
    submission = cluster.plan()
    assert [report.no_vllm for report in submission.results] == [False, True]
    cluster.start(submission.bundle, router, server="print('routes')").exits(0).says("routes")

    cluster.recipe(roles={"prefill": {}, "decode": {"container": "router"}}, **form)
    with pytest.raises(SystemFailureError, match="holds no vLLM"):
        cluster.plan(allow_unreadable=True)


def test_an_image_with_too_old_a_python_is_refused(cluster, tmp_path):
    old = tmp_path / "old/lib/python3.10/site-packages"
    shutil.copytree(cluster.main.site.root, old)
    cluster.alias("main", old)
    with pytest.raises(ConflictError, match=r"has Python 3\.10"):
        cluster.plan()


@in_containers
def test_an_unreadable_image_goes_on_only_if_asked(cluster, catalog):
    needs_network()
    catalog.manifest("named", ["y"], images=["team/vllm:new"])
    cluster.alias("main", "/raid/team+vllm+new.sqsh")
    with pytest.raises(SystemFailureError, match="--allow-unreadable"):
        cluster.plan()
    submission = cluster.plan(allow_unreadable=True, pythons=[THIS_PYTHON])
    assert "nothing was checked" in submission.warnings[0]
    cluster.start(submission.bundle, cluster.main, PATCHKIT_WITHOUT="y").exits(0).says("serves 3")


def test_a_folder_and_a_sweep_are_read_whole(cluster):
    cluster.image("old", "8")
    cluster.alias("nine", cluster.main.folder)
    cluster.recipe(file="all/a.yaml")
    cluster.recipe("{image}", file="all/more/b.yml", sweep={"image": ["old", "nine"], "n": [1, 2]})
    submission = cluster.plan("all")
    assert selected(submission) == [["x"], ["y"]]
    assert submission.results[1].location == "all (more/b.yml aggregated, more/b.yml frontend)"


@pytest.mark.parametrize(
    ("recipe", "error", "reason"),
    [
        ({"base": {"model": {"container": "main"}}}, UsageError, "srtctl runs nothing"),
        ({"setup_script": "gone.sh"}, ConflictError, "setup script is not in"),
        ({"extra_mount": ["/mine:/configs"]}, UsageError, "over /configs"),
        ({"container_mounts": {"/mine": "/configs"}}, UsageError, "over /configs"),
        ({"environment": {"PATCHKIT_SKIP_GUARD": 1}}, UsageError, "turns the guard off"),
        ({"environment": {"PATCHKIT_SHADOW": "/s"}}, UsageError, "SHADOW, which a job from"),
        ({"frontend": {"env": {"VLLM_PATCHKIT_WITH": "y"}}}, UsageError, "mean PATCHKIT_WITH"),
        ({"container": "127.0.0.1:1/a/b:c"}, UsageError, "no known architecture"),
        (
            {
                "base": {"model": {"container": "main"}},
                "zip_override_a": {"setup_script": ["a", "b"]},
            },
            UsageError,
            "different setup scripts",
        ),
    ],
)
def test_a_recipe_that_would_lose_its_patches_is_refused(cluster, recipe, error, reason):
    cluster.recipe(**recipe)
    with pytest.raises(error, match=reason):
        cluster.plan()
    assert os.listdir(cluster.configs) == []


def test_an_image_that_the_recipe_contradicts_is_refused(cluster):
    cluster.image("team/vllm:new")
    cluster.recipe("team/vllm:new")
    with pytest.raises(NoManifestError, match="the recipe runs team/vllm:new"):
        cluster.plan(image="team/vllm:old")
    cluster.recipe("team/vllm:new", environment={"PATCHKIT_IMAGE": "team/vllm:old"})
    with pytest.raises(NoManifestError, match="the recipe runs team/vllm:new"):
        cluster.plan()
    cluster.alias("team/vllm:new", "/data/team_vllm_old.sqsh")
    cluster.recipe("team/vllm:new")
    with pytest.raises(NoManifestError, match="the recipe runs /data/team_vllm_old"):
        cluster.plan(allow_unreadable=True)
    assert cluster.verify().exit_code == 3


def test_the_login_shells_target_does_not_reach_the_job(cluster):
    assert cluster.plan(target="/elsewhere").bundle == cluster.plan().bundle


def test_a_frontend_in_the_workers_image_gets_their_patches(cluster):
    without = {"PATCHKIT_WITHOUT": "x"}
    cluster.recipe(backend={"prefill_environment": without, "decode_environment": without})
    submission = cluster.plan()
    assert selected(submission) == [[]]
    assert cluster.verify(setup_script=Path(submission.bundle).name).exit_code == 0


def test_an_image_for_other_nodes_is_refused(cluster):
    cluster.recipe(resources={"gpu_type": "GB300"})
    with pytest.raises(ConflictError, match="for x86_64, but GB300 nodes are not"):
        cluster.plan()
    assert selected(cluster.plan(arch="x86_64")) == [["x"]]


def test_the_patches_of_a_recipes_own_bundle_are_not_dropped(cluster):
    options = cluster.options(patches=["y"])
    make_bundle(cluster.configs / "old.sh", options, targets=[cluster.main.folder])
    cluster.own_script((cluster.configs / "old.sh").read_bytes(), name="old.sh")
    with pytest.raises(UsageError, match="was made with --patch"):
        cluster.plan()
    assert selected(cluster.plan(patches=["y"])) == [["y"]]
