"""vLLM's own server, from the 0.24.0 wheel, with no GPU, as in `scripts/demo.sh --serve`."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.cli import CHECKOUT, patchkit, run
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
    patchkit("bundle", "-o", bundle, *sources, "--guard", "--receipts", receipts).exits(0)
    run("bash", bundle, env={"PATH": f"{venv}/bin:/usr/bin:/bin"}).exits(0).says(PATCH)
    patchkit("audit", receipts).exits(0)
    patchkit("audit", receipts, "--loaded").exits(1)

    patched = server("ask", venv)
    assert patched.returncode == 0, patched.stderr
    answer = json.loads(patched.stdout)
    assert answer["version"] == "0.24.0"
    assert answer["token_ids"]
    patchkit("audit", receipts, "--loaded", "--require", PATCH).exits(0)

    reinstall = server("reinstall", venv)
    assert reinstall.returncode == 0, reinstall.stderr
    stopped = server("ask", venv)
    assert (stopped.returncode, stopped.stdout) == (1, ""), stopped.stderr
    for phrase in (PATCHED_FILE, PATCH, "pip or uv has replaced its package"):
        assert phrase in stopped.stderr
    assert SYMPTOM not in stopped.stderr
    assert "Traceback" not in stopped.stderr
    patchkit("audit", receipts).exits(1).says(PATCHED_FILE)
