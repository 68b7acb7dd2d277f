"""`new --from-commit`, and the prerequisites that it names on a conflict."""

import tomllib

import pytest

from tests.support.cli import on, patchkit
from tests.support.clones import Repository

MESSAGE = """[Bugfix] Take an empty list (#4321)

An empty list stopped the server.

Signed-off-by: Test <test@example.invalid>
"""


def module(first="1", second="2", third="3"):
    """Three functions, far enough apart to be merged each by itself."""
    values = {"first": first, "second": second, "third": third}
    return (
        "\n\n".join(
            f"def {name}(items):\n    print('{name}')\n    return compute({value})\n"
            for name, value in values.items()
        )
        + "\n\ncompute = abs\n"
    )


@pytest.fixture
def clone(repository):
    repository.commit("Start", {"vllm/__init__.py": "", "vllm/a.py": module()})
    repository.git("tag", "old")
    return repository


@pytest.fixture
def new(catalog, tmp_path):
    def run(source, target, *options):
        where = ["--target", target, "--catalog", catalog, "--work", tmp_path / "work"]
        return patchkit("new", "fix", "--from-commit", source, *where, *options)

    return run


def subjects(result):
    return [commit["subject"] for commit in result.exits(1).json["prerequisites"]]


def test_a_commit_becomes_a_patch_whose_history_names_it(clone, site, catalog, new):
    fix = clone.commit(MESSAGE, {"vllm/a.py": module("items or 1"), "tests/test_a.py": "pass\n"})
    clone.commit("Later")
    site.install({"vllm/a.py": module()})
    new(clone.at("main~"), site).exits(0).says("left out: tests/test_a.py")

    text = (catalog.root / "patches/fix/patch.toml").read_text()
    keys = tomllib.loads(text)
    assert keys["summary"] == "[Bugfix] Take an empty list (#4321)"
    assert keys["why"].endswith("An empty list stopped the server.")
    assert keys["upstream"] == ["https://github.com/vllm-project/vllm/pull/4321"]
    assert fix in text
    on("apply", site, catalog, "fix").exits(0)
    assert (site.root / "vllm/a.py").read_text() == module("items or 1")

    words = ["verify", clone.at("old..main"), "--catalog", catalog, "--no-builtin-catalog"]
    last = patchkit(*words, "--json").json["patches"][0]["history"][-1]
    assert (last["commit"], last["state"]) == (fix, "fixed")


def test_it_is_merged_into_an_older_target(clone, site, catalog, new):
    def renamed(text):
        return text.replace("print('first')", "print('the first')")

    clone.commit("Near", {"vllm/a.py": None, "vllm/b.py": renamed(module())})
    clone.commit("Fix", {"vllm/b.py": renamed(module(second="items or 2"))})
    site.install({"vllm/a.py": module()})
    made = new(clone.at("main"), site).exits(0).says("the target has this code in vllm/a.py")
    assert "upstream" not in made.text
    on("apply", site, catalog, "fix").exits(0)
    assert (site.root / "vllm/a.py").read_text() == module(second="items or 2")


@pytest.mark.parametrize("knows_commit", [True, False])
def test_prerequisites(clone, site, new, tmp_path, knows_commit):
    clone.commit("In the target", {"vllm/a.py": module("10")})
    target = clone.at(clone.commit("Its commit"))
    if not knows_commit:
        target = site.install({"vllm/a.py": module("10")}, commit="1234567")
    clone.commit("Needed by the next", {"vllm/a.py": module("10", "20")})
    clone.commit("Not needed", {"vllm/a.py": module("10", "20", "30")})
    needed = clone.commit("Needed", {"vllm/a.py": module("11", "21", "30")})
    clone.commit("Fix", {"vllm/a.py": module("12", "21", "30")})

    found = new(clone.at("main"), target, "--json")
    assert subjects(found) == ["Needed by the next", "Needed"]
    assert found.json["prerequisites"][1]["commit"] == needed
    assert found.json["prerequisites_are_enough"]
    found.says("the target is older, and lacks 2 commits", f"{needed[:9]} 2026-03-04 Needed")
    assert "upstream" not in found.err
    assert "<<<<<<< the target\n" in (tmp_path / "work/vllm/a.py").read_text()


