"""srtctl recipes as targets."""

import pytest

from tests.support.catalogs import replace
from tests.support.cli import THIS_PYTHON, patchkit, run
from tests.support.releases import CACHE
from tests.support.sites import Site
from tests.support.system import needs
from vllm_patchkit.operations.bundle.script import assemble
from vllm_patchkit.runtime.hook.loader import Payload

A = "vllm/a.py"
RECIPE = "name: job\nmodel:\n  container: mine\nsetup_script: hook.sh\n"


class Cluster:
    """srtctl's folder, with one recipe whose image is a folder."""

    def __init__(self, folder, catalog):
        self.home, self.catalog = Site(folder / "srt-slurm"), catalog
        self.site = Site(folder / f"lib/python{THIS_PYTHON}/site-packages").install({A: "x = 1\n"})
        self.home.write("srtslurm.yaml", f"containers:\n  mine: {self.site.root}\n")
        self.home.write("recipes/m3/job.yaml", RECIPE)
        catalog.patch("x", replace("x = 1", "x = 2"))
        catalog.patch("y", {"file": A, "append": "y = 1"})
        catalog.manifest("m", ["x"], {"more": ["y"]}, versions=">=9")

    def patchkit(self, *words):
        sources = ["--no-builtin-catalog", "--catalog", self.catalog]
        return patchkit(*words, *sources, env={"PATCHKIT_CACHE": str(CACHE / "libcst")})

    def bundle(self, form, *words):
        kind = ["--for", self.site] if form == "frozen" else ["--python", THIS_PYTHON]
        self.patchkit("bundle", "-o", self.home.root / "configs/hook.sh", *kind, *words).exits(0)

    def verify(self, *words):
        return self.patchkit("verify", self.home.root / "recipes/m3/job.yaml", *words)


@pytest.fixture
def cluster(tmp_path, catalog, monkeypatch):
    monkeypatch.delenv("SRTSLURM_CONFIG", raising=False)
    return Cluster(tmp_path, catalog)


def test_the_setup_script_must_exist(cluster):
    cluster.verify().exits(1).says("applies*", "hook.sh", "srtctl would only warn")
    cluster.home.write("configs/patches/hook.sh", "pip install x\n")
    cluster.verify().exits(0).says("hook.sh is not a patchkit bundle")
    cluster.verify("--setup-script", "other.sh").exits(1).says("hook.sh, which will not run")


@pytest.mark.parametrize("form", ["engine", "frozen"])
def test_a_bundle_must_fit_the_image_and_the_catalog(cluster, catalog, form):
    cluster.home.write("deps.sh", "pip install x\n")
    cluster.bundle(form, "--profile", "more", "--before", cluster.home.root / "deps.sh")
    [result] = cluster.verify("--json").exits(0).json["results"]
    assert [patch["selected"] for patch in result["patches"]] == [True, True]
    assert "hook.sh chains deps.sh (--before), which was not simulated" in result["notes"]

    catalog.patch("unrelated", replace("q", "r"))
    cluster.verify().exits(0)
    cluster.verify("--without", "x").exits(1).says("out of date")
    catalog.patch("x", replace("x = 1", "x = 3"))
    cluster.verify().exits(1).says("out of date")

    cluster.bundle(form)
    cluster.site.install({A: "x = 1\n"}, "8.0")
    cluster.verify().exits(1).says("would stop with exit")

    cluster.home.write("configs/hook.sh", cluster.home.read("configs/hook.sh")[:5000])
    cluster.verify().exits(1).says("damaged")


def test_new_words_about_a_patch_do_not_outdate_a_bundle(cluster, catalog):
    cluster.bundle("engine")
    edit, words = replace("x = 1", "x = 2"), {"why": "New.", "upstream": "https://example.org/1"}
    catalog.patch("x", edit, **words)
    cluster.verify().exits(0)
    catalog.patch("x", edit, **words, needs="vllm>=1")
    cluster.verify().exits(1).says("out of date")


def test_reading_a_bundle_runs_nothing_in_it(cluster, tmp_path):
    cluster.bundle("engine")
    settings = Payload((cluster.home.root / "configs/hook.sh").read_bytes()).read("settings.json")
    pickle = f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode()
    script = assemble("engine", [], {"settings.json": settings}, {"catalog.pickle": pickle})
    cluster.home.write("configs/hook.sh", script)
    cluster.verify().exits(0)
    assert not (tmp_path / "ran").exists()


