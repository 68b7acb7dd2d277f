"""Runs git on a user's clone, which is never written to, and none of whose programs run.

A clone's settings can name programs (hooks, filters, textconv, fsmonitor, an external diff), change
what git prints, and make it fetch what is missing. So only `git rev-parse` runs in the clone, to
look up names. All else runs in an empty repository of our own, which borrows the clone's objects.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.targets.git.program import (
    complaint,
    plain_environment,
    run_git,
    without_settings,
)

_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")
_KEPT_OBJECTS = 8192  # more than one revision of vLLM has
_FULL_CLONE = "a partial clone lacks old files, and nothing is fetched: use a full clone"


@contextmanager
def open_clone(path: str) -> Iterator[Clone]:
    """Opens the clone at `path`: a work tree, or a git directory."""
    with (
        tempfile.TemporaryDirectory(prefix="patchkit-git-") as folder,
        closing(Clone(path, Path(folder))) as clone,
    ):
        yield clone


class Clone:
    """The objects and the names of a clone. `scratch` is an empty folder for our own repository."""

    def __init__(self, path: str, scratch: Path) -> None:
        self.path = path
        self._scratch = scratch
        self._reader: subprocess.Popen[bytes] | None = None
        self.read_object = lru_cache(_KEPT_OBJECTS)(self._read_object)
        self.is_ignored = lru_cache(None)(self._is_ignored)

        if self._look_up("--show-prefix"):
            message = "is no clone, but a folder within one"
            raise SystemFailureError(Problem(message, "name the top of vLLM's clone", file=path))
        self._environment = without_settings(scratch)
        hash_name = self._look_up("--show-object-format")
        self.git("init", "--quiet", "--template=", f"--object-format={hash_name}")
        self._environment["GIT_OBJECT_DIRECTORY"] = self._place_of("objects")
        shallow_list = self._place_of("shallow")
        self.is_shallow = os.path.exists(shallow_list)
        if self.is_shallow:
            shutil.copyfile(shallow_list, scratch / ".git/shallow")

    def resolve(self, revision: str) -> str:
        """The full hash of the commit that a name stands for."""
        if revision.startswith("-"):
            message = f"{revision!r} is not a revision"
            raise UsageError(Problem(message, "name a commit, a branch or a tag"))
        found = self._rev_parse("--verify", "--quiet", "--end-of-options", revision)
        object_id = os.fsdecode(found.stdout).strip()
        if _OBJECT_ID.fullmatch(object_id) and (commit := self.find_commit(object_id)):
            return commit
        remedy = "check the name, or fetch it with `git fetch --tags`"
        if self.is_shallow:
            remedy = "check the name; the clone is shallow, so it may need `git fetch --unshallow`"
        raise SystemFailureError(Problem(f"has no commit {revision!r}", remedy, file=self.path))

    def find_commit(self, digits: str) -> str | None:
        """The full hash of the commit with this hash, which may be short; None if there is none."""
        found = self._run(["rev-parse", "--verify", "--end-of-options", f"{digits}^{{commit}}"])
        return None if found.returncode else found.stdout.decode().strip()

    def git(self, *arguments: str) -> bytes:
        """The output of a git command. It knows commits only by their hashes."""
        done = self._run(["--literal-pathspecs", *arguments])
        if done.returncode:
            message = f"git {arguments[0]} failed: {complaint(done)}"
            raise SystemFailureError(Problem(message, _FULL_CLONE, file=self.path))
        return done.stdout

    def close(self) -> None:
        """Ends the process that reads objects."""
        if self._reader:
            with suppress(BrokenPipeError), self._reader:
                self._reader.kill()

    def _read_object(self, object_id: str, what: str) -> bytes:
        """The content of a commit, a folder or a file. `what` names it in an error."""
        if self._reader is None:
            self._reader = subprocess.Popen(
                ["git", "cat-file", "--batch"],
                cwd=self._scratch,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        assert self._reader.stdin and self._reader.stdout
        with suppress(BrokenPipeError):  # git has ended, so there will be no answer
            self._reader.stdin.write(f"{object_id}\n".encode())
            self._reader.stdin.flush()
        answer = self._reader.stdout.readline().split()
        if len(answer) == 3:  # the hash, the kind and the size
            size = int(answer[2])
            data = self._reader.stdout.read(size + 1)
            if len(data) > size:
                return data[:size]
        remedy = _FULL_CLONE if answer[1:] == [b"missing"] else "check it with `git fsck`"
        message = f"lacks the content of {what} (object {object_id[:9]})"
        raise SystemFailureError(Problem(message, remedy, file=self.path))

    def _is_ignored(self, patterns: bytes, path: str) -> bool:
        """Whether a .gitignore with this text, at the top of a clone, covers the path."""
        (self._scratch / ".gitignore").write_bytes(patterns)
        return self._run(["check-ignore", "--quiet", "--no-index", f"./{path}"]).returncode == 0

    def _run(self, arguments: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        return run_git(arguments, self._scratch, self._environment)

    def _rev_parse(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        """Runs `git rev-parse` in the clone itself.

        The user's own settings hold, since they say whose clones git may trust. An older git has no
        GIT_NO_LAZY_FETCH, and is stopped by the empty list of protocols.
        """
        environment = plain_environment() | {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
        options = ["--no-replace-objects", "-c", "core.fsmonitor="]
        return run_git([*options, "rev-parse", *arguments], self.path, environment)

    def _look_up(self, *arguments: str) -> str:
        """One fact about the clone."""
        done = self._rev_parse(*arguments)
        if done.returncode:
            message = f"git cannot read it: {complaint(done)}"
            raise SystemFailureError(Problem(message, "name a clone of vLLM", file=self.path))
        return os.fsdecode(done.stdout).removesuffix("\n")

    def _place_of(self, name: str) -> str:
        """The absolute path of a file or folder of the clone's git directory."""
        return os.path.realpath(os.path.join(self.path, self._look_up("--git-path", name)))
