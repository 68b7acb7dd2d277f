"""Text that came through a chat, a web page or another editor: the place and the character."""

import pytest

from tests.support.cli import patchkit

DIFF = (
    "--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1,2 +1,2 @@\n def f():\n-    return 1\n+    return 2\n"
)


@pytest.mark.parametrize(
    ("text", "code", "phrase"),
    [
        (DIFF.replace("\n", "\r"), 2, "fix.diff:1: has a CR alone"),
        (DIFF.replace("\n def", "\n\xa0def"), 2, "fix.diff:4: is malformed: this line has U+00A0"),
        (DIFF.replace("-  ", "-\xa0 "), 1, "<U+00A0>"),
        (f"```diff\n{DIFF}```\n", 0, "The changes of fix.diff"),
    ],
)
def test_a_diff(new, tmp_path, text, code, phrase):
    (tmp_path / "fix.diff").write_bytes(text.encode())
    new("--from-diff", tmp_path / "fix.diff", code=code).says(phrase)


def test_a_series_as_windows_saves_it(new, tmp_path):
    (tmp_path / "diffs").mkdir()
    (tmp_path / "diffs/b.diff").write_text(DIFF)
    (tmp_path / "diffs/series").write_bytes("\ufeffb.diff\r\n# a.diff\r\n".encode())
    new("--from-diff", tmp_path / "diffs").says("p-b")


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("# a\nformat\xa0= 1\n", "line 2 has U+00A0 (no-break space) in column 7"),
        ("```toml\nformat = 1\n```\n", "line 1 is a Markdown fence"),
        ("format = 1\nsummary = \u201cx\u201d\n", "line 2 has U+201C"),
        ("format = 1\rsummary = 'x'\r", "line 1 has a CR without an LF in column 11"),
    ],
)
def test_toml(catalog, text, phrase):
    catalog.write("patches/p/patch.toml", text)
    patchkit("list", "--catalog", catalog).exits(2).says(phrase)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("model:\n\tcontainer: secret\n", ":2: is not valid YAML: this line has a tab in column 1"),
        ("model:\n\xa0\xa0container: secret\n", ":2: has U+00A0"),
        ("model:\n  container:\xa0secret\n", ":2: has U+00A0"),
        ("```yaml\nmodel: secret\n```\n", ":1: is not valid YAML: this line is a Markdown fence"),
    ],
)
def test_a_recipe(tmp_path, text, phrase):
    (tmp_path / "r.yaml").write_bytes(text.encode())
    assert "secret" not in patchkit("report", "r.yaml", cwd=tmp_path).exits(2).says(phrase).text
