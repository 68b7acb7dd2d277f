"""Which Python a setup script would find in an image, and what it costs to tell."""

import pytest

from tests.support.system import needs
from tests.targets.image.registries import SITE, installed, layer, symlink
from vllm_patchkit.runtime.errors import NoVllmError, SystemFailureError
from vllm_patchkit.targets import open_target

pytestmark = needs("docker-registry")
VENV = "opt/venv/lib/python3.13/site-packages"
PATH = "PATH=/usr/local/cuda/bin:/opt/venv/bin:/usr/local/bin:/usr/bin"


def system_python(version, name="python3"):
    return {f"usr/bin/{name}": symlink(f"python{version}"), f"usr/bin/python{version}": ""}


BASE = layer(system_python("3.10"))
BARE_VENV = {"opt/venv/bin/python3": symlink("/usr/bin/python3"), f"{VENV}/six.py": ""}


@pytest.mark.parametrize(
    ("top", "env", "expected", "fetches"),
    [
        (installed(), [], "3.12", 0),
        (installed() | {"usr/local/bin/vllm": "#!/usr/bin/python3\n"}, [], "3.12", 0),
        (installed(site=VENV), [PATH], "3.13", 0),
        (installed(site=VENV) | BARE_VENV, [PATH], "3.13", 0),
        (installed() | BARE_VENV, [PATH], "3.13", 0),
        # In the rest, vLLM's Python is not the one that `python3` names.
        (installed() | {"usr/local/bin/vllm": "#!/usr/bin/python3.12\n"}, [], "3.10", 1),
        (installed() | system_python("3.9"), [], "3.9", 1),
        (installed(site=VENV), [], "3.10", 1),
        (installed(site="src"), ["PYTHONPATH=/src"], "3.10", 1),
        (installed(site=VENV), ["PATH=/nowhere"], "", 1),
    ],
)
def test_with_vllm(registry, proxy, top, env, expected, fetches):
    registry.push("python", BASE, layer(top), env=env)
    with open_target(proxy.name("python")) as target:
        assert (target.hook_python(), proxy.fetches(BASE)) == (expected, fetches)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (system_python("3.12") | installed(project="vllm_router"), "3.12"),
        (system_python("2.7", "python"), "2.7"),
        (system_python("2.7", "python") | system_python("3.11"), "3.11"),
        (
            {
                "usr/bin/python3": symlink("/etc/alternatives/python3"),
                "etc/alternatives/python3": symlink("/usr/bin/python3.14t"),
                "usr/bin/python3.14t": "",
            },
            "3.14",
        ),
        (
            {"opt/venv/bin/python3": "a copy", f"{VENV}/six.py": ""}
            | {"opt/venv/lib/python3.1": symlink("python3.13")},
            "3.13",
        ),
        (system_python("3.12") | {"usr/local/bin/python3": "#!/bin/sh\n"}, None),
        ({"usr/bin/python3": symlink("python3.12")}, ""),
        ({"usr/bin/python3.12": "", "srv/bin/python3": ""}, ""),
    ],
)
def test_without_vllm(registry, files, expected):
    registry.push("python", layer(files), layer({"router": ""}), env=[PATH])
    with pytest.raises(NoVllmError) as caught, open_target(registry.name("python")):
        pass
    assert caught.value.python == expected


@pytest.mark.parametrize(
    ("blob", "message"),
    [
        (layer({f"{SITE}/vllm-9.0.0.dist-info/RECORD": ""}), "editable"),
        (layer(installed(site=VENV) | installed(site=f"srv/{VENV}")), "several vLLMs"),
        (b"\x1f\x8b" + b"noise" * 500, "not a tar"),
    ],
    ids=["editable", "several", "damaged"],
)
def test_a_vllm_that_cannot_be_read_is_not_a_missing_one(registry, blob, message):
    registry.push("python", blob)
    name = registry.name("python")
    with pytest.raises(SystemFailureError, match=message) as caught, open_target(name):
        pass
    assert not isinstance(caught.value, NoVllmError)


def test_a_folder_cannot_tell(site):
    with open_target(str(site.root)) as target:
        assert target.hook_python() is None
