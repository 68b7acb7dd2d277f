"""`verify git:PATH@A..B`: the commit that each change of state is laid to."""

import logging
import random

import pytest

from tests.support import effort
from tests.support.cli import patchkit
from tests.targets.wheel.hosting import Index, filename
from vllm_patchkit import Options, verify

OLD = "def f(limit):\n    return max(limit)\n"
NEW = "def f(limit):\n    return max(limit, default=0)\n"
OTHER = "def f(limit):\n    return sorted(limit)[-1]\n"
EDIT = {"file": "vllm/a.py", "find": "max($$$)", "add_argument": "default=0"}
IMPORT = {"file": "vllm/a.py", "add_import": "from vllm.b import helper"}
HELPER = "def helper():\n    pass\n"


@pytest.fixture
def clone(repository):
    repository.commit("Start", {"vllm/__init__.py": "", "vllm/a.py": OLD, "vllm/b.py": HELPER})
    repository.git("tag", "start")
    return repository


def run(target, catalog, *options):
    return patchkit("verify", target, "--catalog", catalog, "--no-builtin-catalog", *options)


def history(clone, catalog, span="start..main"):
    """The state and the subject of each step in the history of the patch `p`."""
    found = verify([clone.at(span)], Options(catalogs=[catalog], builtin_catalog=False))
    assert found.exit_code == 0
    return [(change.state, change.commit.subject) for change in found.history["p"]]


def test_each_change_of_state_is_named(clone, catalog):
    catalog.patch("p", EDIT)
    catalog.patch("q", IMPORT)
    clone.commit("Comment", {"vllm/a.py": f"# A comment.\n{OLD}"})
    fix = clone.commit("Fix | it (#12)\n\nThe body.", {"vllm/a.py": NEW})
    clone.commit("Revert", {"vllm/a.py": OLD})
    clone.commit("Rewrite \x1b[2J", {"vllm/a.py": OTHER})
    clone.commit("Docs", {"README.md": ""})

    found = run(clone.at("start..main"), catalog, "--json").exits(0).json
    of_p, of_q = (patch["history"] for patch in found["patches"])
    assert [step["state"] for step in of_p] == ["applies", "fixed", "applies", "conflict"]
    assert of_p[0]["commit"] == of_q[0]["commit"] == clone.git("rev-parse", "start")
    assert len(of_q) == 1
    assert of_p[1] == {
        "commit": fix,
        "date": "2026-03-04",
        "subject": "Fix | it (#12)",
        "state": "fixed",
        "reason": "the revision has this very change",
    }
    ends = [result["target"]["location"] for result in found["results"]]
    assert ends == [clone.at("start"), clone.at("main")]

    shown = run(clone.at("start.."), catalog).exits(0)
    shown.says("history of p", f"fixed      {fix[:9]} 2026-03-04 Fix | it (#12)", "vllm/a.py: ")
    assert "\x1b" not in shown.text
    run(clone.at("start.."), catalog, "--markdown").says(fix[:9], r"Fix \| it")
    run(clone.at("start.."), catalog, "--patch", "p").exits(1).says("history of p")
    assert "history" not in run(clone.at("main"), catalog, "--json").json["patches"][0]


def test_only_the_patches_that_are_named_are_followed(clone, catalog):
    catalog.patch("p", EDIT, requires=["first"])
    catalog.patch("first", IMPORT)
    catalog.patch("other", {"file": "vllm/b.py", "append": "more = 1"})
    clone.commit("Fix", {"vllm/a.py": NEW})
    found = run(clone.at("start..main"), catalog, "--patch", "p", "--json").exits(0).json
    followed = {patch["id"]: "history" in patch for patch in found["patches"]}
    assert followed == {"first": True, "other": False, "p": True}


