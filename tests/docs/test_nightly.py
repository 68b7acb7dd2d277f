"""Runs the nightly job of docs/maintaining.md against an index on loopback."""

import os

import yaml

from tests.docs.pages import examples
from tests.support.catalogs import CatalogFolder, replace
from tests.support.cli import COMMAND, run
from tests.support.sites import Site
from tests.support.system import needs
from tests.targets.wheel.hosting import Index, filename

# By patch, what the newest release has in place of `def NAME`, `first = 1` and `NAME_size = 512`.
NEWEST = {
    "kept": ("kept", "first = 1  # a comment", "512"),
    "doubtful": ("doubtful", "first = 2", "512"),
    "retired": ("retired", "first = 1", "4096"),
    "renamed": ("other_name", "first = 1", "512"),
    "clashing": ("clashing", "first = 1", "len(blocks)"),
}


def module(name, function, first, size):
    steps = "".join(f"    step_number_{number} = blocks\n" for number in range(5))
    return f"def {function}(blocks):\n    {first}\n{steps}    {name}_size = {size}\n"


@needs("git")
def test_the_job_says_what_to_do_with_each_patch_and_writes_nothing(tmp_path, server, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    catalog, index = CatalogFolder(tmp_path / "repository/catalog"), Index(server)
    for name in NEWEST:
        edit = replace(f"{name}_size = 512", f"{name}_size = 4096", f"vllm/{name}.py", inside=name)
        catalog.patch(name, edit)
    catalog.manifest("ours", NEWEST, commits=["a" * 9])
    old = {name: (name, "first = 1", "512") for name in NEWEST}
    for version, digit, release in (
        ("9.0.0", "a", old),
        ("9.1.0", "b", old),
        ("9.2.0", "c", NEWEST),
    ):
        files = {f"vllm/{name}.py": module(name, *parts) for name, parts in release.items()}
        site = Site(tmp_path / version).install(files, version, digit * 9)
        wheel = site.as_wheel(tmp_path / f"{version}.whl")
        index.add(wheel.read_bytes(), name=filename(version=version))

    job = yaml.safe_load(examples("yaml")["maintaining-1"])["jobs"]["newest-release"]
    repository, summary = Site(tmp_path / "repository"), tmp_path / "summary.md"
    before = repository.snapshot()
    variables = {
        "PATH": f"{COMMAND.parent}:/usr/bin:/bin",
        "PIP_INDEX_URL": f"{server.url}/simple",
        "PIP_CONFIG_FILE": os.devnull,
        "UV_NO_CONFIG": "1",
        "IN_USE": "pypi:9.0.0",
        "GITHUB_STEP_SUMMARY": str(summary),
    }
    run("bash", "-e", "-c", job["steps"][-1]["run"], cwd=repository.root, env=variables).exits(1)

    lines = summary.read_text().splitlines()
    rows = [line.split() for line in lines if not line.startswith(" " * 5)]
    assert {row[1]: row[0] for row in rows if row[1] in NEWEST} == {
        "kept": "unchanged",
        "doubtful": "review",
        "retired": "upstream",
        "renamed": "merged",
        "clashing": "conflict",
    }
    assert "        +    first = 2" in lines
    assert f"{lines[-1].strip()}\n" in examples("text").values()
    assert repository.snapshot() == before
