"""Runs the whole bump of docs/porting.md on real releases, and checks the lines that it shows."""

import re
import shutil

from tests.docs.pages import examples
from tests.support.cli import CHECKOUT, COMMAND, run
from tests.support.releases import release
from tests.support.system import needs


@needs("git")
def test_the_bump_goes_as_the_page_says(tmp_path):
    shutil.copytree(CHECKOUT / "examples/bump", tmp_path / "catalog")
    run("git", "init", "-q", "catalog", cwd=tmp_path).exits(0)
    session = "".join(text for name, text in examples("console").items() if "porting" in name)
    steps = [step.splitlines() for step in re.split(r"(?m)^\$ ", session)[1:]]
    path = {"PATH": f"{COMMAND.parent}:/usr/bin:/bin"}
    for number, (command, *shown) in enumerate(steps):
        line = re.sub(r"pypi:([\d.]+)", lambda match: str(release(match[1])), command)
        result = run("bash", "-c", line, cwd=tmp_path, env=path)
        result.exits(int("# exits 1" in command)).says(*shown)
        if number == 0:
            run("git", "-C", "catalog", "add", ".", cwd=tmp_path).exits(0)
    assert len(steps) == 8 and not re.search(r"(?m)^-[^-]", result.out)
