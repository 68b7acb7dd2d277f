"""What the user says that the new build does not need: whole patches, or single edits."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_patchkit.model.patches import Patch
from vllm_patchkit.runtime.errors import Problem, UsageError, did_you_mean

_DEFAULT_REASON = "upstream has fixed this in its own way"


@dataclass(frozen=True)
class Needless:
    """By id, the reason to record for each `fixed` patch, and the numbers of `dropped` edits."""

    fixed: Mapping[str, str]
    dropped: Mapping[str, Sequence[int]]

    @classmethod
    def of(cls, fixed: Sequence[str], why: str | None, drop: Sequence[str]) -> Needless:
        """Reads --fixed, --why and --drop. Raises UsageError."""
        for name, value in (("fixed", fixed), ("drop", drop)):
            if isinstance(value, str):
                raise UsageError(Problem(f"{name} is one string, not a list", "put it in a list"))
        if why and not fixed:
            raise UsageError(Problem("--why needs --fixed", "name the patch with --fixed ID"))
        dropped: dict[str, list[int]] = {}
        for text in drop:
            match = re.fullmatch(r"(.+):([0-9]{1,9})", text)
            if match is None:
                remedy = "write it as ID:N, for the patch's Nth [[edit]]"
                raise UsageError(Problem(f"--drop {text!r} names no edit", remedy))
            if match[1] in fixed:
                message = f"both --fixed and --drop name {match[1]}"
                raise UsageError(Problem(message, "give up the patch, or some of its edits"))
            dropped[match[1]] = sorted({*dropped.get(match[1], []), int(match[2])})
        return cls(dict.fromkeys(fixed, (why or "").strip() or _DEFAULT_REASON), dropped)

    @property
    def ids(self) -> set[str]:
        return {*self.fixed, *self.dropped}

    def with_earlier_drops(self, earlier: Mapping[str, Sequence[int]]) -> Needless:
        """The same, with the edits that an earlier run has dropped from patches still to port."""
        dropped = dict(self.dropped)
        for name in earlier.keys() - self.fixed.keys():
            dropped[name] = sorted({*earlier[name], *dropped.get(name, [])})
        return replace(self, dropped=dropped)

    def check(self, forms: Sequence[Patch]) -> None:
        """Raises UsageError unless all that is named is in these forms of the old build."""
        counts = {form.id: len(form.edits) for form in forms}
        for name in sorted(self.ids - counts.keys()):
            flag = "--fixed" if name in self.fixed else "--drop"
            message = f"{flag} names {name}, which is not being ported"
            raise UsageError(Problem(message, did_you_mean(name, counts)))
        for name, numbers in self.dropped.items():
            for number in numbers:
                if not 1 <= number <= counts[name]:
                    message = (
                        f"has no [[edit]] {number} for the old build, but {counts[name]} in all"
                    )
                    raise UsageError(Problem(message, "count its edits from 1", patch=name))
            if len(numbers) == counts[name]:
                remedy = f"if the new build needs none, say so with --fixed {name}"
                raise UsageError(Problem("--drop would leave it no edit", remedy, patch=name))
