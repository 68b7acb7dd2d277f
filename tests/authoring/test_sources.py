"""Each option of `new` takes effect with each source, or a warning says that it has none."""

import pytest

from tests.authoring.conftest import FILES
from tests.support.github import PULL, pull_request
from tests.support.sites import Site
from tests.support.system import needs
from vllm_patchkit import Options, new_patch

pytestmark = needs("bwrap")
A, PATCHED = "vllm/a.py", "def f():\n    return 2\n"
KERNEL, OLD, SCRATCH = "vllm/sub/k.cu", "vllm/old.py", "vllm/sub/deep/scratch.py"
DIFF = f"--- a/{A}\n+++ b/{A}\n@@ -1,2 +1,2 @@\n def f():\n-    return 1\n+    return 2\n".encode()
SCRIPT = f"""set -e
cd /usr/local/lib/python3.12/dist-packages
printf '{PATCHED}' > {A}
echo 'two;' > {KERNEL}
mkdir vllm/sub/deep && echo 'x = 1' > {SCRATCH}
rm {OLD}
"""
NO_BASE = "--base has no effect without --from-edits, or a diff to merge"
NO_PACKAGE = "--package has no effect: the diff changes no such package"


@pytest.fixture
def base(tmp_path):
    return Site(tmp_path / "base").install(FILES)


@pytest.fixture
def source(request, site, base, server, tmp_path, monkeypatch):
    """The words for a source. Each changes A; a script and edits also change three other files."""
    if request.param == "script":
        (tmp_path / "old.sh").write_text(SCRIPT)
        return ["--from-script", tmp_path / "old.sh"]
    if request.param == "edits":
        site.write(A, PATCHED)
        site.write(KERNEL, "two;\n")
        site.write(SCRATCH, "x = 1\n")
        (site.root / OLD).unlink()
        return ["--from-edits", "--base", base]
    if request.param == "pr":
        monkeypatch.setenv("PATCHKIT_GITHUB_API", server.url)
        server.serve(PULL, pull_request(DIFF))
        return ["--from-pr", "123"]
    (tmp_path / "fix.diff").write_bytes(DIFF)
    return ["--from-diff", tmp_path / "fix.diff"]


@pytest.mark.parametrize("source", ["script", "edits"], indirect=True)
def test_exclude_leaves_out_changed_new_and_deleted_files(new, source, replayed):
    report = new(*source, "--exclude", "vllm/sub/**", "--exclude", "*/old.py", "--json").json
    assert report["changed"] == [A]
    [note] = [note for note in report["notes"] if note.startswith("excluded, so left out")]
    assert all(path in note for path in (KERNEL, OLD, SCRATCH))

    fresh = replayed()
    assert [fresh.read(path) for path in (A, KERNEL, OLD)] == [PATCHED, FILES[KERNEL], FILES[OLD]]
    assert not (fresh.root / SCRATCH).exists()


@pytest.mark.parametrize("source", ["script", "edits"], indirect=True)
def test_excluding_every_file_gives_no_patch(new, source):
    result = new(*source, "--exclude", "vllm/**", code=1)
    result.says("--exclude leaves out every changed file", A, "narrow the glob")


@pytest.mark.parametrize("source", ["edits"], indirect=True)
def test_an_excluded_edit_needs_no_original_and_is_not_in_the_summary(new, source, base, saved):
    base.write(KERNEL, "of another build\n")
    new(*source, code=1).says("is not the file that was installed")
    new(*source, "--exclude", "vllm/sub/**")
    assert saved()["summary"] == f"Edits of {A}, {OLD}"


@pytest.mark.parametrize(
    ("source", "warnings"),
    [
        ("diff", [NO_BASE, NO_PACKAGE]),
        ("pr", [NO_BASE, NO_PACKAGE]),
        ("edits", []),
    ],
    indirect=["source"],
)
def test_an_option_without_effect_is_a_warning(new, source, warnings, site, base):
    site.install({"flashinfer/b.py": "b = 1\n"}, project="flashinfer_python")
    [patch] = new(*source, "--base", base, "--package", "flashinfer", "--json").json["patches"]
    assert patch["warnings"] == warnings


@pytest.mark.parametrize("source", ["script", "edits"], indirect=True)
def test_a_work_folder_is_of_no_use_without_a_diff(new, source, tmp_path):
    new(*source, "--work", tmp_path / "work", code=2).says("--work has no effect")


@pytest.mark.parametrize("source", ["diff", "pr", "script"], indirect=True)
def test_no_warning_without_those_options(new, source):
    [patch] = new(*source, "--json").json["patches"]
    assert patch["warnings"] == []


def test_the_warning_is_printed_beside_that_of_the_link_check(new, base):
    text = DIFF.replace(b"return 2", b"return absent")
    new("--from-diff", "-", "--base", base, input=text).says(NO_BASE, "fails the link check")


def test_the_api_returns_the_warning(site, catalog, tmp_path):
    (tmp_path / "fix.diff").write_bytes(DIFF)
    options = Options(target=site.root, catalogs=[catalog.root])
    report = new_patch("p", options, from_diff=tmp_path / "fix.diff", packages=["flashinfer"])
    assert report.patches[0].warnings == (NO_PACKAGE,)
