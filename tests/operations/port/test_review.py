"""port: a patch that fits is `unchanged` only if upstream has left its definitions alone."""

import pytest

from tests.operations.port.builds import DRIFTED, REWRITTEN, SOURCE, A, outcomes
from tests.support.catalogs import replace
from tests.support.clones import Repository
from tests.support.system import needs
from vllm_patchkit.edits.diff.writing import file_diff
from vllm_patchkit.runtime.files import File

pytestmark = needs("git")

MODULE = '''\
from os import getcwd, sep

LIMIT = 512
SIZES = {"a": 1, "b": 2}
if sep == "/":
    ROOT = "/"
print("first", 1)
print("second", 2)


class Cache(dict):
    """Keeps blocks."""

    blocks: int = 1
    width: int = 2

    def lookup(self, hits):
        """Counts the hits."""
        query = hits

        def trim(count):
            return count - 1

        return trim(query)

    def store(self):
        return 1


def helper():
    return 2
'''
IN_METHOD = replace("return count - 1", "return count - 2", inside="Cache.lookup")
NEW_METHOD = {"file": A, "inside": "Cache", "append": "def clear_all(self):\n    return 0"}
NEW_FIRST = {"file": A, "find": "class Cache(dict): $$$", "insert_before": "def early():\n    pass"}
NEW_ITEM = {"file": A, "find": '{"a": 1, $$$}', "add_item": '"c": 3'}
NEW_ARGUMENT = {"file": A, "find": 'print("first", $$$)', "add_argument": "flush=True"}
PYTHON_CASES = {
    "the same method": (IN_METHOD, "query = hits", "query = hits + 1", "Cache.lookup"),
    "its decorator": (IN_METHOD, "    def lookup", "    @abs\n    def lookup", "Cache.lookup"),
    "its parameters": (IN_METHOD, "self, hits", "self, hits=0", "Cache.lookup"),
    "another method": (IN_METHOD, "return 1", "return 11", None),
    "a field beside the method": (IN_METHOD, "int = 2", "int = 22", None),
    "a comment": (IN_METHOD, "query = hits", "query = hits  # all of them", None),
    "a docstring": (IN_METHOD, "Counts the", "Counts all", None),
    "layout": (IN_METHOD, "trim(query)", "trim(\n            query,\n        )", None),
    "line ends": (IN_METHOD, "\n", "\r\n", None),
    "another field": (replace("blocks: int = 1", "blocks: int = 8"), "= 2\n", "= 3\n", "Cache"),
    "a method beside the field": (replace("width: int = 2", "width: int = 8"), "n 1", "n 11", None),
    "the bases of a class that gains a method": (NEW_METHOD, "(dict)", "(list)", "Cache"),
    "a method beside a new one": (NEW_METHOD, "return 1", "return 11", None),
    "the class below a new function": (NEW_FIRST, "int = 2", "int = 22", None),
    "the same dict": (NEW_ITEM, '"b": 2', '"b": 22', "SIZES"),
    "another constant": (NEW_ITEM, "512", "256", None),
    "a later step": (replace("LIMIT = 512", "LIMIT = 8"), "if sep", "LIMIT *= 2\nif sep", "LIMIT"),
    "its condition": (replace('ROOT = "/"', 'ROOT = "/x"'), "sep ==", "sep !=", "ROOT"),
    "the same call": (NEW_ARGUMENT, '"first", 1', '"first", 11', "print("),
    "another call": (NEW_ARGUMENT, '"second", 2', '"second", 22', None),
    "other imports": ({"file": A, "add_import": "from os import name"}, "getcwd", "getpid", None),
}


def ported(us, old, new, files=()):
    [result] = us.port(us.build(new, files), "size", old=us.build(old, files)).patches
    return result


@pytest.mark.parametrize(("edit", "old", "new", "name"), PYTHON_CASES.values(), ids=PYTHON_CASES)
def test_only_a_change_of_an_edited_definition_is_for_review(us, edit, old, new, name):
    us.catalog.patch("size", edit)
    assert old in MODULE
    result = ported(us, MODULE, MODULE.replace(old, new))
    assert result.outcome == ("review" if name else "unchanged")
    assert bool(result.upstream_diff) == bool(name)
    assert not name or f"upstream changed {name}" in result.detail


