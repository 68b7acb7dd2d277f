import pytest

from vllm_patchkit.runtime.errors import UsageError
from vllm_patchkit.srtctl.documents import load_yaml


def nested(first, form):
    """Ten levels, each of which names the one before it nine times."""
    levels = [form.format(", ".join([f"*a{n}"] * 9)) for n in range(10)]
    return "".join(f"a{n}: &a{n} {value}\n" for n, value in enumerate([first, *levels]))


@pytest.mark.parametrize(
    "text",
    [
        nested("x", "[{}]"),
        nested("[]", "[{}]"),
        nested("{k: v}", "{{<<: [{}]}}"),
        f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 500}]",
        "a: &a {b: [*a]}",
    ],
    ids=["lists", "empty lists", "merges", "long text", "circle"],
)
def test_aliases_cannot_blow_a_file_up(tmp_path, text):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(UsageError, match="check its anchors"):
        load_yaml(tmp_path / "recipe.yaml")


def test_ordinary_aliases_are_read(tmp_path):
    (tmp_path / "recipe.yaml").write_text("a: &a {k: v}\nb: {<<: *a, l: *a}\n")
    assert load_yaml(tmp_path / "recipe.yaml")["b"] == {"k": "v", "l": {"k": "v"}}
