"""Carries vLLM's own commits across their neighbours, and judges each merge by the real history.

python -m benchmarks.merges CLONE [--seed 1] [--size 600] [--show wrong|open|missed|conflict]

A commit, or its reverse, is merged into a build a few commits of the same file away. If that build
has the change already, nothing may change. If it lacks it, git carries the commits in between over
our result, word by word, which must give the code that upstream really had. A merge that this
cannot decide is `open`, and has to be read. The judging shares no code with the merge.
"""

import argparse
import ast
import difflib
import random
import re
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from vllm_patchkit.authoring.merge import merge
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import amend_names

RIGHT, WRONG, OPEN, CONFLICT = "right", "wrong", "open", "conflict"
COMMITS = 7000  # the newest of main
MOST_FILES = 3
MOST_LINES = 80
FEWEST_MOVED_LINES = 25
RECORD = "vllm-0.dist-info/RECORD"

BACKPORT = "a commit, on an earlier build"
REVERT = "its reverse, on a later build"
HAS_IT = "a commit, on a later build that has it"
NEVER_HAD_IT = "its reverse, on a build that never had it"
RENAME = "either, across a renamed file"
MOVE = "either, across code that moved between files"
KINDS = (BACKPORT, REVERT, HAS_IT, NEVER_HAD_IT, RENAME, MOVE)


class Touch(NamedTuple):
    """What a commit does to one Python file of the package."""

    old_path: str
    path: str
    added: int
    deleted: int


class Case(NamedTuple):
    """The patch leads from the revision `base` to `patched`, and is carried to `new`."""

    kind: str
    base: str
    patched: str
    new: str


