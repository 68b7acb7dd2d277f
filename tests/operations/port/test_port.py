"""port: each outcome, both ways out of a conflict, and what must stay as it is."""

import shutil

import pytest

from tests.operations.port.builds import DIFF, DRIFTED, PATCH, REWRITTEN, SOURCE, A, outcomes
from tests.support.catalogs import CatalogFolder, replace
from tests.support.cli import patchkit
from tests.support.github import PULL, pull_request
from tests.support.system import needs
from vllm_patchkit import ConflictError, UsageError, apply, new_patch, port

pytestmark = needs("git")

B = "vllm/b.py"


def patched(us, build, *ids):
    apply(us.options(target=build, patches=ids or ["size"]))
    return build.read(A)


def test_a_patch_that_applies_or_is_proved_upstream_changes_nothing(us):
    before = us.snapshot()
    assert outcomes(us.port(us.build(SOURCE + "more = 1\n"))) == {"size": "unchanged"}
    assert outcomes(us.port(us.build(SOURCE.replace("512", "4096")))) == {"size": "upstream"}
    assert us.snapshot() == before and not us.work.exists()


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_merge_adds_a_variant_and_keeps_the_rest_of_the_file(us, saved):
    us.catalog.write("patches/size/patch.toml", saved(PATCH))
    before, new = us.planned(us.old), us.build(DRIFTED)
    [result] = us.port(new).patches
    assert (result.outcome, b"+    size = 4096" in result.diff) == ("merged", True)
    assert us.file.read_bytes().decode().startswith(saved(PATCH))
    assert [variant["commits"] for variant in us.variants()] == [[new.commit]]
    assert us.planned(us.old) == before

    again = us.snapshot()
    assert outcomes(us.port(new)) == {"size": "review"} and us.snapshot() == again
    assert patched(us, new) == DRIFTED.replace("512", "4096")


def test_a_variant_that_fits_gains_the_next_commit(us):
    second, third = us.build(DRIFTED), us.build(DRIFTED + "more = 1\n")
    us.port(second)
    us.file.write_text(us.file.read_text().replace('abcdef"]', 'abcdef"]  # the May image'))
    assert outcomes(us.port(third, "size", old=second)) == {"size": "unchanged"}
    assert f'["{second.commit}", "{third.commit}"]  # the May image' in us.file.read_text()


def test_porting_again_takes_the_commit_out_of_a_shared_variant(us):
    second, third = us.build(DRIFTED), us.build(DRIFTED)
    us.port(second), us.port(third, "size", old=second)
    before = us.planned(second, patches=["size"])
    for why in ("First thoughts.", "Mended elsewhere."):
        us.port(third, fixed=["size"], why=why)
    found = [(variant["commits"], variant.get("fixed")) for variant in us.variants()]
    assert found == [([second.commit], None), ([third.commit], "Mended elsewhere.")]
    assert us.planned(second, patches=["size"]) == before


def test_what_only_the_merge_finds_upstream_becomes_a_fixed_variant(us):
    new = us.build(DRIFTED.replace("512", "4096").replace("first = 1\n", "first = 1\n\n"))
    us.catalog.patch("size", replace("512", "4096"))  # too short to be proof
    assert outcomes(us.port(new)) == {"size": "upstream"}
    assert "upstream has all" in us.variants()[0]["fixed"]
    assert apply(us.options(target=new, patches=["size"])).patches[0].state == "fixed"


def test_a_conflict_shows_both_sides_and_is_mended_in_one_step(us, tmp_path):
    before, new = us.snapshot(), us.build(REWRITTEN)
    words = ["--from", us.old, "--to", new.root.name, "--work", us.work]
    result = us.patchkit("port", *words, cwd=tmp_path).exits(1)
    result.says("upstream did:", "+    size = pick(value)", "the patch does:", "+    size = 4096")
    marked = (us.work / A).read_text()
    assert all(f"\n{sign * 7}" in marked for sign in "<|=>") and us.snapshot() == before

    resume = ["port", "--continue", "--work", us.work, "--json"]
    patchkit(*resume).exits(1).says("still has conflict markers")
    mended = REWRITTEN.replace("pick(value)", "max(pick(value), 4096)")
    (us.work / A).write_text("\ufeff" + mended, newline="\r\n")
    (us.work / f"{A}~").write_text(marked)
    [entry] = patchkit(*resume).exits(0).json["patches"]
    assert (entry["id"], entry["outcome"], patched(us, new)) == ("size", "merged", mended)
    assert [path.name for path in us.work.rglob("*.*")] == ["a.py~"]


