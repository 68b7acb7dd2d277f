"""Runs the real command in a real process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import forking, quick
from tests.support.network import needs_network, skip_if_offline

CHECKOUT = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("vllm-patchkit")
THIS_PYTHON = "{}.{}".format(*sys.version_info)


class Result:
    """A finished process. No process that a test runs may show a traceback."""

    def __init__(self, process):
        self.code = process.returncode
        self.raw = process.stdout
        self.out = process.stdout.decode(errors="replace")
        self.err = process.stderr.decode(errors="replace")
        self.text = self.out + self.err
        assert "Traceback" not in self.text, self.text
        assert "this is a bug" not in self.text, self.text

    def exits(self, code):
        assert self.code == code, self.text
        return self

    def says(self, *phrases):
        # `verify` wraps its messages, at places that depend on the length of the test's paths.
        unwrapped = re.sub(r"\n {6,8}(?=\S)", " ", self.text)
        for phrase in phrases:
            assert phrase in self.text or phrase in unwrapped, self.text
        return self

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def states(self):
        return {patch["id"]: patch["state"] for patch in self.json["patches"]}


def run(*command, env=None, timeout=300, **options):
    """Runs any program to its end. `env` is added to this process's variables."""
    environment = {**os.environ, **(env or {})}
    command = [os.fspath(word) for word in command]
    uses_the_index = _uses_the_users_index(command, environment)
    if uses_the_index:
        needs_network()
    quick.before_a_process()
    result = Result(_finished(command, environment, timeout, options))
    if uses_the_index and result.code == 4:
        skip_if_offline()
    return result


def _finished(command, environment, timeout, options):
    """The finished process. Our own command is forked, where that makes no difference to it."""
    if command[0] == str(COMMAND) and set(options) <= {"cwd"} and forking.can_fork(environment):
        return forking.run(command, environment, timeout, **options)
    return subprocess.run(command, capture_output=True, env=environment, timeout=timeout, **options)


def _uses_the_users_index(command, environment):
    """Whether a command reads a release from the index, or libcst's wheels for an engine bundle."""
    if "127.0.0.1" in environment.get("PIP_INDEX_URL", ""):
        return False  # a stand-in
    if any(word.startswith("pypi:") for word in command):
        return True
    return "bundle" in command and "--for" not in command and "--help" not in command


def patchkit(*arguments, **options):
    return run(COMMAND, *arguments, **options)


def arguments_for(command, site, catalog, *patches):
    """The words of a --json run on `site`, with the given patches of `catalog`."""
    chosen = [word for patch in patches for word in ("--patch", patch)]
    return [command, "--target", site, "--catalog", catalog, "--json", *chosen]


def on(command, site, catalog, *patches, extra=(), **options):
    return patchkit(*arguments_for(command, site, catalog, *patches), *extra, **options)
