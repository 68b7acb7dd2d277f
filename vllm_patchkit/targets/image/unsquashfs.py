"""A squashfs file as a root file system: one listing, and files read in batches by `-cat`."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator
from typing import IO

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.image.rootfs import FOLDER, Entry, Kind

_LINE = re.compile(
    rb"(?m)^(.)(\S{9}) (\d+)/(\d+) +(\d+)(?:, *\d+)? \S+ \d\d:\d\d squashfs-root/(.+)$"
)
_KINDS = {b"d": Kind.FOLDER, b"-": Kind.FILE, b"l": Kind.SYMLINK}
_BATCH_FILES = 500
_LARGEST_BATCHED = 512 << 10


class Squashed:
    """An entry's `number` is its batch: neighbours in the listing, read by one process."""

    def __init__(self, path: str, spool: IO[bytes]) -> None:
        self._path = path
        self._spool = spool
        self._offsets: dict[str, int] = {}
        self._entries = {"": FOLDER}
        self._children: dict[str, set[str]] = {}
        self._batches: list[list[str]] = [[]]
        for name, entry in _parse(self._run(["-lln"], [])):
            self._add(name, entry)

    def entry(self, path: str) -> Entry | None:
        return self._entries.get(path)

    def children(self, folder: str) -> set[str]:
        return self._children.get(folder, set())

    def folders_with(self, name: str) -> set[str]:
        return {folder for folder, names in self._children.items() if name in names}

    def is_decided(self, path: str) -> bool:
        return True

    def descend(self) -> bool:
        return False

    def data(self, path: str) -> bytes:
        entry = self._entries[path]
        if entry.number < 0:
            return self._cat([path])
        if path not in self._offsets:
            self._spool_batch(self._batches[entry.number])
        self._spool.seek(self._offsets[path])
        return self._spool.read(entry.size)

    def _add(self, path: str, entry: Entry) -> None:
        folder, _, name = path.rpartition("/")
        self._children.setdefault(folder, set()).add(name)
        if entry.kind == Kind.FILE and entry.size <= _LARGEST_BATCHED and name[-4:] != ".pyc":
            if len(self._batches[-1]) == _BATCH_FILES:
                self._batches.append([])
            self._batches[-1].append(path)
            entry = entry._replace(number=len(self._batches) - 1)
        self._entries[path] = entry

    def _spool_batch(self, paths: list[str]) -> None:
        offset = self._spool.seek(0, os.SEEK_END)
        self._spool.write(self._cat(paths))
        for path in paths:
            self._offsets[path] = offset
            offset += self._entries[path].size

    def _cat(self, paths: list[str]) -> bytes:
        options = ["-no-wildcards", "-data-queue", "16", "-frag-queue", "16", "-cat"]
        data = self._run(options, [f"/{path}" for path in paths])
        if len(data) != sum(self._entries[path].size for path in paths):
            raise self._failure("unsquashfs gave other sizes than it lists", "import it again")
        return data

    def _run(self, options: list[str], paths: list[str]) -> bytes:
        command = ["unsquashfs", *options, os.path.abspath(self._path), *paths]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        except FileNotFoundError:
            remedy = "install squashfs-tools, 4.5 or later"
            raise self._failure("unsquashfs is not on PATH", remedy) from None
        if done.returncode:
            raise self._complaint(done.stderr.decode(errors="replace").strip())
        return done.stdout

    def _complaint(self, said: str) -> SystemFailureError:
        if lacking := re.search(r"uses (\w+) compression", said):
            remedy = f"install a squashfs-tools that is built with {lacking[1]}"
            return self._failure(f"this unsquashfs lacks {lacking[1]} compression", remedy)
        remedy = "check that the file is a whole squashfs, and that squashfs-tools is 4.5 or later"
        return self._failure(f"unsquashfs says: {said.partition(chr(10))[0]}", remedy)

    def _failure(self, reason: str, remedy: str) -> SystemFailureError:
        return SystemFailureError(Problem(f"cannot be read: {reason}", remedy, file=self._path))


def _parse(listing: bytes) -> Iterator[tuple[str, Entry]]:
    for line in _LINE.finditer(listing):
        letter, permissions, uid, gid, size, name = line.groups()
        kind, link, start = _KINDS.get(letter, Kind.SPECIAL), b"", line.end() + 1
        if listing[start : start + 1] and not _LINE.match(listing, start):
            continue  # a name with a line break in it, which no patch can name
        if kind == Kind.SYMLINK:
            # Its size is its target's length; either side may hold " -> ".
            name, link = name[: -int(size) - len(" -> ")], name[-int(size) :]
        entry = Entry(kind, _mode(permissions), int(uid), int(gid), int(size), os.fsdecode(link))
        yield os.fsdecode(name), entry


def _mode(permissions: bytes) -> int:
    plain = sum(0o400 >> bit for bit, letter in enumerate(permissions) if letter not in b"-ST")
    special = (0o4000 >> bit for bit, letter in enumerate(permissions[2::3]) if letter in b"sStT")
    return plain + sum(special)
