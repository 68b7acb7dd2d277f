import mmap

import pytest

from tests.support.cli import patchkit
from tests.support.releases import wheel
from vllm_patchkit.model.options import silent
from vllm_patchkit.runtime.trees import walk
from vllm_patchkit.targets.wheel.published import open_release


@pytest.fixture(scope="module")
def real_wheel():
    """A module's fixture is made before the user's index settings are put out of sight."""
    path = wheel("0.24.0")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield path, data


def verdict(target):
    result = patchkit("verify", target, "--json").exits(0).json["results"][0]
    return {patch["id"]: patch["state"] for patch in result["patches"]}, result["planned"]


def test_verify_moves_under_one_percent_and_agrees_with_the_local_wheel(real_wheel, index):
    path, data = real_wheel
    index.add(data, name=path.name)
    assert verdict("pypi:0.24.0") == verdict(path)
    assert index.sent < len(data) / 100
    index.server.requests.clear()
    verdict("pypi:0.24.0")
    assert [requested for requested, _ in index.server.requests] == ["/simple/vllm/"]


def test_every_source_in_few_requests(real_wheel, index):
    path, data = real_wheel
    index.add(data, name=path.name)
    with open_release("0.24.0", None, silent) as target:
        sources = [each for each in walk(target.tree, "vllm") if each.endswith(".py")]
        assert all(target.tree.read(each) for each in sources)
    print(f"{len(sources)} files, {len(index.wheel_requests)} requests, {index.sent} bytes")
    assert len(index.wheel_requests) < len(sources) / 10
    assert index.sent < len(data) / 20
