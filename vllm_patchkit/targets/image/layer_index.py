"""What is kept of a layer: every entry and the small files, in SQLite so that memory stays flat."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import zstandard

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.image.rootfs import FOLDER, FileType, ImageEntry
from vllm_patchkit.targets.image.unpacking import TarMember, path_from_root

_LARGEST_TEXT = 16 << 20
_LARGEST_BINARY = 64 << 10
# Paths that may belong to a Python package, also through a link into uv's cache.
_PACKAGE_PATH = re.compile(r"-packages/|(^|/)(archive-v\d+|uv|vllm)/|\.dist-info/|\.py$")
_BINARY_PATH = re.compile(r"\.(so(\.\d+)*|a|o|cubin|fatbin|bin|whl|jar|pt|safetensors|gz|zip)$")
# Names are stored as bytes, since those in a tar need not be UTF-8.
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE entries (
        folder, name, kind, mode, uid, gid, size, link, number, PRIMARY KEY (folder, name)
    ) WITHOUT ROWID;
    CREATE TABLE contents (number INTEGER PRIMARY KEY, data);
"""


class LayerIndex:
    """One layer's index, open for reading. Whiteouts are plain entries, with `.wh.` names."""

    def __init__(self, path: Path) -> None:
        # An immutable database takes no locks, which a cache on NFS may not offer.
        self._database = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)

    def close(self) -> None:
        """Closes the database."""
        self._database.close()

    def entry(self, path: str) -> ImageEntry | None:
        """What the layer has at `path`, or None."""
        return _select_entry(self._database, path)

    def children(self, folder: str) -> list[str]:
        """The names that the layer has in a folder."""
        query = "SELECT name FROM entries WHERE folder = ?"
        return [_decode(name) for (name,) in self._database.execute(query, (_encode(folder),))]

    def folders_with(self, name: str) -> list[str]:
        """The folders in which the layer has an entry of this name."""
        query = "SELECT folder FROM entries WHERE name = ?"
        return [_decode(folder) for (folder,) in self._database.execute(query, (_encode(name),))]

    def data(self, entry: ImageEntry) -> bytes | None:
        """The bytes of a file, or None if the index does not keep them."""
        query = "SELECT data FROM contents WHERE number = ?"
        row = self._database.execute(query, (entry.number,)).fetchone()
        if row is None:
            return None
        (compressed,) = row
        return zstandard.decompress(compressed)


def write_index(path: Path, members: Iterable[TarMember]) -> None:
    """Writes the index of a layer's members to `path`, in place of any file there."""
    path.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(_SCHEMA)
            _insert_members(database, members)
            database.commit()
    except sqlite3.Error as error:
        remedy = "free some space there, or point TMPDIR at another folder"
        problem = Problem(f"cannot be written: {error}", remedy, file=str(path))
        raise SystemFailureError(problem) from error


def _insert_members(database: sqlite3.Connection, members: Iterable[TarMember]) -> None:
    compressor = zstandard.ZstdCompressor(level=1)
    for member in members:
        entry = member.entry
        if entry.kind == FileType.FILE and _worth_keeping(member.path, entry.size):
            row = (entry.number, compressor.compress(member.read()))
            database.execute("INSERT INTO contents VALUES (?, ?)", row)
        if entry.kind == FileType.HARD_LINK:
            # It becomes a copy of its target's entry, and stays a link if that is in another layer.
            entry = _select_entry(database, path_from_root(entry.link) or "") or entry
        _insert_entry(database, member.path, entry, on_conflict="REPLACE")
        _insert_folders_above(database, member.path)


def _worth_keeping(path: str, size: int) -> bool:
    """Whether a file is small, and likely to be read by a patch or in the search for vLLM."""
    if path.endswith("bin/vllm"):  # its first line names the Python that runs vLLM
        return size <= _LARGEST_BINARY
    if path.endswith(".pyc") or not _PACKAGE_PATH.search(path):
        return False
    if _BINARY_PATH.search(path):
        return size <= _LARGEST_BINARY
    return size <= _LARGEST_TEXT


def _insert_folders_above(database: sqlite3.Connection, path: str) -> None:
    """Adds the missing folders on the way to `path`, which a tar need not list."""
    folder, _, _ = path.rpartition("/")
    while folder:
        if not _insert_entry(database, folder, FOLDER, on_conflict="IGNORE"):
            return  # it was there, and so are those above it
        folder, _, _ = folder.rpartition("/")


def _insert_entry(
    database: sqlite3.Connection, path: str, entry: ImageEntry, on_conflict: str
) -> bool:
    """Writes an entry's row, and returns whether it did. `on_conflict` is REPLACE or IGNORE."""
    folder, _, name = _encode(path).rpartition(b"/")
    kind = int(entry.kind)
    link = _encode(entry.link)
    row = (folder, name, kind, entry.mode, entry.uid, entry.gid, entry.size, link, entry.number)
    statement = f"INSERT OR {on_conflict} INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
    return database.execute(statement, row).rowcount > 0


def _select_entry(database: sqlite3.Connection, path: str) -> ImageEntry | None:
    folder, _, name = _encode(path).rpartition(b"/")
    query = (
        "SELECT kind, mode, uid, gid, size, link, number FROM entries WHERE folder = ? AND name = ?"
    )
    row = database.execute(query, (folder, name)).fetchone()
    if row is None:
        return None
    kind, mode, uid, gid, size, link, number = row
    return ImageEntry(FileType(kind), mode, uid, gid, size, _decode(link), number)


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
