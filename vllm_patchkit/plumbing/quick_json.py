"""JSON without importing `json`, whose regular expressions are slow to load.

It calls the same C code that `json` does, and gives the same results.
"""

from __future__ import annotations

from _json import encode_basestring_ascii, make_scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Defaults:
    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_int, parse_float, parse_constant = int, float, float


def loads(data: bytes) -> Any:
    text = data.decode().strip()
    try:
        value, end = make_scanner(_Defaults)(text, 0)  # type: ignore[arg-type]
        if end == len(text):
            return value
    except (StopIteration, SystemError):  # how the scanner fails while `json` is not loaded
        pass
    import json

    return json.loads(text)  # for its error


def dumps(value: Any) -> str:
    """Like json.dumps with sorted keys, for strings, integers, booleans, None, lists and dicts."""
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dumps(k)}: {dumps(value[k])}" for k in sorted(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(dumps, value)) + "]"
    return "null" if value is None else str(value).lower()
