"""When the lines that look like a hunk's result prove that it is there, and when they don't."""

import pytest

from tests.edits.diff.helpers import Repository, applied, changes_once, conflicts, lines, unified

PAD = lines("p q r s t")
UNPROVEN = "too little context to prove"


def is_there(text, target):
    return applied(text, target).changes == {}


@pytest.mark.parametrize("context", [0, 1, 2])
@pytest.mark.parametrize("moved", ["", PAD], ids=["stated line", "moved"])
@pytest.mark.parametrize("result", ["return False", "pass", "raise NotImplementedError"])
def test_common_words_between_blank_lines_prove_nothing(context, moved, result):
    old = "top\n\n\nreturn supports(dtype)\n\n\nend\n"
    text = unified(old, old.replace("return supports(dtype)", result), context)
    conflicts(text, f"{moved}other\n\n\n{result}\n\n\nreturn rewritten()\n", "by chance")


def test_the_hash_proves_any_result(tmp_path):
    old, new = "a\n\nreturn f()\n\nb\n", "a\n\nreturn False\n\nb\n"
    changes_once(Repository(tmp_path / "r", old, new).diff("-U1"), old, new)


def test_the_next_hunk_proves_a_common_result():
    old = "a\n\nreturn f()\n\n" + lines("b c d e f g")
    new = old.replace("f()", "False").replace("\ne\n", "\nE\n")
    changes_once(unified(old, new, 1), PAD + old, PAD + new)


def test_a_definition_in_the_context_proves_a_common_result():
    old = "a\ndef supports():\n    return f()\n\nb\n"
    new = old.replace("f()", "False")
    changes_once(unified(old, new, 1), PAD + old, PAD + new)


def test_a_deletion_between_common_lines_proves_nothing():
    old = "f(\n    a,\n)\n\ncheck(a)\n\nreturn\nend\n"
    text = unified(old, old.replace("check(a)\n", ""), 2)
    conflicts(text, PAD + old.replace("check(a)", "check(a, b)") + "g(\n)\n\n\nreturn\n", UNPROVEN)


def test_a_kept_subject_proves_a_result_unless_another_line_has_it():
    text = unified("a\nself.grid = size(x)\n", "a\nself.grid = None\n", 0)
    assert is_there(text, PAD + "self.grid = None\n")
    conflicts(text, PAD + "self.grid = None\nself.grid = other()\n", "by chance")


def test_a_long_result_proves_itself():
    result = "return first(a) or second(b, c)\n"
    assert is_there(unified("a\nreturn old\n", "a\n" + result, 0), PAD + result)


def test_a_short_result_at_the_stated_line_needs_its_old_line_gone():
    text = unified("a\nreturn size(x, y)\n", "a\nreturn x\n", 0)
    assert is_there(text, "a\nreturn x\n")
    conflicts(text, "a\nreturn x\nreturn size(x, y, z)\n", "may be its old code")


OLD, NEW = lines("0 a b c d e f g 9"), lines("0 a b c D e f g 9")


@pytest.mark.parametrize("drift", [("d", "drift"), ("d", "x\ny\nz"), ("b", "B"), ("f", "f\nnew")])
def test_a_twin_with_the_fix_does_not_speak_for_code_that_has_moved_and_drifted(drift):
    ours = OLD.replace(*drift)
    for target in (PAD + ours + NEW, PAD + NEW + ours):
        conflicts(unified(OLD, NEW), target, "may be its old code", "fixed_when")


def test_a_twin_that_has_the_fix_too_raises_no_doubt():
    assert is_there(unified(OLD, NEW), PAD + NEW + PAD + NEW.replace("g", "G"))


@pytest.mark.parametrize("rest", ["", "\n\nelse:\n"], ids=["at the end", "with full context"])
def test_deleting_one_of_two_similar_lines_is_known_by_its_place(rest):
    kept = "size(x, y)\npass\n)\nreturn x\n)\n"
    old = f"{kept}size(x, y, z)\n{rest}"
    changes_once(unified(old, kept + rest), old, kept + rest)


@pytest.mark.parametrize("line", ["k = step(3)", "j = step(2)", "m = step(5)"])
def test_a_moved_hunk_does_not_land_in_a_twin_of_its_changed_code(line):
    body = "".join(f"        {name} = step({n})\n" for n, name in enumerate("hijklmn"))
    old = f"class M:\n    def prefill(s):\n{body}\n    def decode(s):\n{body}"
    head, _, tail = old.rpartition("k = step(3)")
    text = unified(old, f"{head}k = fixed(3){tail}")
    head, _, tail = old.rpartition(line)
    conflicts(text, f"{PAD}{head}{line} + 1{tail}", "may be its own code, changed")


def test_a_twin_that_has_slid_to_the_stated_line_is_no_place(tmp_path):
    body = "".join(f"        {name} = step({n})\n" for n, name in enumerate("hijklmn"))

    def module(*methods):
        return "class M:\n" + "".join(f"    def {name}(s):\n{code}\n" for name, code in methods)

    old = module(("prefill", body), ("decode", body))
    new = module(("prefill", body), ("decode", body.replace("step(3)", "fixed(3)")))
    swapped = module(("decode", body.replace("step(3)", "step(3, 1)")), ("prefill", body))
    conflicts(Repository(tmp_path / "r", old, new).diff(), swapped, "may be its own code")