def test_the_other_way_out_records_that_the_build_no_longer_needs_it(us):
    new = us.build(REWRITTEN)
    us.port(new)
    (us.work / A).write_text(REWRITTEN)
    assert "--fixed size" in str(us.resume().problems[0])
    assert outcomes(us.resume(fixed=["size"], why="It picks a size.")) == {"size": "upstream"}
    assert us.variants() == [{"commits": [new.commit], "fixed": "It picks a size."}]
    us.patchkit("status", "--target", new, "--patch", "size").exits(0).says(
        "fixed     size", "It picks a size.", f"variant for {new.commit}"
    )


def test_a_persons_files_are_never_overwritten_or_taken_for_granted(us):
    new = us.build(REWRITTEN)
    us.port(new)
    (us.work / A).write_text("mine = 1\n")
    with pytest.raises(UsageError, match="unfinished work"):
        us.port(new)
    assert (us.work / A).read_text() == "mine = 1\n"
    new.write(A, REWRITTEN + "later = 1\n")
    assert "other code than the target now has" in str(us.resume().problems[0])
    new.write(A, REWRITTEN)
    (us.work / A).unlink()
    assert "is gone" in str(us.resume().problems[0])
    assert us.variants() == []


@pytest.fixture
def without_the_file(us):
    """A build that lacks the patched file, after a port to it."""
    new = us.build(SOURCE, {B: "size = 512\n"})
    (new.root / A).unlink()
    [result] = us.port(new).patches
    assert (result.outcome, "delete this file" in str(result.problems[0])) == ("conflict", True)
    return new


def test_the_change_to_a_deleted_file_is_made_in_another(us, without_the_file):
    (us.work / A).unlink()
    assert "--fixed size" in str(us.resume().problems[0])
    (us.work / B).write_text("size = 4096\n")
    assert outcomes(us.resume()) == {"size": "merged"} and not us.work.exists()
    apply(us.options(target=without_the_file, patches=["size"]))
    assert without_the_file.read(B) == "size = 4096\n"
    assert not (without_the_file.root / A).exists()


@pytest.mark.parametrize("kept", ["", SOURCE.replace("512", "4096")], ids=["upstream", "patch"])
def test_neither_side_of_the_markers_brings_a_deleted_file_back(us, without_the_file, kept):
    (us.work / A).write_text(kept)
    result = us.resume()
    assert outcomes(result) == {"size": "conflict"} and us.variants() == []
    assert "is gone from the new build" in str(result.problems[0])
    assert outcomes(us.resume(fixed=["size"])) == {"size": "upstream"}


def test_a_patch_without_a_change_of_its_own_is_not_called_upstream(us):
    us.catalog.patch("first", replace("size = 512", "size = 4096"))
    us.catalog.patch("size", {"diff": "fix.diff"}, requires=["first"])
    result = us.port(us.build(DRIFTED))
    assert outcomes(result) == {"first": "review", "size": "conflict"} and us.variants() == []
    assert "an earlier patch makes the same change" in str(result.problems[-1])


def test_a_merge_that_fails_the_link_check_is_a_conflict(us):
    us.old.install({A: SOURCE, "vllm/b.py": "SIZE = 4096\n"}, "9.1.0", us.old.commit)
    edits = [
        {"file": A, "add_import": "from vllm.b import SIZE"},
        replace("size = 512", "size = SIZE"),
    ]
    us.catalog.patch("size", *edits)
    new = us.build(SOURCE, {"vllm/b.py": "LENGTH = 4096\n"})
    result = us.port(new)
    assert outcomes(result) == {"size": "conflict"} and "SIZE" in str(result.problems[0])
    (us.work / A).write_text((us.work / A).read_text().replace("SIZE", "LENGTH"))
    assert outcomes(us.resume()) == {"size": "merged"}
    assert "size = LENGTH" in patched(us, new)


