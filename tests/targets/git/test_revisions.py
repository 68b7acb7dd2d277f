"""`git:PATH@REV`: what is read from a clone, and which states a revision can show."""

import shutil

import pytest

from tests.support.catalogs import replace
from tests.support.cli import on, patchkit
from tests.support.clones import Repository
from vllm_patchkit.runtime.errors import ConflictError, SystemFailureError, UsageError
from vllm_patchkit.targets import open_target
from vllm_patchkit.targets.git.log import commits_between

OLD = "def f(limit):\n    return max(limit)\n"
NEW = "def f(limit):\n    return max(limit, default=0)\n"
EDIT = {"file": "vllm/a.py", "find": "max($$$)", "add_argument": "default=0"}
IGNORED = "/vllm/_version.py\nvllm/third_party/kernels/\n*.so\n"


@pytest.fixture
def clone(repository):
    files = {"vllm/__init__.py": "", "vllm/a.py": OLD, ".gitignore": IGNORED, "setup.py": ""}
    repository.commit("First", files)
    repository.commit("Second", {"vllm/a.py": NEW})
    return repository


def read(name, path="vllm/a.py"):
    with open_target(name) as target:
        return target.tree.read(path).data.decode()


def result_on(target, catalog):
    found = patchkit("verify", target, "--catalog", catalog, "--no-builtin-catalog", "--json")
    [result] = found.exits(0).json["results"][0]["patches"]
    return result


def test_only_the_package_is_in_the_tree(clone):
    (clone.root / "vllm/a.py").chmod(0o755)
    clone.commit("More", {"vllm/sub/é b.py": "x\r\n"})
    with open_target(clone.at("main")) as target:
        tree = target.tree
        assert tree.names("") == ["vllm/"]
        assert tree.names("vllm") == ["__init__.py", "a.py", "sub/"]
        assert tree.read("vllm/sub/é b.py").data == b"x\r\n"
        assert tree.read("vllm/a.py").mode == 0o755
        assert [tree.read(path) for path in ("setup.py", "vllm/b.py", "vllm/a.py/b")] == [None] * 3
        with pytest.raises(ConflictError, match="is a folder"):
            tree.read("vllm/sub")


def test_a_link_is_followed_only_within_the_revision(clone):
    broken = {
        "circle": "circle",
        "absolute": clone.root / "vllm/a.py",
        "out": "../../clone/setup.py",
    }
    for name, destination in {"one": "../vllm/a.py", "two": "one", **broken}.items():
        (clone.root / "vllm" / name).symlink_to(destination)
    clone.commit("Links")
    assert read(clone.at("main"), "vllm/two") == NEW
    for name in broken:
        with pytest.raises(ConflictError, match="a link to no file"):
            read(clone.at("main"), f"vllm/{name}")


def test_it_plans_the_same_bytes_as_a_folder(clone, site, catalog):
    clone.commit("Back", {"vllm/a.py": OLD})
    site.install({"vllm/a.py": OLD})
    catalog.patch("p", EDIT)
    of_git = on("diff", clone.at("main"), catalog, "p").exits(0).json
    assert of_git["diff"] == on("diff", site, catalog, "p").exits(0).json["diff"] != ""
    assert of_git["target"]["commit"] == clone.git("rev-parse", "main")
    assert of_git["target"]["version"] is None
    assert of_git["target"]["location"] == clone.at("main")


def test_every_way_to_name_a_revision(clone):
    clone.git("tag", "--annotate", "--message=One", "v1", "main~")
    clone.git("branch", "fix@home.yaml", "main~")
    short = clone.git("rev-parse", "--short", "main~")
    for revision in ("v1", "main^", "HEAD@{1}", "@~", "fix@home.yaml", short, ":/First"):
        assert read(clone.at(revision)) == OLD
    patchkit("verify", clone.at("fix@home.yaml")).exits(0)