def test_a_file_that_is_only_probed(clone, catalog):
    catalog.patch("p", EDIT, fixed_when=[{"file": "vllm/c.py", "text": "is_empty"}])
    clone.commit("Fix elsewhere", {"vllm/c.py": "is_empty = 1\n"})
    clone.commit("Revert", {"vllm/c.py": None})
    assert history(clone, catalog) == [
        ("applies", "Start"),
        ("fixed", "Fix elsewhere"),
        ("applies", "Revert"),
    ]


def test_a_fix_in_two_commits(clone, catalog):
    catalog.patch("p", EDIT, IMPORT, fixed_when=[{"file": "vllm/a.py", "text": "default=0"}])
    clone.commit("Half", {"vllm/a.py": NEW})
    clone.commit("Whole", {"vllm/a.py": f"from vllm.b import helper\n{NEW}"})
    assert history(clone, catalog) == [("applies", "Start"), ("fixed", "Half"), ("fixed", "Whole")]
    run(clone.at("start..main"), catalog).says("lacks [[edit]] 2")


def test_a_renamed_file(clone, catalog):
    catalog.patch("p", EDIT)
    clone.commit("Rename", {"vllm/a.py": None, "vllm/z.py": OLD})
    clone.commit("Rename back", {"vllm/a.py": OLD, "vllm/z.py": None})
    assert [subject for _, subject in history(clone, catalog)] == ["Start", "Rename", "Rename back"]


def test_the_files_of_a_required_patch_and_of_a_glob(clone, catalog):
    catalog.patch("first", {"remove": ["vllm/b*.py"]})
    catalog.patch("p", EDIT, requires=["first"])
    clone.commit("Delete", {"vllm/b.py": None})
    clone.commit("Restore", {"vllm/b.py": HELPER})
    assert [state for state, _ in history(clone, catalog)] == ["applies", "conflict", "applies"]


@pytest.mark.parametrize("then_touched", [False, True])
def test_a_commit_that_breaks_the_link_check_from_another_file(clone, catalog, then_touched):
    catalog.patch("p", IMPORT)
    for number in range(7):
        clone.commit(f"Commit {number}", {"vllm/b.py": ""} if number == 2 else {})
    if then_touched:
        clone.commit("Innocent", {"vllm/a.py": NEW})
    assert history(clone, catalog) == [("applies", "Start"), ("conflict", "Commit 2")]


def test_a_probed_file_that_the_build_begins_to_make(clone, catalog):
    catalog.patch("p", EDIT, fixed_when=[{"file": "vllm/vendored/k.py", "text": "x"}])
    clone.commit("Vendor it", {".gitignore": "vllm/vendored/\n"})
    clone.commit("Later")
    assert history(clone, catalog) == [("applies", "Start"), ("unknown", "Vendor it")]


def test_the_variant_of_the_first_commit_is_followed(clone, catalog):
    start = clone.git("rev-parse", "start")
    path = catalog.patch("p", {**EDIT, "find": "min($$$)"}, variant=[{"commits": [start]}])
    edit = "".join(f'{key} = "{value}"\n' for key, value in EDIT.items())
    path.write_text(f"{path.read_text()}[[variant.edit]]\n{edit}")
    clone.commit("Innocent")
    clone.commit("Fix", {"vllm/a.py": NEW})
    assert history(clone, catalog) == [("applies", "Start"), ("fixed", "Fix")]


def test_a_branch_counts_as_its_merge(clone, catalog):
    catalog.patch("p", EDIT)
    clone.git("switch", "--quiet", "--create", "side")
    clone.commit("Fix", {"vllm/a.py": NEW})
    clone.commit("Rewrite", {"vllm/a.py": OTHER})
    clone.git("switch", "--quiet", "main")
    clone.commit("Meanwhile")
    clone.git("merge", "--quiet", "--message=Merge", "side")
    clone.commit("Undo", {"vllm/a.py": OLD})
    assert [subject for _, subject in history(clone, catalog)] == ["Start", "Merge", "Undo"]
    run(clone.at("side..main"), catalog).exits(2).says("not among the first parents")