def test_the_link_check_also_judges_a_patch_beside_one_that_needs_a_merge(us):
    us.old.install({A: SOURCE, B: "SIZE = 1\n", "vllm/c.py": ""}, "9.1.0", us.old.commit)
    us.catalog.patch("user", {"file": "vllm/c.py", "add_import": "from vllm.b import SIZE"})
    new = us.build(DRIFTED, {B: "LENGTH = 1\n", "vllm/c.py": ""})
    assert outcomes(us.port(new, "size", "user")) == {"size": "merged", "user": "conflict"}
    assert "SIZE" in (us.work / "vllm/c.py").read_text()


def test_a_patch_in_conflict_does_not_make_anothers_code_count_as_there(us):
    after_size = {"file": A, "find": "size = 512"}
    us.catalog.patch("size", {**after_size, "insert_after": "size *= 3"})
    stuck = [{**after_size, "insert_after": "size += 2"}, replace("second = 2", "second = 3")]
    us.catalog.patch("stuck", *stuck)
    new = us.build(DRIFTED.replace("512\n", "512\n    size += 2\n    size *= 3\n"))
    assert outcomes(us.port(new, "size", "stuck")) == {"size": "upstream", "stuck": "conflict"}
    assert us.planned(new, patches=["size"]) == {}


def test_conflicts_in_one_file_and_patches_that_wait_take_turns(us):
    us.catalog.patch("first", replace("first = 1", "first = 100"))
    us.catalog.patch("after", replace("first = 100", "first = 100 + 1"), requires=["first"])
    us.catalog.patch("size", replace("size = 512", "size = 4096"))
    source = REWRITTEN.replace("first = 1", "first = int()")
    new = us.build(source)
    assert set(outcomes(us.port(new, "size", "after")).values()) == {"conflict"}
    (us.work / A).write_text(source.replace("pick(value)", "pick(value) * 8"))
    assert outcomes(us.resume()) == {"size": "merged", "first": "conflict", "after": "conflict"}
    (us.work / A).write_text(source.replace("int()", "100"))
    assert outcomes(us.resume()) == {"first": "merged", "after": "review"}
    assert "pick(value) * 8\n    first = 100 + 1" in patched(us, new, "size", "after")
    assert not us.work.exists()


def test_an_overlay_does_not_undo_what_upstream_has_changed(us):
    us.catalog.overlay("size", A, SOURCE.replace("512", "4096"), over=SOURCE)
    new = us.build(DRIFTED)
    assert outcomes(us.port(new)) == {"size": "merged"}
    assert patched(us, new) == DRIFTED.replace("512", "4096")


def test_a_removal_is_carried_as_it_is_and_other_text_as_a_diff(us):
    kernel = "one\ntwo\nthree\nfour\n"
    us.old.install({"vllm/k.cu": kernel, "vllm/k1.so": "\0"}, "9.1.0", us.old.commit)
    hunk = "--- a/vllm/k.cu\n+++ b/vllm/k.cu\n@@ -1,4 +1,4 @@\n-one\n+ONE\n two\n three\n four\n"
    us.catalog.write("patches/size/fix.diff", hunk)
    us.catalog.patch("size", {"diff": "fix.diff"}, {"remove": "vllm/*.so"})
    new = us.build(SOURCE, {"vllm/k.cu": kernel.replace("four", "4"), "vllm/k2.so": "\0\0"})
    assert outcomes(us.port(new)) == {"size": "merged"}
    patched(us, new)
    assert (new.read("vllm/k.cu"), list(new.root.rglob("*.so"))) == ("ONE\ntwo\nthree\n4\n", [])


def test_a_removal_that_does_not_fit_has_nothing_to_merge(us):
    us.old.install({A: SOURCE, "vllm/k1.so": "\0"}, "9.1.0", us.old.commit)
    us.catalog.patch("size", {"remove": "vllm/*.so"})
    assert "it only removes files" in str(us.port(us.build(SOURCE)).problems[-1])


def test_a_build_without_a_commit_is_named_by_its_version_and_a_twin_is_refused(us):
    us.port(us.build(DRIFTED, commit=None))
    assert us.variants()[0]["versions"] == "===9.2.0"
    before = us.snapshot()
    with pytest.raises(UsageError, match="no variant can tell"):
        us.port(us.build(DRIFTED, version="9.1.0", commit=us.old.commit))
    assert us.snapshot() == before


