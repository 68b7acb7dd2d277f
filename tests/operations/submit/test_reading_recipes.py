"""One reader of recipes serves `verify`, `report` and `bundle --for`, as it does `submit`."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.operations.submit.clusters import selected, with_mounts
from tests.runtime.venvs import A
from tests.support.cli import THIS_PYTHON, run
from tests.support.network import needs_network
from tests.support.system import needs
from tests.targets.image.registries import installed, layer, running_registry
from vllm_patchkit import ConflictError, UsageError, disclose, make_bundle, pin
from vllm_patchkit.runtime.images import are_other_images
from vllm_patchkit.srtctl.recipe import read_recipe

VARIANTS = {
    "base": {"model": {"container": "a/b:base"}, "setup_script": "s.sh"},
    "override_a": {"model": {"container": "a/b:a"}, "setup_script": None},
    "override_b": {"name": "b"},
    "zip_override_z": {"model": {"container": ["a/b:z0", "a/b:z1"]}, "name": ["z"]},
}


def bundle(cluster, form, **options):
    """Writes configs/hook.sh, which the recipe names."""
    if form == "engine":
        needs_network()
    kind = {"targets": [cluster.main]} if form == "frozen" else {"pythons": [THIS_PYTHON]}
    return make_bundle(cluster.configs / "hook.sh", cluster.options(**options), **kind).path


def messages(verification):
    return "\n".join(str(report.error) for report in verification.results if report.error)


@pytest.mark.parametrize(
    ("selector", "tags"),
    [
        ("", ["a", "base", "z0", "z1"]),
        (":base", ["base"]),
        (":override_a", ["a"]),
        (":zip_override_z", ["z0", "z1"]),
        (":zip_override_z[1]", ["z1"]),
        (":*_?", ["a", "base", "z0", "z1"]),
        (":override_*", ["a", "base"]),
    ],
)
def test_selectors_pick_variants_as_srtctl_does(cluster, selector, tags):
    cluster.home.write("job.yaml", yaml.dump(VARIANTS))
    images = read_recipe(f"job.yaml{selector}").images
    assert [image.target for image in images] == [f"docker://a/b:{tag}" for tag in tags]
    assert all((image.setup_script is None) == image.target.endswith(":a") for image in images)


@pytest.mark.parametrize("selector", ["override_c", "zip_override_z[2]", "x*"])
def test_a_selector_that_picks_nothing_is_refused(cluster, selector):
    cluster.home.write("job.yaml", yaml.dump(VARIANTS))
    with pytest.raises(UsageError, match="has no override"):
        read_recipe(f"job.yaml:{selector}")


def test_each_image_that_runs_is_judged_reported_and_frozen(cluster):
    cluster.image("old", "8")
    shutil.rmtree(cluster.image("router").site.root / "vllm")
    roles = {"prefill": {"container": "old"}, "decode": {}}
    cluster.recipe(roles=roles, frontend={"container_image": "router"})
    assert selected(cluster.verify()) == [["y"], ["x"], []]
    cluster.patchkit("verify", "job.yaml").exits(0).says("job.yaml (prefill)", "it has no vLLM")
    text = disclose("job.yaml", cluster.options()).markdown
    assert "## x" in text and "## y" in text
    with pytest.raises(UsageError, match="several images"):
        pin("job.yaml", cluster.options(), like="nine", name="next")

    make_bundle(cluster.configs / "hook.sh", cluster.options(), targets=["job.yaml"])
    assert cluster.verify(setup_script="hook.sh", strict=True).exit_code == 0
    bundle(cluster, "frozen")
    assert "would stop the frontend" in messages(cluster.verify(setup_script="hook.sh"))


def test_verify_shows_what_the_recipes_variables_leave_the_job(cluster):
    bundle(cluster, "engine")
    cluster.recipe(setup_script="hook.sh", environment={"PATCHKIT_WITHOUT": "x"})
    verification = cluster.verify()
    assert (verification.exit_code, selected(verification)) == (0, [[]])
    assert "older branches of srtctl" in messages(cluster.verify(strict=True))


def test_a_frozen_bundle_obeys_only_the_variables_of_the_recipe_that_it_was_made_for(cluster):
    script = bundle(cluster, "frozen")
    without = {"PATCHKIT_WITHOUT": "x"}
    cluster.recipe(setup_script="hook.sh", environment=without)
    assert "would stop with exit 2: PATCHKIT_WITHOUT" in messages(cluster.verify())

    make_bundle(script, cluster.options(), targets=["job.yaml"])
    assert cluster.verify().exit_code == 0
    run("bash", script, env=cluster.main.path | without).exits(0)
    run("bash", script, env=cluster.main.path | {"PATCHKIT_WITHOUT": "y"}).exits(2)


def test_one_kind_of_worker_may_have_variables_of_its_own(cluster):
    cluster.recipe(backend={"decode_environment": {"PATCHKIT_WITHOUT": "x"}})
    assert selected(cluster.verify()) == [["x"], []]


def test_a_job_that_would_lose_its_script_or_not_find_its_bundle_fails(cluster):
    def complaint(script):
        verification = cluster.verify(setup_script=script)
        assert verification.exit_code == bool(messages(verification))
        return messages(verification)

    cluster.home.write("configs/deps.sh", "true\n")
    cluster.recipe(setup_script="deps.sh")
    path = Path(bundle(cluster, "frozen"))
    assert "deps.sh, which will not run" in complaint("hook.sh")

    chained = [cluster.configs / "deps.sh"]
    make_bundle(path, cluster.options(), targets=["job.yaml"], before=chained)
    assert complaint("hook.sh") == ""
    cluster.home.write("configs/patches/low.sh", path.read_bytes())
    assert "some branches of srtctl" in complaint("low.sh")
    cluster.home.write("configs/deps.sh", "pip install more\n")
    assert "another version of deps.sh" in complaint("hook.sh")

    cluster.recipe(setup_script="hook.sh", extra_mount=["/mine:/configs"])
    assert "mounts over /configs" in complaint(None)
    with pytest.raises(ConflictError, match="mounts over /configs"):
        disclose("job.yaml", cluster.options())


def test_a_recipe_without_a_bundle_is_judged_as_submit_would_run_it(cluster):
    cluster.home.write("configs/patches/deps.sh", "true\n")
    cluster.recipe(setup_script="deps.sh")
    assert cluster.verify().exit_code == 0
    assert "would not get its patches" in messages(cluster.verify(strict=True))
    assert cluster.verify(strict=True, without_patches=["x"]).exit_code == 0
    text = disclose("job.yaml", cluster.options()).markdown
    assert "would be applied by" in text and "applied before vLLM starts" not in text
    text = disclose("job.yaml", cluster.options(without_patches=["x"])).markdown
    assert "own script may change vLLM" in text

    for variable, reason in [("SKIP_GUARD", "guard off"), ("PROFLE", "did you mean")]:
        cluster.recipe(environment={f"PATCHKIT_{variable}": "1"})
        assert reason in str(cluster.verify().results[0].error)


def test_an_unknown_build_fails_in_a_recipe_alone(cluster):
    cluster.main.site.install({A: "x = 1\n"}, "7.0")
    assert cluster.verify().exit_code == cluster.verify(with_patches=["x"]).exit_code == 3
    assert selected(cluster.verify()) == [[]]
    assert cluster.verify(patches=["x"]).exit_code == 0
    assert cluster.verify(cluster.main.folder).exit_code == 0
    assert "no manifest says" in messages(cluster.verify(cluster.main.folder, strict=True))

    bundle(cluster, "frozen", allow_unmatched=True)
    assert cluster.verify(setup_script="hook.sh").exit_code == 0


@needs("docker-registry")
def test_gpu_type_picks_the_platform_and_an_image_needs_a_python(cluster, catalog, tmp_path):
    catalog.manifest("nine", ["x"], versions=">=9", arch="x86_64")
    catalog.manifest("arm", ["y"], versions=">=9", arch="aarch64")
    (tmp_path / "registry").mkdir()
    with running_registry(tmp_path / "registry") as registry:
        files = installed({A: "x = 1\n"}) | {"usr/bin/python3": "", "usr/bin/python3.12": ""}
        platforms = [registry.push(arch, layer(files), arch=arch) for arch in ("amd64", "arm64")]
        registry.push_index("both", *platforms)
        image = f"{registry.host}/team/vllm:both"
        for gpu_type, patch in (("gb200", "y"), ("b300", "x")):
            cluster.recipe(image, resources={"gpu_type": gpu_type})
            assert selected(cluster.verify()) == selected(cluster.plan()) == [[patch]]

        base = {"model": {"container": image}, "resources": {"gpu_type": "b300"}}
        on_arm = {"resources": {"gpu_type": "gb200"}}
        cluster.home.write(
            "both.yaml", yaml.dump({"base": base, "override_a": {}, "override_b": on_arm})
        )
        with pytest.raises(UsageError, match="several architectures"):
            pin("both.yaml", cluster.options(), name="next")
        pinned = pin("both.yaml", cluster.options(arch="aarch64"), name="next")
        assert [patch.id for patch in pinned.patches] == ["y"]
        Path(pinned.saved).unlink()

        registry.push("router", layer({"usr/bin/router": ""}), env=["PATH=/usr/bin"])
        router = {"container_image": f"{registry.host}/team/vllm:router"}
        cluster.recipe(image, resources={"gpu_type": "b300"}, frontend=router)
        with pytest.raises(ConflictError, match="has no python3"):
            cluster.plan()


@pytest.mark.parametrize("form", ["engine", "frozen"])
@needs("bwrap", root=True)
def test_a_bundle_for_another_image_than_the_one_that_runs(cluster, catalog, form, tmp_path):
    catalog.manifest("0618", [], images=["vllm/vllm-openai:0618"])
    script = bundle(cluster, form, image="vllm/vllm-openai:0618")
    cluster.alias("vllm/vllm-openai:v9", cluster.main.folder)
    cluster.recipe("vllm/vllm-openai:v9", setup_script="hook.sh")
    verification = cluster.verify()
    assert (verification.exit_code, selected(verification)) == (1, [["x"]])
    assert "but the recipe runs vllm/vllm-openai:v9" in messages(verification)

    for tag, code in (("v9", 3), ("0618", 0)):
        address = f"docker://registry.example#vllm/vllm-openai:{tag}"
        (tmp_path / "rc").write_text(f"# enroot-provenance: {address}\n")
        container = with_mounts({"/etc/rc": tmp_path / "rc"})
        variables = {**cluster.main.path, "TMPDIR": str(tmp_path)}
        result = run(*container, "bash", script, env=variables).exits(code)
        assert (f"enroot imported {address}" in result.text) == bool(code)


@pytest.mark.parametrize(
    ("other", "is_certain"),
    [
        ("docker://r.example#vllm/vllm-openai:v2", True),
        ("docker://r.example#mirror/vllm/vllm-openai:v2", True),
        ("dockerd://vllm/vllm-openai:v1.0-rc", True),
        ("/data/vllm_vllm-openai_v2.sqsh", True),
        ("docker://r.example#mirror/vllm/vllm-openai:v1.0", False),
        ("podman://vllm/vllm-openai:v1.0", False),
        ("docker://r.example#team/serving:prod", False),
        ("docker://r.example#vllm/vllm-openai:latest", False),
        ("docker://r.example#vllm/vllm-openai:sha256:" + "a" * 64, False),
        ("/data/vllm+vllm-openai+v1_0-arm64.sqsh", False),
        ("/data/ours.sqsh", False),
    ],
)
def test_only_another_tag_of_the_repository_is_certainly_another_image(other, is_certain):
    assert are_other_images("vllm/vllm-openai:v1.0", other) == is_certain
    assert are_other_images(other, "vllm/vllm-openai:v1.0") == is_certain
