"""Edits on top of applied patches: `new --from-edits`, `--amend`, and then `apply` and `revert`."""

import codecs
import tomllib

import pytest

from tests.support.catalogs import replace
from tests.support.cli import on, patchkit, run
from tests.support.sites import Site

A, B, KERNEL = "vllm/a.py", "vllm/b.py", "vllm/k.cu"
FILES = {
    A: "def f():\n    return 1\n\n\ndef g():\n    return 10\n\n\ndef h():\n    return 100\n",
    B: "LIMIT = 5\n",
    KERNEL: "one;\n",
}


class Author:
    """Someone who edits an installed vLLM."""

    def __init__(self, site, catalog, folder):
        self.site, self.catalog, self.folder = site, catalog, folder
        self.base = Site(folder / "base").install(FILES)

    def edit(self, old, new, path=A):
        assert old in self.site.read(path)
        self.site.write(path, self.site.read(path).replace(old, new))

    def new(self, name, *words, code=0):
        before = self.site.fingerprint(), Site(self.catalog.root).snapshot()
        words = [name, "--from-edits", "--base", self.base, *words]
        result = on("new", self.site, self.catalog, extra=words).exits(code)
        assert self.site.fingerprint() == before[0]
        assert (Site(self.catalog.root).snapshot() == before[1]) == bool(code)
        return result

    def run(self, command, *patches):
        return on(command, self.site, self.catalog, *patches)

    def text(self, name):
        return (self.catalog.root / f"patches/{name}/patch.toml").read_bytes().decode()

    def saved(self, name):
        return tomllib.loads(self.text(name).removeprefix("\ufeff"))

    def check(self, *patches):
        """These patches give the edited files, here and elsewhere, and can be taken out."""
        edited = self.site.snapshot(state=False)
        fresh = Site(self.folder / "fresh").install(FILES)
        on("apply", fresh, self.catalog, *patches).exits(0)
        assert fresh.snapshot(state=False) == edited
        result = self.run("apply", *patches).exits(0)
        assert (result.json["changed"], set(result.states.values())) == ([], {"applied"})
        patchkit("revert", "--target", self.site).exits(0)
        assert self.site.snapshot() == self.base.snapshot()


@pytest.fixture
def author(catalog, tmp_path):
    author = Author(Site(tmp_path / "edited").install(FILES), catalog, tmp_path)
    catalog.patch("a", replace("return 1", "return 2"))
    author.run("apply", "a").exits(0)
    return author


def test_a_new_patch_holds_the_new_edits_alone(author):
    author.edit("return 100", "return 200")
    author.edit("5", "6", B)
    author.site.write("vllm/new.py", "NEW = 1\n")
    author.new("b").says("leaves out what is applied here: a")
    assert "requires" not in author.saved("b")
    alone = Site(author.folder / "alone").install(FILES)
    on("apply", alone, author.catalog, "b").exits(0)
    assert alone.read(A) == FILES[A].replace("100", "200")
    author.check("a", "b")


def test_it_requires_only_the_patch_whose_lines_it_changes(author):
    author.catalog.patch("other", replace("return 100", "return 200"))
    author.run("apply", "a", "other").exits(0)
    author.edit("return 2\n", "return 3\n")
    author.new("b")
    assert author.saved("b")["requires"] == ["a"]
    author.check("b", "other")


def test_it_requires_the_patch_whose_names_it_uses(author):
    author.catalog.patch("helper", {"file": B, "append": "def helper():\n    return 7"})
    author.run("apply", "a", "helper").exits(0)
    author.edit("    return 100", "    from vllm.b import helper\n\n    return helper()")
    author.new("b")
    assert author.saved("b")["requires"] == ["helper"]
    author.check("a", "b")


def test_patches_that_were_saved_but_never_applied_are_left_out_too(author):
    author.edit("return 100", "return 200")
    author.new("b")
    author.edit("return 200", "return 200 + 1")
    author.new("c")
    author.new("d", code=1)  # nothing is left
    author.run("revert").exits(0)
    assert author.site.snapshot() == author.base.snapshot()