def test_a_resolved_conflict_is_continued(clone, catalog, new, tmp_path):
    clone.commit("Needed", {"vllm/a.py": module("10")})
    clone.commit(MESSAGE, {"vllm/a.py": module("items or 10")})
    new(clone.at("main"), clone.at("main~2")).exits(1)
    clone.commit("The target's name moves on")
    (tmp_path / "work/vllm/a.py").write_text(module("items or 1"))
    patchkit("port", "--continue", "--work", tmp_path / "work").exits(0)
    assert "pull/4321" in (catalog.root / "patches/fix/patch.toml").read_text()


def test_a_file_that_the_target_does_not_have_yet(clone, new):
    clone.commit("Create", {"vllm/b.py": "size = 1\n"})
    clone.commit("Change", {"vllm/b.py": "size = 2\n"})
    clone.commit("Fix", {"vllm/b.py": "size = 3\n"})
    found = new(clone.at("main"), clone.at("old"), "--json").says("the target lacks this file")
    assert subjects(found) == ["Create", "Change"]


def test_a_target_of_unknown_commit_that_has_the_file_under_its_old_name(clone, site, new):
    clone.commit("In the target", {"vllm/a.py": module("10")})
    site.install({"vllm/a.py": module("10")})
    clone.commit("Needed", {"vllm/a.py": module("11")})
    clone.commit("Rename", {"vllm/a.py": None, "vllm/b.py": module("11")})
    clone.commit("Fix", {"vllm/b.py": module("12")})
    assert subjects(new(clone.at("main"), site, "--json")) == ["Needed", "Rename"]


def test_a_commit_that_only_deleted_lines(clone, new):
    clone.commit("Delete", {"vllm/a.py": module().replace("    print('first')\n", "")})
    clone.commit("Fix", {"vllm/a.py": module().replace("print('first')", "print(items)")})
    assert subjects(new(clone.at("main"), clone.at("old"), "--json")) == ["Delete"]


def test_a_long_list_is_cut(clone, new):
    for number in range(10, 23):
        clone.commit(f"Step {number}", {"vllm/a.py": module(str(number))})
    found = new(clone.at("main"), clone.at("old"), "--json").says("the list is cut")
    assert subjects(found) == [f"Step {number}" for number in range(12, 22)]
    assert found.json["prerequisites_are_cut"]
    assert not found.json["prerequisites_are_enough"]


@pytest.mark.parametrize("knows_commit", [True, False])
def test_a_newer_target_lacks_nothing(clone, site, new, knows_commit):
    clone.commit("Earlier", {"vllm/a.py": module("10")})
    clone.commit("Fix", {"vllm/a.py": module("11")})
    clone.commit("Later", {"vllm/a.py": module("12")})
    target = clone.at("main") if knows_commit else site.install({"vllm/a.py": module("12")})
    found = new(clone.at("main~"), target, "--json").says("no earlier commit")
    assert subjects(found) == []
    assert "older" not in found.err


def test_a_partial_clone_still_reports_the_conflict(clone, site, new, tmp_path):
    for number in range(10, 13):
        clone.commit(f"Step {number}", {"vllm/a.py": module(str(number))})
    partial = clone.cloned(tmp_path / "partial", "--filter=blob:none")
    partial.git("show", "main")  # fetches the files of this commit and of its parent
    before = partial.snapshot()
    site.install({"vllm/a.py": module()})
    new(partial.at("main"), site).exits(1).says("are not known", "port --continue")
    assert partial.snapshot() == before


