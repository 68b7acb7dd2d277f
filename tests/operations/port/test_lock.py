"""Variants, the lock, and `pin` beside them."""

import os
from pathlib import Path

import pytest

from tests.operations.port.builds import DIFF, DRIFTED, SOURCE, A, outcomes
from tests.support.catalogs import replace
from tests.support.cli import COMMAND, THIS_PYTHON, run
from tests.support.network import needs_network
from tests.support.releases import CACHE
from tests.support.system import needs
from vllm_patchkit import (
    ConflictError,
    UsageError,
    apply,
    check_lock,
    load_catalog,
    make_bundle,
    pin,
    status,
    verify,
)
from vllm_patchkit.runtime.files import hash_bytes

FIRST, SECOND = replace("first = 1", "first = 10"), replace("second = 2", "second = 20")


def with_variants(us, *variants):
    text = 'format = 1\nsummary = "s"\n[[edit]]\nfile = "vllm/a.py"\nappend = "form = 0"\n'
    for number, builds in enumerate(variants, start=1):
        text += (
            f'[[variant]]\n{builds}\n[[variant.edit]]\nfile = "{A}"\nappend = "form = {number}"\n'
        )
    us.catalog.write("patches/size/patch.toml", text)


def test_a_commit_beats_a_version_and_a_tie_is_refused(us):
    def form_of(build):
        [result] = apply(us.options(target=build, patches=["size"])).patches
        return build.read(A)[-2], result.variant

    with_variants(us, 'versions = ">=9.2,<9.4"', 'commits = ["002abcd"]', 'versions = "==9.3"')
    assert form_of(us.old) == ("0", None)
    assert form_of(us.build(SOURCE)) == ("2", "002abcd")
    assert form_of(us.build(SOURCE, version="9.2.5")) == ("1", ">=9.2,<9.4")
    with pytest.raises(UsageError, match="1 and 3 match"):
        form_of(us.build(SOURCE, version="9.3"))


@pytest.mark.parametrize(
    ("section", "reason"),
    [
        ('fixed = "why"', "names no build"),
        ('commits = ["abcdef1"]', "either edits or fixed"),
        ('commits = ["main"]\nfixed = "why"', "not 7 to 40 hex digits"),
        ('versions = "==1"\n[[variant.edit]]\nappend = "x"', r"variant\]\] 1, \[\[edit\]\] 1"),
    ],
)
def test_a_wrong_variant_is_named(us, section, reason):
    us.file.write_text(f"{us.file.read_text()}[[variant]]\n{section}\n")
    with pytest.raises(UsageError, match=reason):
        load_catalog([us.catalog])


@needs("git")
def test_dropping_the_edit_that_upstream_took_does_not_break_the_pinned_image(us):
    us.catalog.patch("size", FIRST, replace("size = 512", "size = 4096"))
    us.lock(us.old)
    before = us.planned(us.old)
    new = us.build(SOURCE.replace("512", "4096").replace("first = 1", "first = 1 + 0"))

    saved = us.file.read_text()
    us.catalog.patch("size", FIRST)  # by hand
    us.patchkit("lock", "--check").exits(1).says(us.old.commit, "another version of size", "`port`")
    for words in (["verify", us.old], ["apply", "--target", us.old]):
        us.patchkit(*words).exits(1).says("is locked")
    assert not status(us.options(target=us.old)).is_settled and us.old.read(A) == SOURCE

    us.file.write_text(saved)
    assert outcomes(us.port(new)) == {"size": "conflict"}
    (us.work / A).write_text(new.read(A).replace("1 + 0", "10 + 0"))
    assert outcomes(us.resume()) == {"size": "merged"}
    assert check_lock(us.options()).passed and us.planned(us.old) == before


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda c: c.manifest("old", [], commits=["001abcdef"]), "no longer get size"),
        (lambda c: c.manifest("old", ["size", "more"], commits=["001abcdef"]), "also get more"),
        (lambda c: (c.root / "manifests/old.toml").unlink(), "no manifest"),
        (
            lambda c: (c.root / "manifests/old.toml").rename(c.root / "manifests/b.toml"),
            "manifest b",
        ),
        (
            lambda c: c.patch(
                "size", {"diff": "fix.diff"}, fixed_when=[{"file": A, "text": "def"}]
            ),
            "another version of size",
        ),
    ],
)
def test_each_edit_that_reaches_a_locked_build_is_found(us, edit, reason):
    us.catalog.patch("more", {"file": A, "append": "more = 1"})
    us.lock(us.old)
    edit(us.catalog)
    assert reason in str(check_lock(us.options()).problems[0])
    assert reason in str(verify([us.old], us.options()).results[0].error)


