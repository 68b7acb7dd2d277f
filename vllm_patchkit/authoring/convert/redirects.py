"""Turns the container's paths in a script's text into those of the workspace, and back."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from pathlib import Path

# The stub of `patch` redirects these, since only it knows how much of a path is stripped.
_DIFF_HEADER = rb"^(?:---|\+\+\+|diff --git) .*"


class Redirects:
    """A map from the container's paths to the workspace's, which can also be undone."""

    def __init__(self, site: Path, library: Path, configs: Path, target_root: str | None) -> None:
        self._rules = []  # A pattern and its new path. The first that matches is taken.
        if target_root:
            self._rules.append((re.escape(os.fsencode(target_root)), site))
        self._rules += [
            (rb"(?:/[\w.-]+)+/lib/python3\.\d+/(?:site|dist)-packages", site),
            (rb"(?:/[\w.-]+)+/lib(?=/python3[^/\s]*/(?:site|dist)-packages)", library),
            (rb"/usr/local/lib", library),
            (rb"/configs", configs),
        ]
        groups = b"|".join(b"(%b)" % pattern for pattern, _ in self._rules)
        # A path after a variable or a name is the tail of another; after `${X:-` it is a default.
        whole_path = rb"(?<![\w./})])(?:%b)(?![\w.-])" % groups
        self._pattern = re.compile(b"%b|%b" % (_DIFF_HEADER, whole_path), re.MULTILINE)
        self._replaced: dict[Path, set[bytes]] = defaultdict(set)

    def apply(self, text: bytes) -> bytes:
        """The text with the workspace's paths."""
        return self._pattern.sub(lambda match: os.fsencode(self._new_path(match)), text)

    def learn(self, text: bytes) -> None:
        """Notes how the text spells each path, for `undo`."""
        for match in self._pattern.finditer(text):
            if match.lastindex:
                self._replaced[self._rules[match.lastindex - 1][1]].add(match[0])

    def undo(self, text: bytes) -> bytes:
        """The text with each path as the script spelled it, where it has only one spelling."""
        longest_first = sorted({path for _, path in self._rules}, reverse=True)
        pattern = b"|".join(re.escape(os.fsencode(path)) for path in longest_first)
        return re.sub(pattern, self._old_path, text)

    def _new_path(self, match: re.Match[bytes]) -> Path | bytes:
        if match.lastindex is None:
            return match[0]
        return self._rules[match.lastindex - 1][1]

    def _old_path(self, match: re.Match[bytes]) -> bytes:
        spellings = self._replaced[Path(os.fsdecode(match[0]))]
        if len(spellings) != 1:
            return match[0]
        [spelling] = spellings
        return spelling
