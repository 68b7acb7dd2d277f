import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cli import CHECKOUT, run
from tests.support.system import bare_python, needs
from vllm_patchkit.plumbing import quick_json

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_it_agrees_with_json(value):
    text = json.dumps(value, sort_keys=True)
    assert quick_json.dumps(value) == text
    assert quick_json.loads(text.encode()) == json.loads(text)


@needs("micromamba")
@pytest.mark.parametrize("python", ["3.12", "3.14"])
@pytest.mark.parametrize("text", ["", "{", '{"a" 1}', "{} x"])
def test_bad_text_gives_jsons_error_although_json_is_not_loaded(python, text):
    script = (
        "from vllm_patchkit.plumbing.quick_json import loads\n"
        f"try: loads({text.encode()!r})\n"
        "except ValueError as error: print(type(error).__name__)"
    )
    assert (
        run(bare_python(python) / "python3", "-Bc", script, cwd=CHECKOUT).out == "JSONDecodeError\n"
    )
