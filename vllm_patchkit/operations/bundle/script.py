"""The layout of a bundle's file: a guard, a head to read, the loader, the payload, a checksum."""

from __future__ import annotations

import base64
import shlex
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from vllm_patchkit.runtime import loader
from vllm_patchkit.runtime.files import digest
from vllm_patchkit.runtime.text import escape_controls

PACKAGE = Path(__file__).parents[2]
SIGNATURE = b"error: the bundle $0 is damaged"

# A script that is cut short among its comments would otherwise succeed, and vLLM would start
# unpatched. The braces make a cut within this line a syntax error, and each # swallows a CR.
_GUARD = """#!/usr/bin/env bash
{ trap 'echo "error: the bundle $0 is damaged: cut short or saved with CRLF; copy it again" >&2; #
exit 4' EXIT; } #
"""
# The block is read whole before it runs, and with CRLF it never closes.
# Python's -c puts the working directory on the path, where any file could pass for a module.
_START = """{{ #
python=$(command -v python3 || command -v python) || {{
    trap - EXIT
    echo "error: there is no python3 on PATH, so vLLM cannot be patched" >&2
    exit 4
}}
VLLM_PATCHKIT_BASH=$BASH exec "$python" -B -c 'import sys
sys.path[:] = filter(None, sys.path)
exec(sys.argv.pop(1))' {loader} "${{BASH_SOURCE[0]:-$0}}" {form}
}}
"""


def assemble(
    form: str, head: Iterable[str], texts: Mapping[str, bytes], packed: Mapping[str, bytes]
) -> bytes:
    """`texts` stay readable in the file, and `packed` entries are compressed."""
    lines = (line for text in head for line in text.split("\n"))
    comments = "".join(f"# {escape_controls(line)}".rstrip() + "\n" for line in lines)
    start = _START.format(loader=shlex.quote(Path(loader.__file__).read_text("utf-8")), form=form)
    parts = [(_GUARD + comments + start).encode(errors="backslashreplace"), loader.PAYLOAD_START]
    parts += (_entry(name, "text", data) for name, data in texts.items())
    parts += (_entry(name, "zlib", _pack(packed[name])) for name in sorted(packed))
    body = b"".join(parts)
    return body + loader.CHECKSUM_LINE % digest(body).encode()


def own_sources(paths: Iterable[Path]) -> dict[str, bytes]:
    return {
        path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in sorted(paths)
    }


def _pack(data: bytes) -> bytes:
    return base64.encodebytes(zlib.compress(data))


def _entry(name: str, encoding: str, data: bytes) -> bytes:
    return f"# entry {len(data)} {encoding} {name}\n".encode() + data + b"\n"
