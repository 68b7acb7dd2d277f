"""What `--help` shows."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.cli import CHECKOUT, patchkit, run
from vllm_patchkit.cli import cli


def test_each_command_stands_under_one_user():
    sections = re.findall(r"Commands for (.*):\n((?:  .*\n)+)", patchkit("--help").exits(0).out)
    users = {user: re.findall(r"(?m)^  (\w+)", lines) for user, lines in sections}
    assert list(users) == ["job launchers", "image maintainers", "developers"]
    modules = Path(CHECKOUT, "vllm_patchkit/cli/commands").glob("[a-z]*.py")
    listed = [name for names in users.values() for name in names]
    assert sorted(listed) == sorted(module.stem for module in modules)


def test_the_list_of_commands_imports_none_of_them():
    imports = run(sys.executable, "-v", "-m", "vllm_patchkit", "--help").exits(0).err
    assert "import 'vllm_patchkit.cli.help'" in imports
    assert not re.findall(r"import 'vllm_patchkit\.(?:cli\.commands\.|operations)", imports)


@pytest.mark.parametrize("name", cli.commands)
def test_a_commands_help_starts_with_examples_that_parse(name):
    usage, examples, *_ = patchkit(name, "--help").exits(0).out.split("\n\n")
    heading, *lines = examples.split("\n")
    assert (usage.split()[0], heading.rstrip("s:")) == ("Usage:", "Example")
    assert lines
    for line in lines:
        program, command, *words = shlex.split(line)
        assert (program, command) == ("vllm-patchkit", name)
        cli.commands[name].make_context(name, words)  # raises UsageError for a wrong one


@pytest.mark.parametrize("name", cli.commands)
def test_an_option_that_is_only_named_is_described_for_apply(name):
    described, _, named = patchkit(name, "--help").out.partition("`vllm-patchkit apply --help`:")
    in_apply = patchkit("apply", "--help").out
    for parameter in cli.commands[name].params:
        flag = parameter.opts[0]
        if flag.startswith("-"):
            row = rf"(?m)^  {flag}\b(?!-)"
            assert re.search(row, in_apply if flag in named.split() else described), flag
