"""Tries `verify git:CLONE@A..B` and `new --from-commit` on vLLM's real history.

Usage: python -m benchmarks.history CLONE speed|fixes|backports [--seed N] [--count N]

speed       the shipped patches' history against one `pip download`; then ten times the work
fixes       for real small fixes, whether the history names the very commit as `fixed`
backports   for real fixes that conflict on older code, whether their prerequisites suffice
"""

import argparse
import os
import random
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import vllm_patchkit as patchkit
from vllm_patchkit.runtime.errors import ConflictError

COMMAND = Path(sys.executable).with_name("vllm-patchkit")
SHIPPED = Path(__file__).parents[1] / "patches"
RECENT = 3000  # commits, from which the fixes are drawn
WINDOW = 100  # commits before and after a fix, through which its patch is followed
AGE = 500  # commits, by which the target of a backport is older than the fix
AUTHOR = ["-c", "user.name=Trial", "-c", "user.email=trial@example.invalid"]


def git(clone, *arguments, **options):
    command = ["git", "-C", clone, *arguments]
    return subprocess.run(command, capture_output=True, check=True, **options).stdout


def git_line(clone, *arguments):
    return git(clone, *arguments).decode().strip()


# Speed


def timed(*command):
    """The wall and the CPU seconds of a process and its children, with an empty cache."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PATCHKIT_CACHE": folder}
        subprocess.run(command, check=True, capture_output=True, env=environment, cwd=folder)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return time.perf_counter() - start, cpu


def speed(given, scratch):
    for patch in SHIPPED.iterdir():
        for number in range(9):
            shutil.copytree(patch, scratch / "patches" / f"{patch.name}-{number}")

    def history(commits):
        return [COMMAND, "verify", f"git:{given.clone}@{given.branch}~{commits}..{given.branch}"]

    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-cache-dir"]
    commands = {
        "pip download": [*pip, "--only-binary=:all:", "vllm==0.24.0"],
        "1,500 commits": history(1500),
        "15,000 commits": history(15000),
        "1,500 commits, each patch ten times": [*history(1500), "--catalog", scratch],
    }
    runs = [{name: timed(*command) for name, command in commands.items()} for _ in range(3)]
    for name in commands:
        wall, cpu = map(statistics.median, zip(*(run[name] for run in runs), strict=True))
        print(f"{name}: {wall:.1f} s, {cpu:.1f} s of CPU")


# Real fixes


def real_fixes(given, most_lines):
    """Commits called fixes that change a few lines of Python in vllm/, and else only tests."""
    span = f"{given.branch}~{RECENT}..{given.branch}~{WINDOW}"
    log = git_line(given.clone, "log", "--first-parent", "--format=%H %s", span).splitlines()
    commits = [line.split()[0] for line in log if re.search(r"(?i)\b(bug)?fix", line)]
    random.Random(given.seed).shuffle(commits)
    for commit in commits:
        names = git_line(given.clone, "diff-tree", "-r", "--name-only", f"{commit}^", commit)
        paths = [path for path in names.splitlines() if not path.startswith("tests/")]
        if paths and all(re.fullmatch(r"vllm/.*\.py", path) for path in paths):
            rows = git_line(given.clone, "diff", "--numstat", f"{commit}^", commit, "--", *paths)
            if sum(int(n) for row in rows.splitlines() for n in row.split()[:2]) <= most_lines:
                yield commit


def backport(clone, commit, target, folder):
    """The report of `new --from-commit` into a fresh catalog, also after a conflict."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "patches").mkdir(parents=True)
    options = patchkit.Options(target=target, catalogs=[folder], builtin_catalog=False)
    source = f"git:{clone}@{commit}"
    try:
        return patchkit.new_patch("fix", options, from_commit=source, work=folder / "work")
    except ConflictError as error:
        error.report.error = error
        return error.report