@pytest.mark.parametrize("command", ["apply", "revert"])
def test_an_edit_that_no_patch_holds_is_never_lost(author, command):
    author.edit("return 100", "return 200")
    author.run(command, "a").exits(1).says("would lose that change", "--from-edits")
    author.new("b")
    patchkit("revert", "--target", author.site).exits(1).says("--catalog")
    author.edit("def g():", "def g():  # not saved")
    before = author.site.fingerprint()
    author.run(command, "a", "b").exits(1).says("would lose that change")
    assert author.site.fingerprint() == before


def test_a_saved_edit_that_is_not_selected_is_taken_out(author):
    author.edit("return 100", "return 200")
    author.new("b")
    assert author.run("status", "a").exits(0).json["removed"] == ["b"]
    assert author.run("apply", "a").exits(0).json["removed"] == ["b"]
    assert author.site.read(A) == FILES[A].replace("return 1\n", "return 2\n")


def test_saved_edits_can_be_verified_and_bundled_before_they_are_applied(author):
    author.edit("return 100", "return 200")
    author.edit("5", "6", B)
    words = ["--catalog", author.catalog, "--patch", "a"]
    patchkit("verify", author.site, *words).exits(1).says("would lose that change")
    author.new("b")
    words += ["--patch", "b"]
    patchkit("verify", author.site, *words).exits(0)
    status = patchkit("status", "--check", "--target", author.site, *words)
    status.exits(1).says("the guard is to be added")
    bundle = author.folder / "hook.sh"
    patchkit("bundle", "-o", bundle, "--for", author.site, "--target", author.base, *words).exits(0)
    run("bash", bundle).exits(0)
    assert author.base.snapshot(state=False) == author.site.snapshot(state=False)


def test_a_frozen_bundle_still_refuses_an_edited_file(author):
    bundle = author.folder / "hook.sh"
    words = ["-o", bundle, "--for", author.base, "--target", author.site, "--patch", "a"]
    patchkit("bundle", *words, "--catalog", author.catalog).exits(0)
    author.edit("return 100", "return 200")
    run("bash", bundle).exits(1).says("would lose that change")


def test_an_applied_patch_that_the_catalog_has_lost_or_changed_is_not_guessed(author):
    author.edit("return 100", "return 200")
    author.catalog.patch("a", replace("return 1", "return 9"))
    author.new("b", code=1).says("another version of a")
    (author.catalog.root / "patches/a/patch.toml").unlink()
    (author.catalog.root / "patches/a").rmdir()
    author.new("b", code=1).says("no catalog has", "--catalog")
    author.new("a")
    author.check("a")


AMENDABLE = f"""\
# About it all.
format = 1
summary = "Mine"  # short
why = '''
[[edit]]
# is no section here
'''

# The first edit.
[[edit]]  # on f
file = "{A}"
find = "return 1"  # was too low
replace = "return 2"

[[edit]]
file = "{B}"
find = "LIMIT = $N"  # any limit
replace = "LIMIT = 50"

# When it can go.
[[fixed_when]]
file = "{A}"
text = "never"
"""


@pytest.mark.parametrize("windows", [False, True])
def test_amending_keeps_keys_comments_and_the_edits_of_other_files(author, windows):
    data = AMENDABLE.encode()
    if windows:
        data = codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n")
    author.catalog.write("patches/a/patch.toml", data)
    author.run("apply", "a").exits(0)
    old = author.saved("a")
    author.edit("return 2\n", "return 3\n")
    author.edit("one", "two", KERNEL)
    author.new("a", "--amend", "--symptom", "it broke", "--summary", "Better")

    new, text = author.saved("a"), author.text("a")
    assert old["edit"][1] in new["edit"]
    assert new == {**old, "edit": new["edit"], "symptoms": ["it broke"], "summary": "Better"}
    for comment in ("About it all.", "short", "The first edit.", "on f", "was too low"):
        assert f"# {comment}" in text
    assert "# When it can go.\n[[fixed_when]]" in text.replace("\r\n", "\n")
    assert text.startswith("\ufeff") == (text.count("\n") == text.count("\r\n")) == windows
    author.new("a", "--amend", code=1).says("has all of the edits already")
    author.check("a")


