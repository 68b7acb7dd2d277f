"""port: a patch that was recorded as fixed stays so, unless something says that the bug is back."""

import pytest

from tests.operations.port.builds import DRIFTED, PATCH, REWRITTEN, SOURCE, A, outcomes
from tests.support.catalogs import replace
from tests.support.clones import Repository
from tests.support.system import needs

pytestmark = needs("git")


def recorded(us, source):
    """A build with this source, for which `size` is recorded as fixed."""
    build = us.build(source)
    us.port(build, fixed=["size"])
    return build


def gets_the_patch(us, build):
    return bool(us.planned(build, patches=["size"]))


@pytest.mark.parametrize("commit", ["fedcba987", None])
def test_it_stays_fixed_while_no_form_applies(us, commit):
    old, new = recorded(us, REWRITTEN), us.build(REWRITTEN.replace("= 2", "= 3"), commit=commit)
    for _ in range(2):
        assert outcomes(us.port(new, "size", old=old)) == {"size": "upstream"}
    assert not gets_the_patch(us, new)


def test_one_that_applies_again_is_applied_again(us):
    old, new = recorded(us, REWRITTEN), us.build(SOURCE)
    [result] = us.port(new, "size", old=old).patches
    assert result.outcome == "review" and "it applies again" in result.detail
    assert gets_the_patch(us, new)


def test_so_is_a_variant_that_applies_again(us):
    us.port(us.build(DRIFTED))
    old, new = recorded(us, REWRITTEN), us.build(DRIFTED)
    assert outcomes(us.port(new, "size", old=old)) == {"size": "review"}
    assert gets_the_patch(us, new)


@pytest.mark.parametrize(("source", "outcome"), [(DRIFTED, "upstream"), (SOURCE, "review")])
def test_one_that_applied_all_along_does_not_come_back(us, source, outcome):
    us.catalog.patch("size", replace("size = 512", "size = 4096"))
    old, new = recorded(us, DRIFTED), us.build(source + "more = 1\n")
    [result] = us.port(new, "size", old=old).patches
    assert (result.outcome, bool(result.upstream_diff)) == (outcome, outcome == "review")
    assert not gets_the_patch(us, new)


def test_a_build_that_is_given_the_patch_today_keeps_it(us):
    old, new = recorded(us, SOURCE), us.build(SOURCE)
    us.catalog.manifest("new", ["size"], commits=[new.commit])
    assert outcomes(us.port(new, "size", old=old)) == {"size": "review"}
    assert gets_the_patch(us, new)


def refused(us, old, new):
    """Why the record is not carried over."""
    before = us.snapshot()
    [result] = us.port(new, "size", old=old).patches
    assert result.outcome == "conflict" and us.snapshot() == before
    return result.detail


def test_a_bug_that_is_back_between_other_lines_is_a_conflict(us):
    old, new = recorded(us, REWRITTEN), us.build(DRIFTED)
    assert "`size = 512`, which it takes out, is back" in refused(us, old, new)
    assert outcomes(us.resume(fixed=["size"])) == {"size": "upstream"}


def test_so_is_one_edit_that_applies_again(us):
    us.catalog.patch("size", replace("size = 512", "size = 8"), replace("first = 1", "first = 8"))
    gone = SOURCE.replace("first = 1", "first = int()")
    old = recorded(us, gone.replace("512", "int()"))
    assert "[[edit]] 1 applies again" in refused(us, old, us.build(gone))


def test_a_record_says_nothing_of_an_earlier_release(us):
    old = recorded(us, REWRITTEN)
    assert "older" in refused(us, old, us.build(REWRITTEN, version="8.0.0"))


def test_nor_of_an_earlier_revision(us, tmp_path):
    clone = Repository.create(tmp_path / "clone")
    early = clone.commit("Start", {"vllm/__init__.py": "", A: REWRITTEN})
    middle, late = (clone.commit("Go on", {"vllm/b.py": text}) for text in ("b = 1\n", "b = 2\n"))
    us.port(clone.at(middle), fixed=["size"])
    assert "older" in refused(us, clone.at(middle), clone.at(early))
    assert outcomes(us.port(clone.at(late), "size", old=clone.at(middle))) == {"size": "upstream"}


def test_a_range_of_versions_does_not_hide_that_it_applies_again(us):
    us.file.write_text(f'{PATCH}\n[[variant]]\nversions = ">=9.2"\nfixed = "It picks a size."\n')
    old = us.build(REWRITTEN)
    assert outcomes(us.port(us.build(REWRITTEN), "size", old=old)) == {"size": "upstream"}
    assert "it applies again" in refused(us, old, us.build(SOURCE))
    assert not (us.work / A).exists()


@pytest.mark.parametrize(
    "source",
    [
        SOURCE + SOURCE.replace("scale", "scale_too"),  # `find` matches twice
        SOURCE.replace("scale", "rescale"),
    ],
)
def test_code_that_a_rewrite_no_longer_fits_is_back_all_the_same(us, source):
    scope = {} if "def scale(" in source else {"inside": "scale"}
    us.catalog.patch("size", {**replace("size = 512", "size = 4096"), **scope})
    assert "is back" in refused(us, recorded(us, REWRITTEN), us.build(source))


def test_so_is_a_line_that_stood_elsewhere_in_the_file_all_along(us):
    other = "\n\ndef other():\n    size = 512\n    return size\n"
    assert "is back" in refused(us, recorded(us, REWRITTEN + other), us.build(DRIFTED + other))


@pytest.mark.parametrize("is_back", [True, False])
def test_a_renamed_file_is_looked_at_too(us, is_back):
    more = "".join(f"setting_{number} = {number}\n" for number in range(30))
    old = recorded(us, REWRITTEN + more)
    new = us.build("")
    new.install({"vllm/b.py": (SOURCE if is_back else REWRITTEN) + more}, "9.9.0", commit="abc9999")
    assert outcomes(us.port(new, "size", old=old)) == {
        "size": "conflict" if is_back else "upstream"
    }
