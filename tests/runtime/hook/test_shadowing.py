"""Each process of a server under a shadow has the patched code, or the run is refused."""

import shutil
import subprocess

import pytest

from tests.runtime.venvs import SERVER, A
from tests.support.catalogs import replace
from tests.support.cli import COMMAND, arguments_for, on
from vllm_patchkit import SystemFailureError

RAY = ["serve", "--distributed-executor-backend", "ray"]


@pytest.fixture
def shadow(tmp_path):
    return tmp_path / "shadow"


def test_a_shadow_that_is_put_on_pythonpath_has_its_guard(venv, patch, shadow):
    assert patch(shadow=shadow).guard == "added"
    venv.runs(env={"PYTHONPATH": str(shadow)}).exits(0).says("serves 2")
    (shadow / A).write_text("x = 1\n")
    venv.runs(env={"PYTHONPATH": str(shadow)}).exits(1).says("after the shadow was made")


@pytest.mark.parametrize(
    "line", ["dsl/python_packages", "import sys; sys.path.append('{root}/dsl/python_packages')"]
)
def test_a_package_behind_a_pth_file_is_refused(venv, patch, catalog, shadow, line):
    path = "dsl/python_packages/cutlass/__init__.py"
    venv.site.install({path: "z = 1\n", "dsl.pth": line.format(root=venv.site.root)}, project="dsl")
    catalog.patch("z", replace("z = 1", "z = 2", file=path))
    with pytest.raises(SystemFailureError, match=r"is reached through dsl\.pth"):
        patch("z", shadow=shadow, command=[venv.vllm])
    assert not shadow.exists()
    patch("x", shadow=shadow, command=[venv.vllm])


def test_a_patch_that_adds_a_pth_file_is_refused(patch, catalog, shadow):
    catalog.write("patches/hook/hook.pth", "import os\n")
    catalog.patch("hook", {"file": "hook.pth", "overlay": "./hook.pth", "creates": True})
    with pytest.raises(SystemFailureError, match="no effect in a shadow"):
        patch("hook", shadow=shadow)


@pytest.mark.parametrize("line", ["export PYTHONPATH=/app", "unset PYTHONPATH"])
def test_a_wrapper_that_drops_the_shadow_is_refused(venv, patch, shadow, line):
    with pytest.raises(SystemFailureError, match="would not use the shadow"):
        patch(shadow=shadow, command=[venv.program("run", f"#!/bin/sh\n{line}\nvllm\n")])
    keeps = f'#!/bin/sh\n# {line}\nexport PYTHONPATH="${{PYTHONPATH}}:/app"\nvllm\n'
    patch(shadow=shadow, command=[venv.program("run", keeps)])


def test_a_script_that_a_wrapper_sources_must_keep_the_shadow_too(venv, patch, shadow):
    run_sh = venv.program("run", '#!/bin/sh\n. "$(dirname "$0")/env.sh"\nvllm\n')
    venv.program("env.sh", "export PYTHONPATH=/app\n")
    with pytest.raises(SystemFailureError, match="would not use the shadow"):
        patch(shadow=shadow, command=[run_sh])
    either = 'if [ -z "$PYTHONPATH" ]; then PYTHONPATH=/app; else PYTHONPATH=/app:$PYTHONPATH; fi'
    venv.program("env.sh", either)
    assert patch(shadow=shadow, command=[run_sh]).changed == (A,)


def test_ray_must_have_been_started_under_the_shadow(venv, patch, shadow, tmp_path):
    for command in ([venv.vllm, *RAY], ["bash", "-c", "vllm serve --data_parallel_backend=ray"]):
        with pytest.raises(SystemFailureError, match="-- ray start"):
            patch(shadow=shadow, command=command)
    assert not shadow.exists()

    raylet = shutil.copy(shutil.which("cat"), tmp_path / "raylet")
    with subprocess.Popen([raylet], stdin=subprocess.PIPE, env={"PYTHONPATH": str(shadow)}):
        patch(shadow=shadow, command=[venv.vllm, *RAY])


@pytest.mark.parametrize("started_by", ["patchkit", "hand"])
def test_a_server_keeps_its_code_when_another_run_wants_its_shadow(
    venv, patch, catalog, shadow, started_by
):
    catalog.patch("three", replace("x = 1", "x = 3"))
    wait = "print('waits', flush=True); input()"
    if started_by == "patchkit":  # it has not imported anything yet
        words = [*arguments_for("apply", venv, catalog), "--shadow", shadow, "--"]
        command = [COMMAND, *words, venv.python, "-c", f"{wait}; {SERVER}"]
    else:
        patch(shadow=shadow)
        command = [
            "env",
            f"PYTHONPATH={shadow}",
            venv.python,
            "-c",
            f"import vllm; {wait}; {SERVER}",
        ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as first:
        assert "waits\n" in first.stdout
        second = ["--shadow", shadow, "--", venv.vllm]
        on("apply", venv, catalog, "three", extra=second).exits(0).says("serves 3")
        with pytest.raises(SystemFailureError, match="is in use"):
            patch("three", shadow=shadow)
        assert first.communicate("\n")[0] == "serves 2\n"
    assert patch("three", shadow=shadow).shadow == str(shadow)


# What the guard uses of Ray. Its worker is this process, or else one with no guard.
SMALL_RAY = """\
import os, types
joined = []
def init(): joined.append(True)
def is_initialized(): return bool(joined)
def nodes(): return [{"Alive": True, "NodeID": "1", "NodeManagerAddress": "node1"}]
def remote(function):
    task = types.SimpleNamespace(remote=lambda: function)
    return types.SimpleNamespace(options=lambda **_: task)
def get(function): return function() if os.environ["STARTED_UNDER_SHADOW"] else [None]
strategies = types.SimpleNamespace(NodeAffinitySchedulingStrategy=lambda node, soft: None)
util = types.SimpleNamespace(scheduling_strategies=strategies)
"""


@pytest.mark.parametrize("start", ["import vllm, ray; ray.init()", "import ray; ray.init()"])
def test_a_server_that_joins_workers_without_the_shadow_is_stopped(venv, patch, shadow, start):
    venv.site.write("ray/__init__.py", SMALL_RAY)
    patch(shadow=shadow)
    variables = {"PYTHONPATH": str(shadow), "STARTED_UNDER_SHADOW": "1"}
    venv.runs(f"{start}; {SERVER}", env=variables).exits(0).says("serves 2")
    variables["STARTED_UNDER_SHADOW"] = ""
    venv.runs(f"{start}; {SERVER}", env=variables).exits(1).says("Ray's workers on node1")