def test_words_and_other_builds_variants_do_not_reach_it(us):
    us.lock(us.old)
    text = us.file.read_text().replace("A larger size", "Other words")
    us.file.write_text(f'{text}[[variant]]\nversions = ">9.1"\nfixed = "Gone."\n')
    us.patchkit("lock", "--check").exits(0).says("1 locked build")


def test_other_bytes_from_the_same_patches_are_refused(us):
    us.lock(us.old)
    us.old.write(A, SOURCE + "other = 1\n")
    with pytest.raises(ConflictError, match=f"other bytes in {A}"):
        apply(us.options(target=us.old))


def test_profiles_are_covered_and_other_options_check_the_digests_alone(us):
    us.catalog.patch("more", {"file": A, "append": "more = 1"})
    us.catalog.patch("free", {"file": A, "append": "free = 1"})
    profiles = {"big": ["more"], "empty": []}
    us.catalog.manifest("old", [], profiles, commits=[us.old.commit])
    us.lock(us.old)
    assert check_lock(us.options()).passed and us.planned(us.old, profiles=["empty"]) == {}
    [note] = apply(us.options(target=us.old, with_patches=["free", "more"])).notes
    assert "only the digests" in note

    us.catalog.patch("more", {"file": A, "append": "more = 2"})
    assert us.planned(us.old) == {} and not check_lock(us.options()).passed
    for options in ({"profiles": ["big"]}, {"patches": ["more"]}, {"with_patches": ["more"]}):
        with pytest.raises(ConflictError, match="another version of more"):
            apply(us.options(target=us.old, **options))


@needs("git")
def test_pin_and_port_write_their_own_targets_entry_alone(us):
    path = Path(us.lock(us.old).path)
    old_entry = path.read_text()
    us.catalog.manifest("range", ["size"], versions=">9.1")
    new = us.build(DRIFTED)
    us.port(new)
    assert path.read_text().startswith(old_entry) and 'manifest = "range"' in path.read_text()
    assert "it starts from range" in pin(new, us.options(), name="pinned").notes[-1]
    names = [name.partition(":")[0] for name in check_lock(us.options()).builds]
    assert names == ["old", "pinned"] and path.read_text().startswith(old_entry)


def test_pin_without_any_manifest_says_so(us):
    report = pin(us.build(SOURCE), us.options(with_patches=["size"]), name="next")
    assert "starts from no manifest" in report.notes[-1]
    assert load_catalog([us.catalog]).manifests["next"].patches == ("size",)


def test_a_second_image_of_one_commit_is_kept_apart_or_refused(us):
    rocm = us.build(SOURCE, version="9.1.0", commit=us.old.commit)
    us.lock(us.old)
    with pytest.raises(UsageError, match="nothing tells the two apart"):
        pin(rocm, us.options(), name="rocm")
    report = pin(rocm, us.options(image="team/vllm:rocm", without_patches=["size"]), name="rocm")
    assert "has the same commit" in report.notes[0]
    assert us.planned(us.old) == us.planned(us.old, image="team/vllm:cuda") != {}
    assert us.planned(rocm, image="team/vllm:rocm") == {}
    assert len(check_lock(us.options()).builds) == 2 and check_lock(us.options()).passed
    with pytest.raises(UsageError, match="nothing tells the two apart"):
        pin(rocm, us.options(image="team/vllm:rocm"), name="again")


def test_list_marks_the_patches_that_no_manifest_uses(us):
    us.catalog.patch("spare", FIRST)
    us.catalog.patch("needed", SECOND)
    us.catalog.patch("size", FIRST, requires=["needed"])
    listed = us.patchkit("list", "--json").json["patches"]
    assert [patch["id"] for patch in listed if patch["unused"]] == ["spare"]
    assert us.patchkit("list").out.count("unused") == 1