@pytest.mark.parametrize("folder", ["with space", "me@host/vllm@main", "a:b..c", "-x", "é\nx"])
def test_odd_paths(clone, tmp_path, monkeypatch, folder):
    shutil.copytree(clone.root, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    assert read(f"git:{folder}@HEAD@{{1}}") == OLD


def test_kinds_of_clone(clone, tmp_path):
    clone.git("worktree", "add", "--quiet", "--detach", tmp_path / "linked", "main~")
    assert read(f"git:{tmp_path}/linked@HEAD") == OLD
    assert read(f"git:{clone.root}/.git@main") == NEW
    assert read(clone.cloned(tmp_path / "bare.git", "--bare").at("main~")) == OLD
    assert read(clone.cloned(tmp_path / "shared", "--reference", clone.root).at("main~")) == OLD
    other = Repository.create(tmp_path / "sha256", "--object-format=sha256")
    other.commit("First", {"vllm/a.py": OLD})
    assert read(other.at("main")) == OLD


def test_a_dirty_work_tree_does_not_count(clone):
    (clone.root / "vllm/a.py").write_text("staged\n")
    clone.git("add", "--all")
    (clone.root / "vllm/a.py").write_text("edited\n")
    assert read(clone.at("HEAD")) == NEW


def test_a_replaced_commit_is_read_as_it_is(clone):
    clone.git("replace", "main", "main~")
    assert read(clone.at("main")) == NEW


def test_a_shallow_clone(clone, tmp_path):
    shallow = clone.cloned(tmp_path / "shallow", "--depth=1")
    assert read(shallow.at("main")) == NEW
    with pytest.raises(SystemFailureError, match=r"(?s)no commit 'main~'.*fetch --unshallow"):
        read(shallow.at("main~"))


@pytest.mark.parametrize("left_out", ["blob:none", "tree:0"])
def test_a_partial_clone_fetches_nothing(clone, tmp_path, left_out):
    partial = clone.cloned(tmp_path / "partial", f"--filter={left_out}")
    later = clone.commit("Third", {"vllm/a.py": "later\n"})
    before = partial.snapshot()
    assert read(partial.at("main")) == NEW
    with pytest.raises(SystemFailureError, match=r"(?s)lacks the content of.*use a full clone"):
        read(partial.at("main~"))
    for revision in (later, f"{later}~0", "main~:vllm"):
        with pytest.raises(SystemFailureError, match="has no commit"):
            read(partial.at(revision))
    assert partial.snapshot() == before
    assert partial.git("show", "main~:vllm/a.py") == OLD.strip()  # git itself does fetch it


@pytest.mark.parametrize("revision", ["nothing", "f" * 40, "main:vllm", "^main", "main\nmain", " "])
def test_an_unknown_revision(clone, revision):
    with pytest.raises(SystemFailureError, match="has no commit"):
        read(clone.at(revision))


def test_a_revision_is_never_an_option(clone, tmp_path):
    for revision in ("--all", "-h", f"--output={tmp_path}/written"):
        with pytest.raises(UsageError, match="is not a revision"):
            read(clone.at(revision))
    assert not (tmp_path / "written").exists()


def test_what_is_no_clone(clone, tmp_path):
    (tmp_path / "plain").mkdir()
    for name, code, words in [
        (f"git:{clone.root}", 2, "git:PATH@REV"),
        (f"git:{clone.root}@", 2, "git:PATH@REV"),
        (f"git:{tmp_path}/absent@main", 4, "absent: is no folder"),
        (f"git:{tmp_path}/plain@main", 4, "git cannot read it"),
        (f"git:{clone.root}/vllm@main", 4, "a folder within one"),
        ("git:https://me:secret@127.0.0.1/vllm@main", 2, "only a clone on this machine"),
    ]:
        assert "secret" not in patchkit("verify", name).exits(code).says(words).text
    patchkit("diff", "--target", clone.at("main~..main")).exits(2).says("only `verify` takes")
    clone.commit("Empty", {"vllm/a.py": None, "vllm/__init__.py": None})
    patchkit("verify", clone.at("main")).exits(4).says("holds no vLLM")


def test_inherited_variables_of_git_do_not_count(clone, tmp_path, monkeypatch):
    other = Repository.create(tmp_path / "other")
    other.commit("Other", {"vllm/a.py": "other\n"})
    before = other.snapshot()
    for name, path in [
        ("GIT_DIR", ".git"),
        ("GIT_WORK_TREE", "."),
        ("GIT_OBJECT_DIRECTORY", ".git/objects"),
        ("GIT_INDEX_FILE", ".git/index"),
        ("GIT_TRACE", "trace"),
    ]:
        monkeypatch.setenv(name, str(other.root / path))
    assert read(clone.at("main")) == NEW
    assert other.snapshot() == before


def test_a_missing_git(clone, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemFailureError, match=r"(?s)needs git.*install git"):
        read(clone.at("main"))


def test_upstream_is_the_author_of_what_a_revision_has(clone, catalog):
    catalog.patch("p", EDIT)
    assert result_on(clone.at("main"), catalog)["state"] == "fixed"


BUILT = "vllm/third_party/kernels/k.py"


@pytest.mark.parametrize(
    ("edit", "keys", "reason"),
    [
        (replace("a", "b", file=BUILT), {}, "only a build has"),
        ({"remove": ["vllm/**/_C.abi3.so"]}, {}, "only a build has"),
        (EDIT, {"fixed_when": [{"file": BUILT, "text": "x"}]}, "only a build has"),
        (EDIT, {"needs": ["vllm>=0.24"]}, "a clone has no version"),
        (EDIT, {"variant": [{"versions": ">=0.24", "fixed": "x"}]}, "a clone has no version"),
        (replace("a", "b", file="flashinfer/a.py"), {}, "which a clone of vLLM does not hold"),
    ],
)
def test_what_only_a_build_shows_is_unknown(clone, catalog, edit, keys, reason):
    catalog.patch("p", edit, **keys)
    result = result_on(clone.at("main~"), catalog)
    assert result["state"] == "unknown"
    assert reason in result["reason"]


def test_what_the_sources_decide_is_known(clone, catalog):
    probes = [{"file": BUILT, "text": "x"}, {"file": "vllm/a.py", "text": "absent"}]
    catalog.patch("p", EDIT, fixed_when=probes)
    assert result_on(clone.at("main~"), catalog)["state"] == "applies"
    catalog.patch("p", replace("a", "b", file="vllm/absent.py"))
    assert result_on(clone.at("main"), catalog)["state"] == "conflict"


@pytest.mark.parametrize(
    ("module", "state"),
    [
        ("vllm._version", "unknown"),
        ("vllm.third_party.kernels.k", "unknown"),
        ("vllm.absent", "conflict"),
    ],
)
def test_an_import_of_a_built_module_is_no_conflict(clone, catalog, module, state):
    catalog.patch("p", {"file": "vllm/a.py", "add_import": f"from {module} import x"})
    assert result_on(clone.at("main"), catalog)["state"] == state


def test_a_revision_is_pinned_by_its_commit(clone, catalog):
    patchkit("pin", clone.at("main"), "--name", "next", "--catalog", catalog).exits(0)
    manifest = (catalog.root / "manifests/next.toml").read_text()
    commit = clone.git("rev-parse", "main")
    assert f'summary = "vLLM at commit {commit}"' in manifest
    assert f'commits = ["{commit}"]' in manifest


def test_sources_cannot_be_locked_or_frozen(clone, catalog, tmp_path):
    patchkit("lock", clone.at("main"), "--catalog", catalog).exits(2).says("only the sources")
    frozen = patchkit("bundle", "--for", clone.at("main"), "-o", tmp_path / "setup.sh")
    frozen.exits(2).says("only the sources")


def test_the_commits_between_two_revisions(clone, site):
    clone.commit("Elsewhere", {"vllm/b.py": ""})
    clone.commit("Third", {"vllm/a.py": OLD})
    with open_target(clone.at("main~3")) as old, open_target(clone.at("main")) as new:
        commits = commits_between(old, new, ["vllm/a.py"])
        assert [commit.subject for commit in commits] == ["Second", "Third"]
        assert commits[1].date == "2026-03-04"
        assert commits_between(new, old, ["vllm/a.py"]) == []
        with open_target(str(site.root)) as folder:
            assert commits_between(folder, new, ["vllm/a.py"]) == []
