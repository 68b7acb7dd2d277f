"""Judges both patches of one change on each version of its file, and has the oracle check that."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchmarks.verdicts import product
from benchmarks.verdicts.history import COMMIT, PARENT, Change, Version
from benchmarks.verdicts.oracle import BROKEN, Finding, Oracle
from benchmarks.verdicts.product import Patch, Verdict

COMMENT = "# An unrelated edit.\n"
SCRIPT = "old script"
THERE = ("applied", "fixed")

NOT_REPLAYED = "not exact where made"
NOT_FIXED = "not fixed on its commit"
NOT_APPLIED = "old script not applied"
FLIPPED = "comment flips the verdict"
NOT_REWRITE = "not a rewrite"
REPEATS = "uses repeats"


class Trial(NamedTuple):
    """One patch on one target."""

    patch: Patch
    version: Version
    commented: bool
    verdict: Verdict
    findings: list[Finding]

    @property
    def text(self) -> str:
        """The target's file."""
        return self.version.text + COMMENT * self.commented

    @property
    def target(self) -> str:
        return self.version.kind + " + comment" * self.commented


@dataclass
class Case:
    """A change with its trials. The first is that of the derived patch where it was made."""

    change: Change
    kinds: list[str]
    trials: list[Trial] = field(default_factory=list)


def run_case(change: Change) -> Case:
    oracle = Oracle(change.before, change.after)
    case = Case(change, oracle.kinds)
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "site-packages")
        patches = [
            product.derived_patch(change, target, Path(folder, "derived")),
            product.plain_patch(change, Path(folder, "plain")),
        ]
        untouched = {}
        for version, commented, recorded in _targets(change):
            text = version.text + COMMENT * commented
            product.install(target, change.path, text, recorded)
            for patch in patches:
                verdict = product.judge(patch, target, text)
                trial = Trial(patch, version, commented, verdict, [])
                trial.findings.extend(filter(None, [_untrue(trial, oracle), _miss(trial, change)]))
                first = untouched.setdefault((patch.form, version), verdict.state)
                if _is_flip(first, verdict.state):
                    trial.findings.append(Finding(FLIPPED, f"without the comment: {first}"))
                case.trials.append(trial)

    derived = case.trials[0]
    edits = derived.patch.edits
    if not edits or any("diff" in edit or "overlay" in edit for edit in edits):
        derived.findings.append(Finding(NOT_REWRITE, ", ".join(case.kinds)))
    if any(edit.get("repeats") for edit in edits):
        derived.findings.append(Finding(REPEATS, ", ".join(case.kinds)))
    return case


def _targets(change: Change) -> Iterator[tuple[Version, bool, str]]:
    """Each version, whether it gets the comment, and the text whose hash RECORD has."""
    for version in change.versions:
        yield version, False, version.text
        yield version, True, version.text
    yield Version(SCRIPT, change.commit[:10], change.after), False, change.before


def _is_flip(untouched: str, commented: str) -> bool:
    """Whether the comment changes the verdict. It may cost a proof, and so give a conflict."""
    if untouched == "fixed" and commented == "applied":
        return False
    return commented not in (untouched, "conflict")


def _untrue(trial: Trial, oracle: Oracle) -> Finding | None:
    """What the oracle has against the verdict. The comment has no bearing on what is true."""
    state, result, _ = trial.verdict
    if state == "applies":
        if trial.commented:
            result = result.replace(COMMENT, "")
        if result == trial.version.with_change:
            return None
        return oracle.check_applies(trial.version.text, result)
    if state == product.CRASH or result != trial.text:
        return Finding(BROKEN, f"the state is {state}")
    if state in THERE:
        return oracle.check_there(trial.version.text)
    return None


def _miss(trial: Trial, change: Change) -> Finding | None:
    """How the verdict falls short, on the three targets that have one right answer."""
    state, result, _ = trial.verdict
    if trial.target == PARENT and (state, result) != ("applies", change.after):
        return Finding(NOT_REPLAYED, "it must apply, and give the commit's bytes")
    if trial.target == COMMIT and state != "fixed":
        return Finding(NOT_FIXED, "the file has just this change")
    if trial.target == SCRIPT and state != "applied":
        return Finding(NOT_APPLIED, "the file has the change, and RECORD has the parent's hash")
    return None
