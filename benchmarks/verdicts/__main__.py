"""The command line."""

import argparse
import gc
import sys
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import vllm_patchkit as patchkit
from benchmarks import verdicts
from benchmarks.verdicts import report
from benchmarks.verdicts.history import History
from benchmarks.verdicts.trials import Case, run_case


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.verdicts",
        description=verdicts.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("clone", type=Path)
    add("--seed", type=int, default=1)
    add("--count", type=int, default=500, help="how many changes to draw")
    add("--revision", default="HEAD", help="where the history ends")
    add("--commits", type=int, default=6000, help="draw from so many of the newest commits")
    add("--lines", type=int, default=20, help="the most lines that a change adds and removes")
    add("--case", action="append", metavar="COMMIT[:PATH]", help="print all trials of this change")
    add("--save", type=Path, metavar="FOLDER", help="write each finding into this new folder")
    options = parser.parse_args()
    if options.save and options.save.exists():
        parser.error(f"{options.save} exists, and its findings would be mixed with this run's")
    return options


def save(case: Case, folder: Path) -> None:
    """Writes a folder for each kind of finding, with its text and the versions that it names."""
    for kind in report.LIMITS:
        if shown := report.trials_with(case, kind):
            name = case.change.name.replace(":", "-").replace("/", ".").removesuffix(".py")
            place = folder / kind.replace(" ", "-") / name
            place.mkdir(parents=True, exist_ok=True)
            (place / "case.txt").write_text(report.describe(case, shown))
            for version in {trial.version for trial in shown}:
                file = f"{version.kind.replace(' ', '-')}-{version.name}.py"
                (place / file).write_bytes(version.text.encode())


def main() -> int:
    """Runs the benchmark. It exits 1 if a target is missed, and 2 if it has too few changes."""
    options = parse_options()
    gc.set_threshold(100_000)  # by default, collecting costs more than parsing does
    cases = []
    with closing(History(options.clone, options.revision)) as history:
        print(f"patchkit {patchkit.__version__} in {Path(patchkit.__file__).parent}")
        print(f"vLLM up to {history.head[:10]}, seed {options.seed}", flush=True)
        if options.case:
            changes = [each for name in options.case for each in history.named(name, options.seed)]
        else:
            drawn = history.draw(options.seed, options.commits, options.lines)
            changes = islice(drawn, options.count)
        for change in changes:
            case = run_case(change)
            cases.append(case)
            if options.case:
                print(report.describe(case, case.trials))
            if options.save:
                save(case, options.save)
            if len(cases) % 50 == 0:
                print(f"{len(cases)} changes judged", file=sys.stderr)
    if not cases or (not options.case and len(cases) < options.count):
        print(f"the history has only {len(cases)} such changes", file=sys.stderr)
        return 2
    report.print_kinds(cases)
    report.print_states(cases)
    all_met = report.print_findings(cases)
    verdict_count = sum(len(case.trials) for case in cases)
    print(f"\n{verdict_count} verdicts in {time.process_time():.0f} s of CPU")
    return 0 if all_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
