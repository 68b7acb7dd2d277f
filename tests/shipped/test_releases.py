"""The shipped catalog on real releases."""

import difflib
import subprocess
import sys
from unittest.mock import ANY

from tests.support.cli import COMMAND, patchkit, run
from tests.support.releases import release
from tests.support.sites import MNNVL, MSA, Site

ALL_THREE = ["mnnvl-oneshot-workspace", "msa-topk-contiguous", "minimax-m3-nvfp4"]


def changed_lines(site, version):
    before, after = Site(release(version)).snapshot(), site.snapshot(state=False)
    assert before.keys() == after.keys()
    pairs = [(before[path][0], after[path][0]) for path in before if before[path] != after[path]]
    diffs = (difflib.ndiff(a.decode().splitlines(), b.decode().splitlines()) for a, b in pairs)
    return sorted(f"{line[0]}{line[1:].strip()}" for d in diffs for line in d if line[0] in "+-")


def test_0_24_0_gets_mnnvl_by_its_version_and_has_msa_fixed(vllm_024):
    result = patchkit("apply", "--target", vllm_024, "--json").exits(0)

    assert result.states == {"mnnvl-oneshot-workspace": "applied", "msa-topk-contiguous": "fixed"}
    assert (result.json["manifest"], result.json["matched_by"]) == ("release-0.24", "version")
    assert result.json["changed"] == [MNNVL]
    expected = {"version": "0.24.0", "commit": "ee0da84ab", "image": None, "arch": "x86_64"}
    assert expected.items() <= result.json["target"].items()


def test_a_higher_version_is_no_evidence_of_the_fix(vllm_024):
    vllm_024.rebuild("0.25.1.dev3+gabcdef123", "abcdef123", "x86_64")
    assert patchkit("apply", "--target", vllm_024, "--json").exits(0).json["changed"] == [MNNVL]
    patchkit("apply", "--target", vllm_024, "--profile", "nvfp4").exits(1).says("base_sha256")


def test_fail_on_fixed_speaks_of_the_users_own_catalogs_alone(vllm_024, catalog):
    words = ["verify", vllm_024, "--catalog", catalog, "--fail-on", "fixed"]
    patchkit(*words).exits(0)
    catalog.manifest("mine", ["msa-topk-contiguous"], commits=["ee0da84ab"])
    patchkit(*words).exits(1).says("take it out of mine")


def test_two_lines_change_a_rerun_writes_nothing_and_revert_restores(vllm_024):
    patchkit("apply", "--target", vllm_024, "--ignore-fixed").exits(0)
    assert changed_lines(vllm_024, "0.24.0") == [
        '+force_oneshot_support=backend == "mnnvl",',
        "+prefill_topk = topk[:, nd:num_tokens, :].contiguous()",
        "-prefill_topk = topk[:, nd:num_tokens, :]",
    ]

    before = vllm_024.fingerprint()
    patchkit("apply", "--target", vllm_024, "--ignore-fixed").exits(0).says("nothing to do")
    assert vllm_024.fingerprint() == before

    patchkit("revert", "--target", vllm_024).exits(0).says("2 files restored")
    assert vllm_024.snapshot() == Site(release("0.24.0")).snapshot()


def test_git_apply_makes_of_the_diff_what_apply_makes(vllm_024, tmp_path):
    before = vllm_024.fingerprint()
    diff = patchkit("diff", "--target", vllm_024, "--ignore-fixed").exits(0).raw
    assert vllm_024.fingerprint() == before

    other = Site(tmp_path / "other").install_release("0.24.0")
    subprocess.run(["git", "apply"], input=diff, cwd=other, check=True)
    patchkit("apply", "--target", vllm_024, "--ignore-fixed").exits(0)
    assert [other.read(MNNVL), other.read(MSA)] == [vllm_024.read(MNNVL), vllm_024.read(MSA)]


def test_0_25_0_has_all_three_fixed_and_the_msa_rewrite_still_fits(tmp_path):
    site = Site(tmp_path / "site").install_release("0.25.0")
    before = site.fingerprint()
    selection = [f"--with={name}" for name in ALL_THREE]
    result = patchkit("apply", "--target", site, "--json", "--no-guard", *selection)
    assert result.exits(0).states == dict.fromkeys(ALL_THREE, "fixed")
    assert site.fingerprint() == before

    patchkit("apply", "--target", site, "--patch=msa-topk-contiguous", "--ignore-fixed").exits(0)
    assert "prefill_topk = topk[nd:num_tokens].transpose(0, 1).contiguous()\n" in site.read(MSA)


def test_the_old_scripts_work_is_recognised_and_left(vllm_024):
    old = "            group=group,\n        )\n    except"
    keyword = '            force_oneshot_support=backend == "mnnvl",\n'
    vllm_024.write(MNNVL, vllm_024.read(MNNVL).replace(old, keyword + old))
    before = vllm_024.fingerprint()

    result = patchkit("apply", "--target", vllm_024, "--json").exits(0)
    assert result.states["mnnvl-oneshot-workspace"] == "applied"
    patchkit("revert", "--target", vllm_024).exits(0).says(MNNVL, "left as it is")
    root = str(vllm_024.root)  # the guard has come and gone there
    assert vllm_024.fingerprint() == {**before, root: ANY}


def imported_by_apply(site):
    trace = run(
        sys.executable, "-X", "importtime", COMMAND, "apply", env={"PYTHONPATH": str(site.root)}
    )
    return {line.rpartition("|")[2].strip() for line in trace.exits(0).err.splitlines()}


def test_vllm_is_never_imported_and_an_idle_run_loads_no_heavy_library(vllm_024, tmp_path):
    fixed = Site(tmp_path / "fixed").install_release("0.25.0")
    for site in (vllm_024, fixed):
        site.write("vllm/__init__.py", f"open({str(tmp_path / 'imported')!r}, 'w')")

    assert "libcst" in imported_by_apply(vllm_024)
    assert not {"libcst", "requests"} & imported_by_apply(vllm_024)
    assert not {"libcst", "requests"} & imported_by_apply(fixed)
    vllm_024.forget_state()
    assert not {"libcst", "requests"} & imported_by_apply(vllm_024)
    assert not (tmp_path / "imported").exists()
