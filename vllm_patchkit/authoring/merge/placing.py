"""Gives each hunk of one patched text file its place in the new build, and its outcome.

A hunk takes the first of these ways that fits it, each of which has a section below: upstream has
made it too; its lines have left their definition; or they are still there. A step starts as a
conflict, and gets another outcome only where a rule says so.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from vllm_patchkit.authoring.merge import checks
from vllm_patchkit.authoring.merge.definitions import DefinitionPair, Lost, PairFinder, describe
from vllm_patchkit.authoring.merge.following import LineFollower, NewPlace, is_like
from vllm_patchkit.authoring.merge.neighbours import merge_units
from vllm_patchkit.authoring.merge.search import Search
from vllm_patchkit.authoring.merge.text_file import (
    CodeRange,
    TextFile,
    hunks_between,
    indent_of,
    is_significant,
    next_depth,
    reindent,
)
from vllm_patchkit.authoring.merge.units import units_of
from vllm_patchkit.authoring.merge.values import FILE_IS_GONE, Lines, MergeStep
from vllm_patchkit.edits.diff.comparing import HunkRange
from vllm_patchkit.edits.python.nodes import Function

_CONTEXT = 3  # a hunk is unchanged if upstream left this many lines on each side of it
_BOTH_CHANGED = "upstream changed the same lines"


class Placer:
    """Places the hunks from `base` to `patched`. `new` is what the file has become, if anything.

    `patch_adds` holds the stripped lines that the patch adds, in all of its files.
    """

    def __init__(
        self,
        base: TextFile,
        patched: TextFile,
        new: TextFile | None,
        search: Search,
        patch_adds: set[str],
    ) -> None:
        self.base = base
        self.patched = patched
        self.new = new
        self.hunks = hunks_between(base.lines, patched.lines)
        self._pairs = PairFinder(base, new, search)
        self._search = search
        self._patch_adds = patch_adds
        self._doubts: dict[HunkRange, str] = {}  # why a hunk has no one place

    def steps(self) -> list[MergeStep]:
        """One step for each hunk, or for several that lie in one change of upstream's."""
        steps = []
        staying: dict[DefinitionPair, list[HunkRange]] = defaultdict(list)
        without_file = []
        for hunk in self.hunks:
            scope = self._scope_of(hunk)
            found = self._locate(hunk, scope)
            if isinstance(found, MergeStep):
                steps.append(found)
                continue
            if isinstance(found, Lost):
                self._doubts[hunk] = found.doubt or self._describe_loss(scope)
            if pair := self._nearest_pair(scope):
                staying[pair].append(hunk)
            else:
                without_file.append(hunk)
        for pair, hunks in staying.items():
            steps += self._in_place(pair, hunks)
        steps += self._without_file(without_file)
        return sorted(steps, key=lambda step: step.hunks)

    def _locate(self, hunk: HunkRange, scope: CodeRange) -> MergeStep | Lost | None:
        """The step for a hunk of the definition `scope`, if upstream has it or moved its lines.

        It is Lost if the hunk has no one place, and None if its lines are still in the definition.
        """
        if step := self._same_in_file(hunk):
            return step
        pair = self._pairs.of(scope)
        if isinstance(pair, Lost):
            return pair
        return self._done_upstream(hunk, pair) or self._follow(hunk, pair)

    def _scope_of(self, hunk: HunkRange) -> CodeRange:
        """The innermost definition that holds the hunk's old lines, and its new ones too."""
        lines = self.patched.lines
        depths = [
            len(indent_of(lines[line]))
            for line in range(hunk.new_start, hunk.new_stop)
            if lines[line].strip() and line not in self.patched.string_lines
        ]
        for each in reversed(self.base.definitions.values()):
            if not each.name or not each.holds(hunk.start, hunk.stop):
                continue
            if hunk.stop == each.start or (hunk.start == each.stop and not depths):
                continue
            least_depth = len(each.indent)
            if hunk.stop == each.stop and hunk.start > each.start:
                least_depth += 1  # At its end, a line as deep as its header would follow it.
            if not any(depth < least_depth for depth in depths):
                return each
        return self.base.whole

    def _added(self, hunk: HunkRange) -> list[str]:
        """The hunk's new lines."""
        return self.patched.lines[hunk.new_start : hunk.new_stop]

    def _step(self, hunks: Sequence[HunkRange], start: int, stop: int) -> MergeStep:
        """A conflict over these old lines, which has no place in the new build yet."""
        lines = self.base.lines[start:stop]
        for hunk in reversed(hunks):
            lines[hunk.start - start : hunk.stop - start] = self._added(hunk)
        path = self.base.path
        old = Lines(start, self.base.lines[start:stop])
        return MergeStep(path, tuple(hunks), "conflict", "", path, old, lines, Lines(0, []), [])

    def _step_in(
        self, pair: DefinitionPair, hunks: Sequence[HunkRange], start: int, stop: int
    ) -> MergeStep:
        """A conflict over these old lines, at what they have become in the new definition."""
        step = self._step(hunks, start, stop)
        new_start, new_stop = pair.new_range(start, stop)
        return step._replace(
            detail=_BOTH_CHANGED,
            new_file=pair.file.path,
            base=Lines(start, pair.indented(step.base.lines)),
            patched=pair.indented(step.patched),
            new=Lines(new_start, pair.file.lines[new_start:new_stop]),
        )

    # Hunks that upstream has

    def _same_in_file(self, hunk: HunkRange) -> MergeStep | None:
        """The step for a hunk that is one of upstream's own hunks of the file, line for line.

        This comes before the search for moved code, since the patch itself may be what moves it.
        """
        pair = self._pairs.of(self.base.whole)
        if not isinstance(pair, DefinitionPair):
            return None
        other = next(filter(hunk.has_same_old_lines, pair.hunks), None)
        if other is None:
            return None
        if pair.file.lines[other.new_start : other.new_stop] != self._added(hunk):
            return None
        ours = self.patched.around(hunk.new_start, hunk.new_stop)
        if ours.name != pair.file.around(other.new_start, other.new_stop).name:
            return None
        step = self._step_in(pair, [hunk], hunk.start, hunk.stop)
        if not any(map(str.strip, step.patched)) and self._new_place_of_deleted(step, pair):
            return None
        return step._replace(outcome="upstream", detail="", result=step.new.lines)

    def _done_upstream(self, hunk: HunkRange, pair: DefinitionPair) -> MergeStep | None:
        """The step for a hunk that upstream has made too, in its place or in another."""
        step = self._step([hunk], hunk.start, hunk.stop)._replace(
            outcome="upstream", new_file=pair.file.path
        )
        added = pair.indented(self._added(hunk))
        for other in pair.hunks:
            theirs = pair.file.lines[other.new_start : other.new_stop]
            if hunk.has_same_old_lines(other) and theirs == added and any(map(str.strip, added)):
                return step._replace(new=Lines(other.new_start, theirs), result=theirs)
        if checks.is_defined_upstream(self.patched, hunk, pair.old, pair.new):
            return step._replace(detail="upstream added it too")
        return None

    def _new_place_of_deleted(self, step: MergeStep, pair: DefinitionPair) -> str:
        """Where upstream has put lines that it took from here and the patch deletes, or ""."""
        deleted = Counter(
            self.base.stripped[line]
            for hunk in step.hunks
            for line in range(hunk.start, hunk.stop)
            if line in pair.changed
        )
        deleted -= Counter(line.strip() for line in step.patched)
        for line in pair.added - set(range(step.new.start, step.new.stop)):
            text = pair.file.stripped[line]
            if text in deleted and text not in self._patch_adds and text[:1].isalpha():
                return describe(pair.file, pair.file.around(line, line + 1))
        # Lines that were changed, not deleted, show by their new form that upstream has the change.
        lines = set(deleted) - self._patch_adds
        lines = {line for line in lines if not any(is_like(line, new) for new in step.patched)}
        return self._search.path_that_gained(self.base, self.new, lines)

    # Hunks whose lines have left

    def _describe_loss(self, scope: CodeRange) -> str:
        """Why a definition has no place in the new build, in words."""
        if self.new is None:
            return FILE_IS_GONE
        return f"upstream removed or rewrote {'.'.join(scope.name)}"

    def _nearest_pair(self, scope: CodeRange) -> DefinitionPair | None:
        """What the definition has become, or else the innermost one around it that is left."""
        while isinstance(pair := self._pairs.of(scope), Lost):
            if not scope.name:
                return None
            scope = self.base.parent_of(scope)
        return pair

    def _without_file(self, hunks: list[HunkRange]) -> Iterator[MergeStep]:
        """The conflicts in a file that is gone, each with some lines around it."""
        padded = [
            HunkRange(
                max(hunk.start - _CONTEXT, 0), min(hunk.stop + _CONTEXT, len(self.base.lines)), 0, 0
            )
            for hunk in hunks
        ]
        for start, stop in sorted({_widened(each.start, each.stop, padded) for each in padded}):
            own = [hunk for hunk in hunks if hunk.touches(start, stop)]
            yield self._step(own, start, stop).refused(self._doubts[own[0]])

    def _follow(self, hunk: HunkRange, pair: DefinitionPair) -> MergeStep | Lost | None:
        """The step for a hunk whose lines stand somewhere else now, or None if they do not."""
        place = LineFollower(hunk, pair, self._search).follow(self.new)
        if not isinstance(place, NewPlace):
            return place
        scope = pair.old
        step = self._step([hunk], hunk.start, hunk.stop)
        stop = place.start + hunk.stop - hunk.start
        target = place.file.owner_of(place.start, stop)
        added = reindent(step.patched, place.old_indent, place.new_indent)
        new = Lines(place.start, place.file.lines[place.start : stop])
        detail = self._describe_move(scope, place.file, target)
        if not detail and place.old_indent != place.new_indent:
            detail = "upstream indented it anew"
        step = step._replace(
            outcome="merged",
            detail=detail or "upstream moved it",
            new_file=place.file.path,
            base=Lines(hunk.start, new.lines),
            patched=added,
            new=new,
            result=added,
        )
        if not self._has_sure_edges(hunk, place):
            doubt = f"{step.detail}, and the patch's new lines may belong to either place"
            return step.refused(doubt)
        return self._checked(
            step, scope, place.file, target, place.old_indent, place.new_indent, is_followed=True
        )

    def _has_sure_edges(self, hunk: HunkRange, place: NewPlace) -> bool:
        """Whether the new lines belong to the moved code, and not to what stood beside it."""
        old = [line for line in self.base.lines[hunk.start : hunk.stop] if line.strip()]
        new = [line for line in self._added(hunk) if line.strip()]
        if not old or not new:
            return True
        if len(old) == len(new) == 1 and indent_of(old[0]) == indent_of(new[0]):
            return True
        inner = range(hunk.new_start + 1, hunk.new_stop)
        if self.patched.boundaries and self.patched.boundaries.isdisjoint(inner):
            return indent_of(old[0]) == indent_of(new[0])  # one statement
        # An edge is sure if the code past it moved too, or its new line is an edit of the old.
        moved_above = any(self.base.stripped[place.run.start : hunk.start])
        moved_below = any(self.base.stripped[hunk.stop : place.run.stop])
        is_top_sure = moved_above or is_like(old[0], new[0])
        return is_top_sure and (moved_below or is_like(old[-1], new[-1]))

    def _describe_move(self, old: CodeRange, file: TextFile, new: CodeRange) -> str:
        """Where upstream has moved code to, in words; "" if it is in the same definition."""
        name = ".".join(new.name)
        if file.path != self.base.path:
            if new.name in (old.name, ()):
                return f"upstream moved it to {file.path}"
            return f"upstream moved it to {file.path}, into {name}"
        if new.name != old.name:
            return f"upstream moved it into {name or 'the top level'}"
        return ""

    def _checked(
        self,
        step: MergeStep,
        old: CodeRange,
        file: TextFile,
        new: CodeRange,
        lost: str,
        gained: str,
        *,
        is_followed: bool = False,
    ) -> MergeStep:
        """The step, or a conflict if its lines do not fit their new place.

        They go from `old` to the definition `new` of `file`, with the indent `gained` for `lost`.
        """
        is_reindented = lost != gained
        for hunk in step.hunks:
            if (is_followed or is_reindented) and self._is_moved_by_patch(hunk, is_reindented):
                return step.refused("both upstream and the patch move or indent these lines")
            if is_reindented and (fault := self._indent_fault(hunk, lost)):
                return step.refused(f"upstream changed the indent, and {fault}")
            if name := checks.lost_variable(self.patched, hunk, old, file, new):
                detail = f"the patch uses {name}, which {describe(file, new)} does not have"
                return step.refused(detail, is_neutral=True)
        return step

    def _indent_fault(self, hunk: HunkRange, lost: str) -> str:
        """Why the hunk's new lines cannot take another indent in place of `lost`, or ""."""
        if not self.patched.string_lines.isdisjoint(range(hunk.new_start, hunk.new_stop)):
            return "a string would change"
        if any(line.strip() and not line.startswith(lost) for line in self._added(hunk)):
            return "the patch leaves the block"
        return ""

    def _is_moved_by_patch(self, hunk: HunkRange, counts_indent: bool) -> bool:
        """Whether the patch puts most of the hunk's old lines elsewhere.

        With `counts_indent`, the same place at another depth is elsewhere too.
        """
        old = Counter(self.base.lines[hunk.start : hunk.stop]) - Counter(self._added(hunk))
        lines = {line.strip() for line in old if is_significant(line)}
        moved = lines & self._patch_adds
        if not counts_indent:
            moved -= {line.strip() for line in self._added(hunk)}
        return 2 * len(moved) > len(lines)

    # Hunks whose lines are still in their definition

    def _in_place(self, pair: DefinitionPair, hunks: list[HunkRange]) -> Iterator[MergeStep]:
        """The steps for the hunks of one definition."""
        for start, stop in self._stretches(pair, hunks):
            own = [hunk for hunk in hunks if hunk.touches(start, stop)]
            step = self._step_in(pair, own, start, stop)
            if doubts := [self._doubts[hunk] for hunk in own if hunk in self._doubts]:
                step = step.refused(doubts[0])
            elif any(other.touches(start, stop) for other in pair.hunks):
                step = self._touching_upstream(step, pair)
            else:
                step = self._apart_from_upstream(step, pair)
            if step.outcome in ("unchanged", "merged") and self._is_ambiguous(step, pair):
                step = step.refused("upstream has added lines like these, and may have moved them")
            yield self._after_move(step, pair)

    def _is_ambiguous(self, step: MergeStep, pair: DefinitionPair) -> bool:
        """Whether upstream wrote lines into the definition that the step may be meant for too."""
        changed = checks.traceable(step.base.lines) - checks.traceable(step.patched)
        before = checks.traceable(self.base.lines[pair.old.start : pair.old.stop])
        after = checks.traceable(pair.file.lines[pair.new.start : pair.new.stop])
        return bool(pair.old.name and changed) and all(after[n] > before[n] for n in changed)

    def _after_move(self, step: MergeStep, pair: DefinitionPair) -> MergeStep:
        """The step, allowing for upstream's move or new indent of its whole definition."""
        old, new = pair.old, pair.new
        move = self._describe_move(old, pair.file, new)
        if step.outcome not in ("unchanged", "merged"):
            return step._replace(detail="; ".join(filter(None, [move, step.detail])))
        if move:
            step = step._replace(outcome="merged", detail=move)
        elif step.outcome == "unchanged" and old.indent != new.indent:
            step = step._replace(outcome="merged", detail="upstream indented it anew")
        if place := self._pairs.new_place_of_body(pair):
            detail = f"upstream moved the body to {place}, which may need the change too"
            return step._replace(outcome="conflict", detail=detail)
        if step.outcome == "merged":
            return self._checked(step, old, pair.file, new, old.indent, new.indent)
        return step

    def _stretches(self, pair: DefinitionPair, hunks: list[HunkRange]) -> list[tuple[int, int]]:
        """The old lines of each step: a hunk, or the whole units in which both sides meet."""
        stretches: list[tuple[int, int]] = []
        for hunk in hunks:
            if stretches and hunk.start <= stretches[-1][1]:
                continue
            start, stop = _widened(hunk.start, hunk.stop, pair.hunks + hunks)
            if any(other.touches(start, stop) for other in pair.hunks):
                start, stop = self._whole_units(pair, hunks, start, stop)
            while stretches and start <= stretches[-1][1]:
                start = min(start, stretches.pop()[0])
            stretches.append((start, stop))
        return stretches

    def _whole_units(
        self, pair: DefinitionPair, hunks: list[HunkRange], start: int, stop: int
    ) -> tuple[int, int]:
        """The old lines, widened until they start and end between units in both builds."""
        old, new = self.base.boundaries, pair.file.boundaries
        if not old or not new:
            return start, stop
        while True:
            new_start, new_stop = pair.new_range(start, stop)
            if (start not in old or new_start not in new) and start > pair.old.start:
                start -= 1
            elif (stop not in old or new_stop not in new) and stop < pair.old.stop:
                stop += 1
            else:
                return start, stop
            start, stop = _widened(start, stop, pair.hunks + hunks)

    def _apart_from_upstream(self, step: MergeStep, pair: DefinitionPair) -> MergeStep:
        """The step for a hunk with an unchanged line on each side."""
        start, stop = step.base.start, step.base.stop
        near = any(hunk.touches(start - _CONTEXT + 1, stop + _CONTEXT - 1) for hunk in pair.hunks)
        if not near:
            return step._replace(outcome="unchanged", detail="", result=step.patched)
        if self._is_within_rewritten_code(step, pair):
            return step.refused("upstream rewrote the lines around it")
        if self._has_other_neighbours(step, pair):
            return step.refused("upstream has other statements where the patch adds its own")
        if self._is_followed_by_deeper_lines(step, pair):
            return step.refused("upstream's new lines would become part of the patch's")
        detail = "upstream changed lines near it"
        return step._replace(outcome="merged", detail=detail, result=step.patched)

    def _is_within_rewritten_code(self, step: MergeStep, pair: DefinitionPair) -> bool:
        """Whether upstream changed lines above and below it, and kept none that says much."""
        above = [hunk.stop for hunk in pair.hunks if hunk.stop < step.base.start]
        below = [hunk.start for hunk in pair.hunks if hunk.start > step.base.stop]
        if not above or not below:
            return False
        return not any(map(is_significant, self.base.stripped[max(above) : min(below)]))

    def _is_followed_by_deeper_lines(self, step: MergeStep, pair: DefinitionPair) -> bool:
        """Whether upstream's next line is deeper than both the old one and the patch's lines."""
        shift = len(pair.new.indent) - len(pair.old.indent)
        depth = max(
            next_depth(self.base.lines, step.base.stop) + shift, next_depth(step.patched, 0)
        )
        return bool(step.patched) and next_depth(pair.file.lines, step.new.stop) > depth + 1

    def _has_other_neighbours(self, step: MergeStep, pair: DefinitionPair) -> bool:
        """Whether new lines of a function would stand between other statements than they did.

        The unchanged line beside them may be no more than a blank line or a closing bracket.
        """
        is_insertion = not any(map(is_significant, step.base.lines))
        if not is_insertion or not isinstance(pair.old.node, Function):
            return False
        old = self.base.statements_around(pair.old, step.base.start)
        new = pair.file.statements_around(pair.new, step.new.start)
        return not all(map(is_like, old, new))

    def _touching_upstream(self, step: MergeStep, pair: DefinitionPair) -> MergeStep:
        """The step for hunks that touch or overlap a change of upstream's."""
        result: list[str] | None = step.new.lines
        if not self._has_same_code(step, pair):
            result = self._merge_units(step, pair)
        if result is None:
            return step
        if place := self._new_place_of_deleted(step, pair):
            return step.refused(f"the patch deletes lines that upstream moved to {place}")
        if result == step.new.lines:
            return step._replace(outcome="upstream", detail="", result=result)
        if any(self._is_moved_by_patch(hunk, counts_indent=False) for hunk in step.hunks):
            return step._replace(detail="the patch moves lines that upstream's change touches")
        detail = "upstream changed its neighbours"
        gained = Counter(step.patched) - Counter(step.base.lines)
        if any(is_significant(line) and line in gained for line in step.new.lines):
            detail = "upstream has a part of it"
        return step._replace(outcome="merged", detail=detail, result=result)

    def _has_same_code(self, step: MergeStep, pair: DefinitionPair) -> bool:
        """Whether upstream has made the step's change, though perhaps in another layout."""
        if step.patched == step.new.lines:
            return True
        new = step.new
        with_ours = pair.file.with_lines(new.start, new.stop, step.patched)
        if not with_ours.has_same_code(pair.file):
            return False
        # A change of comments alone leaves the same code, whether upstream has it or not.
        with_old = pair.file.with_lines(new.start, new.stop, step.base.lines)
        return not with_old.has_same_code(with_ours)

    def _merge_units(self, step: MergeStep, pair: DefinitionPair) -> list[str] | None:
        """The step's lines, merged unit by unit. None for a conflict."""
        first = step.hunks[0]
        base = units_of(self.base, *step.base)
        patched = units_of(
            self.patched, step.base.start + first.new_start - first.start, step.patched
        )
        new = units_of(pair.file, *step.new)
        if base is None or patched is None or new is None:
            return None
        return merge_units(base, patched, new)


def _widened(start: int, stop: int, hunks: list[HunkRange]) -> tuple[int, int]:
    """The old lines, with those of each hunk that touches them, or touches such a hunk."""
    while True:
        before = start, stop
        for hunk in hunks:
            if hunk.touches(start, stop):
                start, stop = min(start, hunk.start), max(stop, hunk.stop)
        if (start, stop) == before:
            return start, stop
