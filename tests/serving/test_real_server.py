"""vLLM's own server, from the 0.24.0 wheel, with no GPU, as in `scripts/demo.sh --serve`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import CHECKOUT, patchkit, run
from tests.support.effort import LONG
from tests.support.network import skip_if_offline
from tests.support.releases import wheel
from tests.support.system import needs

pytestmark = [pytest.mark.serve, needs("bwrap", "flock")]

CATALOG = CHECKOUT / "examples/cpu-server"
PATCH = "cpu-platform"
PATCHED_FILE = "vllm/platforms/__init__.py"
SYMPTOM = "Failed to infer device type"


def server(action, venv):
    """Runs scripts/server.sh. Unlike patchkit, vLLM may show a traceback."""
    command = [CHECKOUT / "scripts/server.sh", action, venv]
    environment = {**os.environ, "PYTHON": sys.executable}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=1200)


@pytest.fixture
def venv(tmp_path):
    """A new venv with vLLM as it was released."""
    created = server("create", tmp_path / "venv")
    if created.returncode != 0:
        skip_if_offline()
        pytest.fail(created.stderr)
    return tmp_path / "venv"


def test_the_server_has_its_patch_or_does_not_start(venv, tmp_path):
    log, bundle, receipts = tmp_path / "server.log", tmp_path / "hook.sh", tmp_path / "receipts"

    unpatched = server("ask", venv)
    assert (unpatched.returncode, unpatched.stdout) == (1, ""), unpatched.stderr
    assert SYMPTOM in unpatched.stderr
    log.write_text(unpatched.stderr)
    explained = patchkit("explain", log, "--catalog", CATALOG, "--json").exits(0)
    assert [patch["id"] for patch in explained.json["patches"]] == [PATCH]

    sources = ["--no-builtin-catalog", "--catalog", CATALOG, "--for", wheel("0.24.0")]
    patchkit("bundle", "-o", bundle, *sources, "--receipts", receipts).exits(0)
    run("bash", bundle, env={"PATH": f"{venv}/bin:/usr/bin:/bin"}).exits(0).says(PATCH)
    patchkit("audit", receipts).exits(1).says("no process has loaded")

    patched = server("ask", venv)
    assert patched.returncode == 0, patched.stderr
    answer = json.loads(patched.stdout)
    assert answer["version"] == "0.24.0"
    assert answer["token_ids"]
    patchkit("audit", receipts, "--require", PATCH).exits(0)

    reinstall = server("reinstall", venv)
    assert reinstall.returncode == 0, reinstall.stderr
    stopped = server("ask", venv)
    assert (stopped.returncode, stopped.stdout) == (1, ""), stopped.stderr
    for phrase in (PATCHED_FILE, PATCH, "pip or uv has replaced its package"):
        assert phrase in stopped.stderr
    assert SYMPTOM not in stopped.stderr
    assert "Traceback" not in stopped.stderr
    patchkit("audit", receipts).exits(1).says(PATCHED_FILE)


NEW_PASS = """\
for node in graph.nodes:
    if str(node.target) == "aten.cumsum.default":
        from torch import ops

        node.target = ops.aten.cumprod.default
"""


@needs("g++")
def test_a_warm_compile_cache_hides_no_pass(venv, catalog, tmp_path):
    # No key covers this function: neither vLLM's, nor that of Inductor's own cache.
    edit = {
        "file": "vllm/compilation/passes/pass_manager.py",
        "inside": "PostGradPassManager.__call__",
        "find": "self.fix_functionalization(graph)",
        "insert_after": NEW_PASS,
    }
    catalog.patch("pass", edit)
    offline = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    model = [*offline, venv / "bin/python", Path(__file__).with_name("compiled_model.py")]
    variables = {"TMPDIR": str(tmp_path), "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    variables["TORCHINDUCTOR_VEC_ISA_OK"] = "1"  # spares it a trial build for each instruction set

    def start(*patches):
        words = ["--target", venv, "--catalog", CATALOG, "--catalog", catalog]
        patchkit("apply", *words, *(f"--patch={each}" for each in (PATCH, *patches))).exits(0)
        found = json.loads(run(*model, env=variables, timeout=1200).exits(0).out.splitlines()[-1])
        return found["result"], found["is_warm"]

    sums, products = [2, 5, 9], [2, 6, 24]
    assert start() == (sums, False)
    assert start("pass") == (products, False)
    if LONG:
        assert start() == (sums, True)
        assert start("pass") == (products, True)
