"""Gives each hunk of a file its one certain place, or says why it has none."""

from __future__ import annotations

from functools import cached_property

from vllm_patchkit.edits.diff import complaints
from vllm_patchkit.edits.diff.parts import Hunk
from vllm_patchkit.edits.diff.probe import Fit, Probe
from vllm_patchkit.edits.diff.text import Text
from vllm_patchkit.runtime.errors import ConflictError, Problem


def at_stated_lines(text: Text, hunks: tuple[Hunk, ...], done: bool) -> list[Fit] | None:
    """For a file that the diff's hash vouches for. None if the diff was edited since."""
    fits: list[Fit] = []
    for hunk in hunks:
        fit = Probe(hunk, text).fit_at(hunk.new_start if done else hunk.old_start, done)
        if fit is None or (fits and fit.start < fits[-1].end):
            return None
        fits.append(fit)
    return fits


class Placer:
    """`is_other_file` says that the diff's hashes show it to be made from other bytes."""

    def __init__(self, text: Text, hunks: tuple[Hunk, ...], is_other_file: bool) -> None:
        self._text = text
        self._probes = [Probe(hunk, text) for hunk in hunks]
        self._trusts_numbers = not is_other_file
        self._floor = self._offset = 0

    def place_all(self) -> list[Fit]:
        fits: list[Fit] = []
        problems: list[Problem] = []
        for number, probe in enumerate(self._probes):
            outcome = self._place(number)
            if isinstance(outcome, Problem):
                problems.append(outcome)
                continue
            fits.append(outcome)
            self._floor, self._offset = outcome.end, _offset_after(probe, outcome)
            self._trusts_numbers = True
        if problems:
            raise ConflictError(*problems)
        return fits

    def _place(self, number: int) -> Fit | Problem:
        probe = self._probes[number]
        line = probe.hunk.old_start + self._offset
        fits = self._expected_fits(number, line) or self._moved_fits(number, line)
        if not fits:
            return complaints.mismatch(probe, line, self._floor)
        if len(fits) > 1:
            return complaints.ambiguous(probe, fits)
        fit = fits[0]
        if fit.done and probe.is_doubtful(fit):
            return complaints.doubtful(probe, line)
        if not fit.done and not probe.old and not self._trusts_numbers:
            return complaints.no_context(probe, line)
        return fit

    def _expected_fits(self, number: int, line: int) -> list[Fit]:
        probe = self._probes[number]
        fits = [fit for fit in probe.fits_at(line) if fit.start >= self._floor]
        if len(fits) == 2 and len(confirmed := self._confirmed_by_next(number, fits)) == 1:
            return confirmed
        fits = list(dict.fromkeys(probe.cover_of(fit, self._floor) or fit for fit in fits))
        # A deletion without context leaves nothing to see, so its lines are looked for first.
        return [fit for fit in fits if probe.new or not fit.done or not self._text.keys]

    def _confirmed_by_next(self, number: int, fits: list[Fit]) -> list[Fit]:
        """The fits after which the next hunk stands at its stated distance."""
        if number + 1 == len(self._probes):
            return []
        probe, following = self._probes[number : number + 2]
        lines = {fit: following.hunk.old_start + _offset_after(probe, fit) for fit in fits}
        return [fit for fit in fits if any(f.end > f.start for f in following.fits_at(lines[fit]))]

    def _moved_fits(self, number: int, line: int) -> list[Fit]:
        probe = self._probes[number]
        if not probe.old:
            return []
        fits = probe.fits_within(self._floor, self._ceilings[number])
        # Where it fits only past a later hunk, it is that one which gets reported.
        fits = fits or probe.fits_within(self._floor, len(self._text.keys))
        is_elsewhere = len(fits) == 1 and abs(fits[0].start - line) >= probe.leading
        return [] if is_elsewhere and probe.has_drifted_at(line) else fits

    @cached_property
    def _ceilings(self) -> list[int]:
        """For each hunk, the last line that leaves room for those after it."""
        ceilings = [len(self._text.keys)]
        for probe in self._probes[:0:-1]:
            last = probe.last_start(ceilings[-1]) if probe.old and probe.new else None
            ceilings.append(ceilings[-1] if last is None else last)
        return ceilings[::-1]


def _offset_after(probe: Probe, fit: Fit) -> int:
    return fit.end - probe.hunk.old_start - len(probe.old)
