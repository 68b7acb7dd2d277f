"""A catalog, a bundle and a shadow as earlier releases made them. Never regenerate a sample."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, on, patchkit, run
from tests.support.sites import Site
from vllm_patchkit import ConflictError, Options, apply, check_lock, continue_port
from vllm_patchkit.catalog.transaction import JOURNAL, Transaction
from vllm_patchkit.operations.bundle.script import assemble

SAMPLES = Path(__file__).parent
CATALOG, A = SAMPLES / "catalog-1", "vllm/a.py"
LOCKED = SAMPLES / "catalog-1-locked"


@pytest.fixture
def site(site):
    return site.install({A: "x = 1\n"})


def test_a_catalog_of_format_1_gives_the_same_bytes(site):
    files = {A: "x = 1\n", "vllm/k.cu": "one;\n", "vllm/k.so": ""}
    by_version = on("apply", site.install(files), CATALOG, extra=["--profile", "all"])
    by_version.exits(1).says("add creates = true")
    site.install(files, commit="abcdef123")
    on("apply", site, CATALOG, extra=["--profile", "all"]).exits(0)
    assert site.read(A) == "w = 0\nx = 2\ny = 0\nz = 0\n"
    assert site.read("vllm/b.py") == "import os\ndef f(a, b=None):\n    return [dict(a, b=b), os]\n"
    assert (site.read("vllm/k.cu"), (site.root / "vllm/k.so").exists()) == ("two;\n", False)


def test_a_bundle_of_format_1_is_verified_and_shares_the_state(site, tmp_path):
    home, bundle = Site(tmp_path / "home"), SAMPLES / "bundle-1-frozen.txt"
    home.write("configs/hook.sh", bundle.read_bytes())
    home.write("job.yaml", f"model: {{container: {site.root}}}\nsetup_script: hook.sh\n")
    verified = patchkit("verify", home.root / "job.yaml", "--catalog", CATALOG).exits(0)
    assert "not a patchkit bundle" not in verified.text

    variables = {"PATH": f"{COMMAND.parent}:/bin", "PYTHONPATH": str(site.root)}
    run("bash", bundle, env=variables).exits(0).says("1 file changed")
    assert on("revert", site, CATALOG).json["removed"] == ["x"]
    assert site.read(A) == "x = 1\n"


def test_the_settings_of_a_submitted_bundle_of_format_1_are_verified(site, tmp_path):
    """The sample is the one entry that other releases need: the whole bundle has 5 MB."""
    settings = (SAMPLES / "bundle-1-submitted.json").read_bytes()
    home = Site(tmp_path / "home")
    home.write("configs/hook.sh", assemble("engine", [], {"settings.json": settings}, {}))
    home.write("job.yaml", f"model: {{container: {site.root}}}\nsetup_script: hook.sh\n")
    catalog = shutil.copytree(LOCKED, tmp_path / "catalog")
    (catalog / "patchkit.lock").unlink()
    site.install({A: "x = 1\n", "vllm/k.so": ""}, "9.1.0", "b" * 7)
    command = ["verify", home.root / "job.yaml", "--no-builtin-catalog", "--catalog", catalog]
    patchkit(*command).exits(0).says("applies*")

    (catalog / "patches/x/b.txt").write_text("changed = True\n")
    patchkit(*command).exits(1).says("another version of x")


def test_a_bundle_of_format_1_knows_the_variables_that_it_was_made_with(site, tmp_path):
    """The sample is the settings of a bundle for a recipe that sets PATCHKIT_PROFILE=lean."""
    settings = (SAMPLES / "bundle-1-made-with.json").read_bytes()
    home = Site(tmp_path / "home")
    home.write("configs/hook.sh", assemble("frozen", [], {"settings.json": settings}, {}))
    catalog = shutil.copytree(LOCKED, tmp_path / "catalog")
    (catalog / "patchkit.lock").unlink()
    site.install({A: "x = 1\n", "vllm/k.so": ""}, "9.0.0", "a" * 7)

    def verified(variables):
        recipe = f"model: {{container: {site.root}}}\nsetup_script: hook.sh\n"
        home.write("job.yaml", f"{recipe}environment: {json.dumps(variables)}\n")
        return patchkit(
            "verify", home.root / "job.yaml", "--no-builtin-catalog", "--catalog", catalog
        )

    verified({"PATCHKIT_PROFILE": "lean"}).exits(0)
    verified({"PATCHKIT_PROFILE": "lean", "PATCHKIT_WITH": "x"}).exits(1).says("not made with")


def shadow_from(sample, folder):
    """A shadow with the sample as its index, and files of the sizes and times that it lists."""
    shadow, index = Site(folder), (SAMPLES / sample).read_text()
    shadow.write(".vllm-patchkit/shadow.json", index)
    for path, (size, time) in json.loads(index)["packages"]["vllm"]["files"].items():
        shadow.write(path, "#" * size)
        os.utime(shadow.root / path, ns=(time, time))
    return shadow


def test_a_shadow_of_format_1_is_taken_over(site, tmp_path):
    shadow = shadow_from("shadow-1.json", tmp_path / "shadow")
    on("apply", site, CATALOG, extra=["--shadow", shadow]).exits(0)
    assert shadow.read(A) == "x = 2\n"


def test_a_shadow_of_format_1_remembers_what_was_once_patched(site, tmp_path):
    shadow = shadow_from("shadow-1-once-patched.json", tmp_path / "shadow")
    site.install({A: "x = 1\n", "vllm/k.cu": "one;\n", "vllm/plain.cu": ""})
    listed = (shadow.root / "vllm/k.cu").stat().st_mtime_ns
    for path in ("vllm/k.cu", "vllm/plain.cu"):
        os.utime(site.root / path, ns=(listed, listed))
    on("apply", site, CATALOG, extra=["--shadow", shadow]).exits(0)
    assert (shadow.root / "vllm/k.cu").stat().st_mtime_ns != listed
    assert (shadow.root / "vllm/plain.cu").stat().st_mtime_ns == listed


@pytest.mark.parametrize(
    ("version", "commit", "variant", "changed"),
    [
        ("9.0.0", "a", None, [A]),
        ("9.1.0", "b", "bbbbbbb", ["vllm/b.py"]),
        ("9.2.0", "c", ">=9.2", []),
    ],
)
def test_variants_and_a_lock_of_format_1_hold(site, version, commit, variant, changed):
    site.install({A: "x = 1\n", "vllm/k.so": ""}, version, commit * 7)
    options = Options(target=site, catalogs=[LOCKED], builtin_catalog=False, profiles=["lean"])
    checked = check_lock(options)
    assert (checked.passed, len(checked.builds)) == (True, 4)
    report = apply(options)
    assert (report.patches[0].variant, report.notes) == (variant, [])
    assert list(report.changed) == [*changed, "vllm/k.so"]


def test_the_optional_keys_of_a_lock_of_format_1_hold(site, tmp_path):
    catalog = shutil.copytree(SAMPLES / "catalog-1-locked-keys", tmp_path / "catalog")
    site.install({A: "x = 1\ny = 2\n"}, "9.0.0", "a" * 7)
    options = Options(target=site, catalogs=[catalog], builtin_catalog=False)
    assert check_lock(options).passed
    assert list(apply(options).changed) == [A]

    patch = catalog / "patches/x/patch.toml"
    patch.write_text(patch.read_text().replace('link_check_allows = ["later"]', ""))
    assert not check_lock(options).passed


def test_a_catalog_of_format_1_with_the_later_keys_gives_the_same_bytes(site):
    files = {"flashinfer/data/k.cu": "one;\n", "flashinfer/data/aot/other/other.so": ""}
    site.install({A: "step()\nwait()\n"}, commit="a" * 7).install(files, project="flashinfer")
    options = Options(target=site, catalogs=[SAMPLES / "catalog-1-later-keys"])
    assert check_lock(options).passed
    apply(options)
    assert (site.read(A), site.read("vllm/b.py")) == ("step()\nwait()\nstep()\n", "b = 1\n")
    assert site.read("flashinfer/data/k.cu") == "two;\n"


def test_a_lock_holds_although_a_shipped_manifest_has_gained_patches(tmp_path):
    """The sample is of 0.8.0, whose manifest for this release was empty."""
    site = Site(tmp_path / "site").install_release("0.25.0")
    options = Options(target=site, catalogs=[SAMPLES / "catalog-1-locked-shipped"])
    assert check_lock(options).passed
    assert apply(replace(options, profiles=["nvfp4"])).changed == ()

    site.write("vllm/compilation/passes/fusion/allreduce_rms_fusion.py", "")
    with pytest.raises(ConflictError, match="other bytes"):
        apply(options)


def mended_work_from(sample, folder):
    """A work folder with the sample as its state and its conflict mended, beside both builds."""
    shutil.copytree(LOCKED, folder / "catalog")
    Site(folder / "a").install({A: "x = 1\n", "vllm/k.so": ""}, "9.0.0", "a" * 7)
    Site(folder / "n").install({A: "x = 5\n", "vllm/k.so": ""}, "9.0.1", "d" * 7)
    work, state = Site(folder / "work"), (SAMPLES / sample).read_text()
    work.write(".patchkit-work.json", state.replace("/HERE", str(folder)))
    work.write(A, "x = 6\n")
    return work


def test_a_work_folder_of_format_1_is_continued(tmp_path):
    work = mended_work_from("work-1.json", tmp_path)
    assert [patch.outcome for patch in continue_port(work).patches] == ["merged"]


def test_a_work_folder_of_format_1_with_a_saved_patch_is_continued(tmp_path):
    work = mended_work_from("work-1-revised.json", tmp_path)
    with (tmp_path / "catalog/patches/gone/patch.toml").open("a") as stream:
        stream.write('\n[[variant]]\ncommits = ["ddddddd"]\nfixed = "Upstream has it."\n')
    assert [patch.outcome for patch in continue_port(work).patches] == ["merged"]
    assert 'commit = "ddddddd"' in (tmp_path / "catalog/patchkit.lock").read_text()


def test_a_work_folder_of_format_1_with_the_digests_of_its_edits_is_continued(tmp_path):
    work = mended_work_from("work-1-edits.json", tmp_path)
    assert [patch.outcome for patch in continue_port(work).patches] == ["merged"]


def test_a_work_folder_of_format_1_keeps_the_edit_that_was_dropped(tmp_path):
    work = mended_work_from("work-1-dropped.json", tmp_path)
    with (tmp_path / "catalog/patches/x/patch.toml").open("a") as stream:
        stream.write('\n[[edit]]\nfile = "vllm/a.py"\nappend = "y = 1"\n')
    [patch] = continue_port(work).patches
    assert (patch.outcome, patch.detail.endswith("without [[edit]] 2")) == ("merged", True)


def test_a_journal_of_format_1_is_finished(tmp_path):
    catalog = Site(tmp_path)
    catalog.write("kept.toml", "old\n")
    journal = tmp_path / JOURNAL
    journal.touch()
    sample = json.loads((SAMPLES / "journal-1.json").read_text())
    journal.write_text(json.dumps(sample | {"inode": journal.stat().st_ino}))
    with Transaction(tmp_path, "lock"):
        assert (catalog.read("kept.toml"), catalog.read("patches/x/patch.toml")) == ("new\n", "é\n")


def test_a_work_folder_of_format_1_from_new_is_continued(tmp_path):
    work = mended_work_from("work-1-new.json", tmp_path)
    work.write("vllm/old.txt", "left over\n")  # which the sample lists as ignored
    assert [patch.outcome for patch in continue_port(work).patches] == ["merged"]
    written = (tmp_path / "catalog/patches/fix/patch.toml").read_text()
    assert "It is too small." in written
    assert "x = 6" in written
    assert "old.txt" not in written


def test_a_work_folder_of_format_1_keeps_the_comment_of_new(tmp_path):
    continue_port(mended_work_from("work-1-new-comment.json", tmp_path))
    assert "tests/test_a.py" in (tmp_path / "catalog/patches/fix/patch.toml").read_text()


def test_a_work_folder_of_format_1_keeps_the_symptoms_of_new(tmp_path):
    continue_port(mended_work_from("work-1-new-symptoms.json", tmp_path))
    assert 'symptoms = ["too small"]' in (tmp_path / "catalog/patches/fix/patch.toml").read_text()


def test_a_catalog_of_format_1_for_another_server_gives_the_same_bytes(tmp_path):
    site = Site(tmp_path / "sglang")
    site.install({"sglang/__init__.py": "", "sglang/s.py": "x = 1\n"}, "0.5.9", project="sglang")
    assert apply(Options(target=site, catalogs=[SAMPLES / "catalog-1-sglang"])).manifest == "sg"
    assert site.read("sglang/s.py") == "x = 2\n"