def test_a_lock_needs_a_target_and_a_check_needs_a_lock(us):
    us.patchkit("lock").exits(2).says("no target")
    us.patchkit("lock", "--check").exits(2).says("no locked build")
    us.patchkit("lock", us.old, "--without", "size").exits(2).says("No such option")
    us.patchkit("lock", us.old, us.build(SOURCE)).exits(3)
    assert not (us.catalog.root / "patchkit.lock").exists()
    us.catalog.write("patchkit.lock", "<<<<<<< HEAD\n")
    us.patchkit("apply", "--target", us.old).exits(2).says("patchkit.lock", "not valid TOML")


@pytest.mark.parametrize("form", ["engine", "frozen"])
def test_variants_and_the_lock_hold_in_a_bundle(us, form, tmp_path, monkeypatch):
    new = us.build(SOURCE)
    with_variants(us, f'commits = ["{new.commit}"]')
    us.catalog.manifest("next", ["size"], commits=[new.commit])
    us.lock(us.old, new)
    if form == "engine":
        needs_network()
        monkeypatch.setenv("PATCHKIT_CACHE", str(CACHE / "libcst"))
    kind = {"targets": [us.old, new]} if form == "frozen" else {"pythons": [THIS_PYTHON]}
    script = make_bundle(tmp_path / "configs/hook.sh", us.options(), **kind).path

    def start(build):
        path = f"{COMMAND.parent}:/bin"
        return run(
            "bash",
            script,
            env={"PATH": path, "PYTHONPATH": os.fspath(build), "TMPDIR": str(tmp_path)},
        )

    start(new).exits(0).says(f"variant for {new.commit}")
    assert new.read(A).endswith("form = 1\n")
    us.old.write(A, SOURCE + "other = 1\n")
    start(us.old).exits(1)

    (tmp_path / "job.yaml").write_text(f"model: {{container: {new.root}}}\nsetup_script: hook.sh\n")
    with_variants(us, f'commits = ["{new.commit}"]', 'versions = ">10"')
    assert verify([tmp_path / "job.yaml"], us.options()).exit_code == 0
    us.file.write_text(us.file.read_text().replace("form = 1", "form = 7"))
    assert "out of date" in str(verify([tmp_path / "job.yaml"], us.options()).results[0].error)
    us.old.write(A, SOURCE)
    with pytest.raises(ConflictError, match="another version of size"):
        make_bundle(tmp_path / "again.sh", us.options(), **kind)


@pytest.mark.parametrize(
    ("order", "keys", "reason"),
    [
        (["more", "size"], {}, "more before size"),
        (["size", "more"], {"needs": ["vllm>=10"]}, "another version of more"),
        (["size", "more"], {"conflicts": ["size"]}, "more conflicts with size"),
        (["size", "more"], {"conflicts": ["more"]}, "more conflicts with more"),
    ],
)
def test_the_check_sees_order_needs_and_conflicts(us, order, keys, reason):
    us.catalog.patch("more", {"file": A, "append": "more = 1"})
    us.catalog.manifest("old", ["size", "more"], commits=[us.old.commit])
    us.lock(us.old)
    assert check_lock(us.options()).passed
    us.catalog.patch("more", {"file": A, "append": "more = 1"}, **keys)
    us.catalog.manifest("old", order, commits=[us.old.commit])
    assert reason in str(check_lock(us.options()).problems[0])


def test_port_does_not_lock_an_edit_that_it_did_not_make(us):
    new = us.build(SOURCE)
    us.catalog.patch("more", {"file": A, "append": "more = 1"})
    us.catalog.manifest("new", ["size", "more"], commits=[new.commit])
    us.lock(new)
    us.catalog.patch("more", {"file": A, "append": "more = 2"})
    assert "did not make changes more" in us.port(new).notes[-1]
    assert not check_lock(us.options()).passed


def test_port_does_not_reach_a_locked_build_of_another_architecture(us):
    new = us.build(SOURCE)
    us.catalog.manifest("new", ["size"], commits=[new.commit])
    us.lock(new, arch="aarch64")
    with pytest.raises(UsageError, match="aarch64 is locked"):
        us.port(new, fixed=["size"])


