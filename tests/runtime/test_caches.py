"""A cache never serves another patch set's code, and no other cache is touched."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.runtime.venvs import Venv
from tests.support.catalogs import replace
from tests.support.cli import on, run
from tests.support.releases import release
from tests.support.system import READ_ONLY, needs
from vllm_patchkit import Options, audit, revert
from vllm_patchkit.runtime.caches import CACHES

PASS = "vllm/compilation/passes/fusion.py"
MODEL = "vllm/models/minimax_m3/model.py"
KERNEL = "flashinfer/data/csrc/norm.cu"
AITER = "aiter_meta/csrc/norm.py"
PARTS = ("torch_compile_cache", "modelinfos", "assets")
VARIABLES = [cache["variable"] for cache in CACHES]
SHOW = "import json, os; print(json.dumps(dict(os.environ)))"

# What FlashInfer does, with `cp` for nvcc.
BUILDER = """\
import os, pathlib, subprocess
base = os.getenv("FLASHINFER_WORKSPACE_BASE", pathlib.Path.home())
folder = pathlib.Path(base, ".cache/flashinfer/0.6.12/100a/cached_ops")
folder.mkdir(parents=True, exist_ok=True)
source = pathlib.Path(__file__).parent / "data/csrc/norm.cu"
rule = "rule nvcc\\n  command = cp $in $out\\n"
(folder / "build.ninja").write_text(f"{rule}build norm.so: nvcc {source}\\n")
log = subprocess.run(["ninja"], cwd=folder, check=True, capture_output=True, text=True).stdout
print((folder / "norm.so").read_text().strip(), "warm" if "no work to do" in log else "cold")
"""


@pytest.fixture
def usual(venv, catalog, tmp_path, monkeypatch):
    """vLLM's cache, with an entry in each part."""
    venv.site.install(dict.fromkeys(["vllm/a.py", PASS, MODEL], "x = 1\n"))
    for name, path in {"pass": PASS, "model": MODEL, "aiter": AITER}.items():
        catalog.patch(name, replace("x = 1", "x = 2", file=path))
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in (*VARIABLES, "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    for part in PARTS:
        (tmp_path / ".cache/vllm" / part).mkdir(parents=True)
        (tmp_path / ".cache/vllm" / part / "old").touch()
    return tmp_path / ".cache/vllm"


def variables_of(venv, start="import vllm", **variables):
    found = venv.runs(f"{start}; {SHOW}", env=variables).exits(0).json
    return {name: found[name] for name in VARIABLES if name in found}


def entries(folder):
    return {part: sorted(os.listdir(Path(folder, part))) for part in PARTS}


def test_vllm_keeps_its_caches_where_the_table_says():
    vllm = release("0.24.0") / "vllm"
    registry = (vllm / "model_executor/models/registry.py").read_text()
    assert 'Path(envs.VLLM_CACHE_ROOT) / "modelinfos"' in registry
    backends = (vllm / "compilation/backends.py").read_text()
    assert 'envs.VLLM_CACHE_ROOT, "torch_compile_cache"' in backends


def test_a_patch_of_no_cached_code_leaves_every_cache_as_it_is(venv, patch, usual):
    patch("x")
    assert variables_of(venv) == {}
    assert sorted(os.listdir(usual)) == sorted(PARTS)


def test_each_part_goes_by_the_edits_that_it_is_built_from(venv, patch, usual):
    def root(*patches):
        patch(*patches)
        return Path(variables_of(venv)["VLLM_CACHE_ROOT"])

    assert entries(root("model")) == {**entries(usual), "modelinfos": []}
    own = root("pass")
    assert entries(own) == {**entries(usual), "torch_compile_cache": []}
    (own / "torch_compile_cache/new").touch()
    assert root("pass", "x") == own
    assert list(entries(root("pass", "model")).values()) == [["new"], [], ["old"]]

    revert(Options(target=venv))
    assert variables_of(venv) == {}
    assert list(entries(usual).values()) == [["old"]] * 3


def test_it_is_settled_by_the_servers_own_variables(venv, patch, usual, tmp_path):
    patch("model")
    mine = shutil.copytree(usual, tmp_path / "mine/vllm")
    late = f"import vllm, os; os.environ['VLLM_CACHE_ROOT'] = {str(mine)!r}; import vllm.a"
    own = variables_of(venv, VLLM_CACHE_ROOT=str(mine))
    assert Path(own["VLLM_CACHE_ROOT"]).parent == mine
    assert entries(own["VLLM_CACHE_ROOT"])["modelinfos"] == []
    assert variables_of(venv, XDG_CACHE_HOME=str(mine.parent)) == own
    assert variables_of(venv, late) == own


def test_a_child_process_gets_the_folder_for_its_own_patches(venv, patch, usual):
    patch("pass", "model")
    own = variables_of(venv)
    assert own["TORCHINDUCTOR_CACHE_DIR"].startswith(own["VLLM_CACHE_ROOT"])
    assert variables_of(venv, **own) == own
    patch("x")
    assert variables_of(venv, **own)["VLLM_CACHE_ROOT"] == str(usual)


def test_giving_up_the_guard_does_not_bring_the_old_cache_back(venv, patch, usual):
    patch("pass")
    own = variables_of(venv)
    assert [patch("pass", guard=False).guard for _ in range(2)] == ["removed", None]
    assert variables_of(venv) == own
    venv.site.write(PASS, "x = 1\n")
    assert variables_of(venv) == {}
    patch("x", guard=False)
    assert not list(venv.site.root.glob("*guard*"))


def test_a_cache_dir_must_be_named_for_the_patches(venv, patch, catalog, tmp_path):
    patch()
    config = tmp_path / "serve.yaml"
    config.write_text("compilation-config:\n  # cache_dir: /old\n  cache_dir: /c\n")
    for words in (
        ["--compilation-config", '{"mode": 3, "cache_dir": "/c"}'],
        ['-cc={"cache_dir":"/c"}'],
        ["--compilation_config.cache_dir", "/c"],
        ["--config", config],
        ["-cc.cache_dir=/c"],
    ):
        result = run(venv.vllm, "serve", *words).exits(1).says("x: /c: this cache_dir")
    named = re.search(r"set it to (\S+)", result.text)[1]
    run(venv.vllm, "serve", f"-cc.cache_dir={named}").exits(0).says("serves 2")
    others = ["-cc", '{"cache_dir": ""}', "--hf-overrides", '{"cache_dir": "/c"}', "-cc.mode=3"]
    run(venv.vllm, "serve", *others).exits(0)

    catalog.patch("three", replace("x = 1", "x = 3"))
    patch("three")
    run(venv.vllm, "serve", f"-cc.cache_dir={named}").exits(1)
    venv.site.install({"vllm/a.py": "x = 1\n", "vllm/entrypoints/api.py": "x = 1\n"})
    catalog.patch("api", replace("x = 1", "x = 2", file="vllm/entrypoints/api.py"))
    patch("api")
    run(venv.vllm, "serve", "-cc.cache_dir=/c").exits(0)


def test_a_snapshot_must_be_named_for_the_patches(venv, patch, catalog, tmp_path):
    restore = [venv.vllm, "snapshot", "restore"]
    patch(receipts=tmp_path / "logs")
    result = run(*restore, "/s").exits(1).says("may lack these patches")
    assert not audit(tmp_path / "logs").passed
    run(*restore, "/s/" + re.search(r"in a folder (\S+)", result.text)[1]).exits(0)
    run(venv.vllm, "snapshot", "create", "/s").exits(0)
    catalog.manifest("m", [], versions=">=9")
    patch()
    run(*restore, "/s").exits(0)


def test_a_kernel_source_keeps_its_new_time_where_no_guard_may_run(site, catalog, patch):
    site.install({KERNEL: "old\n"}, project="flashinfer_python")
    catalog.overlay("k", KERNEL, "new\n", over="old\n")
    before = (site.root / KERNEL).stat().st_mtime
    patch("k", target=site)
    assert (site.root / KERNEL).stat().st_mtime >= before


def test_aiter_gets_its_own_folder_without_vllm(venv, patch, usual, tmp_path):
    venv.site.install({"aiter/__init__.py": "", AITER: "x = 1\n"}, project="aiter")
    patch("aiter")
    [(name, value)] = variables_of(venv, "import aiter").items()
    assert (name, Path(value).parent) == ("AITER_ROOT_DIR", tmp_path / ".aiter")


@needs("bwrap", root=True)
def test_a_cache_that_cannot_be_written_is_not_used_either(venv, patch, usual):
    patch("model")
    look = "import vllm, os; print([os.listdir(f'{os.environ[\"VLLM_CACHE_ROOT\"]}/{p}') for p in "
    server = [venv.python, "-c", f"{look}{PARTS}])"]
    result = run(*READ_ONLY, "--tmpfs", "/var/tmp", *server)
    assert json.loads(result.exits(0).out.replace("'", '"')) == [["old"], [], ["old"]]
    run(*READ_ONLY, *server).exits(1).says("set VLLM_CACHE_ROOT")


@needs("ninja")
@pytest.mark.parametrize("shadowed", [False, True], ids=["in place", "shadow"])
def test_each_job_runs_its_own_kernel_and_a_repeat_is_warm(catalog, usual, tmp_path, shadowed):
    for name in ("one", "two"):
        hunk = f"--- a/{KERNEL}\n+++ b/{KERNEL}\n@@ -1 +1 @@\n-old\n+{name}\n"
        catalog.write(f"patches/{name}/fix.diff", hunk)
        catalog.patch(name, {"diff": "./fix.diff"})

    def job(name, *words):
        """What a fresh container of one image runs. Only its home folder is kept."""
        shutil.rmtree(tmp_path / "container", ignore_errors=True)
        container = Venv(tmp_path / "container")
        files = {"flashinfer/__init__.py": BUILDER, KERNEL: "old\n"}
        container.site.install(files, project="flashinfer_python")
        os.utime(container.site.root / KERNEL, (10**9, 10**9))
        extra = [*words, *["--shadow", tmp_path / "container/shadow"] * shadowed]
        extra += ["--", container.python, "-c", "import flashinfer"]
        return on("apply", container, catalog, name, extra=extra).exits(0).out.splitlines()[-1]

    found = [job(name) for name in ("x", "one", "x", "two", "one")]
    assert found == ["old cold", "one cold", "old warm", "two cold", "one warm"]
    assert job("one", "--no-guard") == "one warm"
