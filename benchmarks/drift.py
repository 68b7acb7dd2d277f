"""Writes patches on one vLLM release, and counts the right and wrong `fixed` on a later one.

python -m benchmarks.drift 0.24.0 0.30.0 [--seed 1] [--size 500] [--compare PYTHON]
"""

import argparse
import subprocess
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

from tests.authoring.derive import drifting, verdicts, workarounds
from tests.authoring.derive.drifting import Case
from tests.support.releases import release
from vllm_patchkit.catalog.toml_text import to_toml

FALSELY_FIXED = "falsely fixed"
OUTCOMES = ["conflict", "applies", "truly fixed", FALSELY_FIXED]


def outcome_of(case: Case) -> str:
    """A workaround's state. Upstream's own diff decides whether a `fixed` is true."""
    if case.state != "fixed":
        return case.state
    if workarounds.upstream_made_it(case.subject):
        return "truly fixed"
    return FALSELY_FIXED


def print_outcomes(title: str, cases: list[Case]) -> None:
    """Prints a Markdown table with a row for each style."""
    counts = {style: Counter[str]() for style in [*(case.style for case in cases), "all"]}
    for case in cases:
        outcome = outcome_of(case)
        counts[case.style][outcome] += 1
        counts["all"][outcome] += 1
    print(f"\n| {title} | cases | {' | '.join(OUTCOMES)} |\n|---|---|---|---|---|---|")
    for style, count in counts.items():
        cells = " | ".join(str(count[outcome]) for outcome in OUTCOMES)
        print(f"| {style} | {count.total()} | {cells} |")


def judged_by(python: str, later: Path, cases: list[Case]) -> list[Case]:
    """The cases with the states that the patchkit of another Python gives them."""
    command = [python, "-I", verdicts.__file__, later, *(case.catalog for case in cases)]
    states = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    return [case._replace(state=state) for case, state in zip(cases, states, strict=True)]


def run_workarounds(old: Path, later: Path, folder: Path, options: argparse.Namespace) -> bool:
    """Prints each workaround that is `fixed`, and the figures. True if none is so falsely."""
    styles = options.style or drifting.STYLES
    draw = workarounds.drifted
    if options.look_alikes:
        draw = workarounds.drifted_beside_a_look_alike
    every_case = drifting.judge_workarounds(old, later, options.seed, folder, styles, draw)
    cases = list(islice(every_case, options.size))
    for case in cases:
        if case.state == "fixed":
            print(f"{outcome_of(case)} ({case.style}): {workarounds.describe(case.subject)}")
            print(to_toml({"edit": case.edits}))
    print_outcomes("this patchkit", cases)
    if options.compare:
        by_hand = [case for case in cases if case.style in drifting.BY_HAND]
        print_outcomes("the other patchkit", judged_by(options.compare, later, by_hand))
    print_forms([case for case in cases if case.style == "new"])
    return all(outcome_of(case) != FALSELY_FIXED for case in cases)


def print_forms(cases: list[Case]) -> None:
    """Prints how many of the patches that `new` wrote are rewrites."""
    rewritten = [case for case in cases if "diff" not in case.edits[0]]
    if cases:
        print(f"\n`new` wrote {len(rewritten)} of {len(cases)} as rewrites")


def main() -> int:
    """Runs the benchmark. It exits 1 for a false `fixed`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="the release that the patches are written on")
    parser.add_argument("later", help="the release that they are judged on")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", type=int, default=500)
    parser.add_argument("--style", choices=drifting.STYLES, action="append")
    parser.add_argument(
        "--look-alikes", action="store_true", help="only constants that the later scope has too"
    )
    parser.add_argument("--compare", metavar="PYTHON", help="a Python with another patchkit")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if run_workarounds(release(options.old), release(options.later), Path(folder), options):
            return 0
    return 1


if __name__ == "__main__":
    raise SystemExit(main())