def test_code_that_is_inserted_beside_its_inside_is_reviewed(us):
    keys = {"inside": "Cache", "find": "dict", "insert_after": 'SIZES["c"] = 3', "repeats": True}
    us.catalog.patch("size", {"file": A, **keys})
    result = ported(us, MODULE, f'{MODULE}SIZES["c"] = 4\n')
    assert result.outcome == "review"
    assert "upstream changed SIZES['c']" in result.detail


def test_a_fix_higher_up_in_the_method_is_shown_after_the_patch_was_merged_once(us):
    filler = "".join(f"        step_{number} = hits\n" for number in range(45))
    first = MODULE.replace("query = hits\n", f"query = hits\n{filler}")
    second = first.replace("def lookup", "def lookup_chunks")
    third = second.replace("query = hits", "query = hits + 1").replace("return 2", "return 22")
    us.catalog.patch("size", IN_METHOD)
    builds = [us.build(source) for source in (first, second, third)]

    [merged] = us.port(builds[1], "size", old=builds[0]).patches
    assert merged.outcome == "merged" and b"+    def lookup_chunks(" in merged.upstream_diff
    words = ["size", "--from", builds[1], "--to", builds[2]]
    shown = us.patchkit("port", *words).exits(0).says("review    size", "+        query = hits + 1")
    assert shown.out.endswith("vllm-patchkit: 1 of 1 patch needs a look (1 to look at)\n")
    [entry] = us.patchkit("port", *words, "--json").exits(0).json["patches"]
    assert entry["upstream_diff"].splitlines()[:7] == [
        f"--- a/{A}",
        f"+++ b/{A}",
        "@@ -17,6 +17,6 @@ Cache.lookup_chunks",
        "     def lookup_chunks(self, hits):",
        '         """Counts the hits."""',
        "-        query = hits",
        "+        query = hits + 1",
    ]
    assert "return 22" not in entry["upstream_diff"]


def test_code_that_the_patch_now_finds_in_another_function_is_for_review(us):
    us.catalog.patch("size", replace("size = 512", "size = 4096"))
    moved = SOURCE.replace("def scale", "def scale(value):\n    return 1\n\n\ndef other")
    result = ported(us, SOURCE, moved)
    assert "upstream changed scale, other" in result.detail
    assert b"-def scale(value):\n+def other(value):\n     size = 512" in result.upstream_diff


def test_between_revisions_the_commits_that_changed_the_definition_are_named(us, tmp_path):
    us.catalog.patch("size", IN_METHOD)
    clone, source = Repository.create(tmp_path / "clone"), MODULE
    first = clone.commit("Start", {"vllm/__init__.py": "", A: source})
    commits = {}
    for subject, old, new in (
        ("Widen the query", "query = hits", "query = hits + 1"),
        ("Store more", "return 1", "return 11"),
        ("Explain the query", "hits + 1", "hits + 1  # one more"),
        ("Give a default", "self, hits", "self, hits=0"),
    ):
        source = source.replace(old, new)
        commits[subject] = clone.commit(subject, {A: source})
    words = ["size", "--dry-run", "--from", clone.at(first), "--to", clone.at("main")]
    us.patchkit("port", *words).says(f"{commits['Widen the query'][:9]} 2026-03-04 Widen the query")
    [entry] = us.patchkit("port", *words, "--json").exits(0).json["patches"]
    assert entry["commits"] == [
        {"commit": commits[subject], "date": "2026-03-04", "subject": subject}
        for subject in ("Widen the query", "Give a default")
    ]


def test_a_conflict_shows_the_whole_change_of_its_definition(us):
    [result] = us.port(us.build(REWRITTEN.replace("* size", "* size * 2"))).patches
    assert result.outcome == "conflict" and b"+    return value * size * 2" in result.upstream_diff
    assert b"pick = abs" not in result.upstream_diff


@pytest.mark.parametrize(
    ("new", "outcome"), [(DRIFTED, "review"), (f"# New.\n{SOURCE}", "unchanged")]
)
def test_an_overlay_that_allows_both_files_is_judged_by_what_it_replaces(us, new, outcome):
    us.catalog.overlay("size", A, SOURCE.replace("512", "4096"), over=[SOURCE, new])
    assert ported(us, SOURCE, new).outcome == outcome


