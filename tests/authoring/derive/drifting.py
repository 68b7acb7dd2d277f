"""Patches written on one release and judged on a later one: workarounds, and upstream's changes."""

import ast
import random
import tomllib
from difflib import SequenceMatcher
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import vllm_patchkit as patchkit
from tests.authoring.derive import workarounds
from tests.authoring.derive.sampling import MOST_CHANGED_LINES, Change
from tests.authoring.derive.verdicts import PATCH_ID, options, verdict
from vllm_patchkit.catalog.toml_text import to_toml
from vllm_patchkit.edits.diff.writing import file_diff
from vllm_patchkit.runtime.files import File

BY_HAND = ["statement, inside", "statement", "expression, inside", "expression"]
STYLES = [*BY_HAND, "new"]
# So that no large file decides the figures.
MOST_WORKAROUNDS_IN_A_FILE = 5


class Case(NamedTuple):
    """A patch that applies on the old release, and its state on the later one."""

    subject: workarounds.Workaround | Change
    style: str
    catalog: Path
    state: str

    @property
    def edits(self):
        """The patch's [[edit]] tables."""
        return tomllib.loads(patch_file(self.catalog).read_text())["edit"]


def patch_file(catalog):
    return catalog / "patches" / PATCH_ID / "patch.toml"


def changed_files(old, later, rng):
    """The Python files that both releases have and that differ, in random order."""
    paths = sorted(file.relative_to(old).as_posix() for file in old.glob("vllm/**/*.py"))
    rng.shuffle(paths)
    for path in paths:
        if (later / path).is_file() and not path.endswith("/_version.py"):
            change = Change(path, (old / path).read_bytes(), (later / path).read_bytes())
            if change.before != change.after:
                yield change


def judge_workarounds(old, later, seed, folder, styles=STYLES, draw=workarounds.drifted):
    """Cases in each style by turns. One that does not apply on `old` is left out.

    `draw` gives the workarounds of one file.
    """
    rng = random.Random(seed)
    turns = cycle(styles)
    style = next(turns)
    for file_number, change in enumerate(changed_files(old, later, rng)):
        found = draw(*change, rng)
        rng.shuffle(found)
        for number, workaround in enumerate(found[:MOST_WORKAROUNDS_IN_A_FILE]):
            catalog = folder / f"workaround-{file_number}-{number}"
            if style == "new":
                after = workarounds.edited(workaround)
                write_by_new(Change(change.path, change.before, after), old, catalog)
            else:
                write_by_hand(workaround, style, catalog)
            if style == "new" or verdict(old, catalog) == "applies":
                yield Case(workaround, style, catalog, verdict(later, catalog))
                style = next(turns)


def write_by_hand(workaround, style, catalog):
    """Saves the workaround as a person would write it."""
    if style.startswith("statement"):
        find, code = workarounds.as_statement(workaround)
    else:
        find, code = workarounds.as_expression(workaround)
    edit = {"file": workaround.path, "find": find, "replace": code}
    if style.endswith("inside") and workaround.site.scope:
        edit["inside"] = workaround.site.scope
    patch_file(catalog).parent.mkdir(parents=True)
    patch_file(catalog).write_text(to_toml({"format": 1, "summary": "A case", "edit": [edit]}))


def write_by_new(change, old, catalog):
    """Saves the change with `new --from-diff`, which proves that the patch applies on `old`."""
    catalog.mkdir(parents=True)
    diff = catalog.with_suffix(".diff")
    diff.write_bytes(file_diff(change.path, File(change.before), File(change.after)))
    patchkit.new_patch(PATCH_ID, options(old, catalog), from_diff=diff)


def judge_upstream_changes(old, later, seed, folder):
    """Cases that `new` makes of one hunk each. The later file also has the other hunks."""
    rng = random.Random(seed)
    for file_number, change in enumerate(changed_files(old, later, rng)):
        hunks = list(small_hunks(change))
        rng.shuffle(hunks)
        hunk = next(filter(parses, hunks), None)
        if hunk:
            catalog = folder / f"upstream-{file_number}"
            write_by_new(hunk, old, catalog)
            yield Case(hunk, "new", catalog, verdict(later, catalog))


def small_hunks(change):
    """The old file with one hunk of its diff made, for each hunk of at most ten changed lines."""
    old = change.before.splitlines(keepends=True)
    new = change.after.splitlines(keepends=True)
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes():
        size = 0
        for tag, old_start, old_stop, new_start, new_stop in group:
            if tag != "equal":
                size += old_stop - old_start + new_stop - new_start
        if size <= MOST_CHANGED_LINES:
            _, old_start, _, new_start, _ = group[0]
            _, _, old_stop, _, new_stop = group[-1]
            lines = old[:old_start] + new[new_start:new_stop] + old[old_stop:]
            yield change._replace(after=b"".join(lines))


def parses(change):
    """Whether the hunk is whole: one that opens a bracket for another to close is not."""
    try:
        ast.parse(change.after)
    except SyntaxError:
        return False
    return True
