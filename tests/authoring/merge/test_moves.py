"""Code that upstream has moved, renamed or indented."""

from textwrap import indent

import pytest

from tests.authoring.merge.helpers import (
    A,
    B,
    Memory,
    as_files,
    code,
    conflict,
    merged,
    outcomes,
    run,
)
from tests.support.sites import record_row
from vllm_patchkit.authoring.merge import merge
from vllm_patchkit.authoring.work_folder import Work

BODY = code("""
    blocks = allocate(request)
    table = build_table(blocks)
    validate(table, strict=False)
    publish(table, request)
""")
CHECK = "validate(table, strict=False)\n"


def function(name, body=BODY, parameters="request"):
    return f"def {name}({parameters}):\n{indent(body, '    ')}"


def in_class(name, text):
    return f"class {name}:\n{indent(text, '    ')}"


def fixed(text):
    return text.replace("strict=False", "strict=True")


def without_check(text):
    return "".join(line for line in text.splitlines(True) if not line.endswith(CHECK))


OLD = function("schedule")
CALLER = "from vllm.b import prepare\n" + function("schedule", "prepare(request)\n")
MOVES = {
    "under an if": {A: function("schedule", "if request:\n" + indent(BODY, "    "))},
    "renamed": {A: function("schedule_one")},
    "into a class": {A: in_class("Scheduler", function("schedule", parameters="self, request"))},
    "into a helper": {A: function("schedule", "prepare(request)\n") + function("prepare")},
    "to another file": {A: "from vllm.b import schedule\n", B: OLD},
    "into a helper of another file": {A: CALLER, B: function("prepare")},
    "out of a file that is gone": {
        B: "import os\n" + OLD + "".join(f"x{n} = os.name\n" for n in range(9))
    },
}


@pytest.mark.parametrize("change", [fixed, without_check])
@pytest.mark.parametrize("name", MOVES)
def test_a_change_follows_its_code(name, change):
    new = MOVES[name]
    answer = {path: change(text) for path, text in new.items() if CHECK in text}
    assert merged(OLD, change(OLD), new) == answer


def test_the_change_says_where_it_went():
    new = {A: CALLER, B: function("prepare")}
    (change,) = run(OLD, fixed(OLD), new).changes
    assert change[:5] == (A, 4, "merged", f"upstream moved it to {B}, into prepare", B)


def test_upstream_has_it_in_the_new_place():
    assert outcomes(run(OLD, fixed(OLD), {A: "", B: fixed(OLD)})) == ["upstream"]


def test_twins_that_swap_places_are_not_mistaken_for_each_other():
    first, second = in_class("First", OLD), in_class("Second", OLD)
    assert "more than one way" in conflict(first + second, fixed(first) + second, second + first)


def test_a_twin_does_not_stand_in_for_a_removed_class():
    first, second = in_class("First", OLD), in_class("Second", OLD)
    assert conflict(first + second, fixed(first) + second, second)
    assert conflict(first, fixed(first), {A: "", B: second})


@pytest.mark.parametrize(
    "new",
    [
        {A: "", B: OLD, "vllm/c.py": OLD},
        {A: CALLER, B: function("prepare") + function("prepare_more")},
        {A: CALLER, B: function("prepare") + function("other", BODY.replace("False", "None"))},
        {A: function("schedule", f"if a:\n{indent(BODY, '    ')}else:\n{indent(BODY, '    ')}")},
    ],
)
def test_code_in_several_places_is_a_conflict(new):
    assert conflict(OLD, fixed(OLD), new)


def test_lines_that_nothing_leads_to_are_not_followed():
    new = {A: function("schedule", "pass\n"), B: function("unrelated")}
    assert f"unrelated in {B}" in conflict(OLD, fixed(OLD), new)


@pytest.mark.parametrize("path", [A, B])
def test_a_deleted_line_that_only_moved_is_not_upstream(path):
    new = {A: without_check(OLD), B: ""}
    new[path] += function("check", CHECK, "table")
    assert "moved" in conflict(OLD, without_check(OLD), new)


