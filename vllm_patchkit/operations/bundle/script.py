"""A bundle's file: an opening, a head to read, the loader, the payload and a checksum."""

from __future__ import annotations

import base64
import json
import shlex
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vllm_patchkit.model.file_io import read_bytes
from vllm_patchkit.operations.bundle.hints import without_hints
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import hash_bytes
from vllm_patchkit.runtime.hook import loader
from vllm_patchkit.runtime.hook.job import SETTINGS
from vllm_patchkit.runtime.text import escape_controls

PACKAGE = Path(__file__).parents[2]
_SIGNATURE = b"error: the bundle $0 is damaged"
_LARGEST_BUNDLE = 1 << 30
_ENTRY_MODULES = {
    "engine": "vllm_patchkit.operations.bundle.engine_job",
    "frozen": "vllm_patchkit.runtime.hook.frozen",
}

# A script that is cut short among its comments would otherwise succeed, and vLLM would start
# unpatched. The braces make a cut within these lines a syntax error, and each # swallows a CR.
# Only in a sourced file does bash allow `return`; `exec` would end the script that sourced it.
_OPENING = """#!/usr/bin/env bash
{ damaged="error: the bundle $0 is damaged: cut short or saved with CRLF; copy it again" #
if [ -n "${BASH_VERSION-}" ] && (return 0 2>/dev/null); then #
echo "error: a patchkit bundle cannot be sourced, so vLLM is not patched: run it as bash FILE" >&2 #
case $- in *i*) return 2 ;; *) exit 2 ;; esac; fi #
trap 'echo "$damaged" >&2; exit 4' EXIT; } #
"""
# The block is read whole before it runs, and with CRLF it never closes.
# Python's -c puts the working directory on the path, where any file could pass for a module.
_START = """{{ #
stop() {{ trap - EXIT; echo "error: $2" >&2; exit "$1"; }}
bundle=${{BASH_SOURCE:-$0}}
case $- in *[cs]*) bundle= ;; esac
[ -f "$bundle" ] || stop 2 "a patchkit bundle reads its own file: save it, and run it as bash FILE"
python=$(command -v python3 || command -v python) ||
    stop 4 "there is no python3 on PATH, so vLLM cannot be patched"
exec "$python" -B -c 'import sys
sys.path[:] = filter(None, sys.path)
exec(sys.argv.pop(1))' {loader} "$bundle" {entry_module} "${{BASH:-bash}}" "$@"
}}
"""


@dataclass(frozen=True)
class BundleContents:
    """What one form of bundle puts into the file, and what its maker should be told."""

    form: str
    head: list[str]
    settings: dict[str, Any]
    packed: dict[str, bytes]  # entries that are compressed
    readable: dict[str, bytes] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def with_settings(self, **settings: object) -> BundleContents:
        """A copy that has these settings too."""
        return replace(self, settings={**self.settings, **settings})


def assemble(
    form: str, head: Iterable[str], readable: Mapping[str, bytes], packed: Mapping[str, bytes]
) -> bytes:
    """The bytes of a bundle. `head` becomes comments, and `packed` entries are compressed."""
    lines = [line for text in head for line in text.split("\n")]
    comments = "".join(f"# {escape_controls(line)}".rstrip() + "\n" for line in lines)
    loader_source = without_hints(Path(loader.__file__).read_bytes()).decode()
    start = _START.format(loader=shlex.quote(loader_source), entry_module=_ENTRY_MODULES[form])
    parts = [(_OPENING + comments + start).encode(errors="backslashreplace"), loader.PAYLOAD_START]
    for name, data in readable.items():
        parts.append(_entry(name, "text", data))
    for name in sorted(packed):
        parts.append(_entry(name, "zlib", base64.encodebytes(zlib.compress(packed[name]))))
    body = b"".join(parts)
    return body + loader.CHECKSUM_LINE % hash_bytes(body).encode()


def own_sources(folder: Path) -> dict[str, bytes]:
    """The source of patchkit's modules below a folder, by their names in a bundle."""
    paths = sorted(folder.rglob("*.py"))
    return {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in paths}


@dataclass(frozen=True)
class BundleFile:
    """A bundle that was read from disk: its entries, and what it says of itself."""

    payload: loader.Payload
    settings: dict[str, Any]
    path: Path


def is_bundle(path: Path) -> bool:
    """Whether a file starts as a bundle does, whole or not."""
    with path.open("rb") as stream:
        return _SIGNATURE in stream.read(200)


def read_bundle(path: Path) -> BundleFile | None:
    """The bundle in a file, or None for any other script. None of its code is run."""
    try:
        data = read_bytes(path, _LARGEST_BUNDLE)
        if not data.strip():
            raise ValueError("it is empty")
        if _SIGNATURE not in data[:200]:
            return None
        payload = loader.Payload(data)
        return BundleFile(payload, json.loads(payload.read(SETTINGS)), path)
    except (ValueError, LookupError) as error:
        message = f"this setup script is damaged, or from a newer vllm-patchkit: {error}"
        raise ConflictError(Problem(message, "make or copy it again", file=str(path))) from None


def _entry(name: str, encoding: str, data: bytes) -> bytes:
    return f"# entry {len(data)} {encoding} {name}\n".encode() + data + b"\n"
