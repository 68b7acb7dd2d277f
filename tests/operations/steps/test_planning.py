"""What is said of steps before any is run."""

import pytest

from tests.support.catalogs import replace
from tests.support.cli import patchkit
from tests.support.wheelhouse import address_of
from tests.targets.wheel.hosting import Index, noise
from vllm_patchkit import Options, UsageError, load_catalog, status, verify

LIB = "lib/__init__.py"
EDIT = replace("limit = 1", "limit = 2", LIB)


def planned(container, **options):
    container.words()
    catalogs = {"catalogs": [container.catalog], "builtin_catalog": False}
    return status(Options(target=container.venv, **catalogs, **options))


def states(report):
    return {patch.id: patch.state for patch in report.patches}


def messages(report):
    return [problem.message for problem in report.conflicts]


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        ("lib", "has no exact version"),
        ("lib>=1", "has no exact version"),
        ("lib==1.*", "has no exact version"),
        ("lib==1,<2", "has no exact version"),
        ("--index-url=x", "is not a package"),
        ("lib==1 --pre", "is not a package"),
        ("lib==1; touch pwned", "is not a package"),
        ("lib==1; os_name == 'posix'", "has a marker"),
        ("lib @ git+https://example.test/lib", "is not the address of a wheel"),
        ("https://example.test/lib-1-py3-none-any.whl", "has no hash"),
        ("other @ https://example.test/lib-1-py3-none-any.whl#sha256=" + "0" * 64, "not of other"),
        ("https://me:secret@example.test/lib-1-py3-none-any.whl#sha256=" + "0" * 64, "a login"),
    ],
)
def test_an_entry_that_is_not_one_exact_wheel_is_refused(catalog, entry, fault):
    catalog.steps("deps", entry)
    with pytest.raises(UsageError, match=fault) as caught:
        load_catalog([catalog])
    assert "secret" not in str(caught.value)


def test_a_script_saved_on_windows_is_the_same_script(catalog):
    catalog.steps("clean", setup="echo a\necho b\n")
    catalog.steps("windows", setup="\ufeffecho a\r\necho b\r\n")
    patches = load_catalog([catalog]).patches
    assert patches["windows"].setup == patches["clean"].setup


def test_reading_commands_show_steps_and_run_none(container, catalog, wheels, tmp_path):
    wheels.add("lib", "2")
    catalog.steps("deps", "lib==2", setup=f"touch {tmp_path}/ran # ```\n")
    catalog.patch("edit", EDIT, requires=["deps"])
    before = container.site.snapshot()
    for command in ("status", "diff", "verify", "report"):
        container.run(command).exits(0).says("lib==2", "to install", "setup.sh", "to run")
    container.run("diff").says("+limit = 2", "1 file to change, 2 steps to run")
    container.run("report").says(f"````\ntouch {tmp_path}/ran # ```\n````", "are not undone")
    container.run("status", "--without", "edit", "--check").exits(1)
    assert container.site.snapshot() == before and not (tmp_path / "ran").exists()


def test_each_unmet_requirement_is_a_conflict(container, catalog, wheels):
    container.has(wheels.add("old", "1"))
    container.has(wheels.add("base", "1", requires=["unasked", "for-extra; extra == 'x'"]))
    requires = [
        *("old>=2", "absent", "listed==1", "vllm>=9", "base[x]"),
        *("optional; extra == 'more'", "unwanted; extra == 'other'", "win; os_name == 'nt'"),
    ]
    wheels.add("lib", "2", requires=requires, fields="Requires-Python: <3\n")
    wheels.add("listed", "1")
    catalog.steps("deps", "lib[more]==2", "listed==1")
    python, *others = messages(planned(container))
    assert python.startswith("lib==2 requires Python <3")
    assert others == [
        "lib==2 requires old>=2, but the target has 1",
        "lib==2 requires absent, but the target does not have it",
        "lib==2 requires optional, but the target does not have it",
        "lib==2 requires for-extra, but the target does not have it",
    ]


def test_needs_and_edits_are_judged_on_the_new_version(container, catalog, wheels):
    container.has(wheels.add("lib", "1", {LIB: "limit = 1\n", "lib/gone.py": "a = 1\n"}))
    wheels.add("lib", "2")
    catalog.steps("deps", "lib==2")
    catalog.patch("new", EDIT, requires=["deps"], needs=["lib>=2"])
    catalog.patch("old", replace("a = 1", "a = 2", "lib/gone.py"), requires=["deps"])
    assert states(planned(container)) == {"deps": "applies", "new": "applies", "old": "conflict"}


