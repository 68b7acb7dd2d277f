"""Searches chunks of bytes for symptoms, in memory that does not grow with the log."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_patchkit.model.patches import Patch

HITS_KEPT = 3
QUOTE_MARK = "log>"
_SHOWN = 160  # bytes of the line on each side of a symptom
_CONTEXT = 2048  # enough to see how an excerpt starts in patchkit's own, escaped output
_LINE_END = re.compile(rb"[\r\n]|\Z")
# What precedes a symptom that is only quoted: by `explain`, by a patch.toml, or in a JSON list.
_QUOTING = re.compile(
    rb' *(?:%b |"excerpt": "|"symptom": "|\+?symptoms = )|    +"\Z' % QUOTE_MARK.encode()
)


@dataclass(frozen=True)
class Hit:
    """`excerpt` is the line around the symptom, without colour codes."""

    file: str
    line: int
    symptom: str
    excerpt: str


@dataclass
class Tally:
    """All hits of one patch are counted, and the first few are kept."""

    count: int = 0
    files: set[str] = field(default_factory=set)
    first: list[Hit] = field(default_factory=list)


class _Window(NamedTuple):
    """It owns the hits that begin in data[start:stop]; the rest is their context."""

    data: bytes
    start: int
    stop: int
    line: int  # of start


class Search:
    def __init__(self, patches: Iterable[Patch]) -> None:
        self._symptoms = {p.id: [text.encode() for text in p.symptoms] for p in patches}
        self.tallies = {patch_id: Tally() for patch_id in self._symptoms}
        lengths = (len(text) for texts in self._symptoms.values() for text in texts)
        self._margin = max(lengths, default=0) + _CONTEXT

    def read(self, file: str, chunks: Iterable[bytes]) -> None:
        for window in _windows(chunks, self._margin):
            for patch_id, symptoms in self._symptoms.items():
                found = sorted((at, text) for text in symptoms for at in _places(window, text))
                if found:
                    _record(self.tallies[patch_id], file, window, found)


def _windows(chunks: Iterable[bytes], margin: int) -> Iterator[_Window]:
    data, start, line = b"", 0, 1
    for chunk in chunks:
        data += chunk
        if (stop := len(data) - margin) > start:
            yield _Window(data, start, stop, line)
            line += data.count(b"\n", start, stop)
            start = min(stop, _CONTEXT)
            data = data[stop - start :]
    yield _Window(data, start, len(data), line)


def _places(window: _Window, symptom: bytes) -> Iterator[int]:
    data, end = window.data, window.stop + len(symptom) - 1
    at = data.find(symptom, window.start, end)
    while at >= 0:
        if not _QUOTING.match(data, _line_start(data, at), at):
            yield at
        at = data.find(symptom, at + len(symptom), end)


def _line_start(data: bytes, at: int) -> int:
    """A progress bar's CR starts a line too, as on a terminal."""
    earliest = max(at - _CONTEXT, 0)
    start = max(data.rfind(b"\n", earliest, at) + 1, earliest)
    return max(data.rfind(b"\r", start, at) + 1, start)


def _record(tally: Tally, file: str, window: _Window, found: list[tuple[int, bytes]]) -> None:
    tally.count += len(found)
    tally.files.add(file)
    for at, symptom in found[: HITS_KEPT - len(tally.first)]:
        line = window.line + window.data.count(b"\n", window.start, at)
        excerpt = _excerpt(window.data, at, at + len(symptom))
        tally.first.append(Hit(file, line, symptom.decode(), excerpt))


def _excerpt(data: bytes, start: int, stop: int) -> str:
    before = data[_line_start(data, start) : start]
    after = _LINE_END.split(data[stop : stop + _SHOWN + 1])[0]
    before = before if len(before) <= _SHOWN else b"..." + before[-_SHOWN:]
    after = after if len(after) <= _SHOWN else after[:_SHOWN] + b"..."
    return (before + data[start:stop] + after).decode(errors="replace").strip()
