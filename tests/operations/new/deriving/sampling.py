"""Small changes between real releases, and how their rewrites and diffs fare."""

import ast
import random
import subprocess
import sys
import tempfile
import time
from difflib import SequenceMatcher
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from tests.operations.new.deriving.helpers import replayed
from tests.support.releases import release
from vllm_patchkit.edits import diff
from vllm_patchkit.edits.diff.writing import file_diff
from vllm_patchkit.model.patches import Diff, Rewrite
from vllm_patchkit.operations.new.deriving import derive
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Directory, Layered

MOST_CHANGED_LINES = 10


class Change(NamedTuple):
    path: str
    before: bytes
    after: bytes


class Outcome(NamedTuple):
    """The two `holds` say, for each line length, whether the reformatted file took the edit."""

    edits: list[Rewrite] | None
    diff: bytes
    seconds: float
    replays: bool
    is_same_code: bool
    rewrite_holds: dict[int, bool]
    diff_holds: dict[int, bool]


def sample(versions, size, seed):
    """Python files whose whole diff between neighbouring releases is 1 to 10 lines."""
    pool = [
        (file.relative_to(old).as_posix(), old, new)
        for old, new in pairwise(map(release, versions))
        for file in sorted(old.glob("vllm/**/*.py"))
        if file.name != "_version.py"
    ]
    random.Random(seed).shuffle(pool)
    changes = (
        Change(path, (old / path).read_bytes(), (new / path).read_bytes())
        for path, old, new in pool
        if (new / path).is_file()
    )
    return list(islice(filter(is_small, changes), size))


def is_small(change):
    old, new = change.before.splitlines(True), change.after.splitlines(True)
    if old == new or len(set(old) ^ set(new)) > MOST_CHANGED_LINES:
        return False
    kept = sum(block.size for block in SequenceMatcher(None, old, new).get_matching_blocks())
    return len(old) + len(new) - 2 * kept <= MOST_CHANGED_LINES


def reformatted(changes, width):
    with tempfile.TemporaryDirectory() as folder:
        files = [[Path(folder, f"{side}{n}.py") for side in "ab"] for n in range(len(changes))]
        for (a, b), change in zip(files, changes, strict=True):
            a.write_bytes(change.before)
            b.write_bytes(change.after)
        options = ["--isolated", "--no-cache", "--quiet", f"--line-length={width}"]
        subprocess.run([sys.executable, "-m", "ruff", "format", *options, folder], check=True)
        return [(a.read_bytes(), b.read_bytes()) for a, b in files]


def by_diff(text, path, before):
    with tempfile.TemporaryDirectory() as empty:
        tree = Layered(Directory(empty), {path: File(before)})
        changes = diff.apply(Diff("p.diff", text), tree).changes
    return changes[path].data if changes else before


def same_code(left, right):
    return ast.dump(ast.parse(left)) == ast.dump(ast.parse(right))


def holds(edit, before, after):
    try:
        edited = edit(before)
    except ConflictError:
        return False
    return edited != before and (edited == after or same_code(edited, after))


def judge(changes, widths):
    variants = {width: reformatted(changes, width) for width in widths}
    return [
        outcome(change, {width: variants[width][index] for width in widths})
        for index, change in enumerate(changes)
    ]


def outcome(change, variants):
    started = time.process_time()
    edits = derive(*change)
    seconds = time.process_time() - started
    text = file_diff(change.path, File(change.before), File(change.after))
    ways = (lambda data: replayed(edits, data), lambda data: by_diff(text, change.path, data))
    replays = ways[not edits](change.before) == change.after
    held = [{w: holds(way, *pair) for w, pair in variants.items() if edits} for way in ways]
    is_same_code = not edits and same_code(change.before, change.after)
    return Outcome(edits, text, seconds, replays, is_same_code, *held)