def test_two_versions_and_another_vllm_are_conflicts(container, catalog, wheels):
    catalog.steps("a", "lib==1")
    catalog.steps("b", "LIB==2", "vllm==10")
    first, second = messages(planned(container))
    assert "a installs another wheel: lib==1" in first and "installs vllm==10" in second


def test_a_version_that_is_there_needs_no_wheel(container, catalog, wheels):
    wheel = wheels.add("lib", "2.0+cu130")
    container.has(wheel)
    wheel.unlink()
    catalog.steps("deps", "lib==2")
    report = planned(container)
    assert states(report) == {"deps": "applied"} and report.is_settled


def test_a_version_that_is_there_still_needs_its_extras(container, catalog, wheels):
    container.has(wheels.add("lib", "2", requires=["kernels; extra == 'cu13'"]))
    catalog.steps("a", "lib==2")
    catalog.steps("b", "lib[cu13]==2")
    assert messages(planned(container)) == [
        "lib==2 requires kernels, but the target does not have it"
    ]


def test_a_build_may_go_without_the_steps(container, catalog):
    catalog.steps("deps", "lib==2", variant=[{"versions": "==9", "fixed": "it is built in"}])
    report = planned(container)
    assert states(report) == {"deps": "fixed"} and not report.steps


def test_what_only_a_script_can_bring_is_unknown(container, catalog):
    catalog.steps("deps", setup="true")
    catalog.patch("edit", EDIT, requires=["deps"])
    catalog.patch("needy", replace("x = 1", "x = 2"), needs=["lib"])
    catalog.patch("wrong", EDIT, replace("y = 1", "y = 2"))
    expected = {"deps": "applies", "edit": "unknown", "needy": "unknown", "wrong": "conflict"}
    assert states(planned(container)) == expected


def test_a_missing_wheel_fails_only_where_it_is_selected(container, catalog):
    catalog.steps("deps", "lib==2")
    container.run("verify").exits(4).says("there is no wheel of lib==2")
    result = container.run("verify", "--without", "deps").exits(0)
    result.says("deps is unknown: it needs a wheel")


def test_a_wheel_of_vllm_is_a_target_too_and_no_stored_plan_outlives_a_wheel(
    site, catalog, wheels, tmp_path
):
    target = site.as_wheel(tmp_path / "vllm.whl")
    catalog.steps("deps", "lib==2")
    catalog.patch("edit", EDIT, requires=["deps"])
    options = Options(catalogs=[catalog], builtin_catalog=False, patches=["edit"])
    wheels.add("lib", "2", requires=["torch"])
    [report] = verify([target], options).results
    assert states(report) == {"deps": "applies", "edit": "applies"}
    assert "checked only in the job" in report.patches[0].warnings[0]
    wheels.add("lib", "2", {LIB: "limit = 5\n"})
    assert states(verify([target], options).results[0])["edit"] == "conflict"


def test_of_a_large_wheel_little_is_read(container, catalog, wheels, server):
    wheel = wheels.add("lib", "2", {LIB: "limit = 1\n", "lib/big.so": noise(16 << 20)})
    index = Index(server)
    url = server.serve(f"/{wheel.name}", index.ranged(wheel.read_bytes()))
    catalog.steps("deps", address_of(wheel, url))
    catalog.patch("edit", EDIT, requires=["deps"])
    assert states(planned(container))["edit"] == "applies"
    assert 0 < index.sent < 1 << 20


def test_the_lock_covers_steps(container, catalog, wheels):
    wheels.add("lib", "2")
    wheels.add("lib", "3")
    catalog.steps("deps", "lib==2", setup="true")
    catalog.patch("edit", EDIT, requires=["deps"])
    words = container.words()
    patchkit("lock", container.venv, *words).exits(0)
    container.apply().exits(0)
    for entry, script in (("lib==3", "true"), ("lib==2", "true # changed")):
        catalog.steps("deps", entry, setup=script)
        patchkit("lock", "--check", *words).exits(1).says("another version of deps")
        container.apply().exits(1).says("another version of deps")
    assert container.shows("lib.version", "lib") == "2"


def test_steps_and_their_edits_are_ported_and_pinned(container, catalog, wheels, site):
    wheels.add("lib", "2")
    catalog.steps("deps", "lib==2", setup="true")
    catalog.patch("edit", EDIT, requires=["deps"])
    words = container.words()
    site.install({}, "9.1.0", "b" * 9)
    ported = patchkit("port", "--from", container.venv, "--to", site, *words, "--json").exits(0)
    assert [patch["outcome"] for patch in ported.json["patches"]] == ["unchanged"] * 2
    pinned = patchkit("pin", site, "--like", "all", "--name", "new", *words, "--json").exits(0)
    assert pinned.states == {"deps": "applies", "edit": "applies"}
