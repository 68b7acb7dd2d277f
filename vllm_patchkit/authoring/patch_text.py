"""Changes parts of a user's patch.toml. Its other keys, comments, line ends and BOM stay."""

from __future__ import annotations

import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import tomlkit

from vllm_patchkit.catalog.toml_text import saved_like, text_of, to_toml


def with_edits(
    data: bytes, variant: int, dropped: Collection[int], edits: Sequence[Mapping[str, Any]]
) -> bytes:
    """The file with `edits` in place of those that have the `dropped` indexes, or after the last.

    They are the edits of the variant with this number, from 1, or with 0 the patch's own. tomlkit
    would drop a section with the comments that follow it, so this works on statements.
    """
    kept: list[str] = []
    place = None
    variants_seen = edits_seen = 0
    index = None  # of the edit that the statements belong to, if it is one of the variant's
    for statement in _statements(text_of(data)):
        parsed = tomllib.loads(statement)
        if statement.lstrip().startswith("["):
            index = None
            if parsed in ({"variant": [{}]}, {"variant": {}}):
                variants_seen += 1
            elif _starts_edit(parsed, variant, variants_seen):
                index = edits_seen
                edits_seen += 1
        if index is None or not parsed:
            kept.append(statement)
        elif index in dropped:
            if place is None:
                place = len(kept)
            kept.append(_comment_of(statement))
        else:
            kept.append(statement)
            if not dropped:
                place = len(kept)
    header = "[[variant.edit]]" if variant else "[[edit]]"
    added = "\n".join(to_toml(edit, header) for edit in edits)
    if added and not dropped:
        added = f"\n{added}"
    kept.insert(len(kept) if place is None else place, added)
    return saved_like(data, "".join(kept))


def with_keys(data: bytes, keys: Mapping[str, Any]) -> bytes:
    """The file with these top-level keys set. A new one goes after the last that is there."""
    if not keys:
        return data
    kept: list[str] = []
    place = 0
    new_keys = dict(keys)
    is_top_level = True
    for statement in _statements(text_of(data)):
        is_top_level = is_top_level and not statement.lstrip().startswith("[")
        names = list(tomllib.loads(statement)) if is_top_level else []
        if names and names[0] in new_keys:
            kept += [_comment_of(statement), to_toml({names[0]: new_keys.pop(names[0])})]
        else:
            kept.append(statement)
        if names:
            place = len(kept)
    kept.insert(place, to_toml(new_keys))
    return saved_like(data, "".join(kept))


def _starts_edit(header: Mapping[str, Any], variant: int, variants_seen: int) -> bool:
    """Whether a parsed header is that of an edit of this variant, or with 0 of the patch itself."""
    if variant == 0:
        return "edit" in header
    return variant == variants_seen and "edit" in header.get("variant", {})


def _statements(text: str) -> Iterator[str]:
    """Each header, comment, empty line, and key with its value, which may take many lines."""
    statement = ""
    for line in text.removesuffix("\n").split("\n"):
        statement += f"{line}\n"
        try:
            tomllib.loads(statement)
        except tomllib.TOMLDecodeError:
            continue
        yield statement
        statement = ""


def _comment_of(statement: str) -> str:
    """The comment at the end of a header or a value, as a line of its own; empty if it has none."""
    item: Any = tomlkit.parse(statement).body[0][1]
    while statement.lstrip().startswith("[") and item:  # down to the header's own, empty table
        item = item[0] if isinstance(item, list) else item.value.body[0][1]
    return f"{item.trivia.comment}\n" if item.trivia.comment else ""
