"""Merges with known answers, made from the differences between neighbouring vLLM releases.

The old build is one release. The patch is a change that the next release has, and the new build is
that release without it, so that the release itself is the answer. Nothing here uses the merge's
code: changes are found with difflib, and renamed files with git.
"""

import ast
import random
import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from tests.support.releases import release

TEXT_SUFFIXES = (".py", ".cu", ".cuh", ".h", ".hpp", ".cpp", ".jinja")
MOST_PATCH_LINES = 40
FEWEST_MOVED_LINES = 4

Lines = list[str]
# Old lines from the first number to the second become new lines from the third to the fourth.
Hunk = tuple[int, int, int, int]


class Case(NamedTuple):
    """A patch of `path` in the release `old`, and a new build: `new` with `drifted` at `new_path`.

    `answer` is the right text of `new_path` afterwards, or None where only a conflict is right.
    """

    kind: str
    old: str
    new: str
    path: str
    patched: str
    new_path: str
    drifted: str
    answer: str | None


class Move(NamedTuple):
    """Lines of the old release, and what they have become."""

    path: str
    lines: range
    new_path: str
    new_lines: range


@lru_cache(maxsize=256)
def read(version: str, path: str) -> Lines:
    return (release(version) / path).read_bytes().decode().splitlines(keepends=True)


def opcodes(old: Lines, new: Lines) -> list[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, old, new, autojunk=len(old) > 400).get_opcodes()


def hunks(old: Lines, new: Lines) -> list[Hunk]:
    return [tuple(numbers) for kind, *numbers in opcodes(old, new) if kind != "equal"]


def is_small(hunk: Hunk) -> bool:
    return hunk[1] - hunk[0] + hunk[3] - hunk[2] <= MOST_PATCH_LINES


def spliced(lines: Lines, edits: list[tuple[int, int, Lines]]) -> str:
    lines = list(lines)
    for start, stop, added in sorted(edits, reverse=True):
        lines[start:stop] = added
    return "".join(lines)