def test_pin_cannot_leave_out_a_patch_that_another_requires(us):
    us.catalog.patch("top", {"file": A, "append": "top = 1"}, requires=["size"])
    us.catalog.manifest("old", ["top"], commits=[us.old.commit])
    with pytest.raises(UsageError, match="top requires size"):
        pin(us.build(SOURCE), us.options(without_patches=["size"]), like="old", name="new")


@pytest.mark.parametrize(
    ("edit", "keys", "reason"),
    [
        (replace("first = 1", "first = absent"), {"link_check_allows": ["absent"]}, "absent"),
        (replace("size = 4096", "size = 8192"), {"requires": ["size"]}, "size"),
    ],
)
@pytest.mark.parametrize("profiles", [[], ["big"]])
def test_the_check_sees_a_name_that_a_patch_has_lost(us, edit, keys, reason, profiles):
    us.catalog.patch("more", edit, **keys)
    own = [] if profiles else ["size", "more"]
    us.catalog.manifest("old", own, {"big": ["size", "more"]}, commits=[us.old.commit])
    us.lock(us.old)
    assert check_lock(us.options()).passed

    us.catalog.patch("more", edit)
    assert verify([us.old], us.options(profiles=profiles)).exit_code == 1
    [problem] = check_lock(us.options()).problems
    [key] = keys
    assert f"more no longer has {reason} in its {key}" in problem.message


def test_a_patch_may_allow_more_names_than_the_lock_has(us):
    us.lock(us.old)
    us.catalog.patch("size", {"diff": "fix.diff"}, link_check_allows=["absent"])
    assert check_lock(us.options()).passed


@pytest.mark.parametrize(
    "keys",
    [
        {"fixed_when": [{"file": A, "text": "def"}]},
        {"variant": [{"versions": ">=9", "fixed": "Gone."}]},
    ],
)
def test_a_fixed_patch_conflicts_with_nothing_in_the_check_either(us, keys):
    us.catalog.patch("more", {"file": A, "append": "more = 1"}, conflicts=["size"], **keys)
    us.catalog.manifest("old", ["size", "more"], commits=[us.old.commit])
    us.lock(us.old)
    assert check_lock(us.options()).passed


def test_a_locked_image_may_not_fall_to_the_manifest_of_another_entry(us):
    image = "team/vllm:rocm"
    us.lock(us.old)
    pin(us.old, us.options(image=image, without_patches=["size"]), name="rocm")
    (us.catalog.root / "manifests/rocm.toml").unlink()
    assert us.planned(us.old) != {}
    with pytest.raises(ConflictError, match="rocm, but it would get the manifest old"):
        apply(us.options(target=us.old, image=image))


def test_a_patch_chosen_by_hand_is_checked_against_each_entry_of_the_build(us):
    us.catalog.patch("more", {"file": A, "append": "more = 1"})
    us.lock(us.old)
    pin(us.old, us.options(image="team/vllm:rocm", with_patches=["more"]), name="rocm")
    us.catalog.patch("more", {"file": A, "append": "more = 2"})
    with pytest.raises(ConflictError, match="another version of more"):
        apply(us.options(target=us.old, patches=["more"]))


def test_a_new_requires_that_puts_an_overlay_after_an_edit_fails_the_check(us):
    whole = {"file": A, "overlay": "./payload", "base_sha256": hash_bytes(SOURCE.encode())}
    us.catalog.write("patches/whole/payload", SOURCE + "more = 1\n")
    us.catalog.patch("whole", whole)
    us.catalog.manifest("old", ["size", "whole"], commits=[us.old.commit])
    us.lock(us.old)
    us.catalog.patch("whole", whole, requires=["size"])
    [problem] = check_lock(us.options()).problems
    assert "size before whole" in problem.message


@pytest.mark.parametrize("ends", [("\n", "\r\n"), ("\r\n", "\n")])
def test_a_checkout_with_other_line_ends_is_named_as_that(us, ends):
    us.catalog.write("patches/size/fix.diff", DIFF.replace("\n", ends[0]))
    us.lock(us.old)
    us.catalog.write("patches/size/fix.diff", DIFF.replace("\n", ends[1]))
    us.patchkit("lock", "--check").exits(1).says("other line ends", ".gitattributes")
    us.patchkit("verify", us.old).exits(1).says("other line ends")


