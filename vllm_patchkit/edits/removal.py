"""The removal: an edit that takes away the files that match its globs."""

from __future__ import annotations

from vllm_patchkit.model.patches import Removal
from vllm_patchkit.runtime import globs
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree


def find_files(
    edit: Removal, tree: Tree, baseline: Tree, record: Record
) -> tuple[list[str], list[str]]:
    """All files that the removal is about, and those of them that are still in `tree`.

    A file that an earlier patch or a person took away is known from `baseline` or `record`. A glob
    that never matched is a conflict: a renamed kernel would go on hiding the patched source.
    """
    known: list[str] = []
    present: list[str] = []
    problems = []
    for pattern in edit.patterns:
        here = globs.files_matching(tree, pattern)
        paths = here or globs.files_matching(baseline, pattern) or _installed(record, pattern)
        if not paths:
            remedy = "correct the glob, or leave the patch out where the image has no such file"
            problems.append(Problem("matches no file", remedy, file=pattern))
        known += paths
        present += here
    if problems:
        raise ConflictError(*problems)
    return list(dict.fromkeys(known)), present


def _installed(record: Record, pattern: str) -> list[str]:
    """The files in RECORD that the pattern matches."""
    listed = record.listed(globs.fixed_folder(pattern))
    return [path for path in listed if globs.covers(pattern, path)]
