import pytest

from tests.edits.rewrite.helpers import edit
from vllm_patchkit.edits import rewrite
from vllm_patchkit.runtime.errors import UsageError


@pytest.mark.parametrize(
    ("rule", "saying"),
    [
        (edit("f(", replace="g"), "`find` = `f(` is not valid Python"),
        (edit("f", replace="g $"), "`replace` = `g $` is not valid Python"),
        (edit("if $C: $$$$$$", replace="if not $C: $$$"), "is not valid Python"),
        (edit("f($$$0)", replace="g"), "is not valid Python"),
        (edit("f($X)", replace="g(_$X)"), "is not valid Python"),
        (edit("f\0", replace="g"), "is not valid Python"),
        (edit(replace="g"), "`find` is missing"),
        (edit(" ", replace="g"), "holds no code"),
        (edit("$X", replace="g"), "would match anything"),
        (edit("$$$\na", replace="g"), "starts or ends with $$$"),
        (edit("f($X, $$$X)", replace="g"), "one name for both"),
        (edit("f", append="g"), "is not allowed with `append`"),
        (edit("f", add_argument="k=1"), "is not a call"),
        (edit("f()", add_item="k"), "is not a list"),
        (edit("f()", add_argument="k"), "is not one keyword argument"),
        (edit("f()", add_argument="k=1, j=2"), "is not one keyword argument"),
        (edit("f()", add_argument=")(k=1"), "is not one keyword argument"),
        (edit("[]", add_item=""), "is not one item"),
        (edit("[]", add_item="$$$"), "`add_item`"),
        (edit("f($X)", replace="g($Y)"), "uses $Y"),
        (edit("f($X)", replace="g($$$X)"), "uses $$$X"),
        (edit(append="g($$$)"), "uses $$$,"),
        (edit("f($A, $B)", replace="f($B, $A)"), "each match the other"),
        (edit("f('a')", replace='f( "a" )'), "changes nothing"),
        (edit("f", insert_after="# note"), "holds no code"),
        (edit("[" * 70 + "]" * 70, replace="g"), "nested deeper"),
        (edit("[" * 7000 + "]" * 7000, replace="g"), "nested deeper"),
        (edit("-" * 50_000 + "a", replace="g"), "nested deeper"),
        (edit("a" * 100_001, replace="g"), "longer than the limit"),
        (edit("f", replace="g", inside="C..f"), "`inside` = `C..f`"),
        (edit("f", replace="g", count=0), "`count` = `0`"),
        (edit(append="g", count=2), "`count` = `2`"),
        (edit(add_parameter="k=1"), "`inside` is missing"),
        (edit(add_parameter="k, j", inside="f"), "is not one parameter"),
        (edit(add_import="a = 1"), "is not one import"),
        (edit(add_import="import a", inside="f"), "is not allowed with `add_import`"),
    ],
)
def test_invalid(rule, saying):
    with pytest.raises(UsageError) as caught:
        rewrite.validate(rule)
    assert saying in str(caught.value)


def test_all_problems_are_reported_at_once():
    with pytest.raises(UsageError) as caught:
        rewrite.validate_pattern("f(", "a b")
    assert len(caught.value.problems) == 2
