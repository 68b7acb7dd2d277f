"""port --dry-run says what `port` would, and writes nothing."""

from tests.operations.port.builds import DRIFTED, REWRITTEN, A, outcomes
from tests.support.catalogs import replace
from tests.support.cli import patchkit
from tests.support.sites import Site
from tests.support.system import needs

pytestmark = needs("git")


def test_it_gives_the_outcomes_of_a_real_run_and_touches_no_file(us, tmp_path):
    us.catalog.patch("second", replace("second = 2", "second = 3"))
    us.lock(us.old)
    new = us.build(DRIFTED)
    before = Site(tmp_path).snapshot(), us.catalog.root.stat().st_mtime_ns
    dry = us.port(new, "size", "second", dry_run=True)
    assert (Site(tmp_path).snapshot(), us.catalog.root.stat().st_mtime_ns) == before
    assert dry.work is None and [patch.saved for patch in dry.patches] == [None, None]
    real = us.port(new, "size", "second")
    assert outcomes(dry) == outcomes(real) == {"size": "merged", "second": "conflict"}
    assert dry.exit_code == real.exit_code == 1


def test_each_conflict_in_one_file_is_shown_beside_unfinished_work(us):
    us.catalog.patch("first", replace("first = 1", "first = 100"))
    new = us.build(REWRITTEN.replace("first = 1", "first = int()"))
    us.port(new)
    problems = us.port(new, "size", "first", dry_run=True).problems
    assert [(each.patch, each.file) for each in problems] == [("size", A), ("first", A)]
    assert all("without --dry-run" in each.remedy for each in problems)


def test_it_needs_no_catalog_to_write_to_and_takes_no_work_folder(us):
    words = ["port", "--dry-run", "--from", us.old, "--to", us.old]
    patchkit(*words, "--manifest", "nightly-4080263").exits(0).says("0 of 0 patches need a look")
    patchkit(*words, "--work", us.work).exits(2).says("uses no work folder")
