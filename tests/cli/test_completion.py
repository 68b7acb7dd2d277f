import os
import sys

import pytest

from tests.support.catalogs import replace
from tests.support.cli import COMMAND, patchkit, run


@pytest.fixture(autouse=True)
def mine(catalog, monkeypatch):
    catalog.patch("mine", replace("x = 1", "x = 2"), summary="Two\nlines")
    catalog.manifest("own", profiles={"fast": ["mine"]})
    monkeypatch.chdir(catalog.root.parent)


def completed(line, shell="bash", **variables):
    words = f"vllm-patchkit {line}".split(" ")
    env = {
        "_VLLM_PATCHKIT_COMPLETE": f"{shell}_complete",
        "COMP_WORDS": " ".join(words),
        "COMP_CWORD": words[-1] if shell == "fish" else str(len(words) - 1),
    }
    result = patchkit(env={**env, **variables}).exits(0)
    assert not result.err
    return result.out.strip()


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("expl", "plain,explain"),
        ("apply --with ms", "plain,msa-topk-contiguous"),
        ("apply --catalog catalog --no-builtin-catalog --patch ", "plain,mine"),
        ("status --catalog catalog --manifest o", "plain,own"),
        ("status --catalog catalog --manifest own --profile ", "plain,fast"),
        ("status --profile n", "plain,nvfp4"),
        ("status --arch a", "plain,aarch64"),
        ("status --catalog c", "dir,c"),
        ("apply --target c", "dir,c"),
        ("explain c", "file,c"),
    ],
)
def test_offers(line, offered):
    assert completed(line) == offered


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_summaries_and_the_catalog_variable(shell):
    offered = completed("apply --without mine", shell, PATCHKIT_CATALOG="catalog")
    assert "mine" in offered
    assert "Two lines" in offered


def test_a_broken_catalog_is_silent(catalog):
    catalog.write("patches/mine/patch.toml", "[")
    assert completed("apply --catalog catalog --with m") == ""


def test_in_bash():
    script = """
        eval "$(_VLLM_PATCHKIT_COMPLETE=bash_source vllm-patchkit)"
        COMP_WORDS=(vllm-patchkit apply --catalog catalog --with mine) COMP_CWORD=5
        _vllm_patchkit_completion vllm-patchkit
        echo "${COMPREPLY[@]}"
    """
    path = f"{COMMAND.parent}:{os.environ['PATH']}"
    assert run("bash", "-c", script, env={"PATH": path}).exits(0).out == "mine\n"


def test_a_normal_run_loads_neither_completion_nor_the_search():
    script = "import sys, vllm_patchkit.cli; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", script).exits(0).out.split())
    assert not loaded & {"click.shell_completion", "vllm_patchkit.operations.explain"}