@pytest.mark.parametrize("source", [SOURCE, DRIFTED])
def test_an_overlay_without_a_base_reaches_another_build_only_by_port(us, source):
    us.catalog.write("patches/size/payload", SOURCE.replace("512", "4096"))
    us.catalog.patch("size", {"file": A, "overlay": "./payload"})
    new = us.build(source)
    with pytest.raises(ConflictError, match="base_sha256"):
        pin(new, us.options(), like="old", name="next")
    assert outcomes(us.port(new)) == {"size": "merged"}
    pin(new, us.options(), like="old", name="next")
    apply(us.options(target=new))
    assert new.read(A) == source.replace("512", "4096")


def test_pin_refuses_an_overlay_without_a_base_that_it_does_not_download(us):
    us.catalog.patch("far", {"file": A, "overlay": f"github:org/repo@{'a' * 40}"})
    us.catalog.manifest("old", [], profiles={"extra": ["far"]}, commits=[us.old.commit])
    before = us.snapshot()
    with pytest.raises(ConflictError, match="base_sha256"):
        pin(us.build(DRIFTED), us.options(), like="old", name="next")
    assert us.snapshot() == before


def test_a_manifest_that_no_longer_stands_in_for_an_overlays_base_fails_the_check(us):
    us.catalog.write("patches/size/payload", DRIFTED)
    us.catalog.patch("size", {"file": A, "overlay": "./payload"})
    us.lock(us.old)
    assert check_lock(us.options()).passed
    us.catalog.manifest("old", ["size"], versions=">=9")
    assert "needs base_sha256" in check_lock(us.options()).problems[0].message


@pytest.mark.parametrize("fixed_at_first", [False, True])
def test_a_fixed_variant_of_steps_changes_a_locked_build(us, fixed_at_first):
    forms = [{}, {"variant": [{"versions": ">=9", "fixed": "The image has it."}]}]
    first, then = reversed(forms) if fixed_at_first else forms
    us.catalog.steps("size", setup="true\n", **first)
    us.lock(us.old)
    assert check_lock(us.options()).passed
    us.catalog.steps("size", setup="true\n", **then)
    us.patchkit("lock", "--check").exits(1).says("another version of size")
    us.patchkit("apply", "--target", us.old).exits(1).says("another version of size")


def test_steps_in_another_order_change_a_locked_build(us):
    for name in ("one", "two"):
        us.catalog.steps(name, setup=f"echo {name}\n")
    us.catalog.manifest("old", ["one", "size", "two"], commits=[us.old.commit])
    us.lock(us.old)
    us.catalog.manifest("old", ["size", "one", "two"], commits=[us.old.commit])
    assert check_lock(us.options()).passed
    us.catalog.manifest("old", ["size", "two", "one"], commits=[us.old.commit])
    us.patchkit("lock", "--check").exits(1).says("two, one in another order")
    us.patchkit("apply", "--target", us.old).exits(1).says("two, one in another order")


@pytest.mark.parametrize("given", ["in its list", "in a profile", "by name", "beside a variable"])
@pytest.mark.parametrize("old_form", ["variant", "fixed"])
def test_a_build_in_use_keeps_the_form_that_works_there(us, given, old_form, monkeypatch):
    new, options = us.build(SOURCE), {}
    with_variants(us, f'commits = ["{us.old.commit}"]')
    if old_form == "fixed":
        variant = {"commits": [us.old.commit], "fixed": "Gone."}
        us.catalog.patch("size", {"file": A, "append": "form = 0"}, variant=[variant])
    if given == "in a profile":
        us.catalog.manifest("new", [], {"big": ["size"]}, commits=[new.commit])
        options = {"profiles": ["big"]}
    elif given == "by name":
        us.catalog.manifest("new", ["size"])
        options = {"manifest": "new"}
        us.lock(new, **options)
    else:
        us.catalog.manifest("new", ["size"], commits=[new.commit])
    before = us.planned(new, **options)
    with monkeypatch.context() as during_port:
        if given == "beside a variable":
            us.catalog.manifest("old", ["size"], commits=[us.old.commit], images=["team/vllm:old"])
            during_port.setenv("PATCHKIT_IMAGE", "team/vllm:old")
        assert us.port(new).exit_code == 0
    assert us.planned(new, **options) == before != {}
