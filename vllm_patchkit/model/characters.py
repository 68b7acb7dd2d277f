"""Names what a chat, a web page or an editor has left in a line that does not parse."""

from __future__ import annotations

import unicodedata

_CURLY_QUOTES = "\u2018\u2019\u201c\u201d"


def stray_character(line: str) -> tuple[str, str] | None:
    """What the line has that is hard to see, and the remedy. It quotes nothing else of the line."""
    if line.lstrip().startswith(("```", "~~~")):
        return "is a Markdown fence", "delete the fences around the text"
    for column, character in enumerate(line.removesuffix("\r"), 1):
        if character == "\r":
            return f"has a CR without an LF in column {column}", "save the file with LF line ends"
        if character in _CURLY_QUOTES or not (character.isprintable() or character == "\t"):
            name = unicodedata.name(character, "control character").lower()
            remedy = "type a plain space or quote in its place, or delete it"
            return f"has U+{ord(character):04X} ({name}) in column {column}", remedy
    return None
