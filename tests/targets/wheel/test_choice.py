import json
from urllib.parse import quote

import pytest

from tests.support.servers import Answer
from tests.targets.wheel.hosting import SOURCE, filename, make_wheel, read
from vllm_patchkit.model.options import silent
from vllm_patchkit.runtime.errors import SystemFailureError, UsageError
from vllm_patchkit.targets.identity import this_machine
from vllm_patchkit.targets.wheel.published import open_commit, releases

COMMIT = "ab" * 20
METADATA = f"/{COMMIT}/vllm/metadata.json"


def offer(index, label, yanked=False, **name):
    index.add(make_wheel(label, binary=0), name=filename(**name), yanked=yanked)


def test_the_highest_build_tag_wins(index):
    for build in ("2", "10", ""):
        offer(index, build.encode(), build=build)
    assert read() == b"10"


def test_architectures(index):
    for arch in ("x86_64", "aarch64"):
        offer(index, arch.encode(), arch=arch)
    assert read(arch="aarch64") == b"aarch64"
    assert read(arch=None) == this_machine().value.encode()
    with pytest.raises(SystemFailureError, match="no wheel for s390x, only for aarch64, x86_64"):
        read(arch="s390x")


def test_the_only_architecture(index):
    offer(index, b"only", arch="s390x")
    assert read(arch=None) == b"only"


def test_versions_compare_by_pep_440(index):
    offer(index, b"plain")
    offer(index, b"local", version="9.0.0+cu129")
    offer(index, b"yanked", version="9.1.0+cu129", yanked=True)
    assert [read(v) for v in ("v9.0", "9.0.0+cu129", "9.1.0")] == [b"plain", b"local", b"yanked"]


def test_a_missing_version_names_the_nearest(index):
    for minor in (1, 2, 9, 11, 12, 30):
        offer(index, b"", version=f"0.{minor}")
    with pytest.raises(SystemFailureError, match=r"nearest are 0.2, 0.9, 0.11, 0.12$"):
        read("0.10")


@pytest.mark.parametrize("version", ["", "newest", ">=0.24"])
def test_what_is_no_version(version):
    with pytest.raises(UsageError, match="not a version"):
        read(version)


@pytest.fixture
def some_releases(index):
    for version in ("0.9.0", "0.10.0", "0.10.0+cu129", "0.10.1rc1", "0.11.0", "0.13.0rc1"):
        offer(index, version.encode(), version=version)
    offer(index, b"yanked", version="0.12.0", yanked=True)


def test_the_latest_release_is_no_pre_release_and_not_yanked(some_releases):
    assert read("latest") == b"0.11.0"


def test_ranges_of_releases(some_releases):
    assert releases("0.9..0.10") == ["0.9.0", "0.10.0"]
    assert releases("0.9.5..") == ["0.10.0", "0.11.0"]
    with pytest.raises(SystemFailureError, match=r"(?s)of vLLM 0.20\.\. at .*are 0.10.0, 0.11.0"):
        releases("0.20..")
    with pytest.raises(UsageError, match="older release first"):
        releases("0.11..0.9")
    with pytest.raises(UsageError, match="not a version"):
        releases("..0.9")
    with pytest.raises(UsageError, match="only `verify` takes a range"):
        read("0.9..")


def test_an_html_page(index, server):
    index.add(make_wheel())
    server.serve("/simple/vllm/", f'<a href="../files/{filename()}">{filename()}</a>'.encode())
    assert read() == SOURCE


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"files": 1}'])
def test_a_broken_page(index, server, body):
    server.serve("/simple/vllm/", Answer(body, headers={"Content-Type": "application/json"}))
    with pytest.raises(SystemFailureError, match="not a page of a simple index"):
        read()


def test_a_server_cannot_point_at_a_local_file(index, tmp_path):
    (tmp_path / filename()).write_bytes(make_wheel())
    index.add(b"", url=(tmp_path / filename()).as_uri())
    with pytest.raises(SystemFailureError, match="no wheel of vLLM"):
        read()


@pytest.fixture
def read_commit(server, monkeypatch):
    monkeypatch.setenv("PATCHKIT_WHEELS_URL", server.url)

    def reader(commit=COMMIT, arch=None):
        with open_commit(commit, arch, silent) as target:
            return target.tree.read("vllm/a.py").data

    return reader


def test_the_wheels_of_a_commit(index, server, read_commit):
    entries = []
    for arch in ("x86_64", "aarch64"):
        name = filename("9.0.1.dev2+gabababa", arch)
        server.serve(f"/{COMMIT}/{quote(name)}", index.ranged(make_wheel(arch.encode())))
        entries.append({"filename": name, "path": f"../{quote(name)}"})
    server.serve(METADATA, json.dumps(entries).encode())
    assert read_commit(arch="aarch64") == read_commit(COMMIT.upper(), "aarch64") == b"aarch64"
    assert len(index.wheel_requests) == 2


@pytest.mark.parametrize(
    ("answer", "message"),
    [(Answer(status=404), "main branch"), (b"[]", "main branch"), (b"[1]", "not a list of wheels")],
)
def test_a_commit_without_wheels(server, read_commit, answer, message):
    server.serve(METADATA, answer)
    with pytest.raises(SystemFailureError, match=message):
        read_commit()


@pytest.mark.parametrize("commit", ["abababa", "main", "../" + "a" * 37])
def test_what_is_no_full_commit(read_commit, commit):
    with pytest.raises(UsageError, match="40 hex digits"):
        read_commit(commit)
