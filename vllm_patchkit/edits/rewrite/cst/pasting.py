"""Pastes the entries that a run has captured into a new list, with their line ends and comments.

Each function adds to the end of a `layout` that is being built. `hole` is the run's entry in the
patch's code, and `is_last` says that nothing follows it there. `indent` is that of its line.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import libcst as cst

from vllm_patchkit.edits.rewrite.cst import brackets, trees
from vllm_patchkit.edits.rewrite.cst.brackets import Entry, Layout
from vllm_patchkit.edits.rewrite.cst.converting import as_entry_of
from vllm_patchkit.edits.rewrite.cst.reading import Run
from vllm_patchkit.edits.rewrite.cst.trees import NO_SPACE


def drop(layout: Layout, hole: Entry, *, is_last: bool) -> None:
    """Leaves out the hole of an empty run, with its comma, or with its line if it has its own."""
    end = len(layout.entries)
    before = layout.space_before(end)
    has_own_line = brackets.breaks_line(before) and (is_last or brackets.breaks_line(hole.space))
    if has_own_line and (hole.comma or brackets.has_comment(before)):
        layout.set_space_before(end, brackets.joined(before, hole.space))
    elif brackets.has_comment(hole.space):
        layout.set_space_before(end, hole.space)
    elif is_last:
        layout.set_space_before(end, NO_SPACE if hole.comma else hole.space)
        if end and not hole.comma:
            layout.entries[-1] = replace(layout.entries[-1], comma=None)


def _moved(entry: Entry, old: str, new: str, container: Any) -> Entry:
    """The entry as one of `container`, with the indent `new` in place of `old`."""
    node = as_entry_of(container, trees.shifted(entry.node, old, new))
    return Entry(node, entry.comma, trees.shifted(entry.space, old, new))


def paste_imported_names(
    layout: Layout, hole: Entry, run: Run, indent: str, container: Any
) -> None:
    """Adds names from an import, with the line ends and comments between them."""
    captured = run.layout.entries[run.start : run.stop]
    *others, last = (_moved(entry, run.first_indent, indent, container) for entry in captured)
    layout.entries += [*others, hole.holding(last.node)]


def paste_run(
    layout: Layout, hole: Entry, run: Run, indent: str, container: Any, *, is_last: bool
) -> None:
    """Adds entries to the layout with the line ends and comments that they had."""
    end = len(layout.entries)
    old = run.first_indent if layout.starts_line(end) else run.opening_indent
    if run.start == 0:  # what followed the old opening bracket comes along
        lead = trees.shifted(run.layout.lead, old, indent)
        if not layout.starts_line(end) or brackets.has_comment(lead):
            before = layout.space_before(end)
            layout.set_space_before(end, brackets.joined(before, lead))
    elif brackets.has_comment(run.above):
        above = trees.shifted(run.above, old, indent)
        layout.set_space_before(end, brackets.joined(layout.space_before(end), above))

    entries = [_moved(entry, old, indent, container) for entry in run.layout.entries]
    *others, last = entries[run.start : run.stop]
    ends_the_list = is_last and not hole.comma and hole.space.empty
    if ends_the_list:
        last = _ending_the_list(last, entries[-1])
    elif brackets.has_comment(last.space):
        last = last.followed_by(brackets.joined(last.space, hole.space))
    else:
        last = hole.holding(last.node)
    layout.entries += [*others, last]


def _ending_the_list(entry: Entry, old_last: Entry) -> Entry:
    """The entry with the comma and whitespace that ended its old list. No comment changes owner."""
    if brackets.has_comment(entry.space):
        return entry
    if brackets.has_comment(old_last.space):
        return Entry(entry.node)
    return old_last.holding(entry.node)


def continue_one_to_a_line(layout: Layout) -> None:
    """Where pasted entries have a line each, gives one to each entry that follows them too."""
    entries = layout.entries
    count = len(entries)
    if count < 2 or not (layout.starts_line(0) and layout.starts_line(1)):
        return
    if layout.starts_line(count):
        return
    gap = layout.lead.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
    for index in range(1, count):
        layout.set_space_before(index, brackets.joined(layout.space_before(index), gap))
    entries[-1] = entries[-1].followed_by(gap.with_changes(last_line=NO_SPACE))
