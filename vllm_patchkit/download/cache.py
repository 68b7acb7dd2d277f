"""The one cache of what was downloaded, with a checksum for each entry and a limit on its size.

    downloads/<key's hash>                        a whole download
    wheels/<key's hash>/<start>-<end>-of-<size>   a range of a wheel
    layers-1/<layer's digest>/<checksum>.sqlite   the index of an image layer
    verdicts-1/<key>/<key>                        a plan of `verify`

An index has its checksum as its name, and any other entry has it as its first line. Entries are
saved by rename, so processes share the cache without a lock. A cache that is damaged or cannot be
written only costs time. A bundle imports this module when it starts, so keep its imports light.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from vllm_patchkit.model.file_io import atomic_write
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.files import hash_bytes
from vllm_patchkit.runtime.variables import setting, variable_for

DEFAULT_LIMIT = 5 << 30
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
# For this long after its last use, an index or a half-written file may be needed by a process.
_IN_USE_SECONDS = 600
# For every entry, since a login may be in a header, an address, ~/.netrc or a proxy.
_PRIVATE = 0o600

# The cache's folder may hold the user's files too. Ours are known by path and first bytes.
_HASH = "[0-9a-f]{64}"
_RANGE = r"\d+-\d+-of-\d+"
_PARTIAL = r"\.patchkit-[0-9a-f]{12}\.partial"
_OWN_PATH = (
    rf"downloads/({_HASH}|{_PARTIAL})"
    rf"|wheels/{_HASH}/({_RANGE}|{_PARTIAL})"
    rf"|layers-1/sha\d+-[0-9a-f]+/({_HASH}\.sqlite|{_PARTIAL}|[0-9a-f]{{12}}\.partial)"
    rf"|verdicts-1/{_HASH}/({_HASH}|{_PARTIAL})"
)
_OWN_START = rf"{_HASH}\n|SQLite format 3\x00".encode()


def cache_folder() -> Path:
    """The cache's folder, which need not exist yet."""
    if folder := setting("cache"):
        return Path(folder)
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "vllm-patchkit")


def cache_limit() -> int:
    """The most bytes that the cache may hold. Raises UsageError if the setting is not a size."""
    text = setting("cache_limit").strip()
    if not text:
        return DEFAULT_LIMIT
    size = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([KMGT])(?:I?B)?|B)?", text.upper())
    if size is None:
        message = f"{variable_for('cache_limit')} is {text!r}, which is not a size"
        raise UsageError(Problem(message, "give a size such as 500M or 5G"))
    number, unit = size.groups(default="")
    return int(float(number) * _UNITS[unit])


def add_checksum(data: bytes) -> bytes:
    """The data as it is stored: after a first line that holds its SHA-256."""
    return hash_bytes(data).encode() + b"\n" + data


def strip_checksum(stored: bytes) -> bytes | None:
    """The data that was given to `add_checksum`, or None if it has been damaged since."""
    checksum, newline, data = stored.partition(b"\n")
    if newline and checksum == hash_bytes(data).encode():
        return data
    return None


def cached(key: str, produce: Callable[[], bytes]) -> bytes:
    """The bytes cached under `key`, or else those from `produce`, which are then cached.

    Nothing is cached if `produce` raises.
    """
    path = _section("downloads") / hash_bytes(os.fsencode(key))
    data = load(path)
    if data is None:
        data = produce()
        store(path, data)
    return data


def wheel_folder(key: str) -> Path:
    """The folder for the ranges of the wheel that `key` identifies."""
    return _section("wheels") / hash_bytes(os.fsencode(key))


def layer_folder(layer_digest: str) -> Path:
    """The folder for the index of the image layer with that digest."""
    return _section("layers-1") / layer_digest.replace(":", "-")


def plan_path(key: str) -> Path:
    """Where the plan with this key, which is a SHA-256, is kept."""
    return _section("verdicts-1") / key / key


def _section(name: str) -> Path:
    """One of the cache's top folders."""
    cache_limit()  # a bad setting is an error also in a run that finds everything cached
    return cache_folder() / name


def load(path: Path, *, must_be_own: bool = False) -> bytes | None:
    """The data that was stored at `path`, or None if it is absent or damaged.

    With `must_be_own`, an entry that another user could have written does not count.
    """
    try:
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            stored = stream.read()
    except OSError:
        return None
    if must_be_own and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        return None
    data = strip_checksum(stored)
    if data is not None:
        _mark_used(path)
    return data


def store(path: Path, data: bytes) -> None:
    """Saves the data at `path` with its checksum, if the cache has room and can be written."""
    stored = add_checksum(data)
    if _reserve(len(stored)):
        with suppress(OSError), atomic_write(path, _PRIVATE) as stream:
            stream.write(stored)


def find_database(folder: Path) -> Path | None:
    """The SQLite file that was stored in `folder`, or None if it is absent or damaged."""
    for entry in _entries_in(folder):
        if entry.path.suffix != ".sqlite":
            continue
        # Before the checksum, which takes a while, so that nobody evicts the file meanwhile.
        _mark_used(entry.path)
        with suppress(OSError):
            if entry.path.stem == _file_checksum(entry.path):
                return entry.path
            if entry.has_own_content():
                entry.path.unlink()
    return None


