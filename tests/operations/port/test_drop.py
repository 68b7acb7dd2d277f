"""port --drop gives up one edit of a patch, for the new build alone."""

import pytest

from tests.operations.port.builds import REWRITTEN, SOURCE, A, outcomes
from tests.support.catalogs import replace
from tests.support.cli import patchkit
from tests.support.system import needs
from vllm_patchkit import UsageError, apply

pytestmark = needs("git")

LAST = replace("return value * size", "return value * size * 2")


@pytest.fixture(autouse=True)
def two_edits(us):
    us.catalog.patch("size", replace("size = 512", "size = 4096"), LAST)


def patched(us, build):
    apply(us.options(target=build, patches=["size"]))
    return build.read(A)


def test_the_other_edits_are_kept_as_they_are_written(us):
    before, new = us.planned(us.old), us.build(REWRITTEN)
    assert us.port(new).patches[0].detail.endswith("in [[edit]] 1")
    result = patchkit("port", "--continue", "--work", us.work, "--drop", "size:1")
    result.exits(0).says("merged    size", "without [[edit]] 1")
    assert us.variants() == [{"commits": [new.commit], "edit": [LAST]}]
    assert patched(us, new) == REWRITTEN.replace("* size", "* size * 2")
    assert us.planned(us.old) == before and not us.work.exists()


def test_a_conflict_of_another_edit_stays_and_the_drop_is_remembered(us):
    source = REWRITTEN.replace("value * size", "size * value")
    new = us.build(source)
    us.port(new)
    assert outcomes(us.resume(drop=["size:1"])) == {"size": "conflict"}
    assert "4096" not in (us.work / A).read_text()
    (us.work / A).write_text(source.replace("size * value", "size * value * 2"))
    [result] = us.resume().patches
    assert result.outcome == "merged" and "without [[edit]] 1" in result.detail
    assert patched(us, new) == source.replace("size * value", "size * value * 2")


def test_a_removal_that_matches_nothing_now_can_be_dropped_after_resolving(us):
    us.old.install({A: SOURCE, "vllm/k.so": "\0"}, "9.1.0", us.old.commit)
    us.catalog.patch("size", {"diff": "fix.diff"}, {"remove": "vllm/*.so"})
    new = us.build(REWRITTEN)
    us.port(new)
    (us.work / A).write_text(REWRITTEN.replace("pick(value)", "8"))
    assert outcomes(us.resume()) == {"size": "conflict"}
    assert outcomes(us.resume(drop=["size:2"])) == {"size": "merged"}
    assert "size = 8" in patched(us, new)


def test_a_persons_changes_are_not_lost(us):
    us.port(us.build(REWRITTEN))
    (us.work / A).write_text("mine = 1\n")
    with pytest.raises(UsageError, match="has changes of yours"):
        us.resume(drop=["size:1"])
    assert (us.work / A).read_text() == "mine = 1\n" and us.variants() == []


def test_a_variant_of_the_new_build_is_not_replaced(us):
    new = us.build(REWRITTEN)
    us.port(new, drop=["size:1"])
    with pytest.raises(UsageError, match="has a variant"):
        us.port(new, drop=["size:2"])


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"drop": ["size"]}, "ID:N"),
        ({"drop": "size:1"}, "not a list"),
        ({"drop": ["size:0"]}, "count its edits from 1"),
        ({"drop": ["size:3"]}, "2 in all"),
        ({"drop": ["sise:1"]}, "did you mean 'size'"),
        ({"drop": ["size:1", "size:2"]}, "--fixed size"),
        ({"drop": ["size:1"], "fixed": ["size"]}, "both --fixed and --drop"),
    ],
)
def test_wrong_usage_is_named(us, keywords, reason):
    with pytest.raises(UsageError, match=reason):
        us.port(us.build(REWRITTEN), **keywords)
