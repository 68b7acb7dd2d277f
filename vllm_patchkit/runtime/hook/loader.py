"""The start of every bundle: checks the file, then imports the code in it without unpacking it.

bash hands this source to the container's Python, so it imports nothing of patchkit's, and its
syntax suits a Python that is too old for the rest.
"""

from __future__ import annotations

import binascii
import gc
import hashlib
import importlib
import marshal
import os
import sys
import zlib
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import NoReturn

PAYLOAD_START = b"\n# payload, format 1\n"
CHECKSUM_LINE = b"# sha256 %b\n"
_CHECKSUM_LENGTH = len(CHECKSUM_LINE % (b"0" * 64))
_CARRIED_PACKAGES = ("vllm_patchkit", "libcst", "packaging")


class Payload:
    """A bundle's entries. Each is a line `# entry SIZE text|zlib NAME`, then SIZE bytes.

    Raises ValueError for data that does not end with its own checksum.
    """

    def __init__(self, data: bytes) -> None:
        end = len(data) - _CHECKSUM_LENGTH
        self.checksum = hashlib.sha256(memoryview(data)[:end]).hexdigest()
        if data[end:] != CHECKSUM_LINE % self.checksum.encode():
            raise ValueError("it was cut short or changed after it was made")
        self._data = data
        self.entries: dict[str, tuple[int, int, str]] = {}  # start, end and encoding, by name
        position = data.index(PAYLOAD_START) + len(PAYLOAD_START)
        while position < end:
            start = data.index(b"\n", position) + 1
            _, _, size, encoding, name = data[position : start - 1].decode().split(" ", 4)
            self.entries[name] = start, start + int(size), encoding
            position = start + int(size) + 1

    def read(self, name: str) -> bytes:
        """An entry's content."""
        start, end, encoding = self.entries[name]
        if encoding == "text":
            return self._data[start:end]
        return zlib.decompress(binascii.a2b_base64(self._data[start:end]))


class Importer:
    """A finder and loader for the bundle's modules. It keeps their bytecode for the next run."""

    def __init__(self, path: str, payload: Payload) -> None:
        self.path = path
        self.payload = payload
        key = hashlib.sha256(f"{payload.checksum} {sys.version} {sys.flags.optimize}".encode())
        name = f"vllm-patchkit-{os.geteuid()}-{key.hexdigest()[:24]}.bytecode"
        self._kept_file = os.path.join(os.environ.get("TMPDIR") or "/tmp", name)
        self._kept = _kept_bytecode(self._kept_file)
        self.bytecode = dict(self._kept)

    def keep_bytecode(self) -> None:
        """Saves what was compiled, if there is more of it now and the folder can be written."""
        if len(self.bytecode) == len(self._kept):
            return
        data = marshal.dumps(self.bytecode)
        try:
            if os.path.lexists(self._kept_file):
                os.unlink(self._kept_file)
            # A reader that meets a part of it goes by the checksum.
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(self._kept_file, flags, 0o600), "wb") as stream:
                stream.write(hashlib.sha256(data).digest() + data)
        except OSError:
            pass

    def get_data(self, entry: str) -> bytes:
        return self.payload.read(entry)

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for entry, is_package in ((f"{stem}/__init__.py", True), (f"{stem}.py", False)):
            if entry in self.payload.entries:
                # importlib.abc.Loader, which the type hints ask for, is slow to import.
                return ModuleSpec(name, self, origin=entry, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        entry = module.__spec__.origin
        if entry not in self.bytecode:
            source = self.payload.read(entry)
            self.bytecode[entry] = compile(source, entry, "exec", dont_inherit=True)
        exec(self.bytecode[entry], vars(module))


def _kept_bytecode(path: str) -> dict[str, CodeType]:
    """The kept modules by name; none unless the file is whole and only this user can write it."""
    try:
        # Others can write to /tmp, and may have put a link or a FIFO there.
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            status = os.fstat(stream.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return {}
            checksum, data = stream.read(32), stream.read()
    except OSError:
        return {}
    return marshal.loads(data) if data and checksum == hashlib.sha256(data).digest() else {}


def main(bundle: str, entry_module: str, *arguments: str) -> NoReturn:
    """Runs the `main` of one of the bundle's modules on the arguments, and exits with its code."""
    if sys.version_info < (3, 11):  # noqa: UP036
        _stop(f"{sys.executable} is older than Python 3.11", "put vLLM's Python first on PATH")
    gc.set_threshold(100_000)  # syntax trees are many objects and no garbage
    try:
        with open(bundle, "rb") as stream:
            importer = Importer(bundle, Payload(stream.read()))
    except (OSError, ValueError) as error:
        _stop(f"the bundle {bundle} is damaged: {error}", "copy it again, and run `bash FILE`")
    # The image may have other versions of these, and a .pth file may have imported them.
    for name in list(sys.modules):
        if name.partition(".")[0] in _CARRIED_PACKAGES:
            del sys.modules[name]
    sys.meta_path.insert(0, importer)
    exit_code = importlib.import_module(entry_module).main(importer, *arguments)
    gc.freeze()  # spares Python a last search for garbage
    sys.exit(exit_code)


def _stop(message: str, remedy: str) -> NoReturn:
    sys.stderr.write(f"error: {message}\n  next: {remedy}\n")
    sys.exit(4)


if __name__ == "__main__":
    main(*sys.argv[1:])