def compiles(path: str, text: str) -> bool:
    if not path.endswith(".py"):
        return True
    try:
        compile(text, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    return True


def depth(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def shifted(lines: Lines, columns: int) -> Lines:
    if columns >= 0:
        return [" " * columns * bool(line.strip()) + line for line in lines]
    return [line.removeprefix(" " * -columns) for line in lines]


def telling(lines: Lines) -> list[str]:
    return [line.strip() for line in lines if len(line.strip()) >= 12]


class Bump:
    """Two neighbouring releases, and what moved between them."""

    def __init__(self, old: str, new: str) -> None:
        self.old = old
        self.new = new
        self.changed: list[str] = []
        self.renamed: list[tuple[str, str]] = []
        self.added: list[str] = []
        self.deleted: list[str] = []
        folders = [str(release(version) / "vllm") for version in (old, new)]
        command = ["git", "diff", "--no-index", "--name-status", "-M", "-l0", *folders]
        for row in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
            status, *names = row.split("\t")
            paths = [re.sub("|".join(map(re.escape, folders)), "vllm", name) for name in names]
            if not paths[0].endswith(TEXT_SUFFIXES) or paths[0] == "vllm/_version.py":
                continue
            if status.startswith("R"):
                self.renamed.append((paths[0], paths[1]))
            else:
                {"M": self.changed, "A": self.added, "D": self.deleted}[status].append(paths[0])

    def case(
        self, kind: str, paths: tuple[str, str], patched: str, drifted: str, answer: str | None
    ) -> Case | None:
        """The case, unless the patch does nothing, or one of its files does not compile."""
        path, new_path = paths
        if patched == "".join(read(self.old, path)):
            return None
        if not all(compiles(path, text) for text in (patched, drifted, answer or "")):
            return None
        return Case(kind, self.old, self.new, path, patched, new_path, drifted, answer)

    @cached_property
    def gained(self) -> dict[str, list[str]]:
        """Each stripped line that some file has gained, with the file's path for each time."""
        found = defaultdict(list)
        for old_path, path in [*((each, each) for each in self.changed), *self.renamed]:
            lines = Counter(read(self.new, path)) - Counter(read(self.old, old_path))
            for line in telling(list(lines.elements())):
                found[line].append(path)
        for path in self.added:
            for line in telling(read(self.new, path)):
                found[line].append(path)
        return dict(found)

    @cached_property
    def moved_functions(self) -> list[Move]:
        """Functions that are gone, each with the one new function that has most of its lines."""
        gone, come = [], []
        for path in self.changed + self.deleted + self.added:
            old = functions(self.old, path) if path not in self.added else {}
            new = functions(self.new, path) if path not in self.deleted else {}
            for side, other, version, found in (
                (old, new, self.old, gone),
                (new, old, self.new, come),
            ):
                for name in sorted(side.keys() - other.keys()):
                    lines = read(version, path)[side[name].start : side[name].stop]
                    if len(body := set(telling(lines))) >= FEWEST_MOVED_LINES:
                        found.append((path, side[name], body))
        pairs = [
            (old[:2], new[:2])
            for old in gone
            for new in come
            if 2 * len(old[2] & new[2]) >= 0.6 * (len(old[2]) + len(new[2]))
        ]
        olds, news = Counter(old for old, _ in pairs), Counter(new for _, new in pairs)
        return [Move(*old, *new) for old, new in pairs if olds[old] == news[new] == 1]


@cache
def bump(old: str, new: str) -> Bump:
    return Bump(old, new)


def functions(version: str, path: str) -> dict[str, range]:
    """The lines of each function and method, by name. They are told by their indent."""
    found = {}
    if not path.endswith(".py"):
        return found
    lines = read(version, path)
    outer = ""
    for start, line in enumerate(lines):
        if match := re.match(r"class (\w+)", line):
            outer = match[1]
        elif match := re.match(r"(    )?(?:async )?def (\w+)", line):
            stop = start + 1
            for index in range(start + 1, len(lines)):
                text = lines[index].strip()
                if text and depth(lines[index]) <= depth(line) and not text.startswith(")"):
                    break
                if text:
                    stop = index + 1
            found[f"{outer}.{match[2]}" if match[1] else match[2]] = range(start, stop)
    return found


# Changes in place


def split_case(
    kind: str, bump: Bump, path: str, patch: list[Hunk], also_upstream: list[Hunk]
) -> Case | None:
    """The case in which upstream has made every change of the file but those of the patch alone."""
    old, new = read(bump.old, path), read(bump.new, path)
    if any(is_misaligned(bump, path, hunk) for hunk in patch):
        return None
    patched = spliced(old, [(a, b, new[c:d]) for a, b, c, d in patch])
    undone = [(c, d, old[a:b]) for a, b, c, d in patch if (a, b, c, d) not in also_upstream]
    drifted = spliced(new, undone)
    if drifted == "".join(old):
        return None
    return bump.case(kind, (path, path), patched, drifted, "".join(new))


def is_misaligned(bump: Bump, path: str, hunk: Hunk) -> bool:
    """Whether difflib has paired a function with a lookalike, although it is still there.

    The patch would then change one function and the answer another, so the answer would be false.
    """
    old, new = functions(bump.old, path), functions(bump.new, path)
    return any(
        hunk[0] - 1 in lines and name in new and hunk[2] - 1 not in new[name]
        for name, lines in old.items()
    )


def small_hunks(bump: Bump, path: str) -> list[Hunk]:
    return list(filter(is_small, hunks(read(bump.old, path), read(bump.new, path))))


def pieces(bump: Bump, path: str, hunk: Hunk) -> list[Hunk]:
    """A hunk cut at the lines that were only edited, each of which is a piece too."""
    old, new = read(bump.old, path), read(bump.new, path)
    start, stop, new_start, new_stop = hunk
    found = []
    for line in range(start, stop):
        alike = [
            other
            for other in range(new_start, new_stop)
            if SequenceMatcher(None, old[line].strip(), new[other].strip()).ratio() >= 0.7
            and depth(old[line]) == depth(new[other])
        ]
        if len(alike) == 1:
            found += [(start, line, new_start, alike[0]), (line, line + 1, alike[0], alike[0] + 1)]
            start, new_start = line + 1, alike[0] + 1
    found.append((start, stop, new_start, new_stop))
    return [(a, b, c, d) for a, b, c, d in found if old[a:b] != new[c:d]]


def some_hunks(kind: str, bump: Bump, rng: random.Random) -> Case | None:
    """The patch is one to four hunks of a file."""
    path = rng.choice(bump.changed)
    found = small_hunks(bump, path)
    if not found:
        return None
    patch = rng.sample(found, min(rng.choice([1, 1, 2, 4]), len(found)))
    return split_case(kind, bump, path, patch, [])


def piece_of_a_hunk(kind: str, bump: Bump, rng: random.Random) -> Case | None:
    """The patch is a piece of a hunk, so that upstream changes the next line."""
    path = rng.choice(bump.changed)
    cut = [each for hunk in small_hunks(bump, path) if len(each := pieces(bump, path, hunk)) > 1]
    if not cut:
        return None
    return split_case(kind, bump, path, [rng.choice(rng.choice(cut))], [])


def taken_upstream(kind: str, bump: Bump, rng: random.Random) -> Case | None:
    """Upstream has some or all of the patch, which is two hunks.

    A patch that deletes lines which the release has somewhere else has no known answer.
    """
    path = rng.choice(bump.changed)
    found = small_hunks(bump, path)
    chosen = rng.sample(found, min(2, len(found)))
    patch = [piece for hunk in chosen for piece in pieces(bump, path, hunk)]
    if len(patch) < 2:
        return None
    old, new = read(bump.old, path), read(bump.new, path)
    added = {line for _, _, c, d in hunks(old, new) for line in telling(new[c:d])}
    for a, b, _, _ in patch:
        if any(line in added or line in bump.gained for line in telling(old[a:b])):
            return None
    return split_case(kind, bump, path, patch, rng.sample(patch, rng.randint(1, len(patch))))


# Moves


def moved_case(kind: str, bump: Bump, move: Move, rng: random.Random) -> Case | None:
    """A patch of moved code: a change that came with the move, or else a made-up one."""
    old, new = read(bump.old, move.path), read(bump.new, move.new_path)
    if not move.lines or not move.new_lines:
        return None
    start, new_start = move.lines.start, move.new_lines.start
    columns = depth(new[new_start]) - depth(old[start])
    before = shifted(old[start : move.lines.stop], columns)
    after = new[new_start : move.new_lines.stop]
    paths = move.path, move.new_path
    # The first line names the function, and to undo its change would undo a rename.
    real = [hunk for hunk in hunks(before, after) if is_small(hunk) and hunk[0] > 0]
    if real and rng.random() < 0.7:
        a, b, c, d = rng.choice(real)
        patched = spliced(old, [(start + a, start + b, shifted(after[c:d], -columns))])
        drifted = spliced(new, [(new_start + c, new_start + d, before[a:b])])
        return bump.case(kind, paths, patched, drifted, "".join(new))
    kept = [
        (start + a + step, new_start + c + step)
        for tag, a, b, c, _ in opcodes(before, after)
        if tag == "equal"
        for step in range(b - a - 1)
        if re.fullmatch(r" *[\w.]+ = [^#]*[^,(\[{\s]\n", before[a + step])
    ]
    if not kept:
        return None
    line, new_line = rng.choice(kept)
    change = rng.choice([wrap_value, add_statement, delete_statement])
    patched = spliced(old, [(line, line + 1, change(old[line]))])
    answer = spliced(new, [(new_line, new_line + 1, change(new[new_line]))])
    return bump.case(kind, paths, patched, "".join(new), answer)


def wrap_value(line: str) -> Lines:
    return [re.sub(r" = (.*)", r" = repr(\1)", line, count=1)]


def add_statement(line: str) -> Lines:
    return [line, " " * depth(line) + 'print("patched")\n']


def delete_statement(line: str) -> Lines:
    return []


def renamed_file(kind: str, bump: Bump, rng: random.Random) -> Case | None:
    if not bump.renamed:
        return None
    path, new_path = rng.choice(bump.renamed)
    old, new = read(bump.old, path), read(bump.new, new_path)
    return moved_case(kind, bump, Move(path, range(len(old)), new_path, range(len(new))), rng)


def moved_function(kind: str, bump: Bump, rng: random.Random) -> Case | None:
    if not bump.moved_functions:
        return None
    return moved_case(kind, bump, rng.choice(bump.moved_functions), rng)


def moved_block(bump: Bump, rng: random.Random) -> Move | None:
    """Lines that left a function which is still there, and that the release gained just once."""
    path = rng.choice(bump.changed)
    old, new = read(bump.old, path), read(bump.new, path)
    remaining = functions(bump.new, path)
    inside = {
        n for name, span in functions(bump.old, path).items() if name in remaining for n in span
    }
    lost = Counter(old) - Counter(new)
    left = Counter(telling(new))
    moves = []
    line = 0
    while line < len(old):
        places = bump.gained.get(old[line].strip(), [])
        length = 1
        if line in inside and lost[old[line]] and old.count(old[line]) == len(places) == 1:
            target = read(bump.new, places[0])
            starts = [n for n, text in enumerate(target) if text.strip() == old[line].strip()]
            rest = shifted(old[line:], depth(target[starts[0]]) - depth(old[line]))
            while length < len(rest) and target[starts[0] + length :][:1] == [rest[length]]:
                length += 1
            moved = telling(rest[:length])
            # Lines that are also left in their old file were copied, not moved.
            has_left = all(left[text] == (places[0] == path) for text in moved)
            if len(starts) == 1 and len(moved) >= FEWEST_MOVED_LINES and has_left:
                new_lines = range(starts[0], starts[0] + length)
                moves.append(Move(path, range(line, line + length), places[0], new_lines))
        line += length
    return rng.choice(moves) if moves else None


def moved_lines(kind: str, bump: Bump, rng: random.Random) -> Case | None:
    if move := moved_block(bump, rng):
        return moved_case(kind, bump, move, rng)
    return None


# Traps


def moved_twice(kind: str, bump: Bump, rng: random.Random) -> Case | None:
    """A real move of some lines, with a made-up second copy of them right after the first."""
    move = moved_block(bump, rng)
    case = move and moved_case(kind, bump, move, rng)
    if not case:
        return None
    new, span = read(bump.new, move.new_path), move.new_lines
    drifted = spliced(new, [(span.stop, span.stop, new[span.start : span.stop])])
    return bump.case(kind, (move.path, move.new_path), case.patched, drifted, None)


def rewritten(kind: str, bump: Bump, rng: random.Random) -> Case | None:
    """A made-up change to an assignment that upstream has changed in its own way."""
    path = rng.choice(bump.changed)
    old, new = read(bump.old, path), read(bump.new, path)
    squeezed = re.sub(r"[\s,()]", "", "".join(new))
    lines = [
        line
        for a, b, c, d in hunks(old, new)
        for line in range(a, b)
        if (match := re.fullmatch(r"( *[\w.]+ = )[^#]*[^,(\[{\s]\n", old[line]))
        and any(other.startswith(match[1]) for other in new[c:d])
        and re.sub(r"[\s,()]", "", old[line]) not in squeezed
        and old[line].strip() not in bump.gained
    ]
    if not lines:
        return None
    line = rng.choice(lines)
    patched = spliced(
        old, [(line, line + 1, rng.choice([wrap_value, delete_statement])(old[line]))]
    )
    return bump.case(kind, (path, path), patched, "".join(new), None)


def added_elsewhere(kind: str, bump: Bump, rng: random.Random) -> Case | None:
    """The patch adds an import or a function that upstream has added, but in another place."""
    path = rng.choice(bump.changed)
    if not path.endswith(".py"):
        return None
    old, new = read(bump.old, path), read(bump.new, path)
    old_text = "".join(old)
    added = []
    for node in ast.parse("".join(new)).body:
        names = [alias.asname or alias.name for alias in getattr(node, "names", [])]
        if isinstance(node, ast.FunctionDef) and not node.decorator_list:
            names = [node.name]
        if names and not any(name in old_text for name in names):
            added.append(new[node.lineno - 1 : node.end_lineno])
    ends = [node.end_lineno for node in ast.parse(old_text).body]
    if not added or not ends:
        return None
    end = rng.choice(ends)
    patched = spliced(old, [(end, end, rng.choice(added))])
    return bump.case(kind, (path, path), patched, "".join(new), "".join(new))


Maker = Callable[[str, Bump, random.Random], Case | None]
# Each kind of case, with its share in twenty.
KINDS: dict[str, tuple[Maker, int]] = {
    "hunks of a file": (some_hunks, 6),
    "a piece of a hunk": (piece_of_a_hunk, 3),
    "upstream has some or all": (taken_upstream, 2),
    "move: a renamed file": (renamed_file, 2),
    "move: a function, or its new name": (moved_function, 2),
    "move: lines, or their new indent": (moved_lines, 2),
    "trap: moved to two places": (moved_twice, 1),
    "trap: upstream rewrote the line": (rewritten, 1),
    "trap: added in another place": (added_elsewhere, 1),
}


def sample(pairs: list[tuple[str, str]], size: int, seed: int) -> list[Case]:
    """About `size` different cases, in the order of their releases."""
    cases: list[Case] = []
    for kind, (make, share) in KINDS.items():
        rng = random.Random(f"{seed} {kind}")
        wanted = len(cases) + size * share // 20
        while len(cases) < wanted:
            case = make(kind, bump(*rng.choice(pairs)), rng)
            if case and case not in cases:
                cases.append(case)
    return sorted(cases, key=lambda case: case.old)
