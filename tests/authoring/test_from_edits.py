"""new --from-edits"""

import pytest

from tests.authoring.conftest import FILES
from tests.support.catalogs import replace
from tests.support.cli import on
from tests.support.sites import Site

A, PATCHED = "vllm/a.py", "def f():\n    return 2\n"


def test_edits_take_their_originals_from_the_stored_baseline(new, site, catalog, replayed):
    catalog.patch("x", replace("return 1", "return 2"))
    on("apply", site, catalog, "x").exits(0)
    site.write(A, PATCHED + "\n\ndef g():\n    return 3\n")
    site.write("vllm/new.py", "new = 1\n")
    site.write("vllm/a.py~", "")
    (site.root / "vllm/kernel.so").unlink()

    result = new("--from-edits").says("leaves out what is applied here: x", "kernel.so")
    result.says("left out: vllm/a.py~")
    fresh = replayed()
    on("apply", fresh, catalog, "x", "p").exits(0)
    assert [fresh.read(path) for path in (A, "vllm/new.py")] == [site.read(A), "new = 1\n"]
    assert [(fresh.root / f"vllm/{name}").exists() for name in ("a.py~", "kernel.so")] == [
        False,
        True,
    ]


def test_edits_need_the_very_originals(new, site, tmp_path, replayed):
    new("--from-edits", code=1).says("no installed file differs")
    site.write(A, PATCHED)
    (site.root / "vllm/old.py").unlink()
    new("--from-edits", code=4, env={"PIP_NO_INDEX": "1"}).says("pypi:9.0.0", "--base")

    base = Site(tmp_path / "base").install({**FILES, A: "def f():\n    return 0\n"})
    new("--from-edits", "--base", base, code=1).says("is not the file that was installed")
    new("--from-edits", "--base", base.install(FILES))
    assert not (replayed().root / "vllm/old.py").exists()


B, OLD_B, NEW_B = "flashinfer/b.py", "def g():\n    return 1\n", "def g():\n    return 2\n"


@pytest.fixture
def flashinfer(site, tmp_path, monkeypatch):
    """Installs FlashInfer too, and puts both projects' wheels where pip finds them."""
    files = {B: OLD_B, "flashinfer/k.so": b"\0"}
    site.install(files, "0.6.12", project="flashinfer_python")
    (tmp_path / "wheels").mkdir()
    Site(tmp_path / "v").install(FILES).as_wheel(tmp_path / "wheels/vllm-9.0.0-py3-none-any.whl")
    wheel = tmp_path / "wheels/flashinfer_python-0.6.12-py3-none-any.whl"
    Site(tmp_path / "f").install(files, "0.6.12", project="flashinfer_python").as_wheel(wheel)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")


@pytest.mark.parametrize("path", [B, "flashinfer/new.cu", "flashinfer/k.so"])
def test_edits_of_another_package_are_taken_or_excluded(new, site, flashinfer, path):
    site.write(path, NEW_B)
    new("--from-edits", code=1).says(path, "--package flashinfer", "--exclude 'flashinfer/**'")
    site.write(A, PATCHED)
    new("--from-edits", code=1).says(path)
    assert new("--from-edits", "--package", "flashinfer", "--json").json["changed"] == [path, A]


def test_excluded_edits_of_another_package_are_named(new, site, flashinfer):
    site.write(A, PATCHED)
    (site.root / B).unlink()
    result = new("--from-edits", "--exclude", "flashinfer/**", "--json").says(f"left out: {B}")
    assert result.json["changed"] == [A]


def test_what_patchkit_or_a_second_wheel_wrote_is_no_edit(new, site, catalog, flashinfer):
    catalog.patch("x", replace("return 1", "return 2", file=B))
    on("apply", site, catalog, "x").exits(0)
    site.install({"shared/__init__.py": "one"}, project="one")
    site.install({"shared/__init__.py": "two"}, project="two")
    site.install({"pip/__init__.py": ""}, project="pip").write("pip/__init__.py", "patched")
    site.write(A, PATCHED)
    assert new("--from-edits", "--json").json["changed"] == [A]
