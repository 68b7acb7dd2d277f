"""Measures the link check on real releases. Run it from the repository's root:

python -m benchmarks.link_check faults [SEED]
python -m benchmarks.link_check pairs VERSION VERSION...
"""

from __future__ import annotations

import ast
import random
import re
import resource
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tests.support.releases import release
from vllm_patchkit.planner.linkcheck import Finding, link_check
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Directory, Layered, Tree, walk

SEED = 1
FAULTS_OF_EACH_KIND = 25
MARK = "_seeded"  # a word is misspelt by adding this


class Place(NamedTuple):
    """A word that can be misspelt. It is the first of that spelling from this column on."""

    line: int
    column: int
    word: str


class Seeded(NamedTuple):
    """A file's source with one fault put into it."""

    kind: str
    path: str
    line: int
    word: str  # what a finding must name
    source: bytes


def tree_of(version: str) -> Tree:
    """The files of a vLLM release."""
    return Directory(str(release(version)))


def sources_of(tree: Tree) -> dict[str, bytes]:
    """The Python files of vLLM, by path."""
    paths = (path for path in walk(tree, "vllm") if path.endswith(".py"))
    return {path: file.data for path in paths if (file := tree.read(path))}


def differences(old: Tree, new: Tree) -> dict[str, File | None]:
    """The changes to Python files that turn one release into another, but for its version."""
    was = sources_of(old)
    now = sources_of(new)
    paths = {path for path in (*was, *now) if was.get(path) != now.get(path)}
    return {path: new.read(path) for path in sorted(paths - {"vllm/_version.py"})}


def check(tree: Tree, changes: dict[str, File | None]) -> list[Finding]:
    """What the link check finds when the changes are laid over the tree."""
    return link_check(tree, Layered(tree, changes), changes)


class Seeder:
    """Misspells one word in a random file. It knows nothing of what the check can resolve."""

    def __init__(self, tree: Tree, seed: int) -> None:
        self.sources = sources_of(tree)
        self.random = random.Random(seed)
        self.imported: dict[str, set[str]] = defaultdict(set)
        self.parameters: dict[str, list[str]] = defaultdict(list)
        for source in self.sources.values():
            text = source.decode()
            for module, names in re.findall(r"\nfrom (vllm\S*) import (\([^)]*|.*)", text):
                self.imported[module].update(re.findall(r"\w+", re.sub(r"#.*| as \w+", "", names)))
            for name, parameters in re.findall(r"(?s)def (\w+)\((.*?):\n", text):
                self.parameters[name].append(parameters)

    def faults(self) -> Iterator[Seeded]:
        """The faults of each kind, each in another file."""
        for places in (self.wrong_import, self.undefined_name, self.wrong_keyword, self.removal):
            paths = sorted(self.sources)
            self.random.shuffle(paths)
            made = 0
            while made < FAULTS_OF_EACH_KIND:
                path = paths.pop()
                if found := list(places(path, ast.parse(self.sources[path]))):
                    made += 1
                    yield self.misspell(places.__name__, path, self.random.choice(found))

    def misspell(self, kind: str, path: str, place: Place) -> Seeded:
        """The file at `path`, with the word at `place` misspelt."""
        line, column, word = place
        lines = self.sources[path].splitlines(keepends=True)
        start = lines[line - 1][:column]
        rest = lines[line - 1][column:].decode()
        lines[line - 1] = start + re.sub(rf"\b{word}\b", word + MARK, rest, count=1).encode()
        # When a definition is misspelt, its users miss the original name.
        reported = word if kind == "removal" else word + MARK
        return Seeded(kind, path, line, reported, b"".join(lines))

    def wrong_import(self, path: str, tree: ast.Module) -> Iterator[Place]:
        """A module or a name in `from vllm... import`, at the top of a file or of a function."""
        blocks = [tree, *(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))]
        for node in (statement for block in blocks for statement in block.body):
            if isinstance(node, ast.ImportFrom) and node.module and _imports_from_vllm(node):
                yield Place(node.lineno, node.col_offset, node.module.rpartition(".")[2])
                alias = self.random.choice(node.names)
                if alias.name != "*":
                    yield Place(alias.lineno, alias.col_offset, alias.name)

    def undefined_name(self, path: str, tree: ast.Module) -> Iterator[Place]:
        """Any name that is read in a call or a return statement."""
        for outer in ast.walk(tree):
            if not isinstance(outer, ast.Call | ast.Return):
                continue
            for node in ast.walk(outer):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                    yield Place(node.lineno, node.col_offset, node.id)

    def wrong_keyword(self, path: str, tree: ast.Module) -> Iterator[Place]:
        """In `f(k=)` or `self.f(k=)`, where each `def f` in the release has `k` and no `**`."""
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and node.keywords:
                found = self.parameters.get(ast.unparse(node.func).removeprefix("self."), ["**"])
                for keyword in node.keywords:
                    if keyword.arg and all(keyword.arg in p and "**" not in p for p in found):
                        yield Place(keyword.lineno, keyword.col_offset, keyword.arg)

    def removal(self, path: str, tree: ast.Module) -> Iterator[Place]:
        """A function or class that another file imports at its top."""
        module = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        nodes = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        counts = Counter(node.name for node in nodes)
        for node in nodes:
            if counts[node.name] == 1 and node.name in self.imported[module]:
                yield Place(node.lineno, node.col_offset, node.name)


def _imports_from_vllm(node: ast.ImportFrom) -> bool:
    return node.level > 0 or (node.module or "").startswith("vllm.")


def missed_faults(seed: int) -> list[Seeded]:
    """The faults seeded into 0.24.0 that the link check does not report."""
    tree = tree_of("0.24.0")
    return [fault for fault in Seeder(tree, seed).faults() if not _is_caught(tree, fault)]


def _is_caught(tree: Tree, fault: Seeded) -> bool:
    """Whether a finding names the word: in another file for a removal, or else in this one."""
    findings = check(tree, {fault.path: File(fault.source)})
    problems = [each.problem for each in findings]
    if fault.kind == "removal":
        problems = [problem for problem in problems if problem.file != fault.path]
    else:
        problems = [problem for problem in problems if problem.file == fault.path]
    return any(fault.word in problem.message for problem in problems)


def report_faults(seed: int) -> None:
    """Prints the seeded faults that are missed, and how many are caught."""
    missed = missed_faults(seed)
    for fault in missed:
        print(f"missed {fault.kind}: {fault.path}:{fault.line}: {fault.word}")
    total = 4 * FAULTS_OF_EACH_KIND
    print(f"seed {seed}: caught {total - len(missed)} of {total}")


def report_pair(old: str, new: str) -> None:
    """Prints the findings for the upgrade from one release to another, and their cost."""
    tree = tree_of(old)
    changes = differences(tree, tree_of(new))
    start = time.process_time()
    findings = check(tree, changes)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{old} -> {new}: {len(changes)} files, {len(findings)} findings,", end=" ")
    print(f"{seconds:.1f} s of CPU, peak of the process so far {peak} MB")
    for each in findings:
        print(f"  {each.problem.file}:{each.problem.line}: {each.problem.message}", flush=True)


def main(arguments: list[str]) -> None:
    """Runs the measurement that the command line names."""
    match arguments:
        case ["faults", *seeds]:
            for seed in seeds or [str(SEED)]:
                report_faults(int(seed))
        case ["pairs", *versions]:
            for old, new in pairwise(versions):
                report_pair(old, new)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
