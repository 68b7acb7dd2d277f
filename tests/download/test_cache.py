import hashlib
import os
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cli import run
from vllm_patchkit.download import cache
from vllm_patchkit.download.cache import (
    add_checksum,
    cache_folder,
    cached,
    find_database,
    layer_folder,
    strip_checksum,
)
from vllm_patchkit.runtime.errors import UsageError
from vllm_patchkit.targets.image.layers import keep_index

SQLITE = b"SQLite format 3\0"
HOUR = 3600


def sha256(data):
    return hashlib.sha256(data).hexdigest()


LAYER = f"sha256:{sha256(b'layer')}"
LAYER_FOLDER = f"layers-1/sha256-{sha256(b'layer')}"
WHEEL_FOLDER = f"wheels/{sha256(b'wheel')}"


@pytest.fixture
def set_limit(monkeypatch):
    return lambda size: monkeypatch.setenv("PATCHKIT_CACHE_LIMIT", str(size))


@pytest.fixture
def scans(monkeypatch):
    """Gains an item whenever the cache's folders are scanned."""
    calls = []
    scan = cache._all_entries

    def counting_scan():
        calls.append("scan")
        return scan()

    monkeypatch.setattr(cache, "_all_entries", counting_scan)
    return calls


def set_age(path, seconds):
    then = time.time() - seconds
    os.utime(path, (then, then))


def plant(name, data, age=HOUR):
    path = cache_folder() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    set_age(path, age)
    return path


def put(key, size):
    assert cached(key, lambda: bytes(size)) == bytes(size)
    return cache_folder() / "downloads" / sha256(key.encode())


def put_index(tmp_path, size):
    source = tmp_path / "index"
    source.write_bytes(SQLITE + bytes(size))
    return keep_index(LAYER, source)


def total_size():
    return sum(path.stat().st_size for path in cache_folder().rglob("*") if path.is_file())


@pytest.mark.parametrize("data", [b"", b"\n", b"two\nlines\n"])
def test_a_checksum_shows_any_damage(data):
    stored = add_checksum(data)
    assert strip_checksum(stored) == data
    for damaged in (b"", stored[:-1], stored[1:], stored + b"x"):
        assert strip_checksum(damaged) is None


@pytest.mark.parametrize("data", [b"", b"data"])
def test_what_is_cached_is_not_produced_again(data):
    assert cached("key", lambda: data) == cached("key", lambda: b"other") == data


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("", 5 << 30),
        ("0", 0),
        ("1000", 1000),
        ("64k", 64 << 10),
        ("500M", 500 << 20),
        ("1.5G", 3 << 29),
        (" 5 GB ", 5 << 30),
        ("1TiB", 1 << 40),
    ],
)
def test_sizes(set_limit, text, size):
    set_limit(text)
    assert cache.cache_limit() == size


@pytest.mark.parametrize("text", ["lots", "-1", "G", "5X", "inf", "1e9", "5,5G", "9" * 400])
def test_a_bad_limit_is_refused_even_when_nothing_is_written(set_limit, text):
    put("key", 1)
    set_limit(text)
    with pytest.raises(UsageError, match=r"PATCHKIT_CACHE_LIMIT is .* not a size"):
        put("key", 1)


def test_the_least_recently_used_goes_first(set_limit):
    set_limit(3500)
    paths = [put(key, 1000) for key in "abc"]
    for path, hours in zip(paths, (3, 2, 1), strict=True):
        set_age(path, hours * HOUR)
    put("a", 1000)
    paths.append(put("d", 1000))
    assert [path.exists() for path in paths] == [True, False, True, True]


def test_what_cannot_fit_is_not_kept_and_evicts_nothing(set_limit, tmp_path):
    set_limit(3000)
    small = put("small", 1000)
    assert not put("large", 4000).exists()
    assert put_index(tmp_path, 4000) == tmp_path / "index"
    assert (tmp_path / "index").exists()
    assert small.exists()