@pytest.mark.parametrize("command", ["apply", "revert"])
def test_an_edit_made_before_apply_can_be_amended_and_taken_out(author, command):
    author.run("revert").exits(0)
    author.edit("return 100", "return 200")
    author.new("b")
    author.run("apply", "a", "b").exits(0)  # the stored original now holds the edit
    author.edit("return 200", "return 300")
    author.run(command, "a", "b").exits(1).says("would lose that change")
    author.new("b", "--amend")
    author.edit("def g():", "def g():  # not saved")
    author.run(command, "a", "b").exits(1).says("would lose that change")
    author.edit("  # not saved", "")
    if command == "apply":
        author.check("a", "b")
    else:
        author.run("revert").exits(0)
        assert author.site.snapshot() == author.base.snapshot()


def test_amending_again_replaces_a_diff_and_drops_it_when_it_is_undone(author):
    for old, new in (("one", "two"), ("two", "three")):
        author.edit(old, new, KERNEL)
        author.new("a", "--amend")
        assert f"+{new};" in (author.catalog.root / "patches/a/change.diff").read_text()
    author.edit("three", "one", KERNEL)
    author.new("a", "--amend").says(f"no longer edits {KERNEL}")
    assert [path.name for path in (author.catalog.root / "patches/a").iterdir()] == ["patch.toml"]
    author.check("a")


def test_a_second_diff_leaves_the_first_alone(author):
    author.edit("one", "two", KERNEL)
    author.new("a", "--amend")
    author.site.write("vllm/new.cu", "new;\n")
    author.new("a", "--amend")
    diffs = [edit.get("diff") for edit in author.saved("a")["edit"]]
    assert diffs == [None, "change.diff", "2/change.diff"]


def test_amending_below_a_later_patch_leaves_its_lines_out(author):
    author.catalog.patch("c", replace("return 100", "return 200"), requires=["a"])
    author.run("apply", "c").exits(0)
    author.edit("return 200", "return 300")
    author.new("a", "--amend", code=1).says("touches lines of c")
    author.edit("return 300", "return 200")
    author.edit("return 2\n", "return 3\n")
    author.new("a", "--amend")
    assert "200" not in author.text("a")
    author.check("c")


def test_only_the_variant_of_this_build_is_amended(author):
    variants = "".join(
        f'[[variant]]\nversions = "=={version}"\n[[variant.edit]]\nfile = "{A}"\n'
        'find = "return 10"\nreplace = "return 20"\n'
        for version in ("8.0.0", "9.0.0", "10.0.0")
    )
    author.catalog.write("patches/a/patch.toml", author.text("a") + variants)
    author.run("apply", "a").exits(0)
    expected = author.saved("a")
    author.edit("return 20", "return 30")
    author.new("a", "--amend").says("only its variant for ==9.0.0")
    saved = author.saved("a")
    assert saved["variant"].pop(1) != expected["variant"].pop(1)
    assert saved == expected
    author.check("a")


def test_a_patch_of_an_earlier_catalog_is_copied(author):
    author.edit("return 2\n", "return 3\n")
    mine, before = author.folder / "mine", author.text("a")
    words = ["a", "--from-edits", "--amend", "--catalog", mine]
    on("new", author.site, author.catalog, extra=words).exits(0).says("it replaces")
    assert author.text("a") == before
    assert "return 3" in (mine / "patches/a/patch.toml").read_text()


def test_what_cannot_be_amended_is_refused(author):
    author.edit("return 100", "return 200")
    author.new("a", code=2).says("is there already", "--amend")
    author.new("aa", "--amend", code=2).says("unknown patch")
    author.catalog.patch("idle", replace("5", "6", file=B))
    author.new("idle", "--amend", code=1).says("is not applied here")
    inline = f'edit = [{{file = "{A}", find = "return 1", replace = "return 2"}}]\n'
    author.catalog.write("patches/a/patch.toml", f'format = 1\nsummary = "a"\n{inline}')
    author.new("a", "--amend", code=2).says("[[edit]] sections")


RELEASED = "def released(value):\n    return compute(value, size=4096)\n\n\ncompute = min\n"


def reinstall(author, text, path=A):
    patchkit("revert", "--target", author.site).exits(0)
    for site in (author.site, author.base):
        site.install({**FILES, path: text})


