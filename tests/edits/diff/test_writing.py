"""The diffs that we write, and the line comparison behind them."""

import random
import re

import pytest

from tests.edits.diff.helpers import A, Repository, git, write_files
from vllm_patchkit.edits.diff.comparing import changed_ranges
from vllm_patchkit.edits.diff.writing import file_diff
from vllm_patchkit.runtime.files import File


def written(old, new, path=A):
    return file_diff(path, File(old.encode()), File(new.encode()))


def random_pair(chance):
    """Two texts as lists of lines. Some have no unique line, and some little in common."""
    kinds = chance.choice([2, 5, 50, 5000])

    def some_lines(most):
        return [f"v{chance.randrange(kinds)}\n" for _ in range(chance.randint(0, most))]

    old = some_lines(chance.choice([5, 60, 600]))
    new = list(old)
    for _ in range(chance.choice([1, 5, 100])):
        at = chance.randint(0, len(new))
        new[at : at + chance.randint(0, 3)] = some_lines(3)
    return old, new


def test_only_equal_lines_lie_between_the_changes():
    chance = random.Random(0)
    for _ in range(200):
        old, new = random_pair(chance)
        old_line = new_line = 0
        for start, stop, new_start, new_stop in changed_ranges(old, new):
            assert old[old_line:start] == new[new_line:new_start]
            assert start > old_line or start == new_start == 0
            assert old[start:stop] != new[new_start:new_stop]
            old_line, new_line = stop, new_stop
        assert old[old_line:] == new[new_line:]


def test_git_applies_what_we_write(tmp_path):
    chance = random.Random(1)
    expected = {}
    text = b""
    for number in range(100):
        path = f"vllm/f{number}.py"
        old, new = (
            "".join(side).removesuffix(chance.choice("\n.")) for side in random_pair(chance)
        )
        if old != new:
            write_files(tmp_path, {path: old})
            text += written(old, new, path)
            expected[path] = new
    git(tmp_path, "apply", input=text)
    assert {path: (tmp_path / path).read_text() for path in expected} == expected


@pytest.mark.parametrize(
    "heading",
    ["def f(x):  ", "_x = {\r", "$y", "# none", "def " + "long " * 30, "x" * 79 + "\u00e9 cut"],
)
def test_the_hunks_and_headings_are_those_of_git(tmp_path, heading):
    body = "".join(f"    line{number}\n" for number in range(40))
    old = f"{heading}\n{body}class Next:\n{body.upper()}"
    new = re.sub(r"(?i)(line(0|9|16|24|39))\n", r"\1 changed\n", old)
    by_git = Repository(tmp_path / "r", old, new).diff()
    assert written(old, new) == re.sub(rb"index .*\n", b"", by_git)


class Counted(str):
    """A line that counts how often it is compared or hashed."""

    uses = 0

    def __eq__(self, other):
        Counted.uses += 1
        return str.__eq__(self, other)

    def __hash__(self):
        Counted.uses += 1
        return str.__hash__(self)


@pytest.mark.parametrize("header", ["def f{}():", "def f():"], ids=["unique", "no unique line"])
def test_the_work_grows_in_step_with_the_changes(header):
    def work(count):
        old, new = (
            [Counted(line) for number in range(count) for line in [header.format(number), *body]]
            for body in ("abcdefgh", "abcedfgh")
        )
        Counted.uses = 0
        removed = [change.stop - change.start for change in changed_ranges(old, new)]
        assert sum(removed) == count
        return Counted.uses

    assert work(900) < 3.5 * work(300)
