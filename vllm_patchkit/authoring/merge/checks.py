"""Looks for merges that are clean line by line and still wrong."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from vllm_patchkit.authoring.merge.text_file import CodeRange, TextFile, is_significant
from vllm_patchkit.authoring.merge.values import MergeStep
from vllm_patchkit.edits.diff.comparing import HunkRange
from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.abridging import error_after_change
from vllm_patchkit.edits.python.duplicates import Duplicate, Key, new_duplicates
from vllm_patchkit.edits.repeats import new_duplicates_in

# Lines that say nothing of where code went: many places gain the same import or comment.
_SAYS_NOTHING = re.compile(r"import |from \S+ import |# |//")


def traceable(lines: Iterable[str]) -> Counter[str]:
    """Those of the lines by which code can be traced, stripped."""
    stripped = (line.strip() for line in lines)
    return Counter(
        line for line in stripped if is_significant(line) and not _SAYS_NOTHING.match(line)
    )


def repeated_on_purpose(base: TextFile, patched: TextFile) -> set[object]:
    """The labels of what the patch makes twice on the old build too."""
    return {label for _, label in _made_twice(base, patched)}


def _made_twice(before: TextFile, after: TextFile) -> dict[Key, Duplicate]:
    """What a change makes twice. Its own part of the file mostly shows that there is nothing."""
    found = new_duplicates_in(after.path, before.data, after.data)
    return found if found and before.python and after.python else {}


def fault(merged: TextFile, new: TextFile, allowed: set[object], must_compile: bool) -> str:
    """Why a merged file cannot be right, or "". `allowed` is what the patch itself repeats."""
    if not merged.is_python:
        return ""
    error = error_after_change(new.data, merged.data)
    if error and must_compile:
        return f"the merged file does not compile: {getattr(error, 'msg', error)}"
    for (_, label), duplicate in _made_twice(new, merged).items():
        if label not in allowed and merged.python:
            return f"in the merged file, {duplicate.describe(merged.python)}"
    return ""


def keeping_moves_whole(steps: Sequence[MergeStep]) -> list[MergeStep]:
    """The steps, with a conflict for each that would make one half of a move of the patch's.

    If upstream has taken the lines from their old place, it has deleted them or put them somewhere
    else. The other half would then bring them back, or make them twice.
    """
    wanted: Counter[str] = Counter()
    made: Counter[str] = Counter()
    for step in steps:
        wanted.update(_growth(step.base.lines, step.patched))
        if step.outcome == "conflict":
            made.update(_growth(step.base.lines, step.patched))
        else:
            made.update(_growth(step.new.lines, step.result))
    checked = []
    for step in steps:
        for line, count in _growth(step.new.lines, step.result).items():
            too_many = count > 0 and made[line] > max(wanted[line], 0)
            too_few = count < 0 and made[line] < min(wanted[line], 0)
            if step.outcome != "conflict" and (too_many or too_few):
                step = step.refused(f"the patch moves `{line}`, and upstream has changed its place")
        checked.append(step)
    return checked


def without_adding_again(
    base: TextFile, patched: TextFile, new: TextFile, steps: Sequence[MergeStep]
) -> list[MergeStep]:
    """One file's steps, with a conflict for each that inserts what upstream has added elsewhere.

    That is about statements. The same argument in another call is not the same thing.
    """
    gained = _growth(base.lines, new.lines)
    for step in steps:
        gained.subtract(_growth(step.base.lines, step.new.lines))
    checked = []
    for step in steps:
        growth = _growth(step.new.lines, step.result)
        added = [line for line, count in growth.items() if count > 0]
        is_insertion = step.outcome != "conflict" and bool(added) and not -growth
        if is_insertion and all(gained[line] > 0 for line in added):
            lines = [n for hunk in step.hunks for n in range(hunk.new_start, hunk.new_stop)]
            if not patched.python or not patched.statement_lines.isdisjoint(lines):
                step = step.refused("upstream has added the same lines in another place")
        checked.append(step)
    return checked


def without_overridden(
    patched: TextFile, new: TextFile, steps: Sequence[MergeStep]
) -> list[MergeStep]:
    """One file's steps, with a conflict for each that upstream has, but has also overridden."""
    checked = list(steps)
    source = new.python
    if not any(step.outcome == "upstream" for step in steps) or not patched.python or not source:
        return checked
    for duplicate in new_duplicates(patched.python, source).values():
        lines = {new.stripped[line - 1] for line in duplicate.lines if duplicate.overrides}
        for index, step in enumerate(steps):
            added = set(map(str.strip, step.patched)) - set(map(str.strip, step.base.lines))
            if step.outcome == "upstream" and lines & added:
                checked[index] = step.refused(f"upstream has it, but {duplicate.describe(source)}")
    return checked


def _growth(before: list[str], after: list[str]) -> Counter[str]:
    """How much more often each traceable line stands afterwards. It may be negative."""
    growth = traceable(after)
    growth.subtract(traceable(before))
    return growth


def is_defined_upstream(patched: TextFile, hunk: HunkRange, old: CodeRange, new: CodeRange) -> bool:
    """Whether the hunk only adds imports and definitions, which upstream added somewhere else."""
    # In a function, an import counts only from its own line on.
    if hunk.start != hunk.stop or isinstance(old.node, nodes.Function) or patched.python is None:
        return False
    source = patched.python
    own = set(range(hunk.new_start, hunk.new_stop))
    added = [node for node in _body(patched.definitions.get(old.name)) if node.lineno - 1 in own]
    if not added or not all(
        isinstance(node, ast.Import | ast.ImportFrom | nodes.Definition) for node in added
    ):
        return False
    covered = {
        line
        for node in added
        for line in range(source.first_line(node) - 1, source.last_line(node))
    }
    if covered - own or any(patched.stripped[line][:1] not in ("", "#") for line in own - covered):
        return False
    return _bindings(added) <= _bindings(_body(new)) - _bindings(_body(old))


def _body(region: CodeRange | None) -> list[ast.stmt]:
    return region.node.body if region and region.node else []


def _bindings(body: Iterable[ast.stmt]) -> set[str]:
    """Each imported name and each definition of a block, in a form that can be compared."""
    found = set()
    for node in body:
        if isinstance(node, ast.Import):
            found |= {ast.dump(alias) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {f"{node.level} {node.module} {ast.dump(alias)}" for alias in node.names}
        elif isinstance(node, nodes.Definition):
            found.add(ast.dump(node))
    return found


def lost_variable(
    patched: TextFile, hunk: HunkRange, old: CodeRange, file: TextFile, new: CodeRange
) -> str | None:
    """A variable of the old function that the hunk's new lines read, and the new function lacks."""
    if not isinstance(old.node, nodes.Function) or patched.python is None:
        return None
    missing = _variables(old.node)
    for length in range(1, len(new.name) + 1):
        outer = file.definitions[new.name[:length]].node
        if isinstance(outer, nodes.Function):
            missing -= _variables(outer)
    if not missing:
        return None
    names = [
        node
        for node in ast.walk(patched.python.tree)
        if isinstance(node, ast.Name) and hunk.new_start < node.lineno <= hunk.new_stop
    ]
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    return min(missing & read, default=None)


def _variables(function: ast.AST) -> set[str]:
    """The parameters of a function, and the names that it assigns to."""
    found = set()
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            found.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
    return found
