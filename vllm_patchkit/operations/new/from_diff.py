"""--from-diff"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from vllm_patchkit.edits import diff
from vllm_patchkit.model.patches import Diff
from vllm_patchkit.operations.new.change import Change, listed
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.file_io import read_bytes
from vllm_patchkit.runtime.trees import Tree


def read_diff(source: str, exclude: Sequence[str]) -> Diff:
    """`source` is a file, or "-" for stdin."""
    if source == "-":
        return Diff("stdin", sys.stdin.buffer.read(diff.LARGEST_DIFF + 1), tuple(exclude))
    try:
        return Diff(Path(source).name, read_bytes(Path(source), diff.LARGEST_DIFF), tuple(exclude))
    except ValueError as error:
        problem = Problem(str(error), "name a diff, or - for a pipe", file=source)
        raise UsageError(problem) from None


def from_diff(edit: Diff, baseline: Tree) -> Change:
    try:
        result = diff.apply(edit, baseline)
    except ConflictError as error:
        problems = (p.changed(remedy=_as_flag(p.remedy)) for p in error.problems)
        raise ConflictError(*problems) from None
    if not result.changes:
        remedy = "give --target a vLLM without it; if you put it in by hand, use --from-edits"
        raise ConflictError(
            Problem("this change is already in the target", remedy, file=edit.source)
        )
    change = Change(baseline, result.changes, f"The changes of {edit.source}", diff=edit)
    if result.left_out:
        change.notes.append(
            f"not installed or excluded, so left out: {listed(list(result.left_out))}"
        )
    if there := [path for path in result.paths if path not in result.changes]:
        change.notes.append(f"the target has its part of the diff already in {listed(there)}")
    return change


def _as_flag(remedy: str) -> str:
    """There is no patch.toml yet, so its key is an option here."""
    before, key, glob = remedy.partition('exclude = ["')
    return f"{before}--exclude '{glob[:-2]}'" if key else remedy.replace("`exclude`", "--exclude")