def test_ranges_that_are_no_line_of_commits(clone, catalog, tmp_path):
    catalog.patch("p", EDIT)
    fork = clone.commit("Fork")
    clone.git("switch", "--quiet", "--create", "release")
    clone.commit("Cherry-pick", {"vllm/a.py": NEW})
    clone.git("switch", "--quiet", "main")
    clone.commit("Innocent")
    run(clone.at("release..main"), catalog).exits(2).says(f"start the range at {fork[:9]}")
    run(clone.at("main..start"), catalog).exits(2).says("older revision first")
    run(clone.at("start...main"), catalog).exits(2).says("two dots")
    run(clone.at("start..--all"), catalog).exits(2).says("is not a revision")
    run(clone.at("start..main"), catalog, clone.at("main~..")).exits(2).says("one range")
    assert history(clone, catalog, "main..main") == [("applies", "Innocent")]
    shallow = clone.cloned(tmp_path / "shallow", "--depth=1", "--no-single-branch")
    run(shallow.at("origin/release..main"), catalog).exits(2).says("--unshallow")


def test_a_partial_clone_gives_no_history_with_holes(clone, catalog, tmp_path):
    catalog.patch("p", EDIT)
    clone.commit("Fix", {"vllm/a.py": NEW})
    clone.commit("Revert", {"vllm/a.py": OLD})
    partial = clone.cloned(tmp_path / "partial", "--filter=blob:none")
    before = partial.snapshot()
    found = run(partial.at("start..main"), catalog, "--json").exits(4).says("use a full clone")
    assert "history" not in found.json["patches"][0]
    assert partial.snapshot() == before


def test_it_agrees_with_a_verify_of_every_commit(clone, catalog):
    catalog.patch("p", EDIT)
    options = Options(catalogs=[catalog], builtin_catalog=False)
    generator = random.Random(23)
    for number in range(effort.cases(12, long=60)):
        path = generator.choice(["vllm/a.py", "vllm/a.py", "vllm/c.py"])
        clone.commit(f"Commit {number}", {path: generator.choice([OLD, NEW, OTHER])})
    expected = []
    for line in clone.git("log", "--reverse", "--format=%H %s").splitlines():
        commit, subject = line.split(" ", 1)
        [result] = verify([clone.at(commit)], options).results[0].patches
        if not expected or expected[-1][0] != result.state:
            expected.append((result.state, subject))
    assert len(expected) > 3
    assert history(clone, catalog) == expected


def test_progress_is_logged_also_from_workers(clone, catalog, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("vllm_patchkit.progress"), "propagate", True)
    catalog.patch("p", EDIT)
    catalog.patch("q", IMPORT)
    clone.commit("Fix", {"vllm/a.py": NEW})
    with caplog.at_level(logging.INFO, "vllm_patchkit.progress"):
        history(clone, catalog)
    assert "q (patch 2 of 2): at commit 1 of 1" in caplog.messages


def test_a_range_of_releases(site, catalog, server, tmp_path):
    catalog.patch("p", EDIT)
    index = Index(server)
    for version, source in [("1.0", OLD), ("1.1", OLD), ("1.2", NEW), ("2.0rc1", OTHER)]:
        wheel = site.install({"vllm/a.py": source}, version).as_wheel(tmp_path / "a.whl")
        index.add(wheel.read_bytes(), name=filename(version))
    settings = {"PIP_INDEX_URL": index.url, "PIP_CONFIG_FILE": "/dev/null", "UV_NO_CONFIG": "1"}
    words = ["verify", "--catalog", catalog, "--no-builtin-catalog", "--json"]
    found = patchkit(*words, "pypi:1.1..", env=settings).exits(0).json
    assert found["builds"] == ["1.1", "1.2"]
    assert found["patches"][0]["can_go_from"] == "1.2"
    assert patchkit(*words, "pypi:latest", env=settings).exits(0).json["builds"] == ["1.2"]