class Clone:
    """A clone of vLLM. `commits` is its main line, the oldest first."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.commits: list[str] = []
        self.touches: list[list[Touch]] = []
        self.by_path: dict[str, list[int]] = defaultdict(list)
        command = ["git", "-C", folder, "cat-file", "--batch"]
        self._blobs = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def git(self, *words: str) -> str:
        return subprocess.check_output(["git", "-C", self.folder, *words], text=True)

    def read_log(self) -> None:
        options = ["--first-parent", "--reverse", "--numstat", "-M", "-z", "--format=%x01%H"]
        log = self.git("log", *options, f"main~{COMMITS}..main", "--", "vllm/*.py")
        for entry in log.split("\1")[1:]:
            rows = re.findall(r"(\d+)\t(\d+)\t(?:\0([^\0]+)\0)?([^\0]+)\0", entry)
            touches = [Touch(old or new, new, int(a), int(d)) for a, d, old, new in rows]
            for path in {path for each in touches for path in (each.old_path, each.path)}:
                self.by_path[path].append(len(self.commits))
            self.commits.append(entry[:12])
            self.touches.append(touches)

    def blob(self, name: str) -> bytes:
        self._blobs.stdin.write(f"{name}\n".encode())
        self._blobs.stdin.flush()
        size = int(self._blobs.stdout.readline().split()[2])
        return self._blobs.stdout.read(size + 1)[:-1]

    def is_small(self, number: int) -> bool:
        touches = self.touches[number]
        lines = sum(each.added + each.deleted for each in touches)
        return len(touches) <= MOST_FILES and 0 < lines <= MOST_LINES


class Revision:
    """The package's Python files at a revision, as a tree whose RECORD has git's hashes."""

    def __init__(self, clone: Clone, name: str) -> None:
        self._clone = clone
        listing = clone.git("ls-tree", "-r", name, "vllm")
        self.blobs = {path: blob for blob, path in re.findall(r"(?m)(\w+)\t(.*\.py)$", listing)}

    def read(self, path: str) -> File | None:
        if path == RECORD:
            return File("".join(f"{name},{blob},\n" for name, blob in self.blobs.items()).encode())
        return File(self._clone.blob(self.blobs[path])) if path in self.blobs else None

    def names(self, folder: str) -> list[str]:
        return amend_names([], folder, {**self.blobs, RECORD: ""})

    def text(self, path: str) -> str:
        return text_of(self.read(path))


def text_of(file: File | None) -> str:
    return file.data.decode() if file else ""


# Choosing cases


def near_case(kind: str, clone: Clone, rng: random.Random) -> Case | None:
    """A small commit, and a build up to twelve commits of one of its files away."""
    number = rng.randrange(len(clone.commits))
    if not clone.is_small(number):
        return None
    history = clone.by_path[rng.choice(clone.touches[number]).path]
    is_later = kind in (REVERT, HAS_IT)
    place = history.index(number) + rng.randint(1, 12) * (1 if is_later else -1)
    if not 0 <= place < len(history):
        return None
    commit, other = clone.commits[number], clone.commits[history[place]]
    ends = (f"{commit}^", commit) if kind in (BACKPORT, HAS_IT) else (commit, f"{commit}^")
    return Case(kind, *ends, other if is_later else f"{other}^")


def case_across_move(kind: str, clone: Clone, rng: random.Random) -> Case | None:
    """The reverse of a commit just before a move, or a commit just after it, on its other side."""
    number = rng.randrange(len(clone.commits))
    touches = clone.touches[number]
    if kind == RENAME:
        losers = gainers = [each for each in touches if each.old_path != each.path]
    else:
        losers = [each for each in touches if each.deleted - each.added >= FEWEST_MOVED_LINES]
        gainers = [each for each in touches if each.added - each.deleted >= FEWEST_MOVED_LINES]
    if not losers or not gainers:
        return None
    is_before = rng.random() < 0.5
    history = clone.by_path[rng.choice(losers).old_path if is_before else rng.choice(gainers).path]
    place = history.index(number) + rng.randint(1, 3) * (-1 if is_before else 1)
    if not 0 <= place < len(history) or not clone.is_small(history[place]):
        return None
    commit, move = clone.commits[history[place]], clone.commits[number]
    if is_before:
        return Case(kind, commit, f"{commit}^", move)
    return Case(kind, f"{commit}^", commit, f"{move}^")


def sample(clone: Clone, size: int, seed: int) -> list[Case]:
    cases: list[Case] = []
    for kind in KINDS:
        rng = random.Random(f"{seed} {kind}")
        make = case_across_move if kind in (RENAME, MOVE) else near_case
        wanted = len(cases) + size // len(KINDS)
        while len(cases) < wanted:
            if (case := make(kind, clone, rng)) and case not in cases:
                cases.append(case)
    return cases


# Judging


def git_merge(base: str, one: str, other: str) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (("one", one), ("base", base), ("other", other)):
            Path(folder, name).write_text(text)
        command = ["git", "merge-file", "-p", "one", "base", "other"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return None if done.returncode else done.stdout


@lru_cache(maxsize=64)
def code_of(text: str) -> str:
    """The code in one layout, without comments."""
    try:
        return ast.unparse(ast.parse(text)) + "\n"
    except SyntaxError:
        return "does not parse\n"


def words_of(text: str) -> str:
    """The code with each word, sign and indent on a line of its own."""
    return "".join(f"{word}\n" for word in re.findall(r"(?m)^ +|\w+|\S", code_of(text)))


def leads_back(base: str, patched: str, new: str, result: str) -> bool:
    """Whether the way from `new` back to `base`, taken from `result`, ends at `patched`."""
    if code_of(git_merge(new, result, base) or "") == code_of(patched) != "\n":
        return True
    return git_merge(words_of(new), words_of(result), words_of(base)) == words_of(patched)


def lines_by_function(text: str) -> Counter[tuple[str, str]]:
    """Each line of the code, with the name of the innermost function or class around it."""
    found: Counter[tuple[str, str]] = Counter()
    outer = [(-1, "")]
    for line in filter(str.strip, code_of(text).splitlines()):
        depth = len(line) - len(line.lstrip())
        while outer[-1][0] >= depth:
            outer.pop()
        found[outer[-1][1], line.strip()] += 1
        if header := re.match(r" *(?:async def|def|class) (\w+)", line):
            outer.append((depth, header[1]))
    return found


def net_change(before: Revision, after: dict[str, str]) -> dict[tuple[str, str], int]:
    change: Counter[tuple[str, str]] = Counter()
    for path, text in after.items():
        change.update(lines_by_function(text))
        change.subtract(lines_by_function(before.text(path)))
    return {line: count for line, count in change.items() if count}


def verdict(
    kind: str, base: Revision, patched: dict[str, str], new: Revision, result: dict[str, str] | None
) -> str:
    """Judges the files that a merge has changed in the new build. None is a conflict."""
    if result is None:
        return CONFLICT
    if any(code_of(text) == "does not parse\n" for text in result.values()):
        return WRONG
    wanted, made = net_change(base, patched), net_change(new, result)
    if kind in (HAS_IT, NEVER_HAD_IT) and not made:
        return RIGHT
    for path in result.keys() & patched.keys():
        sides = lines_by_function(patched[path]) | lines_by_function(new.text(path))
        extra = lines_by_function(result[path]) - sides
        if any(sides[line] and made.get(line, 0) > 0 and len(line[1]) > 20 for line in extra):
            return OPEN  # A line stands more often than on either side.
    if kind in (HAS_IT, NEVER_HAD_IT):
        # Only a change that upstream has since taken back, whole, is rightly made again.
        is_taken_back = all(new.text(path) == base.text(path) for path in patched)
        return RIGHT if is_taken_back else OPEN
    pairs = {path: path for path in patched if path in result}
    left, come = patched.keys() - result.keys(), result.keys() - patched.keys()
    if len(left) == len(come) == 1:
        pairs[min(left)] = min(come)
    if len(pairs) == len(patched) == len(result) and all(
        leads_back(base.text(old), patched[old], new.text(path), result[path])
        for old, path in pairs.items()
    ):
        return RIGHT
    # Git cannot follow a move. There, the same lines must change in functions of the same names.
    return RIGHT if kind in (RENAME, MOVE) and made == wanted else OPEN


def by_git(base: Revision, patched: dict[str, str], new: Revision) -> dict[str, str] | None:
    """The result of `git merge-file`, which is given each file at the patch's own path."""
    result = {
        path: git_merge(base.text(path), text, new.text(path)) for path, text in patched.items()
    }
    if None in result.values():
        return None
    return {path: text for path, text in result.items() if text != new.text(path)}


