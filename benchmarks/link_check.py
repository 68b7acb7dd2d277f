"""Measures the link check on real releases. Run it from the repository's root:

python -m benchmarks.link_check faults [SEED]
python -m benchmarks.link_check more-faults [SEED]
python -m benchmarks.link_check imports [SEED]
python -m benchmarks.link_check pairs VERSION VERSION...
"""

from __future__ import annotations

import ast
import builtins
import dis
import inspect
import random
import re
import resource
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise
from types import CodeType
from typing import NamedTuple

from tests.support.releases import release
from vllm_patchkit.planner.linkcheck import LinkFinding, link_check
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Directory, Layered, Tree, walk

SEED = 1
FAULTS_OF_EACH_KIND = 25
MORE_FAULTS_OF_EACH_KIND = 50
ADDED_IMPORTS = 40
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


def check(tree: Tree, changes: dict[str, File | None]) -> list[LinkFinding]:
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
        module = _module_of(path)
        nodes = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        counts = Counter(node.name for node in nodes)
        for node in nodes:
            if counts[node.name] == 1 and node.name in self.imported[module]:
                yield Place(node.lineno, node.col_offset, node.name)


def _imports_from_vllm(node: ast.ImportFrom) -> bool:
    return node.level > 0 or (node.module or "").startswith("vllm.")


class OrderSeeder(Seeder):
    """Seeds import cycles, missing methods and early uses, with `ast`, `dis` and text alone."""

    def __init__(self, tree: Tree, seed: int) -> None:
        super().__init__(tree, seed)
        self.words = Counter[str]()  # in how many files each word stands
        self.private_methods: list[tuple[str, str]] = []
        for path, source in self.sources.items():
            text = source.decode()
            self.words.update(set(re.findall(r"\w+", text)))
            for name in re.findall(r"\n    def (_[a-z]\w+)\(self", text):
                self.private_methods.append((path, name))

    def faults(self, count: int = MORE_FAULTS_OF_EACH_KIND) -> Iterator[Seeded]:
        """The faults of each kind, each from another file."""
        for seed in (self.cycle, self.misspelt_method, self.foreign_method, self.early_use):
            paths = sorted(self.sources)
            self.random.shuffle(paths)
            yield from islice(filter(None, map(seed, paths)), count)

    def cycle(self, path: str) -> Seeded | None:
        """Follows one to four imports from a file, and has the last file import from the first.

        Each import takes a function or class that stands below the next one, so it must fail.
        """
        definitions = self._definitions(path)
        if not definitions:
            return None
        wanted = self.random.choice(definitions)
        last, needed = path, wanted
        for _ in range(self.random.randint(1, 4)):
            onward = list(self._imports_of_definitions(last, above=needed.lineno))
            if not onward:
                break
            last, needed = self.random.choice(onward)
        if last == path:
            return None
        module = _module_of(path)
        line = _end_of_first_imports(self.sources[last])
        source = _with_line(self.sources[last], line, f"from {module} import {wanted.name}")
        return Seeded("cycle", last, line + 1, "import cycle", source)

    def misspelt_method(self, path: str) -> Seeded | None:
        """Misspells the method in any call of the form `self.method()` or `cls.method()`."""
        places = []
        for node in ast.walk(ast.parse(self.sources[path])):
            match node:
                case ast.Call(ast.Attribute(ast.Name("self" | "cls") as owner, name)):
                    if node.func.lineno == node.func.end_lineno:
                        places.append(Place(owner.lineno, owner.end_col_offset, name))
        if not places:
            return None
        return self.misspell("misspelt_method", path, self.random.choice(places))

    def foreign_method(self, path: str) -> Seeded | None:
        """Puts a private method, which only a file of another subpackage spells, in such a call."""
        fault = self.misspelt_method(path)
        if fault is None:
            return None
        names = []
        for defined_in, name in self.private_methods:
            if self.words[name] == 1 and defined_in.split("/")[1] != path.split("/")[1]:
                names.append(name)
        name = self.random.choice(names)
        source = fault.source.replace(fault.word.encode(), name.encode())
        return Seeded("foreign_method", path, fault.line, name, source)

    def early_use(self, path: str) -> Seeded | None:
        """Moves to the end the one binding of a name that the module's or a class's code loads."""
        source = self.sources[path]
        stores = Counter[str]()
        loads = set()
        for instruction in _import_time_instructions(
            compile(source, path, "exec", dont_inherit=True)
        ):
            if instruction.opname in ("STORE_NAME", "STORE_GLOBAL"):
                stores[instruction.argval] += 1
            elif instruction.opname == "LOAD_NAME" and not hasattr(builtins, instruction.argval):
                loads.add(instruction.argval)
        choices = []
        for statement in ast.parse(source).body:
            for name in _bound_by(statement):
                if stores[name] == 1 and name in loads:
                    choices.append((name, statement))
        if not choices:
            return None
        name, statement = self.random.choice(choices)
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
        lines = (source + b"\n").splitlines(keepends=True)
        moved = lines[first - 1 : statement.end_lineno]
        del lines[first - 1 : statement.end_lineno]
        return Seeded("early_use", path, first, f"`{name}`", b"".join(lines + moved))

    def _definitions(self, path: str) -> list[ast.FunctionDef | ast.ClassDef]:
        body = ast.parse(self.sources[path]).body
        return [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]

    def _imports_of_definitions(
        self, path: str, above: int
    ) -> Iterator[tuple[str, ast.FunctionDef | ast.ClassDef]]:
        """The functions and classes that a file imports above a line, with their files."""
        for node in ast.parse(self.sources[path]).body:
            if isinstance(node, ast.ImportFrom) and not node.level and node.lineno < above:
                defined_in = node.module.replace(".", "/") + ".py"
                if defined_in in self.sources:
                    names = {alias.name for alias in node.names}
                    for definition in self._definitions(defined_in):
                        if definition.name in names:
                            yield defined_in, definition


