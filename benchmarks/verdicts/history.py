"""Draws small changes from a clone of vLLM, each with other versions of its file."""

import ast
import random
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

PARENT = "parent"
COMMIT = "commit"
LATER = "later"
EARLIER = "earlier"
REVERTED = "reverted"
LATER_VERSIONS = 3


class Step(NamedTuple):
    """What one commit did to one file."""

    commit: str
    path: str
    old_blob: str
    new_blob: str


class Version(NamedTuple):
    """A text of the file. `kind` says how it stands to the change, and `name` where it is from."""

    kind: str
    name: str
    text: str
    with_change: str | None = None  # for a reverted one, upstream's own text


@dataclass(frozen=True)
class Change:
    """One file of one commit."""

    commit: str
    path: str
    before: str
    after: str
    diff: bytes
    versions: list[Version]

    @property
    def name(self) -> str:
        """The change as --case takes it."""
        return f"{self.commit[:10]}:{self.path}"


class History:
    """The first-parent history of the Python files under vllm/. It only reads the clone."""

    def __init__(self, clone: Path, revision: str) -> None:
        self._git = ["git", "-C", str(clone)]
        self._steps: dict[str, list[Step]] = defaultdict(list)  # by path, oldest first
        self._commits: list[str] = []
        options = ["--first-parent", "--reverse", "--raw", "--no-abbrev", "--no-renames"]
        log = self._run("log", *options, "--format=%H", revision, "--", "vllm/*.py")
        for line in log.decode().splitlines():
            if line.startswith(":"):
                _, _, old, new, status, path = line.split(maxsplit=5)
                if status == "M":
                    self._steps[path].append(Step(self._commits[-1], path, old, new))
            elif line:
                self._commits.append(line)
        self.head = self._commits[-1]
        self._blobs = subprocess.Popen(
            [*self._git, "cat-file", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def close(self) -> None:
        self._blobs.communicate()

    def draw(self, seed: int, commits: int, most_lines: int) -> Iterator[Change]:
        """The small changes of the newest commits that have enough later versions, shuffled."""
        recent = set(self._commits[-commits:])
        steps = [
            step
            for of_file in self._steps.values()
            for step in of_file[:-LATER_VERSIONS]
            if step.commit in recent
        ]
        random.Random(seed).shuffle(steps)
        for step in steps:
            before, after = self._read(step.old_blob), self._read(step.new_blob)
            if is_small(before, after, most_lines) and parses(before) and parses(after):
                change = self._change(step, seed)
                if sum(version.kind == LATER for version in change.versions) >= LATER_VERSIONS:
                    yield change

    def named(self, name: str, seed: int) -> Iterator[Change]:
        """The changes that COMMIT or COMMIT:PATH names, whatever their size."""
        commit, _, path = name.partition(":")
        for steps in self._steps.values():
            for step in steps:
                if step.commit.startswith(commit) and path in ("", step.path):
                    yield self._change(step, seed)

    def _change(self, step: Step, seed: int) -> Change:
        """The change with its versions, which do not depend on the other changes of the run."""
        rng = random.Random(f"{seed} {step.commit} {step.path}")
        before, after = self._read(step.old_blob), self._read(step.new_blob)
        steps = self._steps[step.path]
        position = steps.index(step)
        versions = [Version(PARENT, f"{step.commit[:10]}^", before)]
        versions.append(Version(COMMIT, step.commit[:10], after))

        later = steps[position + 1 :]
        if len(later) > LATER_VERSIONS:
            later = [later[0], rng.choice(later[1:-1]), later[-1]]
        later_versions = [
            Version(LATER, each.commit[:10], self._read(each.new_blob)) for each in later
        ]
        versions += later_versions
        for version in reversed(later_versions):
            text = reverted(version.text, before, after)
            if text not in (None, version.text):
                versions.append(Version(REVERTED, version.name, text, version.text))
                break

        earlier = steps[:position]
        if len(earlier) > 2:
            earlier = [earlier[-1], rng.choice(earlier[-30:-1])]
        for each in earlier:
            versions.append(Version(EARLIER, f"{each.commit[:10]}^", self._read(each.old_blob)))

        diff = self._run("diff-tree", "-p", f"{step.commit}^", step.commit, "--", step.path)
        versions = [version for version in versions if parses(version.text)]
        return Change(step.commit, step.path, before, after, diff, versions)

    def _run(self, *arguments: str) -> bytes:
        return subprocess.run([*self._git, *arguments], check=True, stdout=subprocess.PIPE).stdout

    def _read(self, blob: str) -> str:
        self._blobs.stdin.write(f"{blob}\n".encode())
        self._blobs.stdin.flush()
        header = self._blobs.stdout.readline().split()
        if header[1] != b"blob":
            raise SystemExit(f"the clone lacks the blob {blob}; use a full clone")
        return self._blobs.stdout.read(int(header[2]) + 1)[:-1].decode()


def is_small(before: str, after: str, most_lines: int) -> bool:
    """Whether some lines change, and at most so many. Added and removed lines both count."""
    old, new = before.splitlines(), after.splitlines()
    if len(set(old) ^ set(new)) > most_lines:  # much quicker than the diff
        return False
    kept = sum(block.size for block in SequenceMatcher(None, old, new).get_matching_blocks())
    return 0 < len(old) + len(new) - 2 * kept <= most_lines


def parses(text: str) -> bool:
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return True


def reverted(later: str, before: str, after: str) -> str | None:
    """The later text with the change taken out by git, or None if that has a conflict."""
    with tempfile.TemporaryDirectory() as folder:
        files = {"later": later, "after": after, "before": before}
        for name, text in files.items():
            Path(folder, name).write_bytes(text.encode())
        merge = subprocess.run(["git", "merge-file", "-p", *files], cwd=folder, capture_output=True)
    if merge.returncode:
        return None
    return merge.stdout.decode()
