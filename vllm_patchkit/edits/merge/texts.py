"""Merges one text file: by git, unless the places of its hunks show git's result to be wrong."""

from __future__ import annotations

import ast

from vllm_patchkit.edits.merge.git import merge_text
from vllm_patchkit.edits.merge.homes import Home
from vllm_patchkit.edits.merge.placing import Placer
from vllm_patchkit.edits.merge.source import Hunk, Source, encode, hunks_between
from vllm_patchkit.edits.merge.values import Lines, Step
from vllm_patchkit.edits.merge.writing import write


def text_steps(placer: Placer) -> list[Step]:
    """The steps that carry one file's hunks into the new build."""
    steps = placer.steps()
    new = placer.new
    if new is None or any(step.new_file != new.path for step in steps):
        return steps
    data = merge_text(*(encode(side.lines) for side in (placer.base, placer.patched, new)))
    if data is None or any(step.overrules_git for step in steps):
        return steps
    by_git = Source(new.path, data)
    changes = hunks_between(new.lines, by_git.lines)
    if not all(_is_well_placed(change, new, placer) for change in changes):
        return steps
    if all(step.outcome != "conflict" for step in steps):
        by_steps = Source(new.path, write(new, steps))
        if by_steps.data == data:
            return steps
        if not _is_same_code(by_steps, by_git):
            detail = "the lines repeat, so that the change fits in more than one way"
            return [step.refused(detail) for step in steps]
    if not changes:
        return steps
    return _steps_of_git(placer, new, by_git, changes)


def _is_same_code(first: Source, second: Source) -> bool:
    """Whether both are Python, and differ only in layout and comments."""
    if first.tree is None or second.tree is None:
        return False
    return ast.dump(first.tree) == ast.dump(second.tree)


def _is_well_placed(change: Hunk, new: Source, placer: Placer) -> bool:
    """Whether git made the change in a definition that the patch is about, or in a new one."""
    for hunk in placer.hunks:
        home = placer.homes.of(placer.scope_of(hunk))
        if isinstance(home, Home) and home.new.holds(change.start, change.stop):
            return True
    name = new.owner_of(change.start, change.stop).name
    return bool(name) and not placer.base.defines(name)


def _steps_of_git(placer: Placer, new: Source, by_git: Source, changes: list[Hunk]) -> list[Step]:
    """Git's answer as steps. Git does not say which hunk went where, so each stands for all."""
    detail = "upstream changed lines near it"
    if new.path != placer.base.path:
        detail = f"upstream moved it to {new.path}"
    steps = []
    hunks = tuple(placer.hunks)
    for change in changes:
        old = Lines(change.start, new.lines[change.start : change.stop])
        result = by_git.lines[change.new_start : change.new_stop]
        steps.append(
            Step(placer.base.path, hunks, "merged", detail, new.path, old, result, old, result)
        )
    return steps