def store_database(folder: Path, source: Path) -> Path | None:
    """Copies an SQLite file into `folder`. None if it cannot be kept."""
    try:
        if not _reserve(source.stat().st_size):
            return None
        path = folder / f"{_file_checksum(source)}.sqlite"
        with source.open("rb") as original, atomic_write(path, _PRIVATE) as copy:
            while chunk := original.read(1 << 20):
                copy.write(chunk)
    except OSError:
        return None
    return path


def forget(folder: Path) -> None:
    """Deletes the entries in one wheel's or one layer's folder."""
    for entry in _entries_in(folder):
        if entry.has_own_content() and not entry.is_in_use():
            entry.delete()


def _file_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _mark_used(path: Path) -> None:
    """Records a use in the modification time, since many file systems keep no access times."""
    with suppress(OSError):
        os.utime(path)


class _CacheFile:
    """A regular file in the cache whose path has the form of one of ours."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path = path
        self.size = status.st_size
        self.last_used = status.st_mtime

    def has_own_content(self) -> bool:
        """Whether the file also starts as ours do. A half-written one may hold anything."""
        if self.path.suffix == ".partial":
            return True
        try:
            with self.path.open("rb") as stream:
                return re.match(_OWN_START, stream.read(256)) is not None
        except OSError:
            return False

    def is_in_use(self) -> bool:
        """Whether a process may be about to open or rename the file, and so needs its path."""
        if self.path.suffix not in (".sqlite", ".partial"):
            return False  # it is read in one go, and a reader that misses it downloads it again
        try:
            return time.time() - self.path.stat().st_mtime < _IN_USE_SECONDS
        except OSError:
            return False

    def delete(self) -> bool:
        """Deletes the file, and its folder if that is then empty. Says whether the file is gone."""
        try:
            self.path.unlink(missing_ok=True)
        except OSError:
            return False
        if self.path.parent.name != "downloads":
            with suppress(OSError):
                self.path.parent.rmdir()
        return True


def _entries_in(folder: Path) -> list[_CacheFile]:
    """The entries in one folder of the cache. Files with other names are left out."""
    prefix = folder.relative_to(cache_folder()).as_posix()
    entries = []
    for name in names_in(folder):
        if re.fullmatch(_OWN_PATH, f"{prefix}/{name}"):
            path = folder / name
            with suppress(OSError):
                status = path.lstat()
                if stat.S_ISREG(status.st_mode):
                    entries.append(_CacheFile(path, status))
    return entries


def _all_entries() -> list[_CacheFile]:
    entries = _entries_in(cache_folder() / "downloads")
    for section in ("wheels", "layers-1", "verdicts-1"):
        for name in names_in(cache_folder() / section):
            entries += _entries_in(cache_folder() / section / name)
    return entries


def names_in(folder: Path) -> list[str]:
    """The names in one of the cache's folders. One that cannot be listed counts as empty."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


class _Budget:
    """The room in the cache, as this process knows it from its last scan and its own writes.

    Other processes write too, so it scans again after a tenth of the limit at the latest.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._tenth = limit // 10
        self._free = 0
        self._until_scan = -1  # bytes that may be asked for before the next scan

    def reserve(self, size: int) -> bool:
        """Makes room for `size` more bytes. False if there can be none."""
        if size > self._until_scan:
            self._free = self._limit - self._evict(size)
            self._until_scan = size + self._tenth
            # Scan again when the room runs out, unless this scan could make none.
            if size <= self._free:
                self._until_scan = min(self._until_scan, self._free)
        self._until_scan -= size
        if size > self._free:
            return False
        self._free -= size
        return True

    def _evict(self, wanted: int) -> int:
        """Deletes the least recently used entries so `wanted` bytes fit. Gives the size left."""
        entries = _all_entries()
        if _total_size(entries) + wanted > self._limit:
            # Only now is it worth opening each file.
            entries = [entry for entry in entries if entry.has_own_content()]
        in_use = [entry for entry in entries if entry.is_in_use()]
        if _total_size(in_use) + wanted > self._limit:
            wanted = 0  # it cannot fit, so delete nothing for it
        total = _total_size(entries)
        if total + wanted <= self._limit:
            return total
        # Freeing a tenth spares the next small writes a scan each.
        goal = self._limit - max(wanted, self._tenth)
        for entry in sorted(entries, key=lambda entry: entry.last_used):
            if total <= goal:
                break
            if not entry.is_in_use() and entry.delete():
                total -= entry.size
        return total


def _total_size(entries: list[_CacheFile]) -> int:
    return sum(entry.size for entry in entries)


_budgets: dict[tuple[Path, int], _Budget] = {}
_budgets_lock = threading.Lock()


def _reserve(size: int) -> bool:
    """Makes room for `size` more bytes in the cache that is set now. False if there can be none."""
    limit = cache_limit()
    with _budgets_lock:
        budget = _budgets.setdefault((cache_folder(), limit), _Budget(limit))
        return budget.reserve(size)
