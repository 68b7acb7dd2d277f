"""Applies the hunks of one file: each goes to its one certain place, or is a conflict.

The problems raised here do not name the file. The caller adds that.
"""

from __future__ import annotations

from functools import cached_property

from vllm_patchkit.edits.diff import messages
from vllm_patchkit.edits.diff.evidence import Evidence, has_name
from vllm_patchkit.edits.diff.headings import Outline, RegionFinder
from vllm_patchkit.edits.diff.matching import FileLines, HunkMatch, HunkMatcher
from vllm_patchkit.edits.diff.values import USUAL_CONTEXT, FileDiff, Hunk, matches_blob
from vllm_patchkit.runtime.errors import ConflictError, Problem


def apply_hunks(entry: FileDiff, data: bytes) -> bytes:
    """A file's bytes with those hunks applied that it lacks. Raises ConflictError."""
    result = _apply_once(entry, data)
    if result == data:
        return data
    if entry.may_be_cut and matches_blob(data, entry.old_blob):
        check_not_cut(entry, result)
    if _would_apply_again(entry, result):
        message = (
            "the diff has too little context to recognise its own result, and would apply twice"
        )
        raise ConflictError(Problem(message, messages.MORE_CONTEXT))
    return result


def is_applied(entry: FileDiff, data: bytes) -> bool:
    """Whether a file has the result of every hunk."""
    try:
        return _apply_once(entry, data) == data
    except ConflictError:
        return False


def check_not_cut(entry: FileDiff, result: bytes) -> None:
    """Raises ConflictError if a diff that ends within a line gives a result with the wrong hash."""
    if entry.new_blob and not matches_blob(result, entry.new_blob):
        message = "the diff is truncated: it ends within a line, and its result has another hash"
        raise ConflictError(Problem(message, messages.SAVE_AGAIN))


def _would_apply_again(entry: FileDiff, result: bytes) -> bool:
    try:
        return _apply_once(entry, result) != result
    except ConflictError:
        return False


def _apply_once(entry: FileDiff, data: bytes) -> bytes:
    """Places the hunks and makes their changes, with no check of the result."""
    if not entry.hunks:
        return data
    file = FileLines(data, entry.hunks)
    if matches_blob(data, entry.new_blob) and _at_stated_lines(file, entry.hunks, applied=True):
        return data
    is_original = matches_blob(data, entry.old_blob)
    hunks = _changing_hunks(file, entry.hunks)
    matches = None
    if is_original:
        matches = _at_stated_lines(file, hunks, applied=False)
    if matches is None:
        is_other_version = bool(entry.old_blob) and not is_original
        outline = Outline(entry.name, file.keys)
        matches = _HunkPlacer(file, outline, hunks, is_other_version, entry.needs_proof).place_all()
    return _splice(file, hunks, matches)


def _changing_hunks(file: FileLines, hunks: tuple[Hunk, ...]) -> tuple[Hunk, ...]:
    """The hunks that change something. As in git, each of the others must fit, no matter where."""
    changing = []
    for hunk in hunks:
        if not hunk.changes_nothing():
            changing.append(hunk)
            continue
        matcher = HunkMatcher(hunk, file)
        if not matcher.matches_at(hunk.old_start) and not matcher.matches_within(0, len(file.keys)):
            raise messages.no_match(matcher, hunk.old_start, earliest=0)
    return tuple(changing)


def _splice(file: FileLines, hunks: tuple[Hunk, ...], matches: list[HunkMatch]) -> bytes:
    """The file's bytes, with each hunk that is not applied yet made at its match."""
    output = [file.bom]
    line = 0
    for hunk, match in zip(hunks, matches, strict=True):
        if match.applied:
            continue
        output += file.lines[line : match.start]
        line = match.start
        for row in hunk.rows:
            if row.startswith(b"+"):
                output.append(file.with_local_line_end(row[1:], near=max(line - 1, match.start)))
            elif row.startswith(b"-"):
                line += 1
            else:
                output.append(file.lines[line])
                line += 1
    output += file.lines[line:]
    return b"".join(output)


