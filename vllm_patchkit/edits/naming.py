"""The files that an edit names, known without a target."""

from __future__ import annotations

from vllm_patchkit.model.patches import Diff, Edit, Removal


def named_files(edit: Edit) -> tuple[str, ...]:
    """A removal names none: what its globs match depends on the target."""
    if isinstance(edit, Diff):
        from vllm_patchkit.edits import diff

        return diff.named_files(edit)
    return () if isinstance(edit, Removal) else (edit.file,)
