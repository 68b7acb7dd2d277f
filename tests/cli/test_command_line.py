"""What the command prints, how it exits, and how it hands over to the server."""

import os
import pty
import subprocess
import sys
import venv

import pytest

import vllm_patchkit
from tests.support.catalogs import replace
from tests.support.cli import CHECKOUT, COMMAND, on, patchkit, run
from tests.support.sites import Site

A = "vllm/a.py"


@pytest.fixture
def site(site, catalog, monkeypatch):
    catalog.patch("x", replace("x = 1", "x = 2"))
    catalog.manifest("m", ["x"], versions="==9.0.0")
    monkeypatch.setenv("PATCHKIT_CATALOG", str(catalog.root))
    return site.install({A: "x = 1\n"})


def test_the_process_becomes_the_command_after_patching(site):
    script = f"echo $$; cat {site.root / A}; grep SigIgn /proc/self/status; exit 7"
    command = [COMMAND, "apply", "--target", site, "--", "sh", "-c", script, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        *_, pid, patched, ignored = process.communicate()[0].splitlines()
    assert (process.returncode, int(pid), patched) == (7, process.pid, "x = 2")
    assert not int(ignored.split()[1], 16) & 1 << 12  # SIGPIPE


def test_the_command_does_not_run_after_a_failure(site, tmp_path):
    site.install({A: "y = 1\n"})
    patchkit("apply", "--target", site, "--", "touch", tmp_path / "ran").exits(1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("words", "code"), [(["--", "no-such-server"], 4), (["true"], 2), (["--"], 2)]
)
def test_a_wrong_command_changes_nothing(site, words, code):
    before = site.fingerprint()
    assert patchkit("apply", "--json", "--target", site, *words).exits(code).json["error"]
    assert site.fingerprint() == before


def test_allow_unmatched_touches_nothing_and_runs_the_command(site, catalog):
    on("apply", site, catalog, extra=["--no-guard"]).exits(0)
    catalog.manifest("m", ["x"], versions="==1")
    before = site.fingerprint()
    patchkit("apply", "--target", site, "--allow-unmatched", "--", "echo", "up").exits(0).says(
        "up\n"
    )
    assert site.fingerprint() == before


def test_status_check_fails_while_anything_is_left(site, catalog):
    on("status", site, catalog).exits(0)
    assert on("status", site, catalog, extra=["--check"]).exits(1).json["changed"] == [A]
    on("apply", site, catalog).exits(0)
    patchkit("status", "--target", site, "--check").exits(0).says("nothing to do")
    patchkit("status", "--target", site, "--check", "--without", "x").exits(1).says("to remove")


def test_revert_does_not_take_out_more_than_was_asked(site, catalog):
    catalog.patch("y", {"file": A, "append": "y = 1"})
    on("apply", site, catalog, "x", "y").exits(0)
    on("revert", site, catalog, "x").exits(2).says("would also take out y")
    assert on("revert", site, catalog).json["removed"] == ["x", "y"]


def test_options_come_from_variables(site, catalog):
    catalog.patch("y", {"file": A, "append": "y = 1"})
    variables = {"TARGET": str(site.root), "PATCH": "y, x", "JSON": "1", "ARCH": "arm64"}
    result = patchkit("status", env={f"PATCHKIT_{k}": v for k, v in variables.items()})
    assert (list(result.states), result.json["target"]["arch"]) == (["y", "x"], "aarch64")


def test_colour_is_for_terminals_only(site, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b" not in patchkit("status", "--target", site).text
    reader, terminal = pty.openpty()
    subprocess.run([COMMAND, "status", "--target", site], stdout=terminal, check=True)
    assert b"\x1b[1;36m" in os.read(reader, 10_000)
    os.close(reader), os.close(terminal)


def test_a_summary_stays_one_harmless_line(site, catalog):
    catalog.patch("x", replace("x = 1", "x = 2"), summary="two\nlines \x1b[2J é")
    result = patchkit("apply", "--target", site, env={"PYTHONIOENCODING": "ascii"})
    result.exits(0).says("applied   x  two lines \\x1b[2J ")


@pytest.mark.parametrize(
    "content", [b"x = 1", b"x = 1\r\ny = 1\r\n", b"# coding: latin-1\n# \xe9\x0c\nx = 1\n"]
)
def test_git_accepts_the_diff_of_any_file(site, catalog, tmp_path, content):
    catalog.overlay("new", 'vllm/a "b".txt', "new\n")
    catalog.overlay("empty", "vllm/c d/__init__.py", "")
    other = Site(tmp_path / "other").install({A: content})
    site.install({A: content})
    words = ["--target", site, "--with", "new", "--with", "empty"]
    subprocess.run(["git", "apply"], input=patchkit("diff", *words).raw, cwd=other, check=True)
    patchkit("apply", *words).exits(0)
    assert other.snapshot() == site.snapshot(state=False)


def test_list_shows_patches_and_manifests(site):
    patchkit("list").exits(0).says("msa-topk-contiguous", "release-0.24", "nvfp4 adds")
    document = patchkit("list", "--no-builtin-catalog", "--json").json
    assert [patch["id"] for patch in document["patches"]] == ["x"]
    assert [manifest["patches"] for manifest in document["manifests"]] == [["x"]]


def test_a_target_is_a_site_packages_a_package_a_venv_or_what_path_loads(site, tmp_path):
    home = tmp_path / "a venv"
    venv.create(home, symlinks=True)
    inner = Site(next(home.glob("lib/python*/site-packages"))).install({A: "x = 1\n"})
    for target in (inner.root, inner.root / "vllm", home):
        found = patchkit("status", "--target", target, "--json").json["target"]["location"]
        assert found == str(inner.root)

    server = tmp_path / "bin/vllm"
    server.parent.mkdir()
    server.write_text(f"#!/bin/sh\n'''exec' \"{home}/bin/python\" \"$0\" \"$@\"\n' '''\n")
    server.chmod(0o755)
    for folders in ([home / "bin"], [server.parent, os.path.dirname(sys.executable)]):
        path = os.pathsep.join(map(str, folders))
        result = patchkit("status", "--json", env={"PATH": path}, cwd=site)
        assert result.json["target"]["location"] == str(inner.root)


def test_no_vllm_is_exit_4(tmp_path):
    patchkit("apply", "--target", tmp_path).exits(4).says("holds no vLLM")
    patchkit("apply", env={"PATH": str(COMMAND.parent)}).exits(4).says("--target")


def test_the_hook_patches_or_stops_the_worker(site):
    hook, seen = CHECKOUT / "scripts/patchkit-hook.sh", {"PYTHONPATH": str(site.root)}
    run("/bin/bash", hook, env={**seen, "PATH": "/nowhere"}).exits(4).says("unpatched")
    run("/bin/bash", hook, env={**seen, "PATH": str(COMMAND.parent)}).exits(0)
    assert site.read(A) == "x = 2\n"


def test_the_api_raises_with_the_report(site, catalog):
    options = vllm_patchkit.Options(target=site, catalogs=[catalog])
    assert b"+x = 2\n" in vllm_patchkit.diff(options).diff
    assert vllm_patchkit.apply(options).changed == vllm_patchkit.revert(options).changed == (A,)
    site.write(A, "")
    with pytest.raises(vllm_patchkit.ConflictError) as raised:
        vllm_patchkit.apply(options)
    assert raised.value.report.patches[0].state is vllm_patchkit.State.CONFLICT
    assert all(hasattr(vllm_patchkit, name) for name in vllm_patchkit.__all__)
