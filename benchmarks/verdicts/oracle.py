"""Says whether a verdict is true. It shares no code with patchkit.

Two witnesses say whether a version has a change: the code of the scopes that the commit touched,
and the lines of its hunks. Where they disagree, or neither knows, the oracle is unsure.
"""

import ast
from collections import Counter
from difflib import SequenceMatcher
from typing import NamedTuple

from benchmarks.verdicts.outline import Counts, Outline

TWICE = "added twice"
FALSE = "false applied or fixed"
BROKEN = "broken result"
UNSURE_APPLIES = "unsure of applies"
UNSURE_THERE = "unsure of applied or fixed"
CONTEXT = 2
ALIKE = 0.7
NODE_TYPES = set(dir(ast))  # as words, such as `Call`, they are too common to tell anything


class Finding(NamedTuple):
    kind: str
    why: str


class Oracle:
    """Judges the verdicts on one change."""

    def __init__(self, before: str, after: str) -> None:
        self._before, self._after = before, after
        self._outlines: dict[str, Outline] = {}
        self._counted: dict[str, Counts] = {}
        self._scopes = self._outline(before).scopes_that_differ(self._outline(after))
        self._old, self._new = self._counts(before), self._counts(after)
        self._hunks = _hunks(before, after)

    @property
    def kinds(self) -> list[str]:
        """The kinds of change that this one is of."""
        old, new = self._old, self._new
        heads = [head for _, head in new.heads - old.heads]
        parts = list(new.parts - old.parts)
        entries = set()  # of statements that were there before
        if not heads:
            entries = {entry.split()[1] for _, entry in new.entries - old.entries}
        gains, loses = new.statements - old.statements, old.statements - new.statements
        found = {
            "insertion": gains and not loses,
            "deletion": loses and not gains,
            "replacement": gains and loses,
            "new definition": any(head.startswith("def ") for head in heads),
            "import": any(head.startswith(("from ", "Import")) for _, head, _, _ in parts),
            "new keyword or parameter": entries & {"keyword", "parameter"},
            "new dict entry or item": entries & {"key", "item"},
            "several hunks": len(self._hunks) > 1,
            "only comments or layout": not self._scopes,
        }
        return [kind for kind, holds in found.items() if holds]

    def check_there(self, version: str) -> Finding | None:
        """What is wrong with `applied` or `fixed` on this version."""
        has, why = self.has_change(version)
        if has is None:
            return Finding(UNSURE_THERE, why)
        if not has:
            return Finding(FALSE, why)
        return None

    def check_applies(self, version: str, result: str) -> Finding | None:
        """What is wrong with a patch that makes `result` of this version."""
        if result == version:
            return Finding(BROKEN, "it applies, and changes nothing")
        try:
            made = self._counts(result)
        except SyntaxError as error:
            return Finding(BROKEN, str(error))
        had = self._counts(version)
        for scope, what in made.repeats - (had.repeats | self._new.repeats):
            return Finding(TWICE, f"{what} stands again in {scope or 'the module'}")
        has, why = self.has_change(version)
        gained = made.parts - had.parts
        if has and gained <= self._old.parts and gained.keys() - had.parts.keys():
            return Finding(UNSURE_APPLIES, "it adds what the commit moved, and the version lacks")
        if has:
            return Finding(TWICE, f"the version has the change already: {why}")
        if has is None:
            return Finding(UNSURE_APPLIES, why)
        if twin := self._twin(had, made):
            return Finding(UNSURE_APPLIES, f"it adds something like `{twin}`, which is there")
        edited = self._outline(version).scopes_that_differ(self._outline(result))
        if others := edited - self._scopes:
            return Finding(UNSURE_APPLIES, f"it edits {sorted(others)}, which the commit did not")
        return None

    def _twin(self, had: Counts, made: Counts) -> str | None:
        """A statement of the version that may be upstream's rewording of one that is added."""
        for scope, head, added in made.statements - had.statements:
            if made.heads[scope, head] <= had.heads[scope, head]:
                continue  # it takes the place of another
            names_something = head.endswith(("=", ")")) or head.startswith("def ")
            for other_scope, other_head, other in had.statements - self._old.statements:
                if (other_scope, other_head) == (scope, head) and (
                    names_something or SequenceMatcher(None, added, other).ratio() >= ALIKE
                ):
                    return other
        return None

    def has_change(self, version: str) -> tuple[bool | None, str]:
        """Whether the version has all of the change, or None if that is not sure; and why."""
        if version in (self._before, self._after):
            return version == self._after, "it is the commit's own text, or its parent's"
        by_code, by_lines = self._by_code(version), self._by_lines(version)
        words = {True: "has it", False: "lacks it", None: "unknown"}
        why = f"by its code: {words[by_code]}; by its lines: {words[by_lines]}"
        answers = {by_code, by_lines} - {None}
        if len(answers) == 1:
            return answers.pop(), why
        return None, why

    def _by_code(self, version: str) -> bool | None:
        old, new, seen = self._old, self._new, self._counts(version)
        before, after = self._outline(self._before), self._outline(self._after)
        kept_scopes = self._scopes & before.scopes.keys() & after.scopes.keys()
        if old.parts == new.parts or kept_scopes - self._outline(version).scopes.keys():
            return None  # only the order has changed, or a scope has been renamed
        # A part is also gone if the call around it has been renamed, so its word must be gone too.
        lost = [key for key in old.words - new.words if key[1] not in NODE_TYPES]
        words_gone = all(seen.words[key] <= new.words[key] for key in lost)
        if words_gone and all(_steps_made(old.parts, new.parts, seen.parts)):
            return True
        if any(not seen.words[word] for word in new.words - old.words):
            return False
        if not any(_steps_begun(old.parts, new.parts, seen.parts)):
            return False
        for key in old.statements - new.statements:
            if not new.statements[key] and seen.statements[key] >= old.statements[key]:
                return False
        return None

    def _by_lines(self, version: str) -> bool | None:
        """By each hunk with its context, counted so that a look-alike decides nothing."""
        text, before, after = (f"\n{each}" for each in (version, self._before, self._after))
        made = []
        for old, new in self._hunks:
            seen = text.count(old), text.count(new)
            as_before = seen == (before.count(old), before.count(new))
            as_after = seen == (after.count(old), after.count(new))
            if as_before and not as_after:
                return False
            made.append(as_after and not as_before)
        return all(made) or None

    def _outline(self, text: str) -> Outline:
        if text not in self._outlines:
            self._outlines[text] = Outline(text)
        return self._outlines[text]

    def _counts(self, text: str) -> Counts:
        if text not in self._counted:
            self._counted[text] = self._outline(text).counts(self._scopes)
        return self._counted[text]


def _steps_made(old: Counter, new: Counter, seen: Counter) -> list[bool]:
    """For each count that the commit changed, whether `seen` has gone all the way."""
    gained = [seen[key] >= new[key] for key in new - old]
    return gained + [seen[key] <= new[key] for key in old - new]


def _steps_begun(old: Counter, new: Counter, seen: Counter) -> list[bool]:
    """For each count that the commit changed, whether `seen` has gone any of the way."""
    gained = [seen[key] > old[key] for key in new - old]
    return gained + [seen[key] < old[key] for key in old - new]


def _hunks(before: str, after: str) -> list[tuple[str, str]]:
    """The old and the new text of each hunk. Each starts with a newline, so it fits whole lines."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    hunks = []
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT):
        _, old_start, _, new_start, _ = group[0]
        _, _, old_stop, _, new_stop = group[-1]
        old_text, new_text = "".join(old[old_start:old_stop]), "".join(new[new_start:new_stop])
        hunks.append((f"\n{old_text}", f"\n{new_text}"))
    return hunks
