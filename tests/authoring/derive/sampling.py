"""Small changes between real releases, and how their rewrites and diffs fare."""

import ast
import random
import subprocess
import sys
import tempfile
import time
from difflib import SequenceMatcher
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from tests.authoring.derive.helpers import replayed
from tests.support.releases import release
from vllm_patchkit.authoring.derive import derive
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.edits.diff.writing import file_diff
from vllm_patchkit.edits.rewrite import Rewrite
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Directory, Layered

MOST_CHANGED_LINES = 10


class Change(NamedTuple):
    """One file in two neighbouring releases."""

    path: str
    before: bytes
    after: bytes


class Outcome(NamedTuple):
    """How a change fared.

    The two `holds` say, for each line length, whether the reformatted file took the edit.
    """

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
    """The old and the new file of each change, formatted to that line length."""
    with tempfile.TemporaryDirectory() as folder:
        files = [[Path(folder, f"{side}{n}.py") for side in "ab"] for n in range(len(changes))]
        for (a, b), change in zip(files, changes, strict=True):
            a.write_bytes(change.before)
            b.write_bytes(change.after)
        options = ["--isolated", "--no-cache", "--quiet", f"--line-length={width}"]
        subprocess.run([sys.executable, "-m", "ruff", "format", *options, folder], check=True)
        return [(a.read_bytes(), b.read_bytes()) for a, b in files]


def by_diff(text, path, before):
    """The file after the diff `text` is applied to it."""
    with tempfile.TemporaryDirectory() as empty:
        tree = Layered(Directory(empty), {path: File(before)})
        changes = Diff("p.diff", text).apply(tree).changes
    if not changes:
        return before
    return changes[path].data


def same_code(left, right):
    return ast.dump(ast.parse(left)) == ast.dump(ast.parse(right))


def holds(edit, before, after):
    """Whether the function `edit` turns `before` into the code of `after`."""
    try:
        edited = edit(before)
    except ConflictError:
        return False
    return edited != before and (edited == after or same_code(edited, after))


def judge(changes, widths):
    """The outcome of each change, as it is and at each of these line lengths."""
    variants = {width: reformatted(changes, width) for width in widths}
    return [
        outcome(change, {width: variants[width][index] for width in widths})
        for index, change in enumerate(changes)
    ]


def outcome(change, variants):
    """Derives the rewrites, and tries them and the diff on `variants`: both files, by width."""
    started = time.process_time()
    edits = derive(*change)
    seconds = time.process_time() - started
    text = file_diff(change.path, File(change.before), File(change.after))
    as_diff = partial(by_diff, text, change.path)
    if not edits:
        replays = as_diff(change.before) == change.after
        is_same_code = same_code(change.before, change.after)
        return Outcome(edits, text, seconds, replays, is_same_code, {}, {})
    as_rewrites = partial(replayed, edits)
    return Outcome(
        edits,
        text,
        seconds,
        replays=as_rewrites(change.before) == change.after,
        is_same_code=False,
        rewrite_holds={width: holds(as_rewrites, *pair) for width, pair in variants.items()},
        diff_holds={width: holds(as_diff, *pair) for width, pair in variants.items()},
    )