def test_an_engine_bundle_must_know_the_image_and_carry_its_python(cluster, catalog):
    catalog.manifest("by-image", ["y"], images=["a/b:c"])
    cluster.bundle("engine")
    cluster.verify("--image", "a/b:c").exits(1).says("would select x, not y", "--image")

    library = cluster.site.root.parent
    library.rename(library.with_name("python3.99"))
    cluster.home.write("srtslurm.yaml", "containers: {mine: ../lib/python3.99/site-packages}")
    cluster.verify().exits(1).says("--python 3.99")


@pytest.mark.parametrize(
    "recipe",
    [
        "\ufeff" + RECIPE.replace("\n", "\r\n"),
        "base:\n  " + RECIPE.replace("\n", "\n  ") + "\noverride_big: {model: {container: mine}}\n",
        RECIPE.replace("mine", "$IMAGE_FOLDER"),
    ],
)
def test_recipes_as_people_write_them(cluster, monkeypatch, recipe):
    monkeypatch.setenv("IMAGE_FOLDER", str(cluster.site.root))
    cluster.home.write("configs/hook.sh", "true\n")
    cluster.home.write("recipes/m3/job.yaml", recipe)
    cluster.verify().exits(0).says("applies*")


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        ("model: [", "not valid YAML"),
        ("- a", "not a YAML mapping"),
        ("name: job", "has no model.container"),
        ("model: {container: [a]}", "is not a string"),
        (RECIPE.replace("mine", "mien"), "did you mean 'mine'?"),
        ("base: {}\nzip_override_a: {a: [1, 2], b: [1, 2, 3]}", "no lists of one length"),
        ("base: {}\noverride_a: 1", "override_a is not a mapping"),
        ("base: &a {x: *a}\noverride_a: *a", "holds itself"),
        ("model: {container: '{a}'}\nsweep: {a: 1}", "is not a list"),
    ],
)
def test_a_wrong_recipe_is_named(cluster, recipe, reason):
    cluster.home.write("recipes/m3/job.yaml", recipe)
    cluster.verify().exits(2).says("job.yaml", reason)


def test_a_syntax_error_quotes_no_line(cluster):
    cluster.home.write("recipes/m3/job.yaml", "name: a\nHF_TOKEN: secret: x\n")
    assert "secret" not in cluster.verify().exits(2).says("job.yaml:2").text


def test_variants_with_scripts_of_their_own_are_each_checked(cluster):
    variants = "base: {model: {container: mine}}\nzip_override_a: {setup_script: [a.sh, b.sh]}"
    cluster.home.write("recipes/m3/job.yaml", variants)
    cluster.home.write("configs/a.sh", "true\n")
    cluster.verify().exits(1).says("b.sh: this setup script is not in", "1 of 2 targets failed")
    cluster.verify("--setup-script", "a.sh").exits(1).says("b.sh, which will not run")


@needs("mksquashfs", "unsquashfs")
@pytest.mark.parametrize("form", ["engine", "frozen"])
def test_a_bundle_for_the_image_before_a_bump_does_not_fit(cluster, catalog, tmp_path, form):
    catalog.manifest("old", [], images=["a/b:old"])
    catalog.manifest("new", ["x"], images=["a/b:new"])
    cluster.bundle(form, "--image", "a/b:old")
    assert cluster.verify("--json").exits(0).json["results"][0]["manifest"] == "old"

    run("mksquashfs", tmp_path / "lib", tmp_path / "a+b+new.sqsh", "-keep-as-directory").exits(0)
    cluster.home.write("srtslurm.yaml", "containers: {mine: ../a+b+new.sqsh}")
    cluster.verify().exits(1).says("out of date")


def test_report_discloses_what_the_recipes_bundle_does(cluster):
    cluster.home.write("deps.sh", "true\n")
    cluster.bundle("frozen", "--profile", "more", "--before", cluster.home.root / "deps.sh")
    report = cluster.patchkit("report", cluster.home.root / "recipes/m3/job.yaml")
    report.exits(0).says("## x", "## y", "chains deps.sh")
