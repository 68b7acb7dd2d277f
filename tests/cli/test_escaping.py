"""No text of a user's can steer a terminal, or change how a reviewer reads the output."""

import io
import os
import pty
import subprocess

import pytest

from tests.support.catalogs import replace
from tests.support.cli import COMMAND, patchkit
from vllm_patchkit.runtime.console import write_lines
from vllm_patchkit.runtime.text import styled

HIDDEN = "\u202e\u2066\u200b\U000e0041"
SPELT_OUT = r"\u202e\u2066\u200b\U000e0041"


@pytest.fixture
def site(site, catalog):
    catalog.patch("x", replace("x = 1", f"x = '{HIDDEN}'"), summary=f"né {HIDDEN}")
    catalog.manifest("m", ["x"], versions=">=9")
    return site.install({"vllm/a.py": "x = 1\n"})


@pytest.mark.parametrize(
    "words",
    [["list"], ["apply", "--target", "site"], ["report", "site"], ["verify", f"no{HIDDEN}.whl"]],
    ids=lambda words: words[0],
)
def test_characters_that_reorder_or_hide_text_are_spelt_out(site, catalog, tmp_path, words):
    text = patchkit(*words, "--catalog", catalog, cwd=tmp_path).text
    assert "u202e" in text
    assert not set(HIDDEN) & set(text)


def test_so_they_are_in_the_head_of_a_bundle(site, catalog, tmp_path):
    patchkit("bundle", "-o", tmp_path / "hook.sh", "--for", site, "--catalog", catalog).exits(0)
    text = (tmp_path / "hook.sh").read_text()
    assert f"né {SPELT_OUT}" in text
    assert not set(HIDDEN) & set(text)


def test_a_diff_is_exact_in_a_pipe_and_spelt_out_on_a_terminal(site, catalog):
    words = ["diff", "--target", site, "--catalog", catalog]
    assert HIDDEN in patchkit(*words).exits(0).out
    reader, terminal = pty.openpty()
    subprocess.run([COMMAND, *words], stdout=terminal, check=True)
    shown = os.read(reader, 4096).decode()
    os.close(reader)
    os.close(terminal)
    assert SPELT_OUT in shown


def test_text_that_no_view_has_escaped_is_escaped_as_it_is_written():
    stream = io.StringIO()
    write_lines(stream, [styled(f"a\x1b[2J\r{HIDDEN}", "bold")])
    assert stream.getvalue() == rf"a\x1b[2J\x0d{SPELT_OUT}" + "\n"