def test_a_line_that_both_delete_is_upstream():
    assert outcomes(run(OLD, without_check(OLD), without_check(OLD))) == ["upstream"]


def test_a_variable_that_stayed_behind_is_a_conflict():
    old = function("schedule", parameters="request, strict")
    new = function("schedule", "prepare(request)\n", "request, strict") + function("prepare")
    assert "uses strict" in conflict(old, old.replace("=False", "=strict"), new)


def test_a_string_is_not_indented():
    patched = OLD.replace("strict=False", 'note="""a\n    b"""')
    assert "string" in conflict(OLD, patched, MOVES["into a class"])


def test_a_statement_at_the_edge_of_a_new_block_is_a_conflict():
    assert conflict(OLD, OLD + "    log(table)\n", MOVES["under an if"])


def test_an_insertion_does_not_follow_a_closing_bracket():
    first = "out = allocate(\n    request,\n)\n"
    old = function("schedule", first + BODY)
    patched = function("schedule", first + "out = alias\n" + BODY)
    loop = "for chunk in chunks:\n" + indent("part = cut(\n    out,\n)\n" + BODY, "    ")
    assert conflict(old, patched, function("schedule", "out = allocate(request)\n" + loop))


def test_cuda_is_followed_too():
    lines = "".join(f"  accumulate(value_{number});\n" for number in range(9))
    old = {"vllm/k.cu": f"void f() {{\n{lines}}}\n"}
    new = {"vllm/k.cu": '#include "k.cuh"\n', "vllm/k.cuh": f"void g() {{\n{lines}}}\n"}
    patched = {"vllm/k.cu": old["vllm/k.cu"].replace("_4", "_x")}
    assert merged(old, patched, new) == {"vllm/k.cuh": new["vllm/k.cuh"].replace("_4", "_x")}


def installed(files):
    files = {**files, "vllm/same.py": "x = 1\n"}
    rows = "".join(record_row(path, text.encode()) for path, text in files.items())
    return Memory({**files, "vllm-1.dist-info/RECORD": rows})


def test_other_files_are_read_only_for_a_lost_change_and_only_if_they_changed():
    new = installed({A: "import os\n" + OLD, B: "y = 1\n"})
    merge(installed({A: OLD}), as_files(fixed(OLD)), new)
    assert new.reads == {A}
    new = installed({A: "", B: OLD})
    assert B in merge(installed({A: OLD}), as_files(fixed(OLD)), new).files
    assert new.reads == {A, B, "vllm-1.dist-info/RECORD"}


def test_an_old_build_that_lists_nothing():
    base = Memory(OLD)
    base.names = lambda folder: []
    assert B in merge(base, as_files(fixed(OLD)), installed({A: "", B: OLD})).files


@pytest.mark.parametrize("name", ["under an if", "renamed", "into a class", "into a helper"])
def test_a_move_that_is_the_patch_itself_is_not_made_twice(name):
    assert merged(OLD, MOVES[name], MOVES[name]) == {}
    assert (
        merged(OLD + "\nx = 1\n", MOVES[name][A] + "\nx = 1\n", MOVES[name][A] + "\nx = 2\n") == {}
    )


def test_a_move_to_another_file_that_upstream_has_is_not_undone():
    new = MOVES["to another file"]
    assert merged(OLD, new, new) == {}


def test_a_header_whose_body_went_to_another_function_is_a_conflict():
    new = function("prepare") + "\n@traced\n" + function("schedule", "prepare(request)\n")
    assert "moved the body" in conflict("@traced\n" + OLD, OLD, "@traced\n" + new)


def test_changes_that_have_lost_one_place_are_marked_and_shown_once():
    patched = fixed(OLD).replace("allocate", "reserve")
    for new in ("x = 1\n", {}):
        result = run(OLD, patched, new)
        assert outcomes(result) == ["conflict", "conflict"]
        assert result.files[A].data.count(b"build_table") == 2  # the old build's, and the patch's
        [problem] = Work("work").problems_of("x", result.changes)
        assert problem.excerpt.count("reserve") == 1