# Placing the hunks


def _at_stated_lines(
    file: FileLines, hunks: tuple[Hunk, ...], applied: bool
) -> list[HunkMatch] | None:
    """The matches at the hunks' own line numbers, for a file that has a hash from the diff.

    None if one is not there, which means that someone has edited the diff.
    """
    matches: list[HunkMatch] = []
    for hunk in hunks:
        line = hunk.new_start if applied else hunk.old_start
        match = HunkMatcher(hunk, file).match_at(line, applied)
        if match is None or (matches and match.start < matches[-1].end):
            return None
        matches.append(match)
    return matches


class _HunkPlacer:
    """Places the hunks of a file from first to last, where the file may have changed since.

    `is_other_version` says that the diff's hashes show it to be made from other bytes.
    """

    def __init__(
        self,
        file: FileLines,
        outline: Outline,
        hunks: tuple[Hunk, ...],
        is_other_version: bool,
        needs_proof: bool,
    ) -> None:
        self.file = file
        self.outline = outline
        self.needs_proof = needs_proof
        self.evidence = Evidence(file, outline)
        self.matchers = [HunkMatcher(hunk, file) for hunk in hunks]
        # These three follow the last hunk that was placed.
        self.earliest = 0  # the line after it
        self.shift = 0  # how many lines later than the diff says the code after it stands
        self.trusts_line_numbers = not is_other_version

    def place_all(self) -> list[HunkMatch]:
        """One match for each hunk. Raises ConflictError, with a problem for each that has none."""
        matches = []
        problems: list[Problem] = []
        regions = RegionFinder(self.outline)
        for index, matcher in enumerate(self.matchers):
            matcher.region = regions.region_of(matcher.hunk, matcher.old)
            try:
                match = self._place(index)
            except ConflictError as error:
                problems.extend(error.problems)
                continue
            matches.append(match)
            regions.note_placed(matcher.hunk, match.end)
            self.earliest = match.end
            self.shift = matcher.shift_after(match)
            self.trusts_line_numbers = True
        if problems:
            raise ConflictError(*problems)
        return matches

    def _place(self, index: int) -> HunkMatch:
        """The one match of a hunk: at the line where it is expected, or else where it has moved."""
        matcher = self.matchers[index]
        expected = matcher.hunk.old_start + self.shift
        in_place = self._matches_in_place(index, expected)
        matches = in_place or self._moved_matches(index, expected)
        if not matches:
            elsewhere = messages.fit_outside_region(matcher, self.outline, expected)
            raise messages.no_match(matcher, expected, self.earliest, elsewhere)
        if len(matches) > 1:
            raise messages.several_matches(matcher, matches)
        [match] = matches
        if match.applied:
            self._check_result(index, match, has_moved=not in_place)
        elif not in_place or self._may_be_in_place_by_chance(index, match):
            rival = self.evidence.drifted_old_code(matcher, match, self._room_for(index, match))
            if rival is not None and not self._next_hunk_confirms(index, match):
                raise messages.look_alike(matcher, match, rival)
        if not match.applied and not matcher.old and not self.trusts_line_numbers:
            reason = "has no context, and was made from another version of this file"
            raise messages.conflict(matcher, reason, expected, messages.MORE_CONTEXT)
        return match

    def _check_result(self, index: int, match: HunkMatch, has_moved: bool) -> None:
        """Raises ConflictError unless this match of a hunk's result proves that it is applied."""
        matcher = self.matchers[index]
        if matcher.could_be_unpatched(match):
            reason = "has too little context to tell its result from unpatched code"
            raise messages.conflict(matcher, reason, match.start, messages.MORE_CONTEXT)
        if not self.needs_proof or matcher.is_anchored or self._next_hunk_confirms(index, match):
            return
        old_code = None
        if not self.evidence.is_distinctive(matcher):
            # Its place is the only evidence, and that is too weak for a line without a name.
            is_in_place = not has_moved and self.trusts_line_numbers and has_name(matcher.new)
            if not is_in_place:
                raise messages.unproven_result(matcher, match, old_code=None)
            if max(matcher.leading, matcher.trailing) < USUAL_CONTEXT:
                old_code = self.evidence.similar_line_nearby(matcher, match)
        elif has_moved or not self.trusts_line_numbers:
            old_code = self.evidence.drifted_old_code(matcher, match, self._room_for(index, match))
        if old_code is not None:
            raise messages.unproven_result(matcher, match, old_code)

    def _may_be_in_place_by_chance(self, index: int, match: HunkMatch) -> bool:
        """Whether the match at the hunk's stated line may be similar code that has moved there.

        If the file has several exact matches, the stated line is taken to pick the right one.
        """
        matcher = self.matchers[index]
        if self.trusts_line_numbers or matcher.is_anchored:
            return False
        room = self._room_for(index, match)
        return len(matcher.matches_within(room.start, room.stop)) == 1

    def _room_for(self, index: int, match: HunkMatch) -> range:
        """The lines between the hunks before and after this one."""
        return range(self.earliest, max(self._latest_ends[index], match.end))

    def _next_hunk_confirms(self, index: int, match: HunkMatch) -> bool:
        """Whether the next hunk is distinctive, and follows at its stated distance."""
        if not self._next_hunk_follows(index, match):
            return False
        return self.evidence.is_distinctive(self.matchers[index + 1])

    def _matches_in_place(self, index: int, expected: int) -> list[HunkMatch]:
        """The matches of a hunk at its expected line.

        If both sides match, the one that the next hunk follows is taken, or else the longer one.
        """
        matcher = self.matchers[index]
        found = [match for match in matcher.matches_at(expected) if match.start >= self.earliest]
        if len(found) == 2:
            confirmed = [match for match in found if self._next_hunk_follows(index, match)]
            if len(confirmed) == 1:
                return confirmed
        matches = []
        for match in found:
            longest = matcher.enclosing_match(match, self.earliest) or match
            if longest not in matches:
                matches.append(longest)
        if not matcher.new and self.file.keys:
            # A deletion without context seems applied at any line, so look for its lines first.
            return [match for match in matches if not match.applied]
        return matches

    def _next_hunk_follows(self, index: int, match: HunkMatch) -> bool:
        """Whether the next hunk's lines stand at their stated distance from this match."""
        if index + 1 == len(self.matchers):
            return False
        following = self.matchers[index + 1]
        line = following.hunk.old_start + self.matchers[index].shift_after(match)
        return any(found.end > found.start for found in following.matches_at(line))

    def _moved_matches(self, index: int, expected: int) -> list[HunkMatch]:
        """The matches of a hunk anywhere between the hunks before and after it."""
        matcher = self.matchers[index]
        if not matcher.old:
            return []
        matches = matcher.matches_within(self.earliest, self._latest_ends[index])
        if not matches:
            # If it matches only past a later hunk, that later hunk is the one to report.
            matches = matcher.matches_within(self.earliest, len(self.file.keys))
        is_elsewhere = len(matches) == 1 and abs(matches[0].start - expected) >= matcher.leading
        if is_elsewhere and matcher.has_leading_context_at(expected):
            # The hunk's own code is still in place but has changed, so the match is a look-alike.
            return []
        return matches

    @cached_property
    def _latest_ends(self) -> list[int]:
        """For each hunk, the last line at which it can end and leave room for those after it."""
        end = len(self.file.keys)
        ends = []
        for matcher in reversed(self.matchers[1:]):
            ends.append(end)
            if matcher.old and matcher.new:
                start = matcher.last_start_before(end)
                if start is not None:
                    end = start
        ends.append(end)
        return ends[::-1]
