"""Merges patches with known answers, and prints the figures of `git merge-file` beside ours.

python -m benchmarks.porting [--seed 1] [--size 400] [--port EVERY] [--show wrong|missed|conflict]

With --port, every so many cases also go through `port` and `apply`, on copies of the releases.
"""

import argparse
import ast
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import vllm_patchkit
from benchmarks.porting_cases import KINDS, Case, sample
from benchmarks.small_changes import RELEASES
from tests.support.releases import release
from tests.support.sites import record_row
from vllm_patchkit.authoring.merge import Merge, merge
from vllm_patchkit.edits.diff.writing import file_diff
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Directory, Layered

SOLVED, CONFLICT, WRONG = "solved", "conflict", "wrong"
NO_LINK = "refused by the link check"


class Result(NamedTuple):
    """How git and our merge fared on one case. `port` is "" if it was not run."""

    case: Case
    git: str
    ours: str
    port: str
    merged: Merge
    seconds: float

    @property
    def is_missed(self) -> bool:
        return self.git == SOLVED and CONFLICT in (self.ours, self.port)


def builds(case: Case) -> tuple[Directory, Layered]:
    drift = {case.new_path: File(case.drifted.encode())}
    return Directory(str(release(case.old))), Layered(Directory(str(release(case.new))), drift)


def verdict(case: Case, changed: dict[str, bytes | None] | None) -> str:
    """Judges the files that a clean merge has changed in the new build. None is a conflict."""
    if changed is None:
        return CONFLICT
    if case.answer is None or changed.keys() - {case.new_path}:
        return WRONG
    data = changed.get(case.new_path, case.drifted.encode())
    if data == case.answer.encode():
        return SOLVED
    if data and case.path.endswith(".py") and code_of(data) == code_of(case.answer.encode()):
        return SOLVED
    return WRONG


def code_of(data: bytes) -> str:
    """The syntax tree, so that layout and comments do not count."""
    try:
        return ast.dump(ast.parse(data))
    except SyntaxError:
        return "does not parse"


def by_git(case: Case) -> str:
    """The verdict on `git merge-file`, which is given the file at the patch's own path."""
    base, new = builds(case)
    theirs = new.read(case.path)
    if theirs is None:
        return CONFLICT
    with tempfile.TemporaryDirectory() as folder:
        texts = {
            "new": theirs.data,
            "old": base.read(case.path).data,
            "patch": case.patched.encode(),
        }
        for name, data in texts.items():
            Path(folder, name).write_bytes(data)
        done = subprocess.run(["git", "merge-file", "-p", *texts], cwd=folder, capture_output=True)
    if done.returncode:
        return CONFLICT
    if done.stdout == theirs.data:
        return verdict(case, {})
    return verdict(case, {case.path: done.stdout})


def by_port(case: Case) -> str:
    """The verdict on what `apply` writes after `port`. The link check is on where it can be."""
    outcome = _port_and_apply(case, link_check=True)
    if outcome == CONFLICT and (unchecked := _port_and_apply(case, link_check=False)) != CONFLICT:
        return NO_LINK if unchecked == SOLVED else unchecked
    return outcome


def _port_and_apply(case: Case, link_check: bool) -> str:
    base, new = builds(case)
    with tempfile.TemporaryDirectory(dir=release(case.new).parent.parent) as name:
        folder = Path(name)
        site = folder / "new"
        shutil.copytree(release(case.new), site, copy_function=os.link)
        _install(site, case.new_path, case.drifted.encode())
        patch = folder / "catalog/patches/case"
        patch.mkdir(parents=True)
        old = base.read(case.path)
        patched = old.with_data(case.patched.encode())
        (patch / "p.diff").write_bytes(file_diff(case.path, old, patched))
        (patch / "patch.toml").write_text('format = 1\nsummary = "x"\n[[edit]]\ndiff = "p.diff"\n')
        shared = {
            "catalogs": [folder / "catalog"],
            "builtin_catalog": False,
            "link_check": link_check,
        }
        options = vllm_patchkit.Options(**shared)
        ported = vllm_patchkit.port(
            ["case"], options, source=release(case.old), target=site, work=folder / "work"
        )
        if ported.exit_code:
            return CONFLICT
        before = _inodes(site)
        vllm_patchkit.apply(vllm_patchkit.Options(target=site, patches=["case"], **shared))
        written = {path for path, _ in before.items() ^ _inodes(site).items()}
        files = {path: Directory(str(site)).read(path) for path in written}
        return verdict(
            case, {p: file and file.data for p, file in files.items() if file != new.read(p)}
        )


