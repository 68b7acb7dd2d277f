"""Merges changes that git refuses because they touch, if they are to different statements or items.

Each side's change becomes a list of edits to whole units. Two edits of one unit are a conflict.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from vllm_patchkit.authoring.merge.units import Unit
from vllm_patchkit.edits.diff.comparing import changed_ranges
from vllm_patchkit.edits.python.tokens import CLOSERS

_MOST_PAIRS = 10_000  # Pairing old and new units takes quadratic time.
_CONTINUATIONS = ("elif", "else", "except", "finally", *CLOSERS)


class _UnitChange(NamedTuple):
    """The old units from `start` to `stop` become `units`."""

    start: int
    stop: int
    units: list[Unit]
    is_update: bool = False  # one unit is changed, and is still the same statement or item


def merge_units(old: list[Unit], ours: list[Unit], theirs: list[Unit]) -> list[str] | None:
    """The lines that have the edits of both sides, or None for a conflict."""
    our_edits, their_edits = list(_edits(old, ours)), list(_edits(old, theirs))
    edits = {(edit.start, edit.stop): edit.units for edit in their_edits}
    for edit in our_edits:
        if edit in their_edits:
            continue
        place = edit.start, edit.stop
        for other in their_edits:
            is_elsewhere = (other.start, other.stop) != place
            if is_elsewhere and not _are_apart(old, edit, other, is_shared=other in our_edits):
                return None
        if place not in edits:
            edits[place] = edit.units
        elif edit.start == edit.stop and (both := _merge_insertions(edit.units, edits[place])):
            edits[place] = both
        else:
            return None
    merged = list(old)
    for (start, stop), units in sorted(edits.items(), reverse=True):
        merged[start:stop] = units
    return [line for unit in merged for line in unit.lines]


def _edits(old: list[Unit], new: list[Unit]) -> Iterator[_UnitChange]:
    """One side's change, in the smallest edits that are certain."""
    for start, stop, new_start, new_stop in changed_ranges(old, new):
        pairs = _pairs(old[start:stop], new[new_start:new_stop])
        ends = [(start + first, new_start + second) for first, second in pairs]
        for index, new_index in [*ends, (stop, new_stop)]:
            if start < index or new_start < new_index:
                yield _UnitChange(start, index, new[new_start:new_index])
            if index < stop:
                yield _UnitChange(index, index + 1, [new[new_index]], is_update=True)
            start, new_start = index + 1, new_index + 1


def _pairs(old: list[Unit], new: list[Unit]) -> list[tuple[int, int]]:
    """The old and new units that share a label with each other alone, if they are in order."""
    if len(old) * len(new) > _MOST_PAIRS:
        return []
    before, after = ([(u.indent, u.label, u.opens) for u in side] for side in (old, new))
    pairs = [
        (index, after.index(label))
        for index, label in enumerate(before)
        if before.count(label) == after.count(label) == 1
    ]
    if pairs != sorted(pairs, key=lambda pair: pair[1]):
        return []
    return pairs


def _are_apart(old: list[Unit], ours: _UnitChange, theirs: _UnitChange, is_shared: bool) -> bool:
    """Whether two edits can both be made. With `is_shared`, the patch has made `theirs` too."""
    if ours.start < theirs.stop and theirs.start < ours.stop:
        return False
    if is_shared:
        return True
    if _is_entangled(old, *sorted((ours, theirs), key=lambda edit: (edit.start, edit.stop))):
        return False
    old_units = old[ours.start : ours.stop] + old[theirs.start : theirs.stop]
    if _are_imports(ours.units + theirs.units + old_units):
        return True
    for edit, other in ((ours, theirs), (theirs, ours)):
        # An insertion beside units that are gone has lost what it was meant to follow or precede.
        is_insertion = edit.start == edit.stop
        if is_insertion and edit.start in (other.start, other.stop) and not other.is_update:
            return False
    return not _may_be_same_fix(old, ours, theirs)


def _is_entangled(old: list[Unit], first: _UnitChange, second: _UnitChange) -> bool:
    """Whether the second edit may lie within a block or a call that the first one changes."""
    first_old, first_new, second_old, second_new = (
        [unit for unit in units if unit.code]
        for edit in (first, second)
        for units in (old[edit.start : edit.stop], edit.units)
    )
    if not first.is_update and any(unit.opens for unit in first_old[-1:] + first_new[-1:]):
        return True
    if second.is_update or not second_new:
        return False
    goes_deeper = bool(second_old) and second_new[0].indent > second_old[0].indent
    return goes_deeper or second_new[0].code[0] in _CONTINUATIONS


def _may_be_same_fix(old: list[Unit], ours: _UnitChange, theirs: _UnitChange) -> bool:
    """Whether two edits may be fixes of the same bug: they set one name, or add the same code."""
    our_targets = {unit.target for unit in ours.units if unit.target}
    if any(unit.target in our_targets for unit in theirs.units):
        return True
    our_tokens, their_tokens = _added_tokens(old, ours), _added_tokens(old, theirs)
    if not our_tokens or not their_tokens:
        return False
    return our_tokens <= their_tokens or their_tokens <= our_tokens


def _added_tokens(old: list[Unit], edit: _UnitChange) -> set[str]:
    """The tokens that an edit adds, except punctuation."""
    counts = Counter(token for unit in edit.units for token in unit.code)
    counts -= Counter(token for unit in old[edit.start : edit.stop] for token in unit.code)
    return set(counts) - set("()[]{},.:=")


def _are_imports(units: list[Unit]) -> bool:
    """Whether the units have code, and all of it is in imports."""
    with_code = [unit for unit in units if unit.code]
    return bool(with_code) and all(unit.is_import for unit in with_code)


def _merge_insertions(ours: list[Unit], theirs: list[Unit]) -> list[Unit] | None:
    """The units for two insertions at one place: the one that holds the other, or all imports."""
    if _is_within(_blocks(ours), _blocks(theirs)):
        return theirs
    if _is_within(_blocks(theirs), _blocks(ours)):
        return ours
    if _are_imports(ours + theirs) and ours[0].indent == theirs[0].indent:
        return theirs + ours
    return None


def _blocks(units: list[Unit]) -> list[list[tuple[str, ...]]]:
    """The code of the units, with each header, its decorators and its body in one list."""
    blocks: list[list[Unit]] = []
    for unit in units:
        if blocks and unit.code and _continues(blocks[-1], unit):
            blocks[-1].append(unit)
        elif unit.code:
            blocks.append([unit])
    return [[(unit.indent, *unit.code) for unit in block] for block in blocks]


def _continues(block: list[Unit], unit: Unit) -> bool:
    """Whether a unit belongs to the block that the units before it have begun."""
    if unit.code[0] in _CONTINUATIONS:
        return True
    has_header = any(each.code[0] in ("def", "async", "class") for each in block)
    return unit.indent > block[0].indent or (block[0].code[0] == "@" and not has_header)


def _is_within(part: list[list[tuple[str, ...]]], whole: list[list[tuple[str, ...]]]) -> bool:
    """Whether `part` has blocks, and they stand together in `whole`."""
    starts = range(len(whole)) if part else range(0)
    return any(whole[start : start + len(part)] == part for start in starts)
