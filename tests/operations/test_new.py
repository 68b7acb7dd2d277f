"""The two headline edits, brought in by each of the four ways, on real vLLM 0.24.0."""

import tomllib

import pytest

from tests.support.cli import CHECKOUT, on, patchkit, run
from tests.support.github import PULL, pull_request
from tests.support.releases import wheel
from tests.support.sites import MNNVL, MSA, Site
from tests.support.system import needs

OLD_SCRIPT = CHECKOUT / "benchmarks/rivals/plain.sh"
NEIGHBOURS = {
    MNNVL: ("comm_backend=comm_backend,\n", "comm_backend=TorchDistBackend(group=group),\n"),
    MSA: ("qp = q[nd:]\n", "qp = q[nd:num_tokens]\n"),
}


@pytest.fixture
def edited(tmp_path):
    site = Site(tmp_path / "edited").install_release("0.24.0")
    for path in (MNNVL, MSA):
        site.write(path, site.read(path))  # the script writes through links
    run("bash", OLD_SCRIPT, env={"PYTHONPATH": str(site.root)}).exits(0)
    return site


@pytest.mark.parametrize(
    "way", [pytest.param("script", marks=needs("bwrap")), "edits", "diff", "pr"]
)
def test_they_come_out_as_rewrites_that_replay(way, vllm_024, edited, catalog, server, tmp_path):
    diff = run("diff", "-ru", "release/vllm", "edited/vllm", cwd=tmp_path).raw
    server.serve(PULL, pull_request(diff))
    target, *source = {
        "script": [vllm_024, "--from-script", OLD_SCRIPT],
        "edits": [edited, "--from-edits", "--base", wheel("0.24.0")],
        "diff": [vllm_024, "--from-diff", "-"],
        "pr": [vllm_024, "--from-pr", "123"],
    }[way]
    before = target.fingerprint()
    words = ["new", "mine", "--target", target, "--catalog", catalog, *source]
    patchkit(*words, input=diff, env={"PATCHKIT_GITHUB_API": server.url}).exits(0)
    assert target.fingerprint() == before

    edits = tomllib.loads((catalog.root / "patches/mine/patch.toml").read_text())["edit"]
    scopes = [(edit["file"], edit["inside"]) for edit in edits]
    assert scopes == [(MNNVL, "_create_workspace"), (MSA, "MiniMaxM3SparseMSAImpl.forward")]

    assert on("apply", vllm_024, catalog, "mine").json["changed"] == [MNNVL, MSA]
    assert all(vllm_024.read(path) == edited.read(path) for path in (MNNVL, MSA))

    on("revert", vllm_024, catalog).exits(0)
    for path, (old, new) in NEIGHBOURS.items():
        assert vllm_024.read(path).count(old) == 1
        vllm_024.write(path, vllm_024.read(path).replace(old, new))
    on("apply", vllm_024, catalog, "mine").exits(0)
    assert all(vllm_024.read(p) == edited.read(p).replace(*n) for p, n in NEIGHBOURS.items())


def test_originals_come_from_the_releases_wheel_by_default(edited, catalog):
    words = ["new", "mine", "--target", edited, "--catalog", catalog, "--from-edits", "--json"]
    assert patchkit(*words).exits(0).json["changed"] == [MNNVL, MSA]