def _install(site: Path, path: str, data: bytes) -> None:
    """Replaces a file and its row in RECORD. Both are links into the cache, so they go first."""
    (record,) = site.glob("vllm-*.dist-info/RECORD")
    rows = [row for row in record.read_text().splitlines(True) if not row.startswith(f"{path},")]
    for file, content in (
        (site / path, data),
        (record, "".join([record_row(path, data), *rows]).encode()),
    ):
        file.unlink()
        file.write_bytes(content)


def _inodes(site: Path) -> dict[str, int]:
    return {
        os.path.relpath(os.path.join(folder, name), site): os.stat(Path(folder, name)).st_ino
        for folder, _, names in os.walk(site / "vllm")
        for name in names
    }


def judge(case: Case, through_port: bool = False) -> Result:
    base, new = builds(case)
    started = time.process_time()
    merged = merge(base, {case.path: base.read(case.path).with_data(case.patched.encode())}, new)
    seconds = time.process_time() - started
    changed = None
    if all(change.outcome != "conflict" for change in merged.changes):
        changed = {path: file and file.data for path, file in merged.files.items()}
    port = by_port(case) if through_port else ""
    return Result(case, by_git(case), verdict(case, changed), port, merged, seconds)


def show(number: int, result: Result) -> None:
    """Prints a case: the patch, its changes, and how we differ from the answer."""
    case = result.case
    print(f"=== {number}: {case.kind}, {case.old} to {case.new}, to {case.new_path}")
    print(f"git: {result.git}, ours: {result.ours}, port: {result.port or 'not run'}")
    old = builds(case)[0].read(case.path)
    print(file_diff(case.path, old, old.with_data(case.patched.encode())).decode(), end="")
    for change in result.merged.changes:
        print(
            f"* line {change.line}: {change.outcome}: {change.detail}\n{change.upstream_diff}",
            end="",
        )
    if result.ours == WRONG:
        answer = File((case.answer or case.drifted).encode())
        ours = result.merged.files.get(case.new_path, File(case.drifted.encode()))
        print(f"from the answer to ours:\n{file_diff(case.new_path, answer, ours).decode()}")


def print_table(results: list[Result]) -> None:
    columns = "count | git solves | git is wrong | we solve | we are wrong | only git solves"
    print(f"| cases | {columns} |")
    print("|---|---|---|---|---|---|---|")
    rows = {kind: [each for each in results if each.case.kind == kind] for kind in KINDS}
    for name, row in {**rows, "all": results}.items():
        git, ours = Counter(each.git for each in row), Counter(each.ours for each in row)
        missed = sum(each.git == SOLVED != each.ours for each in row)
        figures = [len(row), git[SOLVED], git[WRONG], ours[SOLVED], ours[WRONG], missed]
        print(f"| {name} | {' | '.join(map(str, figures))} |")
    moves = [each for each in results if each.case.kind.startswith("move") and each.git != SOLVED]
    solved = sum(each.ours == SOLVED for each in moves)
    print(f"\nOf {len(moves)} moves that git does not solve, we solve {solved}.")
    seconds = sorted(each.seconds for each in results)
    print(f"CPU for a merge: {seconds[len(seconds) // 2]:.2f} s, at most {seconds[-1]:.1f} s.")
    ported = Counter((each.ours, each.port) for each in results if each.port)
    for (ours, port), count in sorted(ported.items()):
        print(f"Through port and apply: {count} {port}, where the merge alone is {ours}.")


def main() -> int:
    """Runs the benchmark. It exits 1 if one of our answers is wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", type=int, default=400)
    parser.add_argument("--port", type=int, default=0, metavar="EVERY")
    parser.add_argument("--show", choices=[WRONG, "missed", CONFLICT], action="append", default=[])
    options = parser.parse_args()
    results = []
    for number, case in enumerate(sample(list(pairwise(RELEASES)), options.size, options.seed)):
        result = judge(case, through_port=options.port > 0 and number % options.port == 0)
        results.append(result)
        if {result.ours, result.port} & {*options.show} or (
            result.is_missed and "missed" in options.show
        ):
            show(number, result)
    print_table(results)
    return int(any(WRONG in (each.ours, each.port) for each in results))


if __name__ == "__main__":
    raise SystemExit(main())