@pytest.mark.parametrize("path", [A, B])
def test_amending_keeps_an_edit_that_only_other_builds_need(author, path):
    reinstall(author, FILES[path] + RELEASED, path)
    upstream = {
        "file": path,
        "find": "return compute(value, size=512)",
        "replace": "return compute(value, size=4096)",
    }
    author.catalog.patch("a", replace("return 1", "return 2"), upstream)
    author.run("apply", "a").exits(0)
    author.edit("return 2\n", "return 3\n")
    assert "no longer edits" not in author.new("a", "--amend").text
    assert upstream in author.saved("a")["edit"]
    assert author.run("apply", "a").exits(0).json["changed"] == []


def test_a_diff_of_which_upstream_has_a_file_is_not_written_anew(author):
    author.catalog.write(
        "patches/a/fix.diff",
        f"--- a/{KERNEL}\n+++ b/{KERNEL}\n@@ -1 +1 @@\n-one;\n+two;\n"
        f"--- a/{B}\n+++ b/{B}\n@@ -1 +1 @@\n-LIMIT = 4\n+LIMIT = 5\n",
    )
    author.catalog.patch("a", {"diff": "fix.diff"})
    author.run("apply", "a").exits(0)
    author.edit("two", "three", KERNEL)
    author.new("a", "--amend", code=1).says(B, "other builds")


OUR_HUNK = "@@ -1,3 +1,3 @@\n def f():\n-    return 1\n+    return 2\n \n"
UPSTREAM_HUNK = (
    "@@ -11,3 +11,3 @@\n def released(value):\n"
    "-    return compute(value, size=512)\n+    return compute(value, size=4096)\n \n"
)


def test_a_diff_of_which_upstream_has_a_hunk_is_not_written_anew(author):
    reinstall(author, FILES[A] + RELEASED)
    header = f"--- a/{A}\n+++ b/{A}\n"
    author.catalog.write("patches/a/fix.diff", header + OUR_HUNK + UPSTREAM_HUNK)
    author.catalog.patch("a", {"diff": "fix.diff"})
    author.run("apply", "a").exits(0)
    author.edit("return 2\n", "return 3\n")
    author.new("a", "--amend", code=1).says(A, "other builds", "[[edit]] of its own")

    author.catalog.write("patches/a/fix.diff", header + OUR_HUNK)
    author.catalog.write("patches/a/rest.diff", header + UPSTREAM_HUNK)
    author.catalog.patch("a", {"diff": "fix.diff"}, {"diff": "rest.diff"})
    author.new("a", "--amend")
    assert {"diff": "rest.diff"} in author.saved("a")["edit"]


@pytest.mark.parametrize(("imported", "code"), [("getcwd", 1), ("getpid", 0)])
def test_an_import_of_which_upstream_has_a_name_is_not_written_anew(author, imported, code):
    reinstall(author, f"from os import {imported}\n\n\n{FILES[A]}")
    names = {"file": A, "add_import": "from os import getcwd, sep"}
    author.catalog.patch("a", names, replace("return 1", "return getcwd() + sep"))
    author.run("apply", "a").exits(0)
    author.edit("return 100", "return 200")
    assert ("other builds" in author.new("a", "--amend", code=code).text) == bool(code)


def test_amending_a_patch_with_a_conflict_keeps_the_edit_that_upstream_has(author):
    reinstall(author, FILES[A] + RELEASED)
    upstream = replace("return compute(value, size=512)", "return compute(value, size=4096)")
    author.catalog.patch("a", replace("return gone()", "return 2"), upstream)
    author.edit("return 1\n", "return 2\n")
    author.new("a", "--amend")
    assert upstream in author.saved("a")["edit"]
    assert "gone" not in author.text("a")


def test_amending_keeps_an_edit_that_another_applied_patch_makes_too(author):
    shared = replace("LIMIT = 5", "LIMIT = max(5, 4096)", file=B)
    author.catalog.patch("a", replace("return 1", "return 2"), shared)
    author.catalog.patch("other", shared)
    author.run("apply", "other", "a").exits(0)
    author.edit("return 2\n", "return 3\n")
    author.new("a", "--amend")
    assert shared in author.saved("a")["edit"]
    author.check("a")
