"""What holds for the engine and the frozen form alike."""

import hashlib
import json
import shutil

import pytest

from tests.support.catalogs import replace
from tests.support.cli import on, patchkit, run
from tests.support.sites import Site
from vllm_patchkit.runtime.hook.loader import Payload

A = "vllm/a.py"
SOURCE, PATCHED = "x = dict()\n", "x = dict(k=1)\n"
frozen_only = pytest.mark.parametrize("form", ["frozen"])
engine_only = pytest.mark.parametrize("form", ["engine"])


@pytest.fixture
def site(site, catalog):
    catalog.patch("x", {"file": A, "find": "dict($$$)", "add_argument": "k=1"})
    catalog.patch("y", {"file": A, "append": "y = 1"})
    catalog.manifest("m", ["x"], {"more": ["y"]}, versions=">=9")
    return site.install({A: SOURCE})


def test_the_same_inputs_give_the_same_bytes_from_anywhere(bundle, site, catalog, tmp_path):
    first = bundle("--profile", "more").read_bytes()
    on("apply", site, catalog).exits(0)
    catalog.root = shutil.move(catalog.root, tmp_path / "moved")
    assert bundle("--profile", "more", name="other.sh").read_bytes() == first
    assert str(tmp_path).encode() not in first


def test_bundles_and_apply_converge_on_one_stored_state(bundle, launch, site, catalog):
    on("apply", site, catalog, "y").exits(0)
    launch(bundle()).exits(0).says("removed   y")
    assert site.read(A) == PATCHED
    launch(bundle("--patch", "y")).exits(0).says("removed   x")
    on("revert", site, catalog).exits(0)
    assert site.read(A) == SOURCE


def test_a_tree_that_has_the_result_is_left_alone(bundle, launch, site):
    script = bundle("--no-guard")
    site.write(A, PATCHED)
    before = site.fingerprint()
    launch(script).exits(0).says("nothing to do")
    assert site.fingerprint() == before


