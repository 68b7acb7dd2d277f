"""`--set` and `--unset` change a recipe as they do in srtctl 2."""

from pathlib import Path

import pytest
import yaml

from vllm_patchkit.runtime.errors import UsageError
from vllm_patchkit.srtctl.changes import make_changes
from vllm_patchkit.srtctl.command_line import read_options


def changed(recipe, *words):
    document = yaml.safe_load(recipe)
    make_changes(document, read_options(words).changes, Path("job.yaml"))
    return document


@pytest.mark.parametrize(
    ("before", "words", "after"),
    [
        ("{}", ["--set", "a.b=1", "--set=a.c=x=y"], "a: {b: 1, c: x=y}"),
        ("{}", ["--set", 'a."/b.c"=[1, 2]', "--set", "d="], "{a: {/b.c: [1, 2]}, d: ''}"),
        ("{}", ["--set", 'a={"b": 1}', "--set", "c=[oh"], """{a: '{"b": 1}', c: '[oh'}"""),
        ("a: [{b: 1}, 2]", ["--set", "a[0].b=3", "--uns", "a[1]"], "a: [{b: 3}]"),
        ("a: 1", ["--unset", "a", "--set", "a=2", "--unset", "b.c"], "{}"),
        ("a:", ["--set", "a.b=1"], "a:"),
        ("{a: &a {}, b: *a}", ["--set", "a.c=1"], "{a: {c: 1}, b: {c: 1}}"),
        (
            "{base: {}, override_a: {k: 1}, zip_override_b: {k: [2, 3]}, other: {}}",
            ["--set", "k=4"],
            "{base: {k: 4}, override_a: {k: 4}, zip_override_b: {k: [4]}, other: {}}",
        ),
        ("{base: {k: 1}, override_a: {k: 2}}", ["--unset=k"], "{base: {}, override_a: {}}"),
        ("{}", ["--setup=a.sh", "--unset", "setup_script"], "setup_script: a.sh"),
    ],
)
def test_a_change(before, words, after):
    assert changed(before, *words) == yaml.safe_load(after)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--set"], "is empty"),
        (["--setup-script", "--tags", "a"], "is empty"),
        (["--setup-script="], "is empty"),
        (["--set", "a"], "has no value"),
        (["--set", "a..b=1"], "not a key"),
        (["--unset", "[0]"], "not a key"),
        (["--unset", 'a."b'], "not a key"),
        (["--set", "a.b=1"], "no place"),
        (["--set", "list[1]=1"], "no place"),
        (["--set", "a=&a [*a]"], "holds itself"),
    ],
)
def test_a_change_that_makes_no_sense_is_refused(words, reason):
    with pytest.raises(UsageError, match=reason):
        changed("{a: 1, list: [0]}", *words)
