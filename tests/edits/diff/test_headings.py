"""A hunk stays under the definition that its `@@` line names. git and diff write the headings."""

import re
import subprocess
from textwrap import indent

import pytest

from tests.edits.diff.helpers import A, Repository, changes_once, conflicts, write_files

BODY = "".join(f"    {name} = load()\n" for name in "abcdefghi") + "    return i\n\n\n"
FIXED = BODY.replace("e = load()", "e = fixed()")
DRIFTED = BODY.replace("e = load()", "e = drifted()")
MOVED = "# A later version.\n" * 2


def function(name, body=BODY):
    return f"def {name}(x):\n{body}"


def class_of(name, *methods):
    return f"class {name}:\n" + indent("".join(methods), "    ")


def diff_of(tmp_path, old, new, maker="git", path=A, context=3):
    """A diff without hashes, from `git`, from git with its `python` driver, or from GNU `diff`."""
    if maker == "diff":
        write_files(tmp_path, {f"a/{path}": old, f"b/{path}": new})
        command = ["diff", "-p", f"-U{context}", f"a/{path}", f"b/{path}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True).stdout
    files = {}
    if maker == "python":
        files[".gitattributes"] = "*.py diff=python\n"
    repository = Repository(tmp_path / "r", {**files, path: old}, {**files, path: new})
    return re.sub(rb"index .*\n", b"", repository.diff(f"-U{context}"))


@pytest.fixture(params=["git", "python", "diff"])
def maker(request):
    return request.param


@pytest.mark.parametrize("moved", ["", MOVED], ids=["stated line", "moved"])
@pytest.mark.parametrize("twin", [BODY, FIXED], ids=["old side", "result"])
def test_a_look_alike_under_another_definition_is_a_conflict(tmp_path, maker, moved, twin):
    text = diff_of(tmp_path, function("ours"), function("ours", FIXED), maker)
    target = moved + function("twin", twin) + function("ours", DRIFTED)
    conflicts(text, target, "belongs under `ours`", "is under `twin`", "`    e = drifted()`")


@pytest.mark.parametrize("moved", ["", MOVED], ids=["stated line", "moved"])
@pytest.mark.parametrize("twin", [BODY, FIXED], ids=["old side", "result"])
def test_the_heading_picks_one_of_several_fits(tmp_path, maker, moved, twin):
    text = diff_of(tmp_path, function("ours"), function("ours", FIXED), maker)
    before = moved + function("twin", twin)
    changes_once(text, before + function("ours"), before + function("ours", FIXED))


def test_a_name_that_is_cut_short(tmp_path, maker):
    name = "long_" * 20
    text = diff_of(tmp_path, function(name), function(name, FIXED), maker)
    conflicts(text, function("twin") + function(name, DRIFTED), "belongs under", "`twin`")


def test_a_changed_signature_is_the_same_definition(tmp_path, maker):
    text = diff_of(tmp_path, function("ours"), function("ours", FIXED), maker)
    before = function("twin") + "async def ours(\n    x, y\n) -> int:\n"
    changes_once(text, before + BODY, before + FIXED)
    conflicts(text, before + DRIFTED, "belongs under `ours`")


def test_a_definition_that_the_file_lacks_does_not_bind(tmp_path, maker):
    text = diff_of(tmp_path, function("ours"), function("ours", FIXED), maker)
    changes_once(text, MOVED + function("renamed"), MOVED + function("renamed", FIXED))


@pytest.mark.parametrize("line", ["import ours", "ours = make(", "ours(", "if ours(x):"])
def test_a_line_that_defines_nothing_does_not_bind(tmp_path, line):
    text = diff_of(tmp_path, f"{line}\n{BODY}", f"{line}\n{FIXED}")
    before = f"{line}\n" + function("ours", "    pass\n") + "with other:\n"
    changes_once(text, before + BODY, before + FIXED)


def test_a_class_binds_its_methods(tmp_path, maker):
    old, new = (class_of("Ours", function("run", body)) for body in (BODY, FIXED))
    text = diff_of(tmp_path, old, new, maker)
    twin = class_of("Twin", function("other"))
    changes_once(text, twin + old, twin + new)
    conflicts(text, twin + class_of("Ours", function("run", DRIFTED)), "is under `Twin.other`")


def test_the_python_driver_names_a_method(tmp_path):
    old, new = (class_of("C", function("run", body)) for body in (BODY, FIXED))
    text = diff_of(tmp_path, old, new, "python")
    target = class_of("C", function("twin"), function("run", DRIFTED))
    conflicts(text, target, "belongs under `run`", "is under `C.twin`")


def test_a_new_nested_function_does_not_end_a_definition(tmp_path, maker):
    text = diff_of(tmp_path, function("ours"), function("ours", FIXED), maker)
    nested = indent(function("nested", "    pass\n"), "    ")
    changes_once(text, function("ours", nested + BODY), function("ours", nested + FIXED))


def test_a_function_in_a_later_block_is_not_nested(tmp_path):
    old, new = ("def ours(x):\n" + indent(body, "    ") for body in (BODY, FIXED))
    target = function("ours", DRIFTED) + "if x:\n" + indent(function("twin"), "    ")
    conflicts(diff_of(tmp_path, old, new), target, "is under `twin`")


def test_a_name_that_is_defined_twice(tmp_path, maker):
    text = diff_of(tmp_path, function("ours"), function("ours", FIXED), maker)
    stub = function("ours", "    ...\n")
    changes_once(text, stub + function("ours"), stub + function("ours", FIXED))
    conflicts(text, MOVED + function("ours") * 2, "several places")
    # The signature tells the two apart, unless the one with the hunk has changed its own.
    other = "def ours(y, z):\n"
    changes_once(text, other + BODY + function("ours"), other + BODY + function("ours", FIXED))
    conflicts(text, other + BODY + function("ours", DRIFTED), "belongs under `ours`")
    changes_once(text, stub + other + BODY, stub + other + FIXED)


def test_a_definition_in_the_context_outranks_the_heading(tmp_path, maker):
    first = function("first", "    pass\n\n\n")
    old, new = function("ours"), function("ours", BODY.replace("a =", "A ="))
    text = diff_of(tmp_path, first + old, first + new, maker)
    assert b"@@ def first(x):" in text
    before = first + function("between", "    pass\n\n\n")
    changes_once(text, before + old, before + new)


def test_code_after_a_nested_function_is_not_bound_to_it(tmp_path):
    def outer(body, *names):
        nested = "".join(function(name, "    pass\n") for name in names)
        return function("outer", indent(nested, "    ") + body)

    text = diff_of(tmp_path, outer(BODY, "inner"), outer(FIXED, "inner"), "python")
    twin = function("twin")
    changes_once(text, twin + outer(BODY, "inner", "new"), twin + outer(FIXED, "inner", "new"))


PREFACE = "".join(f"    step{number}()\n" for number in range(9))
FIRST = function("first", PREFACE.replace("step", "early"))
OURS = "def ours(x):\n" + PREFACE
# How an earlier hunk changes `FIRST + OURS`, under which the fix then stands.
EARLIER_CHANGES = {
    "renamed": FIRST + OURS.replace("ours", "renamed"),
    "wrapped": FIRST + function("ours", "    return inner(x)\n") + OURS.replace("ours", "inner"),
    "split": FIRST + OURS.replace("    step4", "def second(x):\n    step4"),
    "merged": FIRST + PREFACE,
    "moved": function("ours", "    pass\n") + FIRST + PREFACE,
}


@pytest.mark.parametrize("context", [1, 3])
@pytest.mark.parametrize("change", EARLIER_CHANGES)
def test_an_earlier_hunk_changes_the_definition(tmp_path, maker, change, context):
    old = FIRST + OURS + BODY
    new = EARLIER_CHANGES[change] + FIXED
    text = diff_of(tmp_path, MOVED * 2 + old, MOVED * 2 + new, maker, context=context)
    twin = function("twin")
    changes_once(text, MOVED * 3 + old + twin, MOVED * 3 + new + twin)
    changes_once(text, MOVED * 3 + EARLIER_CHANGES[change] + BODY + twin, MOVED * 3 + new + twin)
    if change != "merged":  # There, the file lacks the definition, and the hunk may be anywhere.
        drifted = MOVED * 3 + EARLIER_CHANGES[change] + "    pass\n" + function("twin", FIXED)
        conflicts(text, drifted, "is under `twin`")


@pytest.mark.parametrize(
    "header",
    [
        "void NAME(int x) {",
        "static inline std::vector<std::pair<int, int>> NAME(",
        "__global__ void __launch_bounds__(256, max(1, 2)) NAME(const float* x) {",
        "template <typename T, int N = 4> __device__ T NAME(T x) {",
        "template <typename T>\nvoid\nNAME(T x)\n{",
        "struct NAME : public Base<int> {",
    ],
)
def test_c_and_cuda(tmp_path, header):
    def source(name, body):
        return header.replace("NAME", name) + f"\n{body}}}\n"

    path = "vllm/k.cu"
    text = diff_of(tmp_path, source("ours", BODY), source("ours", FIXED), path=path)
    before = "void ours(int x);\n" + source("twin", BODY)
    changes_once(
        text, {path: before + source("ours", BODY)}, {path: before + source("ours", FIXED)}
    )
    conflicts(text, {path: before + source("ours", DRIFTED)}, "under `ours`", "under `twin`")


@pytest.mark.parametrize(
    "line", ["namespace ours {", "void ours(int);", "int x = ours(", "public:"]
)
def test_a_line_of_c_that_defines_no_function_does_not_bind(tmp_path, line):
    path = "vllm/k.cu"
    text = diff_of(tmp_path, f"{line}\n{BODY}", f"{line}\n{FIXED}", path=path)
    before = f"{line}\nvoid other() {{\n"
    changes_once(text, {path: before + BODY}, {path: before + FIXED})
