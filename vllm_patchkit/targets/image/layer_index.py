"""What is kept of a layer: every entry and the small files, in SQLite so that memory stays flat."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import zstandard

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.image.rootfs import FOLDER, Entry, Kind
from vllm_patchkit.targets.image.unpacking import Member, inside

_LARGEST_TEXT = 16 << 20
_LARGEST_BINARY = 64 << 10
_PACKAGES = re.compile(r"-packages/|(^|/)(archive-v\d+|uv|vllm)/|\.dist-info/|\.py$")
_BINARY = re.compile(r"\.(so(\.\d+)*|a|o|cubin|fatbin|bin|whl|jar|pt|safetensors|gz|zip)$")
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE entries (
        folder, name, kind, mode, uid, gid, size, link, number, PRIMARY KEY (folder, name)
    ) WITHOUT ROWID;
    CREATE TABLE contents (number INTEGER PRIMARY KEY, data);
"""


class LayerIndex:
    """Whiteouts are entries like any other, under their `.wh.` names."""

    def __init__(self, path: Path) -> None:
        # An immutable database takes no locks, which a cache on NFS may not offer.
        self._database = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)

    def close(self) -> None:
        self._database.close()

    def entry(self, path: str) -> Entry | None:
        return _find(self._database, path)

    def children(self, folder: str) -> list[str]:
        return self._texts("SELECT name FROM entries WHERE folder = ?", folder)

    def folders_with(self, name: str) -> list[str]:
        return self._texts("SELECT folder FROM entries WHERE name = ?", name)

    def kept(self, entry: Entry) -> bytes | None:
        query = "SELECT data FROM contents WHERE number = ?"
        row = self._database.execute(query, (entry.number,)).fetchone()
        return zstandard.decompress(row[0]) if row else None

    def _texts(self, query: str, value: str) -> list[str]:
        return [_decode(row[0]) for row in self._database.execute(query, (_encode(value),))]


def write_index(path: Path, members: Iterable[Member]) -> None:
    path.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(_SCHEMA)
            _fill(database, members)
            database.commit()
    except sqlite3.Error as error:
        remedy = "free some space there, or point TMPDIR at another folder"
        problem = Problem(f"cannot be written: {error}", remedy, file=str(path))
        raise SystemFailureError(problem) from error


def _fill(database: sqlite3.Connection, members: Iterable[Member]) -> None:
    compressor = zstandard.ZstdCompressor(level=1)
    for path, entry, read in members:
        if entry.kind == Kind.FILE and _worth_keeping(path, entry.size):
            row = (entry.number, compressor.compress(read()))
            database.execute("INSERT INTO contents VALUES (?, ?)", row)
        if entry.kind == Kind.HARD_LINK:
            entry = _find(database, inside(entry.link) or "") or entry
        _add(database, path, entry, "REPLACE")
        # A tar need not list its folders.
        while (path := path.rpartition("/")[0]) and _add(database, path, FOLDER, "IGNORE"):
            pass


def _worth_keeping(path: str, size: int) -> bool:
    if path.endswith("bin/vllm"):
        return size <= _LARGEST_BINARY
    if path.endswith(".pyc") or not _PACKAGES.search(path):
        return False
    return size <= (_LARGEST_BINARY if _BINARY.search(path) else _LARGEST_TEXT)


def _add(database: sqlite3.Connection, path: str, entry: Entry, if_there: str) -> bool:
    row = (*_key(path), int(entry.kind), *entry[1:5], _encode(entry.link), entry.number)
    statement = f"INSERT OR {if_there} INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
    return database.execute(statement, row).rowcount > 0


def _find(database: sqlite3.Connection, path: str) -> Entry | None:
    query = "SELECT * FROM entries WHERE folder = ? AND name = ?"
    row = database.execute(query, _key(path)).fetchone()
    return Entry._make((*row[2:7], _decode(row[7]), row[8])) if row else None


def _key(path: str) -> tuple[bytes, bytes]:
    folder, _, name = _encode(path).rpartition(b"/")
    return folder, name


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
