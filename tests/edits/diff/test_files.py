"""New, deleted, moved and left-out files."""

import tomllib

import pytest

from tests.edits.diff.helpers import A, Repository, after, applied, changes_once, conflicts, unified
from vllm_patchkit.runtime.errors import UsageError
from vllm_patchkit.runtime.files import File

B, C = "vllm/b.py", "vllm/c.py"
ONE, TWO = ("".join(f"{word} number {n}\n" for n in range(60)) for word in ("one", "2" * 20))
EDIT = unified("a\n", "b\n")


def rename(old, new):
    return f"diff --git a/{old} b/{new}\nrename from {old}\nrename to {new}\n"


@pytest.mark.parametrize(
    ("before", "result"),
    [
        ({A: ONE}, {B: ONE}),
        ({A: File(ONE.encode(), 0o755)}, {B: File(ONE.encode() + b"x\n", 0o755)}),
        ({A: ONE, B: TWO}, {B: ONE, C: TWO}),
        ({A: ONE, B: TWO}, {A: TWO + "x\n", B: ONE + "y\n"}),
        ({A: ONE}, {A: TWO, B: ONE}),
        ({A: ONE}, {A: ONE + "x\n", B: ONE, C: ONE + "y\n"}),
        ({A: ONE}, {B: ONE, C: ONE}),
        ({A: ONE}, {A: ONE, "vllm/new/__init__.py": ""}),
        ({A: ONE, B: ""}, {A: ONE}),
        ({A: ONE}, {"tests/a.py": ONE}),
    ],
)
def test_moves(tmp_path, before, result):
    text = Repository(tmp_path / "r", before, result).diff("-B", "-C", "-C")
    changes_once(text, before, {p: f for p, f in result.items() if p.startswith("vllm/")})


def test_a_swap_without_changes():
    assert after(rename(A, B) + rename(B, A), {A: "a", B: "b"}) == {A: File(b"b"), B: File(b"a")}


def test_a_rename_keeps_mode_and_owner():
    moved = applied(rename(A, B), File(b"", 0o400, (7, 8))).changes[B]
    assert (moved.mode, moved.owner) == (0o400, (7, 8))


def test_files_that_are_not_what_the_diff_expects():
    conflicts(unified("", "n\n", names=("/dev/null", A)), "other\n", "exists already")
    conflicts(unified("n\n", "", names=(A, "/dev/null")), "n\nmore\n", "not the file")
    conflicts(unified("", "n\n", names=("/dev/null", f"{A}/x.py")), "", "not a folder")
    conflicts(rename(A, B), {A: "a", B: "b"}, "exists already")
    conflicts(rename(A, B), {}, "does not exist")
    conflicts(rename("tests/a.py", B), {}, "--no-renames")


@pytest.mark.parametrize(
    "path",
    [
        "tests/vllm/a.py",
        "docs/a.md",
        "README.md",
        "rust/README.md",
        ".github/a.yml",
        "requirements/test/cuda.txt",
        "LICENSE",
    ],
)
def test_left_out_even_where_the_target_has_it(path):
    result = applied(EDIT + EDIT.replace(A, path), {A: "a\n", path: "a\n"})
    assert (result.paths, list(result.changes), result.left_out) == ((A,), [A], (path,))
    conflicts(EDIT.replace(A, path), {path: "a\n"}, "no installed file")


def stops_until_excluded(text, path, phrase):
    """The diff is a conflict that names the path, and the glob in its remedy mends that."""
    [problem] = conflicts(text, "a\n", phrase)
    assert problem.file == path
    exclude = tuple(tomllib.loads(problem.remedy.partition(" add ")[2])["exclude"])
    changes_once(text, "a\n", "b\n", exclude)
    assert applied(text, "a\n", exclude).left_out == (path,)


@pytest.mark.parametrize(
    "path",
    [
        "csrc/k.cu",
        "rust/src/lib.rs",
        "cmake/external_projects/flashmla.cmake",
        "CMakeLists.txt",
        "rust-toolchain.toml",
        "setup.py",
        "python/pyproject.toml",
        "requirements/cuda.txt",
        "docker/Dockerfile",
        "tools/install_deepgemm.sh",
        "src/kernel.cu",
    ],
)
def test_a_part_that_needs_a_rebuild_is_a_conflict_until_it_is_excluded(path):
    stops_until_excluded(EDIT + EDIT.replace(A, path), path, "needs a rebuild")


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("Only in b/vllm: tuned[1].json", "vllm/tuned[1].json"),
        ("Only in a/vllm/models: old", "vllm/models/old"),
        ("Only in b: cmake", "cmake"),
        ("Only in b: plugin", "plugin"),
        ("File a/vllm/k is a directory while file b/vllm/k is a regular file", "vllm/k"),
        ("Submodule 3rdparty/cutlass 1234567..89abcde:", "3rdparty/cutlass"),
    ],
)
def test_a_part_that_is_only_named_is_a_conflict_until_it_is_excluded(line, path):
    stops_until_excluded(f"{line}\n{EDIT}", path, "only names it")


@pytest.mark.parametrize(
    "name", ["b/vllm: __pycache__", "b/vllm: a.py.orig", "b: tests", "b: .git", "a/docs: a.md"]
)
def test_a_name_that_never_runs_is_left_out(name):
    changes_once(f"Only in {name}\n{EDIT}", "a\n", "b\n")


def test_a_part_in_the_format_of_a_plain_diff_is_refused():
    with pytest.raises(UsageError, match="diff -u"):
        applied(f"{EDIT}diff -r a/{B} b/{B}\n1c1\n< a\n---\n> b\n", "a\n")


@pytest.mark.parametrize("path", ["vllm/x/csrc/k.cu", "vllm/tests/a.py", "lm/vllm/a.py", "six.py"])
def test_installed_files_of_any_kind(path):
    changes_once(EDIT.replace(A, path), {path: "a\n"}, {path: "b\n"})


def test_a_package_that_is_not_installed():
    conflicts(EDIT + EDIT.replace(A, "flashinfer/x.py"), "a\n", "flashinfer", "not installed")


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("index 1234567..89abcde 100644\nBinary files a/x and b/x differ\n", "binary"),
        ("index 1234567..89abcde\nGIT binary patch\nliteral 1\nIcmZPo000310RR91\n\n", "binary"),
        ("new file mode 120000\n" + unified("", "t\n", names=("/dev/null", B)), "symbolic link"),
        ("index 1234567..89abcde 160000\n" + EDIT.replace(A, B), "submodule"),
    ],
)
def test_what_is_not_text(body, phrase):
    text = f"diff --git a/{B} b/{B}\n{body}diff --git a/{A} b/{A}\n{EDIT}"
    conflicts(text, "a\n", phrase)
    changes_once(text, "a\n", "b\n", exclude=("**/b.*",))
    changes_once(text.replace(B, "docs/b.png"), "a\n", "b\n")
