"""Merges changes that git refuses because they touch, if they are to different statements or items.

Each side's change becomes a list of edits to whole units. Two edits of one unit are merged only
inside its brackets, where the same rules hold for the items.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from vllm_patchkit.edits.diff.comparing import get_opcodes
from vllm_patchkit.edits.merge.units import Group, NoMergeError, Unit, split, statement

_MOST_PAIRS = 10_000  # Pairing old and new units takes quadratic time.
# An import of names without brackets. It gets some for the merge, so that its names are items.
_BARE_IMPORT = re.compile(r"(from \S+ import )([\w, ]+?)(\r?\n)")


class _Edit(NamedTuple):
    """The old units from `start` to `stop` become `units`."""

    start: int
    stop: int
    units: list[Unit]
    is_update: bool = False  # one unit is changed, and is still the same statement or item

    @property
    def key(self) -> tuple[object, ...]:
        return self.start, self.stop, _keys(self.units)


def merge_statements(base: list[str], patched: list[str], new: list[str]) -> str | None:
    """The merged text of three lists of statements, or None for a conflict."""
    try:
        old, ours, theirs = ([statement(text) for text in side] for side in (base, patched, new))
        if _keys(old) == _keys(ours):
            return None  # the patch changes the layout alone, which this merge would lose
        if _codes(ours) == _codes(theirs) != _codes(old):
            return "".join(new)
        merged = _merge(old, ours, theirs, of_items=False, imports=False)
    except (NoMergeError, RecursionError):
        return None
    return "".join(unit.lead + unit.text for unit in merged)


def _keys(units: list[Unit]) -> list[tuple[object, ...]]:
    return [unit.key for unit in units]


def _codes(units: list[Unit]) -> list[tuple[object, ...]]:
    """What two lists of units share if they differ only in layout and comments."""
    return [(unit.indent, unit.code) for unit in units if unit.code]


def _merge(
    old: list[Unit], ours: list[Unit], theirs: list[Unit], *, of_items: bool, imports: bool
) -> list[Unit]:
    """Upstream's units with the patch's edits. `imports` says that the items are imported names."""
    our_edits = list(_edits(old, ours, of_items))
    their_edits = list(_edits(old, theirs, of_items))
    their_keys = [edit.key for edit in their_edits]
    shared = [edit.key for edit in our_edits if edit.key in their_keys]
    edits = {(edit.start, edit.stop): edit for edit in their_edits}
    for edit in our_edits:
        if edit.key in shared:
            continue
        place = edit.start, edit.stop
        for other in their_edits:
            if (other.start, other.stop) != place:
                _check_apart(old, edit, other, any_order=imports or other.key in shared)
        if place in edits:
            edit = edit._replace(units=_merge_edits(old, edit, edits[place], imports))
        edits[place] = edit
    # A unit that neither side edits is taken as upstream has it, with upstream's layout.
    kept = list(old)
    for opcode in get_opcodes(_keys(old), _keys(theirs)):
        if opcode.kind == "equal":
            kept[opcode.old_start : opcode.old_stop] = theirs[opcode.new_start : opcode.new_stop]
    for (start, stop), edit in sorted(edits.items(), reverse=True):
        kept[start:stop] = edit.units
    return kept


def _edits(old: list[Unit], new: list[Unit], of_items: bool) -> Iterator[_Edit]:
    """One side's change, in the smallest edits that are certain."""
    for kind, start, stop, new_start, new_stop in get_opcodes(_keys(old), _keys(new)):
        if kind == "equal":
            continue
        pairs = _pairs(old[start:stop], new[new_start:new_stop])
        if of_items and stop - start == new_stop - new_start == 1:
            pairs = [(0, 0)]
        ends = [(start + first, new_start + second) for first, second in pairs]
        for index, new_index in [*ends, (stop, new_stop)]:
            if new_start < new_index:
                yield _Edit(start, index, new[new_start:new_index])
            else:
                yield from (_Edit(each, each + 1, []) for each in range(start, index))
            if index < stop:
                yield _Edit(index, index + 1, [new[new_index]], is_update=True)
            start, new_start = index + 1, new_index + 1


