"""Each option has one meaning, in the command and in bundles, and none is ignored in silence."""

import os
import re
import subprocess

import pytest

from tests.support.catalogs import replace
from tests.support.cli import CHECKOUT, COMMAND, on, patchkit, run
from vllm_patchkit import Options, UsageError, apply
from vllm_patchkit.cli import options as shared
from vllm_patchkit.cli.options import RECEIPTS, SHADOW, TARGET, USUAL_OPTIONS
from vllm_patchkit.runtime.variables import SETTINGS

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
        (["verify", "site"], ["--setup-script", "hook.sh"]),
        (["bundle", "-o", "hook.sh", "--for", "site"], ["--python", "2.7"]),
    ],
)
def test_an_option_without_effect_is_refused(site, catalog, tmp_path, command, option):
    result = patchkit(*command, "--catalog", catalog, *option, cwd=tmp_path).exits(2)
    result.says(f"{option[0]} has no effect")


def test_port_continue_takes_no_option_that_selects(tmp_path):
    result = patchkit("port", "--continue", "--without", "x", "--json", cwd=tmp_path).exits(2)
    result.says("--without has no effect with --continue")


@pytest.mark.parametrize(
    "words",
    [
        *(["apply", flag, ""] for flag in ("--target", "--shadow", "--image", "--manifest")),
        ["apply", "--receipts", " "],
        ["apply", "--catalog", ""],
        ["audit", ""],
        ["bundle", "-o", "hook.sh", "--for", ""],
        ["verify", "site", "--setup-script", ""],
    ],
    ids=" ".join,
)
def test_an_empty_value_is_refused(site, catalog, tmp_path, words):
    before = site.fingerprint(), sorted(tmp_path.iterdir())
    variables = {"PATCHKIT_TARGET": str(site.root), "PATCHKIT_CATALOG": str(catalog.root)}
    patchkit(*words, env=variables, cwd=tmp_path).exits(2).says("is empty")
    assert (site.fingerprint(), sorted(tmp_path.iterdir())) == before


@pytest.mark.parametrize("name", ["shadow", "receipts"])
def test_the_api_refuses_an_empty_value(site, name):
    with pytest.raises(UsageError, match="target is empty"):
        Options(target="")
    with pytest.raises(UsageError, match=f"{name} is empty"):
        apply(Options(target=site), **{name: ""})


@pytest.mark.parametrize(
    ("variable", "remedy"),
    [
        ("PATCHKIT_PROFLE", "did you mean PATCHKIT_PROFILE?"),
        ("VLLM_PATCHKIT_WITH", "did you mean PATCHKIT_WITH?"),
        ("patchkit_without", "did you mean PATCHKIT_WITHOUT?"),
        ("PATCH_KIT_SHADOW", "did you mean PATCHKIT_SHADOW?"),
        ("PATCHKIT_DRY_RUN", "unset it"),
    ],
)
def test_a_misspelt_variable_is_refused(site, catalog, tmp_path, variable, remedy):
    logs = tmp_path / "logs"
    result = on("apply", site, catalog, extra=["--receipts", logs], env={variable: "p"})
    result.exits(2).says(variable, remedy)
    assert site.read(A) == "x = 1\n"
    patchkit("audit", logs).exits(1).says(variable)


def test_every_variable_that_is_named_is_known():
    paths = [*CHECKOUT.glob("vllm_patchkit/**/*.py"), *CHECKOUT.glob("docs/*.md")]
    texts = [path.read_text() for path in paths]
    named = {name.lower() for text in texts for name in re.findall(r"\bPATCHKIT_(\w+)", text)}
    named |= {name for text in texts for name in re.findall(r'\bsetting\("(\w+)"', text)}
    named |= {each.name for each in vars(shared).values() if isinstance(each, shared.SharedOption)}
    assert named | {option.name for option in USUAL_OPTIONS} <= set(SETTINGS)


def test_a_folder_of_receipts_that_cannot_be_made_stops_the_run(site, catalog, tmp_path):
    (tmp_path / "file").touch()
    words = ["--receipts", tmp_path / "file/logs", "--", "touch", tmp_path / "served"]
    on("apply", site, catalog, extra=words).exits(4).says("no receipt can be written")
    assert site.read(A) == "x = 1\n"
    assert not (tmp_path / "served").exists()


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
