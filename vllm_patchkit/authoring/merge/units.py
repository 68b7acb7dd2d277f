"""The pieces that `neighbours` merges: statements, and items that have lines of their own."""

from __future__ import annotations

import keyword
from itertools import pairwise
from typing import NamedTuple

from vllm_patchkit.authoring.merge.text_file import TextFile, indent_of
from vllm_patchkit.edits.python.tokens import OPENERS


class Unit(NamedTuple):
    """A statement, a block's header, a comment line or a blank line.

    Where brackets hold one item on a line, each item is a unit, and so are the two lines around.
    """

    lines: tuple[str, ...]
    code: tuple[str, ...]  # its tokens, without comments
    is_import: bool

    @property
    def indent(self) -> str:
        return indent_of(self.lines[0]) if self.code else ""

    @property
    def opens(self) -> bool:
        """Whether the next line belongs to it, as to a header, a decorator or an open bracket."""
        return bool(self.code) and (self.code[-1] in (":", *OPENERS) or self.code[0] == "@")

    @property
    def label(self) -> tuple[str, ...]:
        """What a unit keeps when it is edited: its target, its callee or its keyword."""
        code = self.code
        if not code:
            return (self.lines[0].strip()[:1],)
        if code[0] == "from" and "import" in code:
            return code[: code.index("import")]
        if keyword.iskeyword(code[0]) and code[0] not in ("def", "class", "async", "import"):
            return code[:1]
        for index, token in enumerate(code):
            if token in ("=", ":", "(", "+=", "-=", "*=", "|="):
                return code[: max(index, 1)]
        return code

    @property
    def target(self) -> tuple[str, ...]:
        """What a statement assigns to, or the keyword of an argument."""
        rest = self.code[len(self.label) :]
        return self.label if rest and rest[0].endswith("=") else ()


def units_of(file: TextFile, start: int, lines: list[str]) -> list[Unit] | None:
    """The units of the lines from `start` on, or None if those start or end within one.

    `lines` are the file's own, but perhaps at another depth.
    """
    if not {start, start + len(lines)} <= file.boundaries:
        return None
    cuts = [cut for cut in range(len(lines) + 1) if start + cut in file.boundaries]
    units = []
    for first, stop in pairwise(cuts):
        own = range(start + first, start + stop)
        code = tuple(token for line in own for token in file.tokens_by_line[line])
        units.append(Unit(tuple(lines[first:stop]), code, own.start in file.import_lines))
    return units
