"""Real venvs, each with a small vLLM and its launcher. Only a real one reads .pth files."""

import os
import subprocess
import sys

from tests.support.cli import run
from tests.support.sites import Site

A = "vllm/a.py"
SERVER = "import vllm.a; print('serves', vllm.a.x)"


class Venv:
    def __init__(self, folder, python=sys.executable):
        subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
        self.folder = folder
        self.python = folder / "bin/python"
        self.site = Site(next(folder.glob("lib/python3*/site-packages")).resolve())
        self.site.install({A: "x = 1\n"})
        self.vllm = self.program("vllm", f"#!{self.python}\n{SERVER}\n")
        self.path = {"PATH": f"{folder}/bin:/usr/bin:/bin"}

    def __fspath__(self):
        return os.fspath(self.folder)

    def program(self, name, text):
        file = self.folder / "bin" / name
        file.write_text(text)
        file.chmod(0o755)
        return file

    def runs(self, code=SERVER, **options):
        return run(self.python, "-Bc", code, **options)
