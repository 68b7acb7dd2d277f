"""Finds the edits that someone has made by hand, by undoing them until the file is as shipped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from vllm_patchkit.edits import rewrite
from vllm_patchkit.model.patches import Diff, Edit, Rewrite
from vllm_patchkit.runtime.files import digest

# Work is counted rather than timed, so that the same target always gets the same verdict.
_SPARE_TRIALS = 300

TextEdit = Rewrite | Diff


class _Guess(NamedTuple):
    """The file with some edits `undone`. The edits that are `left` have not been tried yet."""

    data: bytes
    undone: list[TextEdit]
    left: Sequence[TextEdit]


def earlier_versions(
    edit: TextEdit, path: str, data: bytes, edits: Sequence[TextEdit]
) -> Iterator[bytes]:
    """The ways in which the file may have read before one of its `edits` was made."""
    if isinstance(edit, Diff):
        from vllm_patchkit.edits import diff  # late, since most plans have no diff

        return diff.earlier_versions(edit, path, data)
    others = [other for other in edits if isinstance(other, Rewrite) and other is not edit]
    return rewrite.earlier_versions(edit, data, others)


def made_by_hand(edits: Sequence[TextEdit], path: str, data: bytes, shipped: str) -> list[TextEdit]:
    """Those of the edits that, if undone, leave the file with the hash `shipped`; or none."""
    # The search goes on where it has passed over the fewest guesses, and then from the latest.
    queue = [(0, 0, _next_guesses(_Guess(data, [], edits), path, edits))]
    for trial in range(1, _SPARE_TRIALS + len(edits)):
        guess = None
        while guess is None:
            if not queue:
                return []
            passed_over, _, guesses = heappop(queue)
            guess = next(guesses, None)
        if digest(guess.data) == shipped:
            return guess.undone
        heappush(queue, (passed_over + 1, -trial, guesses))
        if guess.left:
            heappush(queue, (passed_over, -trial, _next_guesses(guess, path, edits)))
    return []


def _next_guesses(guess: _Guess, path: str, edits: Sequence[TextEdit]) -> Iterator[_Guess]:
    """The last edit that is left, undone in each way, and then kept as it is."""
    *left, edit = guess.left
    for version in earlier_versions(edit, path, guess.data, edits):
        yield _Guess(version, [*guess.undone, edit], left)
    yield guess._replace(left=left)


def undone(edit: TextEdit, path: str, data: bytes) -> bytes | None:
    """The file without the edit's results, proven or not; None if they cannot be taken out."""
    return next(earlier_versions(edit, path, data, ()), None)


def may_hold(edit: Edit, path: str, data: bytes) -> bool:
    """Whether the edit may have been made in a file in which it is a conflict now."""
    if isinstance(edit, Diff):
        return undone(edit, path, data) is not None
    if isinstance(edit, Rewrite) and edit.code.strip():
        return bool(rewrite.result_lines(edit, data, ()))
    return True  # deleted code leaves nothing to find, and an overlay may have been edited since