def _pairs(old: list[Unit], new: list[Unit]) -> list[tuple[int, int]]:
    """The old and new units that share a label with each other alone, if they are in order."""
    if len(old) * len(new) > _MOST_PAIRS:
        return []
    before, after = ([(unit.indent, unit.label) for unit in side] for side in (old, new))
    pairs = [
        (index, after.index(label))
        for index, label in enumerate(before)
        if before.count(label) == after.count(label) == 1
    ]
    if pairs != sorted(pairs, key=lambda pair: pair[1]):
        return []
    return pairs


def _check_apart(old: list[Unit], ours: _Edit, theirs: _Edit, any_order: bool) -> None:
    """Refuses edits of different ranges that overlap, or leave the order of their units open."""
    if ours.start < theirs.stop and theirs.start < ours.stop:
        raise NoMergeError
    units = [unit for edit in (ours, theirs) for unit in edit.units + old[edit.start : edit.stop]]
    if any_order or _are_imports(units):
        return
    # An insertion beside units that are gone has lost what it was meant to follow or precede.
    for edit, other in ((ours, theirs), (theirs, ours)):
        is_insertion = edit.start == edit.stop
        if is_insertion and edit.start in (other.start, other.stop) and not other.is_update:
            raise NoMergeError
    if _may_be_same_fix(old, ours, theirs):
        raise NoMergeError


def _may_be_same_fix(old: list[Unit], ours: _Edit, theirs: _Edit) -> bool:
    """Whether two edits may be fixes of the same bug: they set one name, or add the same code."""
    for first, second in product(ours.units, theirs.units):
        if _target(first) and _target(first) == _target(second):
            return True
    our_tokens, their_tokens = _added_tokens(old, ours), _added_tokens(old, theirs)
    if not our_tokens or not their_tokens:
        return False
    return our_tokens <= their_tokens or their_tokens <= our_tokens


def _target(unit: Unit) -> tuple[str, ...]:
    """What a statement assigns to, or the keyword of an argument."""
    label = unit.label
    rest = unit.code[len(label) :]
    if rest and rest[0].endswith("="):
        return label
    return ()


def _added_tokens(old: list[Unit], edit: _Edit) -> set[str]:
    """The tokens that an edit adds, except punctuation."""
    counts = Counter(token for unit in edit.units for token in unit.code)
    counts -= Counter(token for unit in old[edit.start : edit.stop] for token in unit.code)
    return set(counts) - set("()[]{},.:=")


def _are_imports(units: list[Unit]) -> bool:
    """Whether the units have code, and all of it is imports at one depth."""
    with_code = [unit for unit in units if unit.code]
    one_depth = len({unit.indent for unit in with_code}) == 1
    return one_depth and all(unit.code[0] in ("import", "from") for unit in with_code)


def _merge_edits(old: list[Unit], ours: _Edit, theirs: _Edit, imports: bool) -> list[Unit]:
    """The units for two different edits of one range."""
    if ours.start == ours.stop:
        return _merge_insertions(ours.units, theirs.units, imports)
    if _codes(ours.units) == _codes(theirs.units) != _codes(old[ours.start : ours.stop]):
        return theirs.units
    if ours.is_update and theirs.is_update:
        return [_merge_unit(old[ours.start], ours.units[0], theirs.units[0])]
    raise NoMergeError


def _merge_insertions(ours: list[Unit], theirs: list[Unit], imports: bool) -> list[Unit]:
    """The units for two insertions at one place: the one that holds the other, or all imports."""
    our_blocks, their_blocks = _blocks(ours), _blocks(theirs)
    if our_blocks and _is_within(our_blocks, their_blocks):
        return theirs
    if their_blocks and _is_within(their_blocks, our_blocks):
        return ours
    if imports or _are_imports(ours + theirs):
        return theirs + [unit for unit in ours if unit.key not in _keys(theirs)]
    raise NoMergeError


