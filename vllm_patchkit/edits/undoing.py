"""Finds the edits that someone has made by hand, by undoing them until the file is as shipped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from vllm_patchkit.edits.text_edit import TextEdit
from vllm_patchkit.model.edit import Edit
from vllm_patchkit.runtime.files import hash_bytes

# Work is counted rather than timed, so that the same target always gets the same state.
_SPARE_TRIALS = 300


class _Guess(NamedTuple):
    """The file with some edits `undone`. The edits that are `left` have not been tried yet."""

    data: bytes
    undone: list[TextEdit]
    left: Sequence[TextEdit]


def made_by_hand(edits: Sequence[Edit], path: str, data: bytes, shipped: str) -> list[TextEdit]:
    """The edits that must be undone to give the file the hash `shipped`; empty if not found."""
    guess = _undone(edits, path, data, shipped)
    return guess.undone if guess else []


def as_shipped(edits: Sequence[Edit], path: str, data: bytes, shipped: str) -> bytes | None:
    """The file with the hash `shipped`, if undoing some of the edits gives it."""
    guess = _undone(edits, path, data, shipped)
    return guess.data if guess else None


def _undone(edits: Sequence[Edit], path: str, data: bytes, shipped: str) -> _Guess | None:
    """The guess that has the hash `shipped`, if one is found.

    An edit may be undone in several ways or not at all, so this is a best-first search.
    """
    edits = [edit for edit in edits if isinstance(edit, TextEdit)]
    # An item is (guesses passed over, -trial, the guesses still to try). So the search goes on
    # where it has passed over the fewest guesses, and among those from the latest trial.
    queue = [(0, 0, _next_guesses(_Guess(data, [], edits), path, edits))]
    for trial in range(1, _SPARE_TRIALS + len(edits)):
        guess = None
        while guess is None:
            if not queue:
                return None
            passed_over, _, guesses = heappop(queue)
            guess = next(guesses, None)
        if hash_bytes(guess.data) == shipped:
            return guess
        heappush(queue, (passed_over + 1, -trial, guesses))
        if guess.left:
            heappush(queue, (passed_over, -trial, _next_guesses(guess, path, edits)))
    return None


def _next_guesses(guess: _Guess, path: str, edits: Sequence[TextEdit]) -> Iterator[_Guess]:
    """The guesses for the last untried edit: one for each way to undo it, and one that keeps it."""
    *left, edit = guess.left
    for version in edit.earlier_versions(path, guess.data, edits):
        yield _Guess(version, [*guess.undone, edit], left)
    yield guess._replace(left=left)
