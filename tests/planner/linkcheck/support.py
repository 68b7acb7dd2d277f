"""Gives a small tree to the link check and to real Python, which must agree about it."""

import subprocess
import sys

from tests.support import quick
from vllm_patchkit.planner.linkcheck import link_check
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Directory, Layered

A, B, C = "vllm/a.py", "vllm/b.py", "vllm/c.py"


class Trial:
    """A tree of `files` in a folder, and what the check finds in `changes` to it."""

    def __init__(self, folder, files, changes):
        self.folder = folder
        self._write({"vllm/__init__.py": "", **files})
        before = Directory(str(folder))
        after = Layered(before, {path: File(text.encode()) for path, text in changes.items()})
        self.findings = link_check(before, after, list(changes))
        self._write(changes)

    def _write(self, files):
        for path, text in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)

    def error(self, code="import vllm.a"):
        """The last line that Python prints when it runs the code on the changed tree, if any."""
        quick.before_a_process()
        command = [sys.executable, "-S", "-B", "-E", "-c", code]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        return result.stderr.strip().rpartition("\n")[2]
