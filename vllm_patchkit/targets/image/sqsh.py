"""An enroot `.sqsh` file as a target, read with `unsquashfs` and never unpacked."""

from __future__ import annotations

import os
import re
import stat
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import ONLY_VLLM
from vllm_patchkit.runtime.provenance import enroot_labels
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.identity import Container, this_machine
from vllm_patchkit.targets.image.rootfs import FOLDER, FileType, ImageEntry, read_small_text
from vllm_patchkit.targets.image.site_packages import image_target

# A line of `unsquashfs -lln`: `-rw-r--r-- 0/0  12 2026-01-31 12:00 squashfs-root/etc/rc`.
# A device has `major, minor` in place of the size.
_LISTING_LINE = re.compile(
    rb"(?m)^(.)(\S{9}) (\d+)/(\d+) +(\d+)(?:, *\d+)? \S+ \d\d:\d\d squashfs-root/(.+)$"
)
_KINDS = {b"d": FileType.FOLDER, b"-": FileType.FILE, b"l": FileType.SYMLINK}
# The bits that `s` or `t` stands for, by its place in `rwsrwsrwt`.
_SPECIAL_BITS = {2: stat.S_ISUID, 5: stat.S_ISGID, 8: stat.S_ISVTX}
_FILES_PER_BATCH = 500
_LARGEST_BATCHED_FILE = 512 << 10


@contextmanager
def open_squashfs(path: str, servers: Sequence[str] = ONLY_VLLM) -> Iterator[Target]:
    """Opens a .sqsh file, which must hold one of the packages in `servers`."""
    with TemporaryFile() as spool:
        root = SquashFs(path, spool)
        # enroot keeps the image's variables and labels in these two files.
        variables = _parse_environment(read_small_text(root, "etc/environment"))
        labels = enroot_labels(read_small_text(root, "etc/rc"))
        container = Container(this_machine(), variables, labels)
        yield image_target(root, container, path, servers)


class SquashFs:
    """A squashfs file as a `RootFs`.

    It is listed once. A process for each file would be slow, so small files are read in batches,
    with their neighbours in the listing, and kept in the temporary file `spool`.
    """

    def __init__(self, path: str, spool: IO[bytes]) -> None:
        self._path = path
        self._spool = spool
        self._spool_offsets: dict[str, int] = {}
        self._entries = {"": FOLDER}
        self._children: dict[str, set[str]] = {}
        self._batch_of: dict[str, list[str]] = {}

        batch: list[str] = []
        for member, entry in _parse_listing(self._unsquashfs(["-lln"], [])):
            folder, _, name = member.rpartition("/")
            self._entries[member] = entry
            self._children.setdefault(folder, set()).add(name)
            if _is_batched(name, entry):
                if len(batch) == _FILES_PER_BATCH:
                    batch = []
                batch.append(member)
                self._batch_of[member] = batch

    def entry(self, path: str) -> ImageEntry | None:
        """What is at `path`, or None."""
        return self._entries.get(path)

    def children(self, folder: str) -> set[str]:
        """The names in a folder."""
        return self._children.get(folder, set())

    def folders_with(self, name: str) -> set[str]:
        """The folders that have an entry of this name."""
        return {folder for folder, names in self._children.items() if name in names}

    def is_decided(self, path: str) -> bool:
        """Always true: the listing is complete from the start."""
        return True

    def read_next_layer(self) -> bool:
        """Always false: a squashfs has no layers."""
        return False

    def data(self, path: str) -> bytes:
        """The bytes of a regular file."""
        if path not in self._batch_of:
            return self._cat([path])
        if path not in self._spool_offsets:
            self._spool_batch(self._batch_of[path])
        self._spool.seek(self._spool_offsets[path])
        return self._spool.read(self._entries[path].size)

    def _spool_batch(self, paths: list[str]) -> None:
        """Appends these files to the spool, and notes where each one starts."""
        offset = self._spool.seek(0, os.SEEK_END)
        self._spool.write(self._cat(paths))
        for path in paths:
            self._spool_offsets[path] = offset
            offset += self._entries[path].size

    def _cat(self, paths: list[str]) -> bytes:
        """The bytes of these files, one after the other."""
        options = ["-no-wildcards", "-data-queue", "16", "-frag-queue", "16", "-cat"]
        data = self._unsquashfs(options, [f"/{path}" for path in paths])
        if len(data) != sum(self._entries[path].size for path in paths):
            raise self._unreadable("unsquashfs gave other sizes than it lists", "import it again")
        return data

    def _unsquashfs(self, options: list[str], paths: list[str]) -> bytes:
        """Runs unsquashfs on the file, and returns its output."""
        command = ["unsquashfs", *options, os.path.abspath(self._path), *paths]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        except FileNotFoundError:
            remedy = "install squashfs-tools, 4.5 or later"
            raise self._unreadable("unsquashfs is not on PATH", remedy) from None
        if done.returncode:
            raise self._explain_failure(done.stderr.decode(errors="replace").strip())
        return done.stdout

    def _explain_failure(self, stderr: str) -> SystemFailureError:
        """The error for a run of unsquashfs that failed with this output."""
        if match := re.search(r"uses (\w+) compression", stderr):
            compressor = match[1]
            remedy = f"install a squashfs-tools that is built with {compressor}"
            return self._unreadable(f"this unsquashfs lacks {compressor} compression", remedy)
        first_line, _, _ = stderr.partition("\n")
        remedy = "check that the file is a whole squashfs, and that squashfs-tools is 4.5 or later"
        return self._unreadable(f"unsquashfs says: {first_line}", remedy)

    def _unreadable(self, reason: str, remedy: str) -> SystemFailureError:
        return SystemFailureError(Problem(f"cannot be read: {reason}", remedy, file=self._path))


def _is_batched(name: str, entry: ImageEntry) -> bool:
    """Whether an entry is read with its neighbours: a small file that is not bytecode."""
    if entry.kind != FileType.FILE or name.endswith(".pyc"):
        return False
    return entry.size <= _LARGEST_BATCHED_FILE


def _parse_listing(listing: bytes) -> Iterator[tuple[str, ImageEntry]]:
    """The path and the entry in each line of `unsquashfs -lln`."""
    for line in _LISTING_LINE.finditer(listing):
        next_line = line.end() + 1
        if next_line < len(listing) and not _LISTING_LINE.match(listing, next_line):
            continue  # a name with a line break in it, which no patch can name
        letter, permissions, uid, gid, size, name = line.groups()
        kind = _KINDS.get(letter, FileType.SPECIAL)
        link = b""
        if kind == FileType.SYMLINK:
            # Both sides of `name -> target` may hold arrows. The size is the target's length.
            link = name[-int(size) :]
            name = name[: -int(size) - len(" -> ")]
        mode = _parse_mode(permissions)
        yield (
            os.fsdecode(name),
            ImageEntry(kind, mode, int(uid), int(gid), int(size), os.fsdecode(link)),
        )


def _parse_mode(permissions: bytes) -> int:
    """The mode that letters such as `rwxr-s---` stand for."""
    mode = 0
    for place, letter in enumerate(permissions):
        if letter not in b"-ST":  # a capital is the special bit without the right to execute
            mode |= 0o400 >> place
        if letter in b"sStT":
            mode |= _SPECIAL_BITS.get(place, 0)
    return mode


def _parse_environment(text: str) -> dict[str, str]:
    """The variables in the `NAME=value` lines of /etc/environment, without their quotes."""
    lines = re.findall(r"""(?m)^(?:export +)?(\w+)=(["']?)(.*)\2[ \t]*$""", text)
    return {name: value for name, _quote, value in lines}
