"""Turns small changes between vLLM releases into rewrites, and tries them on reformatted files.

python -m benchmarks.small_changes [--seed 1] [--size 200] [--show diffs|rewrites|broken]
"""

import argparse
import re
from statistics import mean, median

from tests.authoring.derive.sampling import Outcome, judge, sample
from vllm_patchkit.edits.rewrite import Rewrite

RELEASES = ["0.24.0", "0.25.0", "0.25.1", "0.26.0", "0.27.0", "0.27.1"]
RELEASES += [f"0.{minor}.0" for minor in range(28, 36)]
WIDTHS = (120, 60)
ANY_CAPTURE = re.compile(r"\$(?:\$\$|[A-Z])")
VALUE_CAPTURE = re.compile(r"(?<!\$)\$[A-Z]")
NUMBERED_CAPTURE = re.compile(r"\$[A-Z_]+_\d+\b")


def print_row(name: str, verdicts: list[bool]) -> None:
    """Prints how many of the verdicts are true, as a row of the table."""
    count = verdicts.count(True)
    total = len(verdicts)
    print(f"| {name} | {count} of {total} | {count / max(total, 1):.1%} |")


def print_table(outcomes: list[Outcome]) -> None:
    """Prints the figures as a Markdown table, and the time that deriving took."""
    of_code = [outcome for outcome in outcomes if not outcome.is_same_code]
    rewritten = [outcome for outcome in outcomes if outcome.edits]
    print("| changes | count | share |\n|---|---|---|")
    print_row("replay byte for byte", [o.replays for o in outcomes])
    print_row("become rewrites", [bool(o.edits) for o in outcomes])
    print_row("touch only comments or layout", [o.is_same_code for o in outcomes])
    print_row("of the others, become rewrites", [bool(o.edits) for o in of_code])
    for width in WIDTHS:
        print_row(
            f"rewrites that apply at {width} columns", [o.rewrite_holds[width] for o in rewritten]
        )
        print_row(f"the same as diffs at {width} columns", [o.diff_holds[width] for o in rewritten])
    seconds = [outcome.seconds for outcome in outcomes]
    print(f"\nderive: {sum(seconds):.1f} s of CPU in all, {max(seconds):.1f} s for the slowest")


def print_plainness(edits: list[Rewrite]) -> None:
    """Prints how many rewrites have each action and each kind of capture, and how long they are."""
    print("\n| rewrites | count | share |\n|---|---|---|")
    for action in sorted({edit.action for edit in edits}):
        print_row(f"are `{action}`", [edit.action is action for edit in edits])
    print_row("have a `count`", [edit.count > 1 for edit in edits])
    kinds = {
        "any capture": ANY_CAPTURE,
        "a capture of a value, such as `$VALUE`": VALUE_CAPTURE,
        "a numbered capture, such as `$VALUE_2`": NUMBERED_CAPTURE,
    }
    for name, capture in kinds.items():
        print_row(f"have {name}", [bool(capture.search(edit.find or "")) for edit in edits])
    if lines := [len(edit.find.splitlines()) for edit in edits if edit.find]:
        print(f"\nlines of `find`: median {median(lines)}, mean {mean(lines):.2f}")


def group_of(outcome: Outcome) -> str:
    """The value of --show that prints this change. Broken rewrites fail after reformatting."""
    if not outcome.edits:
        return "diffs"
    if not all(outcome.rewrite_holds.values()):
        return "broken"
    return "rewrites"


def print_group(outcomes: list[Outcome], group: str) -> None:
    """Prints each change of the group as a diff, and then its rewrites."""
    for outcome in outcomes:
        if group_of(outcome) == group:
            print(outcome.diff.decode(errors="replace"))
            for edit in outcome.edits or ():
                print(f"inside {edit.inside}, count {edit.count}")
                print(f"find:\n{edit.find}\n{edit.action}:\n{edit.code}\n")


def main() -> int:
    """Runs the benchmark. It exits 1 if some change does not replay byte for byte."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", type=int, default=200)
    parser.add_argument(
        "--show", choices=["diffs", "rewrites", "broken"], action="append", default=[]
    )
    options = parser.parse_args()
    outcomes = judge(sample(RELEASES, options.size, options.seed), WIDTHS)
    for group in options.show:
        print_group(outcomes, group)
    print_table(outcomes)
    print_plainness([edit for outcome in outcomes for edit in outcome.edits or ()])
    if all(outcome.replays for outcome in outcomes):
        return 0
    return 1


if __name__ == "__main__":
    raise SystemExit(main())