def test_another_catalogs_patch_is_copied_and_left_alone(us, tmp_path):
    before, mine, new = us.snapshot(), tmp_path / "mine", us.build(DRIFTED)
    options = us.options(catalogs=[us.catalog, mine])
    assert "is copied into" in port([], options, source=us.old, target=new).notes[0]
    assert us.snapshot() == before
    assert us.planned(new, catalogs=[us.catalog, mine], patches=["size"])


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "needs --from and --to"),
        (["--continue"], "holds no conflict"),
        (["--continue", "size"], "goes on with"),
        (["sise", "--from", "build1", "--to", "build1"], "did you mean 'size'"),
        (["--why", "x", "--from", "build1", "--to", "build1"], "--why needs --fixed"),
        (["--fixed", "x", "--from", "build1", "--to", "build1"], "not being ported"),
    ],
)
def test_wrong_usage_is_named(us, tmp_path, words, reason):
    us.patchkit("port", *words, cwd=tmp_path).exits(2).says(reason)


@pytest.fixture
def from_diff(us, tmp_path):
    """Makes the patch `fresh` in an empty catalog, from the diff that was made on the old build."""
    shutil.rmtree(us.catalog.root)
    CatalogFolder(us.catalog.root)
    (tmp_path / "fix.diff").write_text(DIFF)

    def make(target, **source):
        source = source or {"from_diff": tmp_path / "fix.diff", "base": us.old}
        return new_patch("fresh", us.options(target=target), work=us.work, **source)

    return make


def test_new_merges_a_diff_that_was_made_on_other_code(us, from_diff, tmp_path):
    new = us.build(DRIFTED)
    with pytest.raises(ConflictError, match="--base TARGET"):
        from_diff(new, from_diff=tmp_path / "fix.diff")
    assert any("it was merged" in note for note in from_diff(new).notes)
    assert patched(us, new, "fresh") == DRIFTED.replace("512", "4096")


def test_new_leaves_its_conflicts_for_port_to_continue(us, from_diff):
    new = us.build(REWRITTEN)
    with pytest.raises(ConflictError, match="port --continue"):
        from_diff(new)
    mended = REWRITTEN.replace("pick(value)", "pick(value) * 8")
    (us.work / A).write_text(mended)
    assert outcomes(us.resume()) == {"fresh": "merged"}
    assert (patched(us, new, "fresh"), us.work.exists()) == (mended, False)


def test_new_does_not_bring_back_a_file_that_upstream_deleted(us, from_diff):
    new = us.build(SOURCE, {B: "size = 512\n"})
    (new.root / A).unlink()
    with pytest.raises(ConflictError, match="port --continue"):
        from_diff(new)
    (us.work / A).write_text("")
    with pytest.raises(ConflictError, match="is gone from the new build"):
        us.resume()
    (us.work / A).unlink()
    (us.work / B).write_text("size = 4096\n")
    assert outcomes(us.resume()) == {"fresh": "merged"}


def test_new_says_that_a_diff_changes_nothing(us, from_diff, tmp_path):
    (tmp_path / "same.diff").write_text(DIFF.replace("4096", "512"))
    with pytest.raises(ConflictError, match="changes nothing"):
        from_diff(us.old, from_diff=tmp_path / "same.diff")


@pytest.mark.parametrize("branch", [SOURCE, REWRITTEN], ids=["as it was", "moved on"])
def test_a_pull_request_is_merged_from_its_own_base(us, from_diff, server, monkeypatch, branch):
    for name in ("API", "RAW"):
        monkeypatch.setenv(f"PATCHKIT_GITHUB_{name}", server.url)
    server.serve(PULL, pull_request(DIFF.encode(), head="a" * 40, base="b" * 40))
    compared = f"/repos/vllm-project/vllm/compare/{'b' * 40}...{'a' * 40}"
    server.serve(compared, b'{"merge_base_commit": {"sha": "%b"}}' % (b"c" * 40))
    for commit, source in (("b", branch), ("c", SOURCE)):
        server.serve(f"/vllm-project/vllm/{commit * 40}/{A}", source.encode())
    new = us.build(DRIFTED)
    from_diff(new, from_pr=123)
    assert patched(us, new, "fresh") == DRIFTED.replace("512", "4096")


