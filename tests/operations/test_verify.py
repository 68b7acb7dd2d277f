"""verify, pin and report on small targets."""

import tomllib

import pytest
from markdown_it import MarkdownIt

from tests.support.catalogs import replace
from tests.support.cli import on, patchkit
from tests.support.sites import Site

A = "vllm/a.py"


@pytest.fixture
def command(site, catalog):
    site.install({A: "x = 1\ny = 2\n"}, commit="abcdef123")
    catalog.patch("x", replace("x = 1", "x = 2"))
    catalog.patch("y", replace("y = 1", "y = 2"))
    catalog.patch("z", replace("z = 1", "z = 2"))
    catalog.manifest("m", ["x"], versions=">=9")
    return lambda *words: patchkit(*words, "--no-builtin-catalog", "--catalog", catalog)


def states(result):
    return {patch["id"]: patch["state"] for patch in result["patches"]}


def test_every_patch_is_judged_and_only_the_selected_can_fail(command, site):
    before = site.fingerprint()
    [result] = command("verify", site, "--json", "--fail-on", "fixed").exits(0).json["results"]
    assert states(result) == {"x": "applies", "y": "fixed", "z": "conflict"}
    assert [patch["selected"] for patch in result["patches"]] == [True, False, False]

    command("verify", site, "--with", "y").exits(0)
    command("verify", site, "--with", "y", "--fail-on", "fixed").exits(1).says("take it out of m")
    command("verify", site, "--with", "z").exits(1).says("conflict*", "`z = 1` is not found")
    assert site.fingerprint() == before


def test_a_target_that_fails_hides_no_other(command, site, tmp_path):
    (tmp_path / "cut.whl").write_bytes(site.as_wheel(tmp_path / "v.whl").read_bytes()[:-30])
    (tmp_path / "notes.txt").touch()
    targets = [tmp_path / name for name in ("absent", "cut.whl", "v.whl", "notes.txt", "catalog")]
    results = command("verify", *targets, "--json").exits(4).json["results"]
    assert [result.get("error", {}).get("exit_code") for result in results] == [4, 4, None, 2, 4]
    command("verify", *targets).exits(4).says(
        "applies*", "not a whole wheel", "4 of 5 targets failed"
    )


def test_a_wheel_without_vllm_is_an_error(command, tmp_path):
    other = Site(tmp_path / "other").install({"six.py": ""}, project="six")
    command("verify", other.as_wheel(tmp_path / "six.whl")).exits(4).says("holds no vLLM")


def test_a_moved_tag_fails_but_still_gets_its_column(command, site, catalog):
    catalog.manifest("old", ["x"], images=["a/b:c"], commits=["1234567"])
    [result] = command("verify", site, "--image", "a/b:c", "--json").exits(3).json["results"]
    assert states(result)["x"] == "applies"


def test_a_patched_target_is_judged_on_its_baseline(command, site, catalog):
    on("apply", site, catalog).exits(0)
    catalog.patch("z", replace("x = 1", "x = 3"))
    [result] = command("verify", site, "--json").exits(0).json["results"]
    assert states(result) == {"x": "applied", "y": "fixed", "z": "applies"}


def test_what_a_wheel_cannot_hold_is_unknown(command, site, catalog, tmp_path):
    x, other = replace("x = 1", "x = 3"), replace("a", "b", file="flashinfer/a.py")
    outside, absent = ({"file": file, "find": "FIX"} for file in ("flashinfer/a.py", A))
    catalog.patch("edits", other)
    catalog.patch("needs", x, needs="flashinfer-python")
    catalog.patch("probes", x, fixed_when=[outside])
    catalog.patch("requires", x, requires="edits")
    catalog.patch("decided", x, fixed_when=[outside, absent])
    catalog.patch("broken", replace("q", "r"), other)
    catalog.patch("download", {"file": A, "overlay": f"github:a/b@{'a' * 40}"})
    wheel = site.as_wheel(tmp_path / "v.whl")

    packed, folder = command("verify", wheel, site, "--json").exits(0).json["results"]
    unknown = [name for name, state in states(packed).items() if state == "unknown"]
    assert unknown == ["download", "edits", "needs", "probes", "requires"]
    assert (states(packed)["decided"], states(packed)["broken"]) == ("applies", "conflict")
    assert [name for name, state in states(folder).items() if state == "unknown"] == ["download"]

    command("verify", wheel, "--with", "edits").exits(0).says("unknown*")
    frozen = command("bundle", "-o", tmp_path / "b.sh", "--for", wheel, "--with", "edits")
    frozen.exits(1).says("does not hold")


def test_this_containers_words_are_not_a_targets(command, site, catalog, monkeypatch):
    catalog.manifest("here", [], images=["a/b:c"])
    monkeypatch.setenv("VLLM_IMAGE_TAG", "a/b:c")
    assert command("verify", site, "--json").json["results"][0]["manifest"] == "m"


