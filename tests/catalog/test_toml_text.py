import tomllib

from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_patchkit.catalog.toml_text import to_toml


@settings(derandomize=True, deadline=None, database=None)
@given(st.text() | st.text("'\"\\\n\r\t a\x7f"))
def test_users_text_stays_text_in_toml(text):
    values = {"a": text, "list": [text] * 9, "table": {text: {"b": text}}, "rows": [{"c": text}]}
    assert tomllib.loads(to_toml(values)) == values