def test_an_overlay_does_not_come_back_at_the_second_port(us):
    us.catalog.overlay("size", A, SOURCE.replace("512", "4096"), over=SOURCE)
    second, third = us.build(DRIFTED), us.build(REWRITTEN + "later = 1\n")
    us.port(second)
    assert outcomes(us.port(third, "size", old=second)) == {"size": "conflict"}


@pytest.mark.parametrize("in_one_run", [True, False])
def test_an_abandoned_file_goes_into_no_other_patch(us, in_one_run):
    other = "vllm/b.py"
    us.old.install({A: SOURCE, other: "limit = 1\n"}, "9.1.0", us.old.commit)
    us.catalog.patch("limit", replace("limit = 1", "limit = 2", file=other))
    new = us.build(REWRITTEN, {other: "limit = int()\n"})
    us.port(new, *(["size", "limit"] if in_one_run else ["size"]))
    (us.work / A).write_text("attempt = 777\n")
    if not in_one_run:
        us.resume(fixed=["size"])
        us.port(new, "limit")
    (us.work / other).write_text("limit = int() + 2\n")
    assert outcomes(us.resume(fixed=["size"] if in_one_run else []))["limit"] == "merged"
    assert list(us.planned(new, patches=["limit"])) == [other]
    assert (us.work / A).read_text() == "attempt = 777\n"


def test_a_persons_variant_that_does_not_fit_is_not_replaced(us):
    new = us.build(DRIFTED)
    edit = f'[[variant.edit]]\nfile = "{A}"\nfind = "sise = 512"\nreplace = "size = 8"\n'
    us.file.write_text(f'{PATCH}[[variant]]\ncommits = ["{new.commit}"]  # mine\n{edit}')
    before = us.snapshot()
    assert "correct that variant" in str(us.port(new).problems[0])
    assert us.snapshot() == before


def test_a_function_that_upstream_added_elsewhere_is_not_added_again(us):
    helper = "def doubled(value):\n    result = value + value\n    return result\n\n\n"
    added = "".join(f"+{line}" for line in helper.splitlines(keepends=True))
    hunk = f"@@ -1,2 +1,7 @@\n{added} def scale(value):\n     size = 512\n"
    us.catalog.write("patches/size/fix.diff", f"--- a/{A}\n+++ b/{A}\n{hunk}")
    new = us.build(f"{SOURCE}\n\n{helper.rstrip()}\n")
    assert outcomes(us.port(new)) == {"size": "upstream"}
    assert patched(us, new).count("def doubled") == 1


def test_a_patch_that_changes_while_its_conflict_is_open_is_not_saved(us):
    us.port(us.build(REWRITTEN))
    (us.work / A).write_text(REWRITTEN.replace("pick(value)", "8"))
    us.catalog.patch("size", {"diff": "fix.diff"}, {"file": A, "append": "later = 1"})
    for _ in range(2):
        assert "its edits have changed" in str(us.resume().problems[0]) and us.variants() == []
    us.catalog.patch("size", {"diff": "fix.diff"}, why="Prose may change.")
    assert outcomes(us.resume()) == {"size": "merged"}


def test_a_patch_that_changes_after_the_first_run_has_merged_it_is_merged_again(us):
    us.old.install({A: SOURCE, B: "limit = 1\n"}, "9.1.0", us.old.commit)
    us.catalog.patch("limit", replace("limit = 1", "limit = 2", file=B))
    new = us.build(DRIFTED, {B: "limit = int()\n"})
    us.port(new, "size", "limit")
    gained = f'[[edit]]\nfile = "{A}"\nappend = "later = 1"\n\n'
    us.file.write_text(us.file.read_text().replace("[[variant]]", gained + "[[variant]]"))
    assert "delete its variant" in str(us.resume(fixed=["limit"]).problems[0])
    us.file.write_text(PATCH + gained)
    assert outcomes(us.resume()) == {"size": "merged"}
    assert "later = 1" in patched(us, new)


def test_a_patch_that_the_manifest_gains_meanwhile_is_ported_too(us):
    us.port(us.build(REWRITTEN.replace("first = 1", "first = int()")))
    us.catalog.patch("first", replace("first = 1", "first = 100"))
    us.catalog.manifest("old", ["size", "first"], commits=[us.old.commit])
    assert outcomes(us.resume(fixed=["size"]))["first"] == "conflict"


