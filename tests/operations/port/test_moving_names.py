"""port --continue goes on with the builds that it has shown, although their names have moved on."""

from tests.operations.port.builds import REWRITTEN, SOURCE, A, outcomes
from tests.support.clones import Repository
from tests.support.system import needs
from tests.targets.wheel.hosting import Index, filename

pytestmark = needs("git")


def test_a_branch(us, tmp_path):
    clone = Repository.create(tmp_path / "clone")
    shown = clone.commit("Start", {"vllm/__init__.py": "", A: REWRITTEN})
    assert outcomes(us.port(clone.at("main"))) == {"size": "conflict"}
    clone.commit("Bring the bug back", {A: SOURCE})
    assert us.resume(fixed=["size"]).target.commit == shown


def test_the_latest_release(us, server, tmp_path, monkeypatch):
    index = Index(server)
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("UV_NO_CONFIG", "1")

    def release(version, source):
        wheel = us.build(source, version=version).as_wheel(tmp_path / "a.whl")
        index.add(wheel.read_bytes(), name=filename(version))

    release("9.5.0", REWRITTEN)
    assert outcomes(us.port("pypi:latest")) == {"size": "conflict"}
    release("9.6.0", SOURCE)
    assert us.resume(fixed=["size"]).target.version == "9.5.0"
