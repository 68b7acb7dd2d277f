from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cli import patchkit
from tests.support.servers import Answer
from tests.targets.wheel.hosting import SOURCE, filename, make_wheel, noise, read
from vllm_patchkit.download.cache import cache_folder
from vllm_patchkit.model.options import silent
from vllm_patchkit.runtime.errors import SystemFailureError
from vllm_patchkit.targets.wheel import remote_file, remote_wheel
from vllm_patchkit.targets.wheel.published import open_release

WHEEL = make_wheel()


def cached_files():
    return [path for path in cache_folder().rglob("*") if path.is_file()]


@pytest.mark.parametrize("keys", [{}, {"size": len(WHEEL)}])
def test_one_request_for_the_tail_and_one_for_a_file_then_none(index, keys):
    index.add(WHEEL, **keys)
    assert read() == read() == SOURCE
    assert len(index.wheel_requests) == 2


@pytest.mark.parametrize(
    "refusal", [Answer(status=416), Answer(status=501), Answer(headers={"Accept-Ranges": "bytes"})]
)
def test_a_server_that_takes_no_range_from_the_end(index, refusal):
    index.add(WHEEL, refusal, index.ranged(WHEEL))
    assert read() == SOURCE
    assert all("Range" in headers for headers in index.wheel_requests)


def test_without_range_one_download_serves_every_source(index):
    data = make_wheel(files={"vllm/b.py": b"b"})
    index.add(data, data)
    steps = []
    assert read(progress=lambda *step: steps.append(step)) == SOURCE
    assert steps[-1][1:] == (len(data), len(data))
    assert read(path="vllm/b.py") == b"b"
    assert len(index.wheel_requests) == 1


def test_a_server_that_rejects_every_range(index):
    index.add(WHEEL, lambda got: Answer(status=400) if "Range" in got.headers else Answer(WHEEL))
    assert read() == SOURCE


def test_a_download_with_the_wrong_hash(index):
    index.add(WHEEL, make_wheel(b"other"))
    with pytest.raises(SystemFailureError, match="but the index says"):
        read()
    assert not cached_files()


def test_the_limit_on_a_download(index, monkeypatch):
    monkeypatch.setattr(remote_file, "LARGEST_DOWNLOAD", 1000)
    index.add(WHEEL, WHEEL)
    with pytest.raises(SystemFailureError, match="over the limit"):
        read()


def test_a_redirect(index, server):
    moved = server.serve("/moved", index.ranged(WHEEL))
    index.add(WHEEL, Answer(status=302, headers={"Location": moved}))
    assert read() == SOURCE


def test_429_and_a_cut_connection_are_tried_again(index):
    busy = Answer(status=429, headers={"Retry-After": "0"})
    index.add(WHEEL, busy, index.ranged(WHEEL, cut_at=100), index.ranged(WHEEL))
    assert read() == SOURCE


@pytest.mark.parametrize("sent", ["", f"bytes 0-9/{len(WHEEL)}"])
def test_another_range_than_the_one_asked_for(index, sent):
    index.add(WHEEL, Answer(WHEEL[:10], 206, {"Content-Range": sent}))
    with pytest.raises(SystemFailureError, match=r"Content-Range|another range"):
        read()


@pytest.mark.parametrize(
    ("later", "etag"), [(make_wheel(b"longer" * 9), "1"), (WHEEL, "2")], ids=len
)
def test_a_file_that_changes_between_requests(index, later, etag):
    index.add(WHEEL, index.ranged(WHEEL, ETag="1"), index.ranged(later, ETag=etag))
    with pytest.raises(SystemFailureError, match="changed on the server"):
        read()
    assert not cached_files()


def test_bytes_that_fail_the_crc_are_not_kept(index):
    bad = index.ranged(WHEEL.replace(b"answer = 42", b"answer = 43"))
    index.add(WHEEL, bad, bad, index.ranged(WHEEL))
    with pytest.raises(SystemFailureError, match="CRC"):
        read()
    assert not cached_files()
    assert read() == SOURCE