def pinned(catalog):
    return tomllib.loads((catalog.root / "manifests/new.toml").read_text())


def test_pin_drops_what_is_fixed_from_profiles_too(command, site, catalog):
    catalog.patch(
        "remote", {"file": "vllm/b.py", "overlay": f"github:a/b@{'a' * 40}", "creates": True}
    )
    catalog.manifest("m", ["y", "x"], {"one": ["y"], "two": ["remote"]}, versions="==1")
    command("pin", site, "--like", "m", "--name", "new").exits(0).says("remote is kept")
    assert pinned(catalog)["patches"] == ["x"]
    assert pinned(catalog)["profiles"] == {"one": {"patches": []}, "two": {"patches": ["remote"]}}
    assert on("apply", site, catalog).exits(0).json["manifest"] == "new"


def test_pin_follows_a_moved_tag_and_falls_back_on_the_version(command, site, catalog):
    catalog.manifest("old", ["x"], images=["a/b:c"], commits=["1234567"])
    command("pin", site, "--like", "old", "--name", "moved", "--image", "docker://me@a/b:c").exits(
        0
    )
    assert on("status", site, catalog, extra=["--image", "a/b:c"]).json["manifest"] == "moved"

    site.install({A: "x = 1\n"}, "8.0+cu130")
    command("pin", site, "--like", "m", "--name", "new").exits(0)
    assert on("status", site, catalog).json["manifest"] == "new"


@pytest.mark.parametrize(
    ("words", "code", "reason"),
    [
        (["--like", "m", "--name", "new", "--with", "z"], 1, "is not found"),
        (["--like", "broken-profile", "--name", "new"], 1, "is not found"),
        (["--like", "mm", "--name", "new"], 2, "did you mean 'm'?"),
        (["--like", "m", "--name", "m"], 2, "is there already"),
        (["--like", "m", "--name", "../new"], 2, "not a valid name"),
        (["--like", "m", "--name", "new", "--arch", "arm64"], 2, "nothing tells the two apart"),
    ],
)
def test_pin_writes_nothing_when_it_fails(command, site, catalog, words, code, reason):
    catalog.manifest("broken-profile", [], {"p": ["z"]}, commits=["abcdef123"], arch="aarch64")
    before = Site(catalog.root).snapshot()
    command("pin", site, *words).exits(code).says(reason)
    assert Site(catalog.root).snapshot() == before


def test_pin_needs_a_catalog(site):
    patchkit("pin", site, "--like", "release-0.24", "--name", "new").exits(2).says("--catalog")


def test_users_text_stays_text_in_markdown(command, site, catalog, tmp_path):
    evil = "<script>x</script> | *a* _b_ [c](d) `e` ~~f~~ &amp;\n# g\n\n- h \\"
    catalog.patch(
        "x", replace("x = 1", "x = 2"), summary=evil, why=evil, removal=evil, upstream=evil
    )
    site.root = site.root.rename(tmp_path / "a|`b`*c*")
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for words, times in (
        (["report", site, "--image", evil], 5),
        (["verify", site, "--markdown"], 0),
    ):
        inline = [
            t for token in parser.parse(command(*words).exits(0).out) for t in token.children or ()
        ]
        plain = "\n".join(token.content for token in inline if token.type == "text")
        assert plain.count(" ".join(evil.split())) == times
        assert str(site.root) in plain


def test_report_refuses_what_apply_would_refuse(command, site):
    assert command("report", site, "--with", "z").exits(1).out == ""
    command("report", site, "--patch", "y").exits(0).says("No patch is applied")
    command("report", site.install({}, "1.0")).exits(3)


def test_with_selects_where_no_manifest_matches(command, site):
    site.install({A: ""}, "1.0")
    command("verify", site, "--with", "z").exits(1).says("conflict*", "no manifest matches")


def test_a_failed_download_leaves_the_other_patches_judged(command, site, catalog):
    catalog.patch("remote", {"file": A, "overlay": f"github:a/b@{'a' * 40}"})
    [result] = command("verify", site, "--with", "remote", "--json").exits(4).json["results"]
    assert states(result)["y"] == "fixed"


@pytest.mark.parametrize("login", ["docker://u:secret@", "docker://u:sec/ret@", "u:secret@"])
def test_a_login_in_a_name_goes_nowhere(command, site, catalog, tmp_path, login):
    image = ["--image", f"{login}r.example/a/b:c@sha256:{'0' * 64}"]
    outputs = [
        command("pin", site, "--like", "m", "--name", "new", *image).exits(0).text,
        command("report", site, *image).exits(0).says("a/b:c@sha256:00").text,
        command("bundle", "-o", tmp_path / "b.sh", "--for", site, *image).exits(0).text,
        command("verify", f"https://{login.rpartition('//')[2]}127.0.0.1:9/v.whl").exits(4).text,
        (tmp_path / "b.sh").read_text(),
        (catalog.root / "manifests/new.toml").read_text(),
    ]
    assert [text for text in outputs if "u:sec" in text] == []
