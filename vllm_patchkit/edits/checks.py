"""Checks that a patch, as a whole, defines nothing twice and adds no code that cannot run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

from vllm_patchkit.edits import repeats
from vllm_patchkit.edits.python.dead_code import dead_code_problems
from vllm_patchkit.edits.repeats import MadeEdit
from vllm_patchkit.edits.text_edit import TextEdit
from vllm_patchkit.model.edit import Edit, Effect
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Layered, Tree

# An import has a way to be undone for each of its names, and each way has a few layouts.
_MOST_WAYS_TO_UNDO = 16


def result_problems(effects: Iterable[tuple[Edit, Effect]], before: Tree) -> list[Problem]:
    """The problems of the patch whose edits have these effects on the tree `before`."""
    changes: dict[str, File | None] = {}
    tree = Layered(before, changes)
    made: dict[str, list[MadeEdit]] = {}
    for edit, effect in effects:
        if isinstance(edit, TextEdit):
            for path in effect.paths:
                old = tree.read(path)
                if old and (new := effect.changes.get(path, old)):
                    made.setdefault(path, []).append(MadeEdit(edit, old.data, new.data))
        changes.update(effect.changes)
    return [problem for path in made for problem in file_problems(path, made[path])]


def file_problems(path: str, made: Sequence[MadeEdit]) -> list[Problem]:
    """The problems in one file, from the patch's edits of it in their order."""
    before, after = made[0].before, made[-1].after
    is_alone = len(made) == 1
    if not any(each.edit.needs_checks(path, each.before, is_alone=is_alone) for each in made):
        return []
    problems = []
    if before != after:
        problems += repeats.duplicate_problems(path, made)
        problems += dead_code_problems(path, before, after)
    return problems or _problems_of_earlier_results(path, made)


def _problems_of_earlier_results(path: str, made: Sequence[MadeEdit]) -> list[Problem]:
    """The problems of edits whose results the file had already, wholly or in part.

    Such an edit shows no change to check. So it is undone, and checked as if it were just made.
    """
    data = made[-1].after
    edits = [each.edit for each in made]
    for edit, before, after in made:
        if before != after and not edit.has_parts:
            continue
        if edit.is_sure_to_count(data, edits):  # much quicker than undoing it with libcst
            continue
        for earlier in islice(edit.earlier_versions(path, data, edits), _MOST_WAYS_TO_UNDO):
            problems = repeats.override_problems(path, MadeEdit(edit, earlier, data))
            if not problems:
                problems = dead_code_problems(path, earlier, data)
            if problems:
                return problems
    return []