def _module_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _end_of_first_imports(source: bytes) -> int:
    """The last line of the docstring and the imports with which a file starts."""
    line = 0
    for node in ast.parse(source).body:
        if not isinstance(node, ast.Import | ast.ImportFrom | ast.Expr):
            break
        line = node.end_lineno
    return line


def _with_line(source: bytes, after: int, code: str) -> bytes:
    lines = source.splitlines(keepends=True)
    lines.insert(after, f"{code}\n".encode())
    return b"".join(lines)


def _import_time_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The bytecode of a module and of its classes' bodies."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and not constant.co_flags & inspect.CO_OPTIMIZED:
            yield from _import_time_instructions(constant)


def _bound_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
            return [name]
        case ast.Import(aliases) | ast.ImportFrom(names=aliases):
            return [alias.asname or alias.name for alias in aliases]
    return []


def missed_faults(seed: int) -> list[Seeded]:
    """The faults seeded into 0.24.0 that the link check does not report."""
    tree = tree_of("0.24.0")
    return [fault for fault in Seeder(tree, seed).faults() if not is_caught(tree, fault)]


def is_caught(tree: Tree, fault: Seeded) -> bool:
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


def report_more_faults(seed: int) -> None:
    """Prints the same for import cycles, missing methods and early uses, by kind."""
    tree = tree_of("0.24.0")
    caught = Counter[str]()
    seconds = defaultdict(list)
    for fault in OrderSeeder(tree, seed).faults():
        start = time.process_time()
        if is_caught(tree, fault):
            caught[fault.kind] += 1
        else:
            print(f"missed {fault.kind}: {fault.path}:{fault.line}: {fault.word}", flush=True)
        seconds[fault.kind].append(time.process_time() - start)
    for kind, times in seconds.items():
        print(f"seed {seed}: {kind}: caught {caught[kind]} of {len(times)}; s: {_spread(times)}")


class CountingTree:
    """A tree that notes which files are read."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.paths: set[str] = set()

    def read(self, path: str) -> File | None:
        self.paths.add(path)
        return self.tree.read(path)

    def names(self, folder: str) -> list[str]:
        return self.tree.names(folder)


def report_imports(seed: int) -> None:
    """Prints what it costs to check one import that 0.25.0 adds, put alone into 0.24.0."""
    tree = tree_of("0.24.0")
    old = sources_of(tree)
    added = []
    for path, source in sources_of(tree_of("0.25.0")).items():
        for line in re.findall(rb"(?m)^from vllm\S* import \w.*", source):
            if path in old and line not in old[path]:
                added.append((path, line.decode()))
    seconds = []
    reads = []
    for path, line in random.Random(seed).sample(added, ADDED_IMPORTS):
        source = _with_line(old[path], _end_of_first_imports(old[path]), line)
        counting = CountingTree(tree)
        start = time.process_time()
        findings = check(counting, {path: File(source)})
        seconds.append(time.process_time() - start)
        reads.append(len(counting.paths))
        for each in findings:
            if "import cycle" in each.problem.message:
                print(f"{path}: {each.problem.message}")
    print(f"{ADDED_IMPORTS} imports; s: {_spread(seconds)}; files read: {_spread(reads)}")


def _spread(values: list[float]) -> str:
    return f"median {statistics.median(values):.4g}, most {max(values):.4g}"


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
        case ["more-faults", *seeds]:
            for seed in seeds or [str(SEED)]:
                report_more_faults(int(seed))
        case ["imports", *seeds]:
            for seed in seeds or [str(SEED)]:
                report_imports(int(seed))
        case ["pairs", *versions]:
            for old, new in pairwise(versions):
                report_pair(old, new)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
