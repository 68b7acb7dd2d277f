"""Loads libcst's compiled parser, the one module that Python cannot import from memory."""

from __future__ import annotations

import os
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

    from vllm_patchkit.runtime.loader import Payload

_NAME = "libcst.native"


class NativeImporter(ExtensionFileLoader):
    def __init__(self, payload: Payload) -> None:
        super().__init__(_NAME, "")
        self._payload = payload
        entries = (f"libcst/native{suffix}" for suffix in EXTENSION_SUFFIXES)
        self.entry = next((entry for entry in entries if entry in payload.entries), None)

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _NAME else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        """The file is needed only until the library is mapped."""
        from vllm_patchkit.runtime.scratch import scratch_folder

        with scratch_folder(for_a_library=True) as folder:
            spec.origin = os.path.join(folder, "native.so")
            with open(spec.origin, "wb") as stream:
                stream.write(self._payload.read(self.entry or ""))
            return super().create_module(spec)
