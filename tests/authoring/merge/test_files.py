"""Whole files, line ends, modes, markers and git itself."""

import pytest

from tests.authoring.merge.helpers import A, B, conflict, merged, outcomes, run
from vllm_patchkit.authoring.merge import has_markers
from vllm_patchkit.runtime.errors import SystemFailureError
from vllm_patchkit.runtime.files import File

TEXT = "".join(f"setting_{number} = {number}\n" for number in range(12))
OURS = TEXT.replace("= 2\n", "= 200\n")
THEIRS = TEXT.replace("= 9\n", "= 900\n")
BOTH = OURS.replace("= 9\n", "= 900\n")


def test_each_change_has_its_own_outcome():
    patched = TEXT.replace("= 0\n", "= 'a'\n").replace("= 5\n", "= 'b'\n")
    patched = patched.replace("= 7\n", "= 'c'\n").replace("= 11\n", "= 'd'\n")
    new = TEXT.replace("= 5\n", "= 'b'\n").replace("= 11\n", "= 'e'\n")
    result = run(TEXT, patched, new)
    assert [(change.line, change.outcome) for change in result.changes] == [
        (1, "unchanged"),
        (6, "upstream"),
        (8, "merged"),
        (12, "conflict"),
    ]
    assert (
        result.files[A]
        .data.decode()
        .endswith(
            "<<<<<<< the new build\nsetting_11 = 'e'\n||||||| the old build\nsetting_11 = 11\n"
            "=======\nsetting_11 = 'd'\n>>>>>>> the patch\n"
        )
    )
    assert result.changes[3].patch_diff == "@@ -12 +12 @@\n-setting_11 = 11\n+setting_11 = 'd'\n"
    assert result.changes[3].upstream_diff.endswith("+setting_11 = 'e'\n")


def test_a_patch_that_upstream_has_changes_no_file():
    result = run(TEXT, OURS, BOTH)
    assert (result.files, outcomes(result)) == ({}, ["upstream"])


def test_a_new_file():
    assert merged({}, TEXT, {}) == {A: TEXT}
    assert outcomes(run({}, TEXT, TEXT)) == ["upstream"]
    assert "another file" in conflict({}, TEXT, THEIRS)


def test_a_deleted_file():
    assert merged(TEXT, None, TEXT) == {A: None}
    assert outcomes(run(TEXT, None, {})) == ["upstream"]
    assert "upstream changed" in conflict(TEXT, None, THEIRS)
    assert B in conflict(TEXT, None, {B: THEIRS})


def test_a_file_that_upstream_deleted_or_renamed():
    assert conflict(TEXT, OURS, {}) == "upstream deleted the file"
    assert merged(TEXT, OURS, {B: THEIRS}) == {B: BOTH}
    assert "both" in conflict(TEXT, OURS, {B: THEIRS, "vllm/c.py": TEXT})
    assert conflict({A: TEXT, B: TEXT}, OURS, {B: TEXT})


def test_binary_files():
    assert run(b"\0a", b"\0b", b"\0a").files == {A: File(b"\0b")}
    assert outcomes(run(b"\0a", b"\0b", b"\0b")) == ["upstream"]
    assert "binary" in conflict(b"\0a", b"\0b", b"\0c")


def test_text_that_is_not_python_or_utf8():
    base, ours, theirs, both = (
        {"vllm/k.cu": b"// \xe9\n" + text.replace("\n", ";\n").encode()}
        for text in (TEXT, OURS, THEIRS, BOTH)
    )
    assert run(base, ours, theirs).files["vllm/k.cu"].data == both["vllm/k.cu"]


def test_line_ends_are_upstreams():
    base, ours, theirs, both = (text.replace("\n", "\r\n") for text in (TEXT, OURS, THEIRS, BOTH))
    assert merged(base, ours, theirs) == {A: both}
    assert merged(TEXT, OURS, theirs) == {A: both}
    assert merged(base, ours, THEIRS) == {A: BOTH}
    assert merged("a = 1\r\n", "a = 1\r\nf()\r\n", "a = 2\r\n") == {A: "a = 2\r\nf()\r\n"}


def test_a_missing_last_line_end():
    assert merged(TEXT[:-1], OURS[:-1], THEIRS[:-1]) == {A: BOTH[:-1]}
    assert merged(TEXT[:-1], OURS[:-1], THEIRS) == {A: BOTH}
    assert merged(TEXT[:-1], TEXT, THEIRS[:-1]) == {A: THEIRS}


def test_the_execute_bit():
    program = File(OURS.encode(), 0o755)
    assert run(TEXT, program, THEIRS).files == {A: File(BOTH.encode(), 0o755)}
    assert run(TEXT, OURS, File(THEIRS.encode(), 0o755)).files[A].mode == 0o755
    assert outcomes(run(TEXT, program, OURS)) == ["unchanged", "upstream"]


@pytest.mark.parametrize("line", [b"<<<<<<< HEAD", b"|||||||", b">>>>>>> the patch\r"])
def test_markers_are_seen(line):
    assert has_markers(b"x = 1\n" + line + b"\n")


@pytest.mark.parametrize("line", [b"=======", b">>> f()", b"k<<<1, 2>>>();", b"<" * 20])
def test_ordinary_lines_are_no_markers(line):
    assert not has_markers(b"Heading\n" + line + b"\n")


def test_the_users_git_settings_do_not_count(tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text("[merge]\nconflictStyle = nonsense\n[broken")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))
    assert merged(TEXT, OURS, THEIRS) == {A: BOTH}


def test_a_missing_git_has_a_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemFailureError, match="install git"):
        run(TEXT, OURS, THEIRS)
