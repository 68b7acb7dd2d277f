"""new --from-script cannot harm the machine. Each script aims only at the test's own folders."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.cli import COMMAND
from tests.support.releases import CACHE
from tests.support.sites import Site
from tests.support.system import needs

pytestmark = needs("bwrap")
VLLM = "/usr/local/lib/python3.12/dist-packages/vllm"
EDIT = f"sed -i s/1/2/ {VLLM}/a.py\n"
MODEL = ".cache/huggingface/model"


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = Site(tmp_path / "home")
    folder.write(MODEL, "weights")
    monkeypatch.setenv("HOME", str(folder.root))
    return folder


@pytest.fixture
def script(home):
    def write(text):
        home.write("configs/old.sh", text)
        return "--from-script", home.root / "configs/old.sh"

    return write


@pytest.fixture
def elsewhere():
    """A folder that is not in /tmp."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        yield Site(Path(folder))


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
def test_the_home_is_thrown_away(new, script, home, flags):
    text = f"set -e; rm -rf ~/.cache/huggingface/*; echo x >> ~/.bashrc; {EDIT}"
    words = script(text)
    before = home.snapshot()
    new(*words, *flags).says("not captured: `~/.bashrc`")
    assert home.snapshot() == before


def test_no_path_leads_to_a_file_of_the_users(new, script, home, elsewhere, tmp_path):
    elsewhere.write("file", "mine")
    home.write("configs/data.json", "mine")
    words = script(f"""
        rm -rf {home.root}/.cache {elsewhere.root}/file
        echo changed > /configs/data.json
        touch {tmp_path}/made
        cp /configs/data.json {VLLM}/data.json
    """)
    before = home.snapshot(), elsewhere.snapshot()
    assert new(*words, "--json").json["changed"] == ["vllm/data.json"]
    assert (home.snapshot(), elsewhere.snapshot()) == before
    assert not (tmp_path / "made").exists()


def test_the_rest_of_the_machine_is_read_only(new, script):
    new(*script(f"set -e; test ! -w /etc; test ! -w /usr/bin; test -r /etc/passwd; {EDIT}"))


def test_the_users_processes_and_sockets_are_out_of_sight(new, script, home):
    with socket.socket(socket.AF_UNIX) as listener, subprocess.Popen(["sleep", "60"]) as other:
        listener.bind(str(home.root / "s"))
        try:
            new(*script(f"test -e {home.root}/s || test -e /proc/{other.pid} || {EDIT}"))
        finally:
            other.kill()


def test_a_link_beside_the_script_can_be_read(new, script, home):
    home.write("tables/t.json", "{}")
    words = script(f"cp /configs/t.json {VLLM}; ln -s /configs/t.json {VLLM}/u.json")
    (home.root / "configs/t.json").symlink_to("../tables/t.json")
    assert new(*words, "--json").json["changed"] == ["vllm/t.json", "vllm/u.json"]


def test_a_link_does_not_bring_a_file_of_this_machine_into_the_patch(new, script, home):
    new(*script(f"ln -s {home.root}/{MODEL} {VLLM}/x.txt"), code=1).says("is a link to")


def test_a_script_that_deletes_the_copy_gives_no_patch(new, script):
    new(*script(f"cd {VLLM}/.. && rm -rf ./*"), code=1).says("deleted the copy")


@pytest.mark.parametrize("bwrap", [None, "echo 'bwrap: no namespaces' >&2; exit 1"])
def test_without_isolation_the_script_runs_only_on_request(new, script, tmp_path, bwrap):
    programs = Site(tmp_path / "bin")
    for name in ("bash", "sed"):
        (programs.root / name).symlink_to(shutil.which(name))
    if bwrap:
        programs.write("bwrap", f"#!/bin/sh\n{bwrap}\n")
        (programs.root / "bwrap").chmod(0o755)
    words = script(f": > {tmp_path}/ran; {EDIT}")
    path = {"PATH": str(programs.root)}
    new(*words, code=4, env=path).says("cannot be isolated", "--no-sandbox")
    assert not (tmp_path / "ran").exists()
    new(*words, "--no-sandbox", env=path)


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
def test_sigterm_ends_the_script_and_deletes_the_copy(script, site, catalog, tmp_path, flags):
    temporary = Site(tmp_path / "temporary")
    words = script("sleep 600 & echo started; wait")
    command = [COMMAND, "new", "p", "--target", site, "--catalog", catalog, *words, *flags]
    environment = {**os.environ, "TMPDIR": str(temporary.root)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"started\n"
        assert temporary.snapshot()
        process.terminate()
        process.communicate(timeout=60)  # The pipe ends only when `sleep` is gone too.
    assert process.returncode == -signal.SIGTERM
    assert not temporary.snapshot()
