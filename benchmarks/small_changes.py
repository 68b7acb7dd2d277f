"""Turns small changes between vLLM releases into rewrites, and tries them on reformatted files.

python -m benchmarks.small_changes [--seed 1] [--size 200] [--show diffs|rewrites|broken]
"""

import argparse

from tests.operations.new.deriving.sampling import Outcome, judge, sample

RELEASES = ["0.24.0", "0.25.0", "0.25.1", "0.26.0", "0.27.0", "0.27.1"]
RELEASES += [f"0.{minor}.0" for minor in range(28, 36)]
WIDTHS = (120, 60)


def share(name: str, verdicts: list[bool]) -> None:
    count, total = sum(verdicts), len(verdicts)
    print(f"| {name} | {count} of {total} | {count / max(total, 1):.1%} |")


def report(outcomes: list[Outcome]) -> None:
    rewritten = [outcome for outcome in outcomes if outcome.edits]
    print("| changes | count | share |\n|---|---|---|")
    share("replay byte for byte", [o.replays for o in outcomes])
    share("become rewrites", [bool(o.edits) for o in outcomes])
    share("touch only comments or layout", [o.is_same_code for o in outcomes])
    share("of the others, become rewrites", [bool(o.edits) for o in outcomes if not o.is_same_code])
    for width in WIDTHS:
        share(
            f"rewrites that apply at {width} columns", [o.rewrite_holds[width] for o in rewritten]
        )
        share(f"the same as diffs at {width} columns", [o.diff_holds[width] for o in rewritten])
    seconds = [outcome.seconds for outcome in outcomes]
    print(f"\nderive: {sum(seconds):.1f} s of CPU in all, {max(seconds):.1f} s for the slowest")


def show(outcomes: list[Outcome], which: str) -> None:
    for outcome in outcomes:
        is_broken = not all(outcome.rewrite_holds.values())
        if which == ("diffs" if not outcome.edits else "broken" if is_broken else "rewrites"):
            print(outcome.diff.decode(errors="replace"))
            for edit in outcome.edits or ():
                print(f"inside {edit.inside}\nfind:\n{edit.find}\n{edit.action}:\n{edit.code}\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", type=int, default=200)
    parser.add_argument(
        "--show", choices=["diffs", "rewrites", "broken"], action="append", default=[]
    )
    options = parser.parse_args()
    outcomes = judge(sample(RELEASES, options.size, options.seed), WIDTHS)
    for which in options.show:
        show(outcomes, which)
    report(outcomes)
    return int(not all(outcome.replays for outcome in outcomes))


if __name__ == "__main__":
    raise SystemExit(main())
