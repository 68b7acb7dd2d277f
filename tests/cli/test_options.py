"""Each option has one meaning, in the command and in bundles, and none is ignored in silence."""

import os
import re
import subprocess

import pytest

from tests.support.catalogs import replace
from tests.support.cli import COMMAND, on, patchkit, run
from vllm_patchkit.cli.options import RECEIPTS, SHADOW, TARGET, USUAL_OPTIONS

A = "vllm/a.py"


@pytest.fixture
def site(site, catalog):
    catalog.patch("x", replace("x = 1", "x = 2"), symptoms=["it broke"])
    catalog.manifest("m", ["x"], {"p": []}, versions=">=9")
    return site.install({A: "x = 1\n"})


def shown_flags(command):
    return set(re.findall(r"(?m)^  (--[a-z-]+)", patchkit(command, "--help").exits(0).out))


def test_help_shows_only_what_the_command_uses():
    assert shown_flags("list") == {"--catalog", "--no-builtin-catalog", "--json"}
    assert not shown_flags("new") & {"--manifest", "--patch", "--with", "--lock-timeout"}
    assert not shown_flags("pin") & {"--manifest", "--patch"}
    assert shown_flags("apply") >= {"--manifest", "--patch", "--with", "--lock-timeout"}


@pytest.mark.parametrize(
    ("command", "option"),
    [
        (["list"], ["--patch", "no-such"]),
        (["list"], ["--target", "."]),
        (["revert", "--target", "site"], ["--ignore-fixed"]),
        (["verify", "site"], ["--lock-timeout", "5"]),
        (["report", "site"], ["--lock-timeout", "0"]),
        (["pin", "site", "--like", "m", "--name", "n", "--image", "a/b:c"], ["--allow-unmatched"]),
        (["explain", "job.log"], ["--no-link-check"]),
    ],
)
def test_an_option_that_the_command_does_not_use_is_refused(
    site, catalog, tmp_path, command, option
):
    result = patchkit(*command, "--catalog", catalog, *option, cwd=tmp_path).exits(2)
    result.says("No such option", option[0])


@pytest.mark.parametrize(
    ("command", "option"),
    [
        (["verify", "site", "--json"], ["--markdown"]),
        (["bundle", "-o", "hook.sh", "--for", "site"], ["--python", "2.7"]),
    ],
)
def test_an_option_without_effect_is_a_warning(site, catalog, tmp_path, command, option):
    result = patchkit(*command, "--catalog", catalog, *option, cwd=tmp_path).exits(0)
    assert f"warning: {option[0]} has no effect" in result.err


def test_port_continue_warns_that_it_keeps_the_first_runs_options(tmp_path):
    result = patchkit("port", "--continue", "--without", "x", "--json", cwd=tmp_path).exits(2)
    assert "warning: --without has no effect with --continue" in result.err
    assert "--json has no effect" not in result.err


def test_the_list_of_commands_cuts_no_summary_short():
    assert "..." not in patchkit("--help").exits(0).out.partition("Commands:")[2]


@pytest.mark.parametrize(
    "flag", [option.flag for option in (TARGET, SHADOW, RECEIPTS, *USUAL_OPTIONS) if option.metavar]
)
def test_an_option_without_its_value_stops_the_run(site, catalog, flag):
    before = site.fingerprint()
    on("apply", site, catalog, extra=[flag, "--", "true"]).exits(2).says("requires an argument")
    assert site.fingerprint() == before


def test_a_variable_for_another_command_is_no_warning():
    assert patchkit("list", env={"PATCHKIT_PATCH": "x"}).exits(0).err == ""


def test_a_bad_variable_leaves_a_receipt(site, catalog, tmp_path):
    words, variables = ["--receipts", tmp_path / "logs"], {"PATCHKIT_NO_LINK_CHECK": "ture"}
    on("apply", site, catalog, extra=words, env=variables).exits(2)
    patchkit("audit", tmp_path / "logs").exits(1).says("neither true nor false")


def redirected(redirection, *words, **options):
    return run("bash", "-c", f'exec "$@" {redirection}', "bash", COMMAND, *words, **options)


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize(
    "words",
    [
        ["report", "site"],
        ["verify", "site"],
        ["list"],
        ["status", "--target", "site"],
        ["status", "--target", "site", "--json"],
        ["diff", "--target", "site"],
        ["bundle", "-o", "hook.sh", "--for", "site", "--json"],
    ],
    ids=" ".join,
)
def test_a_result_that_is_lost_is_exit_4(site, catalog, tmp_path, words, redirection):
    result = redirected(redirection, *words, "--catalog", catalog, cwd=tmp_path)
    result.exits(4).says("cannot write to standard output")
    assert ("work is done" in result.err) == (words[0] == "bundle")


def test_a_reader_that_left_gets_no_message():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([COMMAND, "list"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (4, b"")


@pytest.mark.parametrize("redirection", [">/dev/full 2>&1", ">&- 2>&-"])
def test_a_hook_whose_log_is_lost_still_patches(site, catalog, tmp_path, redirection):
    words = ["apply", "--target", site, "--catalog", catalog]
    redirected(redirection, *words).exits(0)
    assert site.read(A) == "x = 2\n"
    redirected(redirection, *words, "--", "touch", tmp_path / "served").exits(0)
    assert (tmp_path / "served").exists()
    redirected(redirection, *words, "--with", "no-such").exits(2)