def test_a_damaged_bundle_is_refused(bundle, launch, site, tmp_path):
    whole, before = bundle().read_bytes(), site.fingerprint()
    start = whole.index(b"\n# payload")
    head = whole.index(b"\n# vllm-patchkit")  # a cut before it is a syntax error
    cuts = [*range(21, head, 7), *range(head, start, 211), start, len(whole) // 2, len(whole) - 1]
    changed = [whole.replace(b"\n", b"\r\n"), whole.replace(b"Do not edit", b"Do not mend")]
    for damaged in [*(whole[:cut] for cut in cuts), *changed]:
        (tmp_path / "damaged.sh").write_bytes(damaged)
        result = launch(tmp_path / "damaged.sh")
        assert result.code != 0, len(damaged)
        assert len(damaged) < head or "is damaged" in result.exits(4).err
    assert site.fingerprint() == before


def test_chained_scripts_run_around_the_patches(bundle, launch, site, tmp_path):
    show = f'read -r line < {site.root / A}; echo "${{0##*/}} sees $line" >> order\n'
    (tmp_path / "old setup.sh").write_bytes(b"\xef\xbb\xbf" + show.replace("\n", "\r\n").encode())
    (tmp_path / "second.py").write_text("#!/usr/bin/env python3\nopen('order', 'a').write('py\\n')")
    (tmp_path / "last.sh").write_text(show)
    words = ["--before", "old setup.sh", "--before", "second.py", "--after", "last.sh"]
    launch(bundle(*words, cwd=tmp_path)).exits(0)
    assert (
        tmp_path / "order"
    ).read_text() == f"old setup.sh sees {SOURCE}py\nlast.sh sees {PATCHED}"


@pytest.mark.parametrize(("flag", "left"), [("--before", SOURCE), ("--after", PATCHED)])
def test_a_failing_script_is_fatal_and_is_in_the_receipt(
    bundle, launch, site, tmp_path, flag, left
):
    (tmp_path / "deps.sh").write_text("exit 9\n")
    script = bundle(flag, tmp_path / "deps.sh", "--receipts", tmp_path / "receipts")
    launch(script).exits(4).says("deps.sh failed with exit code 9")
    patchkit("audit", tmp_path / "receipts").exits(1).says("deps.sh failed")
    assert site.read(A) == left


def test_a_later_script_may_not_undo_the_patches(bundle, launch, site, tmp_path):
    (tmp_path / "reinstall.sh").write_text(f"echo '{SOURCE}' > {site.root / A}")
    launch(bundle("--after", tmp_path / "reinstall.sh")).exits(1).says("--before")


def test_the_old_script_is_not_overwritten(bundle, tmp_path):
    (tmp_path / "hook.sh").write_text("echo mine\n")
    bundle("--before", tmp_path / "hook.sh", code=2).says("would overwrite it")
    bundle("--before", tmp_path / "absent.sh", code=2).says("does not exist")
    assert (tmp_path / "hook.sh").read_text() == "echo mine\n"


def test_users_text_stays_text(bundle, launch, site, catalog, tmp_path):
    evil = (
        "'\"; touch pwned #\n$(touch pwned) `touch pwned`\r\ntouch pwned\n# payload, format 1\n\\"
    )
    catalog.patch("x", {"file": A, "append": f"z = 1  # {' '.join(evil.split())}"}, summary=evil)
    script = bundle("--image", evil, "--receipts", tmp_path / evil, name="a b'$(touch pwned).sh")
    launch(script).exits(0)
    patchkit("audit", tmp_path / evil, "--no-loaded").exits(0)
    assert not (tmp_path / "pwned").exists()


def test_the_images_own_modules_do_not_get_in_the_way(bundle, launch, site, tmp_path):
    script = bundle()
    for name in ("libcst", "packaging", "vllm_patchkit"):
        site.write(f"{name}/__init__.py", "raise SystemExit(99)")
    for name in ("json.py", "vllm/__init__.py"):
        Site(tmp_path).write(name, "raise SystemExit(99)")
    launch(script).exits(0)
    assert site.read(A) == PATCHED


def test_overlays_are_carried(bundle, launch, site, catalog, server):
    url, body = server.serve("/new.py", b"new = 1\n"), b"new = 1\n"
    pin = {"file": "vllm/new.py", "sha256": hashlib.sha256(body).hexdigest(), "creates": True}
    catalog.patch("y", {**pin, "overlay": f"{url}?token=secret"})
    catalog.patch("unreachable", {**pin, "overlay": f"{server.url}/absent", "sha256": "0" * 64})
    script = bundle("--profile", "more")
    server.stop()
    launch(script).exits(0)
    assert site.read("vllm/new.py") == "new = 1\n"

    payload = Payload(script.read_bytes())
    assert not [name for name in payload.entries if b"token=secret" in payload.read(name)]


def test_a_conflict_or_a_wrong_option_gives_no_bundle(bundle, tmp_path):
    bundle("--with", "nope", code=2).says("unknown patch")
    bundle("--profile", "nope", code=2).says("nope")
    assert not (tmp_path / "hook.sh").exists()


def test_a_wrong_variable_is_a_usage_error(bundle, launch):
    launch(bundle(), PATCHKIT_LOCK_TIMEOUT="5m").exits(2).says("is not a number")


@pytest.mark.parametrize(
    ("variable", "value", "code"),
    [
        ("LOCK_TIMEOUT", "inf", 0),
        ("LOCK_TIMEOUT", "1e2", 0),
        ("LOCK_TIMEOUT", "", 0),
        ("LOCK_TIMEOUT", "nan", 2),
        ("LOCK_TIMEOUT", "-1", 2),
        ("JSON", " Off ", 0),
        ("JSON", "ture", 2),
    ],
)
def test_a_variable_means_what_it_means_to_apply(
    bundle, launch, site, catalog, variable, value, code
):
    variables = {f"PATCHKIT_{variable}": value}
    in_bundle = launch(bundle(), **variables).exits(code)
    by_apply = patchkit("apply", "--target", site, "--catalog", catalog, env=variables).exits(code)
    assert in_bundle.err == by_apply.err


def test_a_misspelt_flag_stops_a_bundle_as_it_stops_apply(bundle, launch, site, catalog):
    variables = {"PATCHKIT_IGNORE_FIXED": "ture"}
    launch(bundle(), **variables).exits(2).says("neither true nor false")
    on("apply", site, catalog, env=variables).exits(2).says("neither true nor false")
    assert site.read(A) == SOURCE


def test_a_variable_that_a_bundle_cannot_obey_stops_it(bundle, launch, site):
    script = bundle("--profile", "more")
    for name in ("PROFILE", "CATALOG", "PROFLE"):
        launch(script, **{f"PATCHKIT_{name}": "other"}).exits(2).says(f"PATCHKIT_{name} is")
    assert site.read(A) == SOURCE
    launch(script, PATCHKIT_PROFILE="more", PATCHKIT_IGNORE_FIXED="0").exits(0)


def test_a_selecting_variable_is_obeyed_or_refused(bundle, launch, form):
    result = launch(bundle(), PATCHKIT_WITH="y", PATCHKIT_JSON="1")
    if form == "frozen":
        result.exits(2).says("PATCHKIT_WITH is 'y'")
    else:
        assert result.exits(0).states == {"x": "applied", "y": "applied"}


def test_a_job_may_inherit_the_variables_that_made_its_bundle(bundle, launch, catalog, monkeypatch):
    variables = {"PATCHKIT_CATALOG": str(catalog.root), "PATCHKIT_NO_BUILTIN_CATALOG": "1"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    script = bundle()
    launch(script, **variables).exits(0)
    launch(script, PATCHKIT_CATALOG="/another").exits(2)


def test_the_variable_of_a_shadow_is_obeyed(bundle, launch, site, tmp_path):
    launch(bundle(), PATCHKIT_SHADOW=str(tmp_path / "shadow")).exits(0)
    assert (site.read(A), (tmp_path / "shadow" / A).read_text()) == (SOURCE, PATCHED)


def test_a_receipt_that_cannot_be_written_stops_the_job(bundle, launch, site, tmp_path):
    logs = tmp_path / "logs"
    (tmp_path / "late.sh").write_text(f"rmdir {logs} && touch {logs}")
    script = bundle("--receipts", logs, "--after", tmp_path / "late.sh")
    launch(script).exits(4).says("no receipt can be written")
    site.install({A: SOURCE})
    launch(script).exits(4).says("no receipt can be written")
    assert site.read(A) == SOURCE


def test_a_time_out_that_is_accepted_when_bundling_works_in_the_job(bundle, launch):
    launch(bundle("--lock-timeout", "inf")).exits(0)
    bundle("--lock-timeout", "nan", code=2).says("is not a number")


def test_a_bundle_whose_log_is_lost_still_patches(bundle, launch, site, tmp_path):
    (tmp_path / "job.sh").write_text(f"exec bash {bundle()} >/dev/full 2>&1")
    launch(tmp_path / "job.sh").exits(0)
    assert site.read(A) == PATCHED


def test_no_python_is_exit_4(bundle):
    run("/bin/bash", bundle(), env={"PATH": "/nowhere"}).exits(4).says("no python3")


@engine_only
def test_variables_fill_in_what_was_not_chosen(bundle, launch, site):
    script = bundle()
    result = launch(script, PATCHKIT_PROFILE="more", PATCHKIT_JSON="1")
    assert result.exits(0).states == {"x": "applied", "y": "applied"}
    launch(script, PATCHKIT_WITH="nope").exits(2)
    site.install({}, "8.0")
    launch(script).exits(3).says("no manifest")


@engine_only
def test_kept_bytecode_is_used_only_if_it_is_whole_and_ours(bundle, launch, tmp_path):
    script = bundle()
    launch(script).exits(0)
    [kept] = (tmp_path / "tmp").iterdir()
    for spoil, reused in (
        (lambda: None, True),
        (lambda: kept.write_bytes(kept.read_bytes()[:-9]), False),
        (lambda: kept.chmod(0o666), False),
    ):
        spoil()
        written = kept.stat().st_mtime_ns
        launch(script).exits(0)
        assert (kept.stat().st_mtime_ns == written) == reused


@frozen_only
def test_one_frozen_bundle_serves_several_builds(bundle, launch, site, catalog, tmp_path):
    arm = Site(tmp_path / "arm").install({A: SOURCE}, arch="aarch64")
    catalog.manifest("m", ["x"], versions=">=9", arch="x86_64")
    catalog.manifest("arm", ["y"], versions=">=9", arch="aarch64")
    script = bundle("--for", arm)
    for target, expected in ((site, PATCHED), (arm, SOURCE + "y = 1\n")):
        launch(script, on=target).exits(0)
        assert target.read(A) == expected


@frozen_only
@pytest.mark.parametrize(
    ("path", "content"),
    [(A, SOURCE + "#\n"), ("vllm/fix.py", "FIX\n"), ("k/new.so", ""), ("k-2.dist-info/RECORD", "")],
)
def test_a_frozen_plan_rests_on_all_that_it_looked_at(bundle, launch, site, catalog, path, content):
    site.install({"k/old.so": "", "k/__init__.py": ""}, "1", project="k")
    edits = [replace("dict()", "list()"), {"remove": "k/*.so"}]
    catalog.patch("x", *edits, needs="k==1", fixed_when=[{"file": "vllm/fix.py", "find": "FIX"}])
    script = bundle()
    site.write(path, content)
    before = site.fingerprint()
    assert json.loads(launch(script, PATCHKIT_JSON="1").exits(1).out)["error"]
    assert site.fingerprint() == before


def test_what_the_link_check_read_is_looked_at_again(bundle, launch, site, catalog):
    site.install({A: SOURCE, "vllm/b.py": "y = 1\n"})
    catalog.patch("x", {"file": A, "add_import": "from vllm.b import y"})
    script = bundle()
    launch(script).exits(0)
    site.write("vllm/b.py", "z = 1\n")
    launch(script).exits(1)


@frozen_only
def test_a_conflict_is_found_when_freezing(bundle, site, tmp_path):
    site.install({A: "pass\n"})
    bundle(code=1).says("is not found")
    assert not (tmp_path / "hook.sh").exists()
