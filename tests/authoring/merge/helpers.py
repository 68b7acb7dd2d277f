"""Runs the merge on trees that are given as dictionaries of text."""

from textwrap import dedent

from vllm_patchkit.authoring.merge import has_markers, merge
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import amend_names

A = "vllm/a.py"
B = "vllm/b.py"


def as_file(content):
    if isinstance(content, str):
        return File(content.encode())
    if isinstance(content, bytes):
        return File(content)
    return content


def as_files(files):
    """A text alone stands for the file A."""
    if not isinstance(files, dict):
        files = {A: files}
    return {path: as_file(content) for path, content in files.items()}


class Memory:
    """A tree that notes which files are read."""

    def __init__(self, files):
        self.files = as_files(files)
        self.reads = set()

    def read(self, path):
        self.reads.add(path)
        return self.files.get(path)

    def names(self, folder):
        return amend_names([], folder, self.files)


def run(base, patched, new):
    """The merge. Every conflict, and nothing else, must have left its markers."""
    result = merge(Memory(base), as_files(patched), Memory(new))
    marked = {path for path, file in result.files.items() if file and has_markers(file.data)}
    assert marked == {each.new_file for each in result.changes if each.outcome == "conflict"}
    return result


def outcomes(result):
    return [change.outcome for change in result.changes]


def merged(base, patched, new):
    """The texts of a merge that must be clean."""
    result = run(base, patched, new)
    assert "conflict" not in outcomes(result), result.changes
    return {path: file and file.data.decode() for path, file in result.files.items()}


def conflict(base, patched, new):
    """The detail of the conflict that the merge must have."""
    result = run(base, patched, new)
    assert "conflict" in outcomes(result), (result.changes, result.files)
    return next(each.detail for each in result.changes if each.outcome == "conflict")


def code(text):
    return dedent(text).lstrip("\n")