def test_a_removal_is_for_review_if_its_module_has_changed_and_not_for_a_binary(us):
    us.catalog.patch("size", {"remove": ["vllm/*.so", A]})
    old = us.build(SOURCE, {"vllm/k.so": "\0"})
    for source, outcome in ((SOURCE, "unchanged"), (DRIFTED, "review")):
        new = us.build(source, {"vllm/k.so": "\0\0"})
        assert outcomes(us.port(new, "size", old=old)) == {"size": outcome}


KERNEL = (
    "void scale(int n) {\n  int first = 1;\n" + "  step();\n" * 4 + "  launch(512);\n}\n\n"
    "void other() {\n  int a;\n  int b;\n  int last = 1;\n}\n"
)
SETTINGS = "grid:\n  first: 1\n  a: 1\n  b: 1\n  c: 1\n  size: 512\nx: 1\ny: 1\nz: 1\nlast: 1\n"
BROKEN = "def (\nfirst = 1\n" + "\n" * 4 + "size = 512\n"


@pytest.mark.parametrize(
    ("path", "text", "old", "new", "outcome"),
    [
        ("vllm/k.cu", KERNEL, "first = 1", "first = 2", "review"),
        ("vllm/k.cu", KERNEL, "int n)", "long n)", "review"),
        ("vllm/k.cu", KERNEL, "first = 1;", "first=1;  // one", "unchanged"),
        ("vllm/k.cu", KERNEL, "last = 1", "last = 2", "unchanged"),
        ("vllm/k.yaml", SETTINGS, "first: 1", "first: 2", "review"),
        ("vllm/k.yaml", SETTINGS, "  first", "  # One.\n  first", "unchanged"),
        ("vllm/k.yaml", SETTINGS, "last: 1", "last: 2", "unchanged"),
        ("vllm/k.py", BROKEN, "first = 1", "first = 2", "review"),
    ],
)
def test_other_text_is_compared_by_its_sections(us, path, text, old, new, outcome):
    change = file_diff(path, File(text.encode()), File(text.replace("512", "4096").encode()))
    us.catalog.write("patches/size/fix.diff", change)
    builds = [us.build(SOURCE, {path: each}) for each in (text, text.replace(old, new))]
    assert outcomes(us.port(builds[1], "size", old=builds[0])) == {"size": outcome}


@pytest.mark.parametrize(
    ("user", "outcome"),
    [
        ("from . import a\n", "unchanged"),
        ("def load():\n    import vllm.a\n", "unchanged"),
        ('BACKEND = "vllm.a.scale"\n', "unchanged"),
        ('MODELS = {"Scale": ("a", "scale")}\n', "unchanged"),
        ("from vllm.again import scale  # was vllm.a\n", "review"),
        ("TYPE_CHECKING = False\nif TYPE_CHECKING:\n    from vllm.a import scale\n", "review"),
    ],
)
def test_a_file_that_nothing_imports_any_more_is_for_review(us, user, outcome):
    old = us.build(SOURCE, {"vllm/user.py": "from vllm.a import scale\n"})
    new = us.build(SOURCE, {"vllm/user.py": user, "vllm/again.py": SOURCE})
    [result] = us.port(new, "size", old=old).patches
    assert result.outcome == outcome
    assert (f"nothing imports {A} any more" in result.detail) == (outcome == "review")


def test_a_patch_of_which_upstream_has_only_a_part_is_not_one_to_retire(us):
    edits = replace("size = 512", "size = 4096"), replace("first = 1", "first = 100")
    us.catalog.patch("size", *edits, fixed_when=[{"file": A, "find": "size = 4096"}])
    result = ported(us, SOURCE, SOURCE.replace("512", "4096"))
    assert result.outcome == "review" and "upstream lacks [[edit]] 2" in result.detail


def test_the_last_continue_still_counts_a_patch_that_needs_review(us):
    us.catalog.patch("first", replace("first = 1", "first = 100"))
    us.port(us.build(REWRITTEN), "size", "first")
    assert outcomes(us.resume(fixed=["size"])) == {"size": "upstream", "first": "review"}