def print_diff(title: str, before: Revision, after: dict[str, str]) -> None:
    for path, text in after.items():
        print(f"--- {title}: {path}")
        lines = difflib.unified_diff(before.text(path).splitlines(), text.splitlines(), lineterm="")
        print(*list(lines)[2:], sep="\n")


def run(clone: Clone, case: Case, shown: list[str]) -> tuple[str, str, float]:
    """The verdicts on git and on our merge, and our seconds of CPU."""
    base, ours, new = (Revision(clone, name) for name in case[1:])
    paths = sorted({path for path, _ in base.blobs.items() ^ ours.blobs.items()})
    patched = {path: ours.text(path) for path in paths}
    started = time.process_time()
    merged = merge(base, {path: ours.read(path) for path in paths}, new)
    seconds = time.process_time() - started
    result = None
    if all(change.outcome != "conflict" for change in merged.changes):
        result = {path: text_of(file) for path, file in merged.files.items()}
    our_verdict = git_verdict = verdict(case.kind, base, patched, new, result)
    if (git_result := by_git(base, patched, new)) != result:
        git_verdict = verdict(case.kind, base, patched, new, git_result)
    if our_verdict in shown or ("missed" in shown and git_verdict == RIGHT != our_verdict):
        print(f"=== {our_verdict}, git {git_verdict}: {case.kind}: {' '.join(case[1:])}")
        for change in merged.changes:
            print(f"* {change.file}:{change.line}: {change.outcome}: {change.detail}")
        print_diff("the patch", base, patched)
        print_diff("our merge", new, result or {})
    return git_verdict, our_verdict, seconds


def main() -> int:
    """Runs the benchmark. It exits 1 if one of our answers is wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", help="a clone of vLLM with the branch main")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", type=int, default=600)
    choices = [WRONG, OPEN, "missed", CONFLICT]
    parser.add_argument("--show", choices=choices, action="append", default=[])
    options = parser.parse_args()
    clone = Clone(options.clone)
    clone.read_log()
    rows = defaultdict(list)
    for case in sample(clone, options.size, options.seed):
        rows[case.kind].append(run(clone, case, options.show))
    rows["all"] = [each for row in rows.values() for each in row]
    print("| cases | count | git: right | open | wrong | ours: right | open | wrong | git alone |")
    print("|---|---|---|---|---|---|---|---|---|")
    for kind, row in rows.items():
        counts = [Counter(each[side] for each in row) for side in (0, 1)]
        figures = [count[name] for count in counts for name in (RIGHT, OPEN, WRONG)]
        missed = sum(git == RIGHT != ours for git, ours, _ in row)
        print(f"| {kind} | {' | '.join(map(str, [len(row), *figures, missed]))} |")
    seconds = sorted(each[2] for each in rows["all"])
    print(f"\nCPU for a merge: {seconds[len(seconds) // 2]:.2f} s, at most {seconds[-1]:.1f} s.")
    return int(any(ours == WRONG for _, ours, _ in rows["all"]))


if __name__ == "__main__":
    raise SystemExit(main())
