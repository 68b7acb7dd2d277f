"""The benchmark's tables, its targets, and the text that describes a finding."""

from collections import Counter, defaultdict
from difflib import unified_diff

from benchmarks.verdicts import oracle, trials
from benchmarks.verdicts.product import DERIVED, PLAIN
from benchmarks.verdicts.trials import Case, Trial

FORMS = (DERIVED, PLAIN)
# The largest share of the changes that may have each finding. None sets no target.
LIMITS = {
    oracle.TWICE: 0,
    oracle.FALSE: 0,
    oracle.BROKEN: 0,
    trials.FLIPPED: 0,
    trials.NOT_REPLAYED: 0,
    trials.NOT_APPLIED: 0,
    trials.NOT_FIXED: 0.05,
    trials.NOT_REWRITE: 0.15,
    trials.REPEATS: None,
    oracle.UNSURE_APPLIES: None,
    oracle.UNSURE_THERE: None,
}


def trials_with(case: Case, kind: str) -> list[Trial]:
    return [trial for trial in case.trials if any(each.kind == kind for each in trial.findings)]


def print_kinds(cases: list[Case]) -> None:
    """Prints how many changes are of each kind. One may be of several."""
    print("\n| kind of change | changes | rewrites |\n|---|---|---|")
    rewritten = [case for case in cases if not trials_with(case, trials.NOT_REWRITE)]
    rewrites = Counter(kind for case in rewritten for kind in case.kinds)
    for kind, count in Counter(kind for case in cases for kind in case.kinds).most_common():
        print(f"| {kind} | {count} | {rewrites[kind]} |")
    print(f"| all | {len(cases)} | {len(rewritten)} ({len(rewritten) / len(cases):.1%}) |")


def print_states(cases: list[Case]) -> None:
    """Prints how often each patch has each state on each kind of target."""
    rows = defaultdict(Counter)
    for case in cases:
        for trial in case.trials:
            rows[trial.patch.form, trial.target][trial.verdict.state] += 1
    states = sorted(set().union(*rows.values()))
    print(f"\n| patch | target | {' | '.join(states)} |\n|---|---|{'---|' * len(states)}")
    for (form, target), row in sorted(rows.items()):
        print(f"| {form} | {target} | {' | '.join(str(row[state]) for state in states)} |")


def print_findings(cases: list[Case]) -> bool:
    """Prints how many changes have each finding on any target. True if all targets are met."""
    print("\n| changes with | derived patch | plain diff | target |\n|---|---|---|---|")
    all_met = True
    for kind, limit in LIMITS.items():
        counts = Counter()
        for case in cases:
            counts.update({trial.patch.form for trial in trials_with(case, kind)})
        cells = [f"{counts[form]} ({counts[form] / len(cases):.1%})" for form in FORMS]
        target = ""
        if limit is not None:
            met = _is_met(kind, max(counts.values(), default=0) / len(cases))
            target = f"{limit:.0%}: {'met' if met else 'MISSED'}"
            all_met &= met
        print(f"| {kind} | {' | '.join(cells)} | {target} |")
    return all_met


def _is_met(kind: str, share: float) -> bool:
    if kind == trials.NOT_REWRITE:  # more than 85% must be rewrites
        return share < LIMITS[kind]
    return share <= LIMITS[kind]


def describe(case: Case, shown: list[Trial]) -> str:
    """The change, its derived patch, and these trials, each with its message and its result."""
    change = case.change
    parts = [f"==== {change.name}", change.diff.decode(), case.trials[0].patch.toml]
    last = None
    for trial in shown:
        state, result, message = trial.verdict
        parts.append(f"---- {trial.patch.form} on {trial.target} ({trial.version.name}): {state}")
        parts += [f"{finding.kind}: {finding.why}" for finding in trial.findings]
        lines = unified_diff(trial.text.splitlines(), result.splitlines(), n=5, lineterm="")
        details = "\n".join([message, *list(lines)[2:]]).strip()
        parts.append("(as above)" if details and details == last else details)
        last = details
    return "\n".join(filter(None, parts)) + "\n"
