"""Finds the edits that someone has made by hand, by undoing them until the file is as shipped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vllm_patchkit.edits import rewrite
from vllm_patchkit.model.patches import Diff, Rewrite
from vllm_patchkit.runtime.files import digest

# Work is counted rather than timed, so that the same target always gets the same verdict.
_SPARE_TRIALS = 200

TextEdit = Rewrite | Diff


def made_by_hand(edits: Sequence[TextEdit], path: str, data: bytes, shipped: str) -> list[TextEdit]:
    """Those of the edits that, if undone, leave the file with the hash `shipped`; or none."""
    from vllm_patchkit.edits import diff  # late, since most plans have no diff

    rewrites = [edit for edit in edits if isinstance(edit, Rewrite)]

    def choices(
        left: int, data: bytes, undone: list[TextEdit]
    ) -> Iterator[tuple[int, bytes, list[TextEdit]]]:
        """The last of the first `left` edits undone in each way, and then left as it is."""
        edit = edits[left - 1]
        if isinstance(edit, Diff):
            versions = diff.earlier_versions(edit, path, data)
        else:
            neighbours = [other for other in rewrites if other is not edit]
            versions = rewrite.earlier_versions(edit, data, neighbours)
        for version in versions:
            yield left - 1, version, [*undone, edit]
        yield left - 1, data, undone

    # A depth-first search. It has its own stack, since a file may have hundreds of edits.
    stack = [choices(len(edits), data, [])]
    seen: set[tuple[int, str]] = set()
    while stack and len(seen) < _SPARE_TRIALS + len(edits):
        choice = next(stack[-1], None)
        if choice is None:
            stack.pop()
            continue
        left, version, undone = choice
        found = digest(version)
        if found == shipped:
            return undone
        if left and (left, found) not in seen:
            stack.append(choices(left, version, undone))
        seen.add((left, found))
    return []