def test_what_cannot_be_backported(clone, new, tmp_path):
    old = clone.at("old")
    new(old, old).exits(4).says("has no parent")
    new(clone.at(clone.commit("Empty")), old).exits(1).says("changes no file")
    new(clone.at(clone.commit("Docs", {"docs/a.md": "a\n"})), old).exits(1)
    clone.commit("Kernel", {"csrc/a.cu": "a\n", "vllm/a.py": module("10")})
    refused = new(clone.at("main"), old).exits(1).says("--exclude 'csrc/**'")
    assert "--base" not in refused.text
    new(clone.at("main"), clone.at("main"), "--exclude=csrc/**").exits(1).says("already in")
    new(clone.cloned(tmp_path / "shallow", "--depth=1").at("main"), old).exits(4).says("--deepen")
    new(clone.at("main"), old, "--base", old).exits(2).says("--base has no effect")
    new(clone.at("old..main"), old).exits(2).says("is a range")
    new("main", old).exits(2).says("git:PATH@REV")
    new(clone.at("--all"), old).exits(2).says("is not a revision")
    new(clone.at("main"), old, "--exclude=csrc/**").exits(0)


def test_the_clone_is_not_written_to_and_none_of_its_programs_run(catalog, new, tmp_path):
    clone = Repository.create(tmp_path / "with space@home")
    attributes = "* filter=spy diff=spy merge=spy\n"
    files = {"vllm/a.py": module(), ".gitattributes": attributes, ".gitignore": "*.so\n"}
    clone.commit("Start", files)
    clone.commit("Needed", {"vllm/a.py": module("10")})
    clone.commit("Fix", {"vllm/a.py": module("11")})
    (clone.root / "vllm/a.py").write_text("dirty\n")

    ran = tmp_path / "ran"
    spy = tmp_path / "spy"
    spy.write_text(f"#!/bin/sh\necho \"$0\" >> '{ran}'\n")
    spy.chmod(0o755)
    (clone.root / ".git/hooks").mkdir(exist_ok=True)
    for hook in ("post-checkout", "post-index-change", "reference-transaction", "pre-auto-gc"):
        (clone.root / ".git/hooks" / hook).symlink_to(spy)
    programs = ["core.fsmonitor", "core.pager", "diff.external", "gpg.program", "merge.spy.driver"]
    programs += ["diff.spy.textconv", "diff.spy.command", "filter.spy.clean", "filter.spy.smudge"]
    for key in programs:
        clone.git("config", key, str(spy))
    for key in ("diff.noprefix", "log.showSignature", "log.follow"):
        clone.git("config", key, "true")
    clone.git("config", "color.ui", "always")
    before = clone.snapshot()

    assert subjects(new(clone.at("main"), clone.at("main~2"), "--json")) == ["Needed"]
    new(clone.at("main"), clone.at("main~")).exits(0)
    patchkit("verify", clone.at("main~2..main"), "--catalog", catalog).exits(0).says("Fix")
    patchkit("verify", clone.at(":vllm/a.py")).exits(4)  # a name that git looks up in the index
    assert not ran.exists()
    assert clone.snapshot() == before

    clone.git("log", "--patch")
    assert ran.exists()  # so the clone's programs do run for git as a person uses it


def test_a_fault_of_the_merged_file_is_named_whatever_words_it_has(clone, site, new):
    text = module() + "\n\nsizes = {\n" + "".join(f"    'k{n}': {n},\n" for n in range(9)) + "}\n"
    clone.commit("Sizes", {"vllm/a.py": text})
    clone.commit("Fix", {"vllm/a.py": text.replace("    'k1'", "    'upstream': 1,\n    'k1'")})
    target = text.replace("'k0': 0", "'k0': 10").replace("'k2': 2", "'k2': 12")
    site.install({"vllm/a.py": target.replace("    'k8'", "    'upstream': 2,\n    'k8'")})
    new(clone.at("main"), site).exits(1).says("in the merged file", "'upstream'")
