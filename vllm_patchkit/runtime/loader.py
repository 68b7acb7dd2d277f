"""The start of every bundle: checks the file, then imports the code in it without unpacking it.

bash hands this source to the container's Python, so it imports nothing of patchkit's, and its
syntax suits a Python that is too old for the rest.
"""

from __future__ import annotations

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import NoReturn

PAYLOAD_START = b"\n# payload, format 1\n"
CHECKSUM_LINE = b"# sha256 %b\n"
_CHECKSUM_LENGTH = len(CHECKSUM_LINE % (b"0" * 64))
_CARRIED = ("vllm_patchkit", "libcst", "packaging")


class Payload:
    """A bundle's entries. Each is a line `# entry SIZE text|zlib NAME`, then SIZE bytes."""

    def __init__(self, data: bytes) -> None:
        end = len(data) - _CHECKSUM_LENGTH
        self.checksum = _sha256(memoryview(data)[:end])
        if data[end:] != CHECKSUM_LINE % self.checksum.encode():
            raise ValueError("it was cut short or changed after it was made")
        self._data = data
        self.entries: dict[str, tuple[int, int, str]] = {}
        position = data.index(PAYLOAD_START) + len(PAYLOAD_START)
        while position < end:
            start = data.index(b"\n", position) + 1
            _, _, size, encoding, name = data[position : start - 1].decode().split(" ", 4)
            self.entries[name] = start, start + int(size), encoding
            position = start + int(size) + 1

    def read(self, name: str) -> bytes:
        start, end, encoding = self.entries[name]
        if encoding == "text":
            return self._data[start:end]
        import binascii
        import zlib

        return zlib.decompress(binascii.a2b_base64(self._data[start:end]))


class Importer:
    """Serves the bundle's modules ahead of the image's own, whose versions may differ."""

    def __init__(self, payload: Payload) -> None:
        self.payload = payload
        self.bytecode: dict[str, CodeType] = {}

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for entry in (f"{stem}/__init__.py", f"{stem}.py"):
            if entry in self.payload.entries:
                spec_type = type(sys.__spec__)  # importlib.machinery is slow to import
                package = entry.endswith("/__init__.py")
                return spec_type(name, self, origin=entry, is_package=package)  # type: ignore
        return None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        entry = str(module.__spec__ and module.__spec__.origin)
        if entry not in self.bytecode:
            source = self.payload.read(entry)
            self.bytecode[entry] = compile(source, entry, "exec", dont_inherit=True)
        exec(self.bytecode[entry], vars(module))


def _sha256(data: memoryview) -> str:
    """As `files.digest`, which cannot be imported before the payload has been checked."""
    own = "_sha2" if sys.version_info >= (3, 12) else "_sha256"
    try:
        module = __import__(own if len(data) < 1 << 18 else "hashlib")
    except ImportError:
        module = __import__("hashlib")
    return str(module.sha256(data).hexdigest())


def _stop(message: str, remedy: str) -> NoReturn:
    sys.stderr.write(f"error: {message}\n  next: {remedy}\n")
    sys.exit(4)


def main(bundle: str, form: str) -> NoReturn:
    if sys.version_info < (3, 11):  # noqa: UP036
        _stop(f"{sys.executable} is older than Python 3.11", "put vLLM's Python first on PATH")
    gc.set_threshold(100_000)  # collecting while modules load is wasted time
    try:
        with open(bundle, "rb") as stream:
            importer = Importer(Payload(stream.read()))
    except (OSError, ValueError) as error:
        _stop(f"the bundle {bundle} is damaged: {error}", "copy it again, and run `bash FILE`")
    for name in [name for name in sys.modules if name.partition(".")[0] in _CARRIED]:
        del sys.modules[name]  # a .pth file of the image may have imported its own
    sys.meta_path.insert(0, importer)
    os._exit(
        __import__(
            {"frozen": "vllm_patchkit.runtime.frozen"}.get(
                form, "vllm_patchkit.operations.bundle.engine_entry"
            ),
            fromlist=["main"],
        ).main(importer)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
