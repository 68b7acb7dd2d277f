"""Long work shows its progress on stderr, and short work does not."""

import logging
from types import SimpleNamespace

import pytest

from vllm_patchkit import Options, new_patch
from vllm_patchkit.cli import progress
from vllm_patchkit.model.progress import progress_log, with_progress


@pytest.fixture
def clock(monkeypatch):
    """The meter's clock, which stands still until the test sets `now`."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress_log, "handlers", [])
    monkeypatch.setattr(progress_log, "propagate", True)
    yield clock
    progress_log.setLevel(logging.NOTSET)


def test_a_line_comes_after_two_seconds_and_then_now_and_then(clock, capsys):
    progress.show_progress()
    for _ in with_progress("reading", [f"file\x1b{number}" for number in range(20)]):
        clock.now += 1
    shown = capsys.readouterr()
    assert shown.err == "reading file\\x1b2 (3 of 20)\nreading file\\x1b17 (18 of 20)\n"
    assert shown.out == ""


def test_new_says_which_file_it_is_at(clock, capsys, site, catalog, tmp_path):
    site.install({"vllm/a.py": "x = 1\n"})
    diff = tmp_path / "p.diff"
    diff.write_text("--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1 +1 @@\n-x = 1\n+x = 2\n")
    progress.show_progress()
    clock.now = 2
    new_patch("p", Options(target=site, catalogs=[catalog]), from_diff=diff)
    assert capsys.readouterr().err == "drafting the edits of vllm/a.py (1 of 1)\n"