def test_every_kind_of_entry_is_private_and_can_be_evicted(set_limit, tmp_path):
    part = cache.wheel_folder("wheel") / "0-4-of-9"
    cache.store(part, b"data")
    paths = [part, put("key", 4), put_index(tmp_path, 4)]
    for path in paths:
        assert path.stat().st_mode & 0o777 == 0o600
        set_age(path, HOUR)
    set_limit(0)
    put("new", 1)
    assert total_size() == 0
    assert not part.parent.exists()


def test_other_files_are_neither_counted_nor_deleted(set_limit, tmp_path):
    names = [
        "notes.txt",
        sha256(b"a"),
        "downloads/model.bin",
        "downloads/0123456789ab.partial",
        f"downloads/{sha256(b'theirs')}",
        "wheels/torch.whl",
        "wheels/mine/0-4-of-9",
        f"{WHEEL_FOLDER}/notes.txt",
        f"{WHEEL_FOLDER}/0-4-of-9",
        f"{LAYER_FOLDER}/mine.sqlite",
    ]
    others = [plant(name, bytes(10_000)) for name in names]
    (tmp_path / "linked").write_bytes(add_checksum(b""))
    link = cache_folder() / "downloads" / sha256(b"link")
    link.symlink_to(tmp_path / "linked")
    set_limit(3000)
    own = [put(key, 1000) for key in "ab"]
    assert all(path.exists() for path in own)
    set_limit(0)
    put("c", 1)
    cache.forget(cache_folder() / WHEEL_FOLDER)
    assert find_database(layer_folder(LAYER)) is None
    assert not any(path.exists() for path in own)
    assert all(path.exists() for path in [*others, link])


def test_a_half_written_file_goes_only_once_it_is_abandoned(set_limit):
    abandoned = plant("downloads/.patchkit-0123456789ab.partial", b"x")
    being_written = plant("downloads/.patchkit-ba9876543210.partial", b"x", age=0)
    set_limit(0)
    put("key", 1)
    assert (abandoned.exists(), being_written.exists()) == (False, True)


def test_an_index_that_was_just_handed_out_stays(set_limit, tmp_path, scans):
    set_limit(100_000)
    index = put_index(tmp_path, 99_900)
    set_age(index, HOUR)
    assert find_database(layer_folder(LAYER)) == index
    for number in range(100):
        put(str(number), 100)
    assert index.exists()
    assert total_size() <= 100_000
    assert len(scans) <= 4
    set_age(index, HOUR)
    assert put("large", 20_000).exists()
    assert not index.exists()


def test_small_writes_share_a_scan(set_limit, scans):
    for number in range(200):
        put(f"roomy {number}", 100)
    assert len(scans) == 1
    set_limit(33_000)  # which those have just filled
    for number in range(200):
        assert put(f"full {number}", 100).exists()
        assert total_size() <= 33_000
    assert len(scans) < 15


def test_an_index_is_private_checked_and_never_in_memory(tmp_path):
    source = tmp_path / "index"
    source.write_bytes(SQLITE + bytes(32 << 20))
    tracemalloc.start()
    try:
        kept = keep_index(LAYER, source)
        assert find_database(layer_folder(LAYER)) == kept
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 << 20
    assert kept.stat().st_mode & 0o777 == 0o600
    assert not source.exists()
    os.truncate(kept, 1000)
    assert find_database(layer_folder(LAYER)) is None
    assert not kept.exists()


WORKER = """
import random
from vllm_patchkit.download import cache
for _ in range(400):
    key = str(random.randrange(100))
    data = key.encode() * 1000
    assert cache.cached(key, lambda: data) == data
    part = cache.wheel_folder(key) / "0-1-of-1"
    cache.store(part, data)
    assert cache.load(part) in (data, None)
"""


def test_processes_evict_under_each_other(set_limit):
    set_limit(50_000)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: run(sys.executable, "-c", WORKER), range(3)):
            result.exits(0)
    put("last", 1)
    assert 0 < total_size() <= 50_000


@pytest.mark.parametrize("module", ["download.cache", "targets.wheel.archive"])
def test_no_network_library_is_imported(module):
    code = f"import sys, vllm_patchkit.{module}; sys.exit('requests' in sys.modules)"
    run(sys.executable, "-c", code).exits(0)
