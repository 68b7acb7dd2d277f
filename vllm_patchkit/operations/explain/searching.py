"""Searches chunks of bytes for symptoms, in memory that does not grow with the log."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_patchkit.model.patches import Patch

HITS_KEPT = 3  # for each patch
QUOTE_MARK = "log>"  # `explain` prints this before a line that it quotes from a log
_EXCERPT_SIDE = 160  # bytes of the line that are shown on each side of a symptom
_CONTEXT = 2048  # enough to see how an excerpt starts in patchkit's own, escaped output
_LINE_END = re.compile(rb"[\r\n]|\Z")
# What precedes a symptom that is only quoted: by `explain`, by a patch.toml, or in a JSON list.
_QUOTING = re.compile(
    rb' *(?:%b |"excerpt": "|"symptom": "|\+?symptoms = )|    +"\Z' % QUOTE_MARK.encode()
)


@dataclass(frozen=True)
class Hit:
    """A symptom found in a log. `excerpt` is the line around it, without colour codes."""

    file: str
    line: int
    symptom: str
    excerpt: str


@dataclass
class Tally:
    """The hits of one patch. All are counted, and the first few are kept."""

    count: int = 0
    files: set[str] = field(default_factory=set)
    first_hits: list[Hit] = field(default_factory=list)


class _Window(NamedTuple):
    """A stretch of a log. The hits that begin in data[start:stop] are its own.

    The bytes on either side are context, which it shares with the neighbouring windows.
    """

    data: bytes
    start: int
    stop: int
    line: int  # the number of the line that `start` is in


class _SymptomMatch(NamedTuple):
    """A symptom, and where it begins in a window's data."""

    offset: int
    symptom: bytes


class SymptomSearch:
    """A search for the symptoms of some patches. `tallies` has the hits so far, by patch id."""

    def __init__(self, patches: Iterable[Patch]) -> None:
        self.tallies: dict[str, Tally] = {}
        self._symptoms: dict[str, list[bytes]] = {}
        longest = 0
        for patch in patches:
            symptoms = [text.encode() for text in patch.symptoms]
            self.tallies[patch.id] = Tally()
            self._symptoms[patch.id] = symptoms
            for symptom in symptoms:
                longest = max(longest, len(symptom))
        self._overlap = longest + _CONTEXT

    def read(self, file: str, chunks: Iterable[bytes]) -> None:
        """Searches one log. `file` is its name in the hits."""
        for window in _windows(chunks, self._overlap):
            for patch_id, symptoms in self._symptoms.items():
                if matches := _matches(window, symptoms):
                    _add_hits(self.tallies[patch_id], file, window, matches)


def _windows(chunks: Iterable[bytes], overlap: int) -> Iterator[_Window]:
    """The chunks as windows. All but the last have `overlap` bytes of context at their end."""
    data = b""
    start = 0
    line = 1
    for chunk in chunks:
        data += chunk
        stop = len(data) - overlap
        if stop > start:
            yield _Window(data, start, stop, line)
            line += data.count(b"\n", start, stop)
            # The next window starts where this one stopped, with some context before it.
            start = min(stop, _CONTEXT)
            data = data[stop - start :]
    yield _Window(data, start, len(data), line)


def _matches(window: _Window, symptoms: list[bytes]) -> list[_SymptomMatch]:
    """The symptoms that begin in a window, in order, without those that patchkit only quotes."""
    data = window.data
    matches = []
    for symptom in symptoms:
        end = window.stop + len(symptom) - 1
        offset = data.find(symptom, window.start, end)
        while offset >= 0:
            if not _QUOTING.match(data, _line_start(data, offset), offset):
                matches.append(_SymptomMatch(offset, symptom))
            offset = data.find(symptom, offset + len(symptom), end)
    return sorted(matches)


def _line_start(data: bytes, offset: int) -> int:
    """Where the line at `offset` starts. A progress bar's CR starts one too, as on a terminal."""
    earliest = max(offset - _CONTEXT, 0)
    start = max(data.rfind(b"\n", earliest, offset) + 1, earliest)
    return max(data.rfind(b"\r", start, offset) + 1, start)


def _add_hits(tally: Tally, file: str, window: _Window, matches: list[_SymptomMatch]) -> None:
    """Counts the matches, and keeps as many of them as the tally has room for."""
    tally.count += len(matches)
    tally.files.add(file)
    room = HITS_KEPT - len(tally.first_hits)
    for offset, symptom in matches[:room]:
        line = window.line + window.data.count(b"\n", window.start, offset)
        excerpt = _excerpt(window.data, offset, offset + len(symptom))
        tally.first_hits.append(Hit(file, line, symptom.decode(), excerpt))


def _excerpt(data: bytes, start: int, stop: int) -> str:
    """The line around data[start:stop], with dots where it is cut."""
    before = data[_line_start(data, start) : start]
    if len(before) > _EXCERPT_SIDE:
        before = b"..." + before[-_EXCERPT_SIDE:]
    after = _LINE_END.split(data[stop : stop + _EXCERPT_SIDE + 1])[0]
    if len(after) > _EXCERPT_SIDE:
        after = after[:_EXCERPT_SIDE] + b"..."
    return (before + data[start:stop] + after).decode(errors="replace").strip()
