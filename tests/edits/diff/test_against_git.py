"""Generated diffs, on targets that have moved or drifted: the result is that of `git apply`.

We refuse what git applies only for a reason in STRICTER. We apply what git refuses only where a
hunk is there already, or where one with full context has moved away from the first line.
"""

import random

import pytest

from tests.edits.diff.helpers import Repository, after, git, write_files
from vllm_patchkit.runtime.errors import ConflictError

FILES = 120
STRICTER = (
    "fits in several places",
    "too little context",
    "has no context",
    "fits only before an earlier hunk",
)


def some_lines(chance, count):
    common = ["\n", "\n", "    pass\n", "    )\n"]
    return [
        chance.choice(common) if chance.random() < 0.3 else f"v{chance.getrandbits(40)}\n"
        for _ in range(count)
    ]


def edited(chance, lines, removed, added):
    lines = lines[:]
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(lines))
        lines[at : at + chance.randint(0, removed)] = some_lines(chance, chance.randint(0, added))
    return lines


def cases(chance):
    for number in range(FILES):
        old = some_lines(chance, chance.randint(8, 80))
        new = edited(chance, old, 2, 2)
        target = [old, edited(chance, old, 0, 4), edited(chance, old, 1, 1)][number % 3]
        if new != old:
            yield f"vllm/f{number}.py", *("".join(side) for side in (old, new, target))


def by_git(folder, path, text, target, options):
    write_files(folder, {path: target})
    failed = git(folder, "apply", *options, input=text, check=False).returncode
    return None if failed else (folder / path).read_text()


def is_partly_there(folder, path, text, target, options):
    """Whether git can take a hunk of the diff out of the target."""
    head, *hunks = text.split(b"\n@@ -")
    alone = (head + b"\n@@ -" + hunk.removesuffix(b"\n") + b"\n" for hunk in hunks)
    return any(by_git(folder, path, one, target, [*options, "-R"]) for one in alone)


@pytest.mark.parametrize("context", [0, 1, 2, 3, 6])
def test_agrees_with_git_apply(tmp_path, context):
    made = list(cases(random.Random(context)))
    versions = ({case[0]: case[side] for case in made} for side in (1, 2))
    repository = Repository(tmp_path / "r", *versions)
    texts = repository.diff(f"-U{context}").split(b"diff --git")[1:]
    options = ["--unidiff-zero"] * (context == 0)
    for (path, old, new, target), part in zip(sorted(made), texts, strict=True):
        text = b"diff --git" + part
        theirs = by_git(repository.root, path, text, target, options)
        try:
            ours = after(text, {path: target})[path].data.decode()
        except ConflictError as error:
            assert target != old
            assert theirs is None or any(reason in str(error) for reason in STRICTER), text
            continue
        if target == old:
            assert ours == new == after(text, {path: new})[path].data.decode()
        elif ours != theirs and context:
            left_first_line = theirs is None and context >= 3 and b"\n@@ -1," in text
            assert left_first_line or is_partly_there(repository.root, path, text, target, options)