def test_a_damaged_name_in_the_zip_directory_does_not_hide_its_file(index):
    data = make_wheel(files={"vllm-9.0.0.dist-info/RECORD": b"vllm/a.py,,\nvllm/gone.py,,\n"})
    before, _, after = data.rpartition(b"vllm/a.py")
    index.add(data, index.ranged(before + b"vllm/e.py" + after))
    with pytest.raises(SystemFailureError, match="not a whole wheel"):
        read()
    assert not cached_files()
    index.add(data)
    assert read() == SOURCE


def test_what_is_not_a_zip(index):
    index.add(b"<html>")
    with pytest.raises(SystemFailureError, match="not a whole wheel"):
        read()
    assert not cached_files()


def test_a_wheel_without_a_hash_may_be_replaced(index):
    index.add(WHEEL, hashes={})
    assert read() == SOURCE
    index.add(make_wheel(b"answer = 43\n"), hashes={})
    assert read() == b"answer = 43\n"


def test_a_damaged_or_unwritable_cache_only_costs_time(index, monkeypatch):
    index.add(WHEEL)
    read()
    for path in cached_files():
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert read() == SOURCE
    monkeypatch.setenv("PATCHKIT_CACHE", str(cached_files()[0]))
    assert read() == SOURCE


def test_threads_share_the_cache(index):
    index.add(WHEEL)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: read(), range(8))) == {SOURCE}


def test_a_directory_longer_than_the_tail(index, monkeypatch):
    monkeypatch.setattr(remote_wheel, "TAIL", 100)
    index.add(WHEEL)
    assert read() == read() == SOURCE
    assert len(index.wheel_requests) == 3


def test_the_limit_on_the_directory(index, monkeypatch):
    monkeypatch.setattr(remote_wheel, "TAIL", 100)
    monkeypatch.setattr(remote_wheel, "LARGEST_DIRECTORY", 101)
    index.add(WHEEL)
    with pytest.raises(SystemFailureError, match="zip directory is over the limit"):
        read()


def test_reading_every_source_is_coalesced_and_skips_binaries(index):
    sources = {f"vllm/m{number}.py": b"x = %d" % number for number in range(1000)}
    pairs = list(sources.items())
    index.add(make_wheel(files=dict([*pairs[:500], ("vllm/k.so", noise(4 << 20)), *pairs[500:]])))
    with open_release("9.0.0", None, silent) as target:
        assert {path: target.tree.read(path).data for path in sources} == sources
    assert len(index.wheel_requests) < 20
    assert index.sent < 1 << 20


def test_a_range_that_is_evicted_meanwhile_is_fetched_again(index):
    index.add(WHEEL)
    read()
    with open_release("9.0.0", "x86_64", silent) as target:
        for path in cached_files():
            path.unlink()
        assert target.tree.read("vllm/a.py").data == SOURCE


def test_ranges_keep_to_the_limit_of_the_cache(index, monkeypatch):
    monkeypatch.setenv("PATCHKIT_CACHE_LIMIT", "1M")
    for version in ("7.0", "8.0", "9.0"):
        index.add(make_wheel(version.encode()), name=filename(version))
        assert read(version) == version.encode()
        assert 0 < sum(path.stat().st_size for path in cached_files()) <= 1 << 20


def test_a_bad_limit_is_a_usage_error(index):
    index.add(WHEEL)
    result = patchkit("verify", "pypi:9.0.0", env={"PATCHKIT_CACHE_LIMIT": "lots"})
    result.exits(2).says("PATCHKIT_CACHE_LIMIT is 'lots'", "500M or 5G")


@pytest.mark.parametrize(("count", "requests"), [(3, 3), (40, 1)])
def test_many_expected_files_are_fetched_together(index, count, requests):
    sources = {f"vllm/m{number}.py": noise(100) for number in range(100)}
    index.add(make_wheel(files={**sources, "vllm/k.so": noise(2 << 20)}))
    paths = list(sources)[:count]
    with open_release("9.0.0", None, silent) as target:
        opening = len(index.wheel_requests)
        target.expect_reads([*paths, *(f"vllm/absent{number}.py" for number in range(50))])
        assert len(index.wheel_requests) == opening
        assert [target.tree.read(path).data for path in paths] == [sources[p] for p in paths]
    assert len(index.wheel_requests) - opening == requests