def _blocks(units: list[Unit]) -> list[list[tuple[object, ...]]]:
    """The code of the units, with each header, its decorators and its body in one list."""
    blocks: list[list[Unit]] = []
    for unit in units:
        if not unit.code:
            continue
        is_clause = unit.code[0] in ("elif", "else", "except", "finally")
        if blocks and (
            is_clause or unit.indent > blocks[-1][0].indent or _ends_in_decorator(blocks[-1])
        ):
            blocks[-1].append(unit)
        else:
            blocks.append([unit])
    return [_codes(block) for block in blocks]


def _ends_in_decorator(block: list[Unit]) -> bool:
    return block[-1].code[0] == "@"


def _is_within(part: list[list[tuple[object, ...]]], whole: list[list[tuple[object, ...]]]) -> bool:
    """Whether the blocks of `part` stand together in `whole`."""
    return any(whole[start : start + len(part)] == part for start in range(len(whole)))


# Inside brackets


def _merge_unit(old: Unit, ours: Unit, theirs: Unit) -> Unit:
    """A statement or item that both sides changed, each inside its brackets alone."""
    if _outer_comments(old) != _outer_comments(ours):
        raise NoMergeError
    texts = [unit.text for unit in (old, ours, theirs)]
    imports = old.code[:1] == ("from",)
    if imports:
        texts = [_BARE_IMPORT.sub(r"\1(\2)\3", text) for text in texts]
    old_text, our_text, text = texts
    old_outside, old_groups = split(old_text)
    our_outside, our_groups = split(our_text)
    their_outside, their_groups = split(text)
    if old_outside != our_outside or _without_comments(old_outside) != _without_comments(
        their_outside
    ):
        raise NoMergeError
    groups = list(zip(old_groups, our_groups, their_groups, strict=True))
    # From the last to the first, so that the earlier groups keep their places in the text.
    for old_group, our_group, their_group in reversed(groups):
        if (inner := _merge_group(old_group, our_group, their_group, imports)) is not None:
            text = text[: their_group.start] + inner + text[their_group.stop :]
    if imports and _BARE_IMPORT.fullmatch(theirs.text):
        text = text.replace("(", "").replace(")", "")
    return theirs._replace(text=text, code=statement(text).code)


def _merge_group(old: Group, ours: Group, theirs: Group, imports: bool) -> str | None:
    """The merged text between a pair of brackets. None if the patch leaves its items alone."""
    if old.tail.split() != ours.tail.split():
        raise NoMergeError
    if old.is_tuple and not (_is_one_value(old) == _is_one_value(ours) == _is_one_value(theirs)):
        raise NoMergeError
    if _keys(old.items) == _keys(ours.items):
        return None
    items = _merge(old.items, ours.items, theirs.items, of_items=True, imports=imports)
    return _lay_out(items, theirs)


def _without_comments(tokens: list[str]) -> list[str]:
    return [token for token in tokens if not token.startswith("#")]


def _outer_comments(unit: Unit) -> list[str]:
    """The words of the comments before and after an item."""
    return (unit.lead + unit.note).split()


def _is_one_value(group: Group) -> bool:
    return len(group.items) == 1 and not group.has_last_comma


def _lay_out(items: list[Unit], group: Group) -> str:
    """The text between the brackets, spaced as upstream's group is."""
    if group.is_tuple and (len(items) == 1) != (len(group.items) == 1):
        raise NoMergeError
    leads = [item.lead for item in group.items if not item.lead.strip()]
    first = leads[0] if leads else ""
    between = " "
    if len(leads) > 1 or ("\n" in first and group.has_last_comma):
        between = leads[-1]
    text = ""
    for index, item in enumerate(items):
        lead = item.lead
        if not lead.strip():
            if index == 0:
                lead = first
            elif item not in group.items[1:]:
                lead = between
        comma = "," if index + 1 < len(items) or group.has_last_comma else ""
        text += lead + item.text + comma + item.note
    text += group.tail
    # A comment must not swallow the code after it.
    _, groups = split(f"f({text})")
    if len(groups) != 1 or [item.code for item in groups[0].items] != [i.code for i in items]:
        raise NoMergeError
    return text