def fixes(given, scratch):
    line = git_line(given.clone, "rev-list", "--first-parent", given.branch).split()
    counts = Counter()
    for _, commit in zip(range(given.count), real_fixes(given, 30), strict=False):
        made = backport(given.clone, commit, f"git:{given.clone}@{commit}^", scratch)
        if made.error:
            counts["no patch was made"] += 1
            print(commit[:9], made.error)
            continue
        age = line.index(commit)
        span = f"git:{given.clone}@{line[age + WINDOW]}..{line[age - WINDOW]}"
        options = patchkit.Options(catalogs=[scratch], builtin_catalog=False)
        history = patchkit.verify([span], options).history["fix"]
        at_commit = {change.commit.id: change for change in history}.get(commit)
        counts[f"at the very commit: {at_commit.state if at_commit else 'no change'}"] += 1
        if not at_commit or at_commit.state != "fixed":
            print(commit[:9], at_commit and at_commit.reason)
        for change in history:
            if change.state == "fixed" and line.index(change.commit.id) > age:
                counts["fixed before the commit"] += 1
                print(commit[:9], "is fixed too early, at", change.commit)
        for change in history[1:]:
            if change.state == "conflict" and change is not at_commit:
                touched = ["diff-tree", "-r", "--name-only", f"{change.commit.id}^!"]
                is_own = git_line(given.clone, *touched, "--", *made.changed)
                counts[f"conflicts from a commit of {'its' if is_own else 'other'} files"] += 1
    report(counts)


# Backports


def picked(copy, base, commits):
    """A new commit with vllm/ of `base` and these commits, by git alone; None for a conflict."""
    git(copy, "read-tree", base)
    for commit in commits:
        diff = git(copy, "diff-tree", "-p", "--binary", "-M", f"{commit}^", commit, "--", "vllm")
        try:
            git(copy, "apply", "--3way", "--cached", input=diff)
        except subprocess.CalledProcessError:
            return None
    tree = git_line(copy, "write-tree", "--missing-ok")
    return git_line(copy, *AUTHOR, "commit-tree", "-m", "Trial", tree)


def outcome(found, copy, base, attempt_on):
    """What comes of the backport once git has applied the prerequisites that were `found`."""
    if found.is_cut:
        return "the list is cut"
    if not found.commits:
        return "none is named"
    claim = "called enough" if found.are_enough else "not called enough"
    mended = picked(copy, base, [each.id for each in found.commits])
    if mended is None:
        return f"{claim}, and git cannot apply them"
    again = attempt_on(mended)
    if again.error:
        return f"{claim}, and the fix still conflicts"
    if any("link check" in warning for warning in again.patches[0].warnings):
        return f"{claim}, and the fix applies but fails the link check"
    return f"{claim}, and the fix applies"


def backports(given, scratch):
    copy = scratch / "copy.git"  # the judge writes objects, so it gets a clone of its own
    git(scratch, "clone", "--bare", "--no-hardlinks", given.clone, copy)
    counts = Counter()
    lengths = []

    def attempt(commit, base):
        return backport(given.clone, commit, f"git:{copy}@{base}", scratch / "catalog")

    for commit in real_fixes(given, 100):
        base = git_line(copy, "rev-parse", f"{commit}~{AGE}")
        if picked(copy, base, [commit]):
            counts["passed over: git merges it"] += 1
            continue
        found = attempt(commit, base).prerequisites
        if found is None:
            counts["passed over: no conflict of the merge"] += 1
            continue
        result = outcome(found, copy, base, partial(attempt, commit))
        counts[result] += 1
        print(commit[:9], len(found.commits), result, flush=True)
        # The same files in a commit that the clone lacks, as with a release from another branch.
        blind = attempt(commit, picked(copy, base, [])).prerequisites
        counts["the same list without the target's commit"] += blind == found
        lengths.append(len(found.commits))
        if len(lengths) == given.count:
            break
    report(counts)
    print(f"{len(lengths)} conflicts, with a median of {statistics.median(lengths)} commits named")


def report(counts):
    for label, count in sorted(counts.items()):
        print(f"{count:4} {label}")


def main():
    trials = {"speed": speed, "fixes": fixes, "backports": backports}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clone", type=os.path.abspath)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--branch", default="main")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trials[given.trial](given, Path(scratch))


if __name__ == "__main__":
    main()