@pytest.mark.parametrize("path", [A, B])
@pytest.mark.parametrize("left", ["", " \n", "size = 4096\n"])
def test_a_file_that_is_emptied_or_cut_short_is_refused(us, path, left):
    filler = "".join(f"value_{number} = {number}\n" for number in range(20))
    us.port(us.build(REWRITTEN + filler, {B: filler}))
    (us.work / A).write_text(REWRITTEN.replace("pick(value)", "8") + filler)
    (us.work / path).write_text(left)
    assert "lost most of its lines" in str(us.resume().problems[0]) and us.variants() == []


def test_the_next_command_can_be_pasted_into_a_shell(us, tmp_path):
    us.work = tmp_path / "my work"
    [problem] = us.port(us.build(REWRITTEN)).problems
    assert f"`vllm-patchkit port --continue --work '{us.work}'`" in problem.remedy


@pytest.mark.parametrize(
    ("old", "edit", "new"),
    [
        (
            'SIZES = {\n    "a": 1,\n    "b": 2,\n}\n',
            {"find": '{"a": 1, $$$}', "add_item": '"c": 3'},
            'SIZES = {\n    "a": 1,\n    "c": 30,\n    "b": 2,\n}\n',
        ),
        (
            "Linear = cfg = 0\nup = Linear(1, quant=cfg.q)\ndown = Linear(2)\n",
            {"find": "Linear($$$)", "add_argument": "quant=cfg.q", "repeats": True},
            "Linear = RowLinear = cfg = 0\nup = Linear(1, quant=cfg.q)\ndown = RowLinear(2)\n",
        ),
        (
            "import os\n\nx = 1\n",
            {"add_import": "from math import pow"},
            "import os\nfrom math import pow\n\nx = 1\nfrom operator import pow\n",
        ),
    ],
    ids=["a key with a newer value", "a sibling that always had it", "an overridden import"],
)
def test_what_only_looks_done_is_a_conflict(us, old, edit, new):
    us.catalog.patch("size", {"file": A, **edit})
    [result] = us.port(us.build(new), "size", old=us.build(old)).patches
    assert result.outcome == "conflict" and result.changes and us.variants() == []


@pytest.mark.parametrize("text", [SOURCE, DRIFTED], ids=["it fits", "it is merged"])
def test_a_kernel_that_only_the_new_build_has_prebuilt_is_a_conflict(us, text):
    source, kernel = "flashinfer/jit/norm.py", "flashinfer/data/aot/norm/norm.so"
    us.catalog.write("patches/size/fix.diff", DIFF.replace(A, source))
    us.old.install({source: SOURCE}, project="kernels")
    new = us.build(SOURCE).install({source: text, kernel: ""}, project="kernels")
    [result] = us.port(new).patches
    assert result.outcome == "conflict" and kernel in str(result.problems[0])
    assert "allow_prebuilt" in result.problems[0].remedy and us.variants() == []
    us.file.write_text(f"allow_prebuilt = true\n{PATCH}")
    assert us.resume().exit_code == 0 and us.planned(new, patches=["size"])


def test_a_kernel_that_another_patch_removes_does_not_stop_a_merge(us):
    source, kernel = "flashinfer/jit/norm.py", "flashinfer/data/aot/norm/norm.so"
    us.catalog.write("patches/size/fix.diff", DIFF.replace(A, source))
    us.catalog.patch("rebuild", {"remove": kernel})
    us.old.install({source: SOURCE, kernel: ""}, project="kernels")
    new = us.build(SOURCE).install({source: DRIFTED, kernel: ""}, project="kernels")
    assert outcomes(us.port(new, "size", "rebuild")) == {"size": "merged", "rebuild": "unchanged"}


def test_continue_takes_the_first_runs_catalog_again_and_no_other(us, tmp_path):
    us.port(us.build(REWRITTEN))
    words = ["--continue", "--work", us.work, "--fixed", "size"]
    us.patchkit("port", *words, "--catalog", tmp_path).exits(2).says("keeps the first run's")
    us.patchkit("port", *words).exits(0)


def test_each_marked_place_is_shown_once(us):
    us.catalog.patch("size", replace("size = 512", "size = 8"), replace("second = 2", "second = 3"))
    [result] = us.port(us.build("def scale(value):\n    return value\n")).patches
    assert (len(result.changes), len(result.problems)) == (2, 1)
    assert (us.work / A).read_text().count("<<<<<<<") == 1
