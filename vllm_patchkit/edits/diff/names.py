"""Reads file names as git and diff write them."""

from __future__ import annotations

import re

_QUOTED = rb'"((?:[^"\\]|\\.)*+)"'
_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_TIMESTAMP = rb" (\d{4}-\d\d-\d\d \d\d:\d\d|[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d)"
_EPOCH = rb"(1969-12-31|1970-01-01) (\d\d):(\d\d):00(?:\.0+)?(?: ([-+]\d\d):?(\d\d))?$"
_GIT_PREFIXES = frozenset("abciow12")


def unquoted(raw: bytes) -> str:
    if quoted := re.fullmatch(_QUOTED, raw):
        raw = re.sub(rb"\\([0-3][0-7]{2}|.)", _unescaped, quoted[1])
    return raw.decode(errors="surrogateescape")


def _unescaped(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code, 8) if len(code) == 3 else _ESCAPES.get(code[0], code[0])])


def name_and_date(line: bytes) -> tuple[str | None, bool]:
    """From a `---` or `+++` line: the name, and whether its date is that of an absent file."""
    raw, tab, date = line[4:].partition(b"\t")
    if not tab and (stamp := re.search(_TIMESTAMP, raw)):
        raw, date = raw[: stamp.start()], raw[stamp.start() :]
    name = unquoted(raw.strip(b" "))
    return None if name == "/dev/null" else name, _is_epoch(date.strip())


def _is_epoch(date: bytes) -> bool:
    if not (found := re.match(_EPOCH, date)):
        return date == b"Thu Jan  1 00:00:00 1970"
    day, hour, minute, zone_hours, zone_minutes = found.groups(b"0")
    zone = int(zone_hours) * 60 + int(zone_minutes) * (-1 if zone_hours[:1] == b"-" else 1)
    return int(hour) * 60 + int(minute) - 24 * 60 * day.startswith(b"1969") == zone


def name_pair(both: bytes, separator: bytes = b" ") -> tuple[str, str] | None:
    """Two names that may hold spaces: they are parted where their last components agree."""
    if quoted := re.fullmatch(b"(%b)%b(.+)" % (_QUOTED, separator), both):
        return unquoted(quoted[1]), unquoted(quoted[3])
    words = both.split(separator)
    middle_first = sorted(range(1, len(words)), key=lambda n: abs(2 * n - len(words)))
    for cut in middle_first[:16]:
        old, new = separator.join(words[:cut]), separator.join(words[cut:])
        if len(words) == 2 or old.rpartition(b"/")[2] == new.rpartition(b"/")[2]:
            return unquoted(old), unquoted(new)
    return None


def without_git_prefixes(old: str, new: str) -> tuple[str, str]:
    (old_top, _, old_rest), (new_top, _, new_rest) = old.partition("/"), new.partition("/")
    has_prefixes = old_top != new_top and {old_top, new_top} <= _GIT_PREFIXES
    return (old_rest, new_rest) if has_prefixes else (old, new)
