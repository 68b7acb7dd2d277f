"""Say what a diff does to a few files in one line."""

import difflib
import os
import subprocess

import pytest

from tests.support.sites import as_bytes
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Layered

A = "vllm/a.py"
GIT_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CEILING_DIRECTORIES": "/",
}


class OnlyVllm:
    def read(self, path):
        return None

    def names(self, folder):
        return [] if folder else ["vllm/"]


def as_files(files):
    files = files if isinstance(files, dict) else {A: files}
    return {path: f if isinstance(f, File) else File(as_bytes(f)) for path, f in files.items()}


def applied(text, files, exclude=()):
    return Diff("p.diff", as_bytes(text), exclude).apply(Layered(OnlyVllm(), as_files(files)))


def after(text, files, exclude=()):
    merged = {**as_files(files), **applied(text, files, exclude).changes}
    return {path: file for path, file in merged.items() if file}


def changes_once(text, before, result, exclude=()):
    assert after(text, before, exclude) == as_files(result)
    assert applied(text, result, exclude).changes == {}


def conflicts(text, files, *phrases):
    with pytest.raises(ConflictError) as caught:
        applied(text, files)
    for phrase in phrases:
        assert phrase in str(caught.value)
    return caught.value.problems


def lines(words):
    """One line for each word; `_` is a blank line."""
    return "".join(word.strip("_") + "\n" for word in words.split())


def unified(old, new, context=3, names=(f"a/{A}", f"b/{A}")):
    sides = old.splitlines(keepends=True), new.splitlines(keepends=True)
    return "".join(difflib.unified_diff(*sides, *names, n=context))


def git(folder, *arguments, check=True, **options):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(
        command, cwd=folder, env=GIT_ENVIRONMENT, capture_output=True, check=check, **options
    )


def write_files(folder, files):
    for path, file in as_files(files).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(file.data)
        (folder / path).chmod(file.mode)


class Repository:
    def __init__(self, root, *versions, message="A change"):
        self.root = root
        root.mkdir()
        git(root, "init", "-q")
        for files in versions:
            git(root, "rm", "-rqf", "--ignore-unmatch", ".")
            write_files(root, files)
            git(root, "add", "-A")
            git(root, "commit", "-q", "--allow-empty", "-m", message)

    def output(self, *arguments):
        return git(self.root, *arguments).stdout

    def diff(self, *options):
        return self.output("diff", *options, "HEAD^", "HEAD")
