"""What the last release stored still opens, and what it offered is still there.

`old` is that release's command, and `new` is the code at hand. New may only add.
"""

import fcntl
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.catalogs import CatalogFolder, replace, replacing
from tests.support.cli import COMMAND, THIS_PYTHON, run
from tests.support.last_release import last_release
from tests.support.releases import CACHE
from tests.support.sites import STATE_FOLDER, Site

ORIGINAL = {
    "vllm/a.py": "def f():\n    return 1\n",
    "vllm/b.py": "b = 1\n",
    "vllm/k.cu": "one;\n",
    "vllm/unused.so": "\0",
}
PATCHED = {
    "vllm/a.py": "def f():\n    return 2\n",
    "vllm/k.cu": "two;\n",
    "vllm/added.bin": "\0\1",
    "vllm/unused.so": None,
}
APPLIED = {"rewrite": "applied", "diff": "applied", "files": "applied"}
DIFF = "--- a/vllm/k.cu\n+++ b/vllm/k.cu\n@@ -1 +1 @@\n-one;\n+two;\n"
SCRIPT = """\
cd /usr/local/lib/python3.12/dist-packages/vllm
printf '\\0\\1' > added.bin
rm unused.so
"""
COMMIT = "abcdef123"


class Release:
    """One installed version of vllm-patchkit."""

    def __init__(self, bin_folder):
        self.command = bin_folder / "vllm-patchkit"
        self.python = bin_folder / "python"

    def __call__(self, *words, env=None, **options):
        variables = {"PATCHKIT_CACHE": str(CACHE / "libcst"), **(env or {})}
        return run(self.command, *words, env=variables, **options)

    def on(self, site, catalog, command, *words):
        """Runs a command with --json on `site`, with `catalog` alone."""
        return self(command, "--target", site, *only(catalog), "--json", *words)


def only(catalog):
    return ["--no-builtin-catalog", "--catalog", catalog]


def fresh_site(folder):
    return Site(folder).install(ORIGINAL, commit=COMMIT)


def contents(site):
    """The text of each file that the patches change, or None where there is no file."""
    found = dict.fromkeys(PATCHED)
    for path in PATCHED:
        if (site.root / path).exists():
            found[path] = site.read(path)
    return found


def package_fingerprint(site):
    """Changes with any write to the package. The state folder may be brought up to date."""
    return Site(site.root / "vllm").fingerprint()


def launch(bundle, site, **variables):
    """Runs a bundle on `site`, as srtctl does."""
    path = f"{COMMAND.parent}:/usr/bin:/bin"
    variables = {"PATH": path, "PYTHONPATH": str(site.root), **variables}
    return run("bash", bundle, env=variables, cwd=site.root.parent)


@pytest.fixture(scope="module")
def old():
    return Release(last_release())


@pytest.fixture(scope="module")
def new():
    return Release(COMMAND.parent)


@pytest.fixture(scope="module")
def old_catalog(old, tmp_path_factory):
    """A catalog with each kind of edit, written by the last release's `new` and `pin`."""
    work = Site(tmp_path_factory.mktemp("old-catalog"))
    catalog = CatalogFolder(work.root / "catalog")
    site = fresh_site(work.root / "site")
    edited = fresh_site(work.root / "edited")
    edited.write("vllm/a.py", PATCHED["vllm/a.py"])
    work.write("fix.diff", DIFF)
    work.write("fix.sh", SCRIPT)

    old.on(edited, catalog, "new", "rewrite", "--from-edits", "--base", site).exits(0)
    old.on(site, catalog, "new", "diff", "--from-diff", work.root / "fix.diff").exits(0)
    old.on(site, catalog, "new", "files", "--from-script", work.root / "fix.sh").exits(0)
    model = catalog.manifest("model", list(APPLIED), versions="<1")
    old("pin", site, "--like", "model", "--name", "pinned", *only(catalog)).exits(0)
    model.unlink()
    return catalog


@pytest.fixture
def catalog(old_catalog, tmp_path):
    """A copy of the old catalog, which a test may change."""
    catalog = CatalogFolder(tmp_path / "catalog")
    shutil.copytree(old_catalog, catalog, dirs_exist_ok=True)
    return catalog


@pytest.fixture
def site(tmp_path):
    return fresh_site(tmp_path / "site")


@pytest.fixture(scope="module", params=["engine", "frozen"])
def old_bundle(request, old, old_catalog, tmp_path_factory):
    """A bundle of the old catalog in each form, made by the last release."""
    folder = tmp_path_factory.mktemp("old-bundle")
    forms = {"engine": ["--python", THIS_PYTHON], "frozen": ["--for", fresh_site(folder / "site")]}
    old("bundle", "-o", folder / "hook.sh", *forms[request.param], *only(old_catalog)).exits(0)
    return folder / "hook.sh"


# What the last release stored


def test_the_catalog_gives_the_same_bytes(old, new, site, catalog, tmp_path):
    other = fresh_site(tmp_path / "other")
    old.on(other, catalog, "apply").exits(0)
    applied = new.on(site, catalog, "apply").exits(0)
    assert (applied.json["manifest"], applied.states) == ("pinned", APPLIED)
    assert contents(site) == PATCHED
    assert site.snapshot(state=False) == other.snapshot(state=False)


def test_a_state_is_read_kept_and_reverted(old, new, site, catalog):
    original = site.snapshot()
    old.on(site, catalog, "apply").exits(0)
    before = package_fingerprint(site)

    assert new.on(site, catalog, "status", "--check").exits(0).states == APPLIED
    again = new.on(site, catalog, "apply").exits(0)
    assert (again.states, again.json["changed"]) == (APPLIED, [])
    assert package_fingerprint(site) == before

    assert set(new.on(site, catalog, "revert").exits(0).json["removed"]) == set(APPLIED)
    assert site.snapshot() == original


def test_one_patch_is_taken_out_of_a_state(old, new, site, catalog):
    old.on(site, catalog, "apply").exits(0)
    result = new.on(site, catalog, "apply", "--without", "diff").exits(0).json
    assert (result["removed"], result["changed"]) == (["diff"], ["vllm/k.cu"])
    assert contents(site) == {**PATCHED, "vllm/k.cu": ORIGINAL["vllm/k.cu"]}


def test_a_shadow_is_reused(old, new, site, catalog, tmp_path):
    shadow = Site(tmp_path / "shadow")
    old.on(site, catalog, "apply", "--shadow", shadow).exits(0)
    before = package_fingerprint(shadow)
    assert new.on(site, catalog, "apply", "--shadow", shadow).exits(0).states == APPLIED
    assert contents(shadow) == PATCHED
    assert package_fingerprint(shadow) == before


def test_old_and_new_receipts_are_audited_together(old, new, old_bundle, catalog, tmp_path):
    logs = tmp_path / "logs"
    sites = [fresh_site(tmp_path / f"site{task}") for task in range(4)]

    def task(number):
        slurm = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": str(number)}
        return {"PATCHKIT_RECEIPTS": str(logs), **slurm}

    old("apply", "--target", sites[0], *only(catalog), env=task(0)).exits(0)
    launch(old_bundle, sites[1], **task(1)).exits(0)
    new("apply", "--target", sites[2], *only(catalog), env=task(2)).exits(0)
    receipts = (
        new("audit", logs, "--no-loaded", "--expect", "3", "--json").exits(0).json["receipts"]
    )
    assert [receipt["verdict"] for receipt in receipts] == ["ok", "ok", "ok"]
    assert len({receipt["digest"] for receipt in receipts}) == 1

    sites[3].write("vllm/k.cu", "drifted;\n")
    old("apply", "--target", sites[3], *only(catalog), env=task(3)).exits(1)
    receipts = new("audit", logs, "--no-loaded", "--json").exits(1).json["receipts"]
    assert [each["task"] for each in receipts if each["verdict"] == "failed"] == ["7.0.3"]


def test_verify_judges_an_old_bundle(new, old_bundle, site, catalog, tmp_path):
    home = Site(tmp_path / "srt-slurm")
    home.write("configs/hook.sh", old_bundle.read_bytes())
    home.write("job.yaml", f"model: {{container: {site.root}}}\nsetup_script: hook.sh\n")
    verify = ["verify", home.root / "job.yaml", *only(catalog)]
    assert "not a patchkit bundle" not in new(*verify).exits(0).text

    patch = catalog.root / "patches/rewrite/patch.toml"
    patch.write_text(patch.read_text().replace("return 2", "return 3"))
    new(*verify).exits(1).says("out of date")


def test_what_an_old_bundle_applied_is_kept_and_reverted(new, old_bundle, site, catalog):
    original = site.snapshot()
    launch(old_bundle, site).exits(0)
    before = package_fingerprint(site)
    assert new.on(site, catalog, "apply").exits(0).states == APPLIED
    assert package_fingerprint(site) == before
    new.on(site, catalog, "revert").exits(0)
    assert site.snapshot() == original


def test_an_old_bundle_runs_on_a_new_state(new, old_bundle, site, catalog):
    original = site.snapshot()
    new.on(site, catalog, "apply", "--no-guard").exits(0)
    before = package_fingerprint(site)
    launch(old_bundle, site).exits(0).says("nothing to do")
    assert package_fingerprint(site) == before

    # The bundle must now take out a patch that it does not know, from the stored original.
    catalog.patch("other", replace("return 1", "return 5"))
    new.on(site, catalog, "apply", "--patch", "other").exits(0)
    launch(old_bundle, site).exits(0)
    assert contents(site) == PATCHED
    new.on(site, catalog, "revert").exits(0)
    assert site.snapshot() == original


# The API and the flags


# These have changed on purpose, and CHANGELOG.md has the upgrade step for each.
SAFER_DEFAULTS = {
    "apply has the default guard=False",
    "make_bundle has the default guard=False",
    "audit has the default loaded=False",
}


def test_the_api_only_grows(old, new):
    script = Path(__file__).with_name("describe_api.py")
    before = run(old.python, script).exits(0).json
    after = run(new.python, script).exits(0).json
    assert before["package"] != after["package"]
    assert set(before["promises"]) - set(after["promises"]) == SAFER_DEFAULTS
    for function, parameters in before["required"].items():
        assert set(after["required"][function]) <= set(parameters), function


@pytest.fixture(scope="module")
def old_help(old):
    """The last release's --help for each of its commands."""
    listing = old("--help").exits(0).out.partition("\nCommands")[2]
    commands = re.findall(r"(?m)^  ([a-z]+)  ", listing)
    assert "apply" in commands
    return {command: old(command, "--help").exits(0).out for command in commands}


def flags_in(help_text):
    """The words that use each flag of a --help once, with a value where it takes one."""
    words = []
    options = help_text.partition("Options:")[2]
    for short, flag, value in re.findall(r"(?m)^  (?:(-\w), )?(--[\w-]+)( \S)?", options):
        for spelling in filter(None, [short, flag]):
            if not value:
                words.append(spelling)
            elif spelling == short:
                words += [spelling, "1"]
            else:
                words.append(f"{spelling}=1")
    return words


def test_every_flag_is_still_accepted(new, old_help):
    new("--version").exits(0).says("vllm-patchkit")
    for command, help_text in old_help.items():
        flags = flags_in(help_text)
        assert "--json" in flags
        # All flags are parsed before --help stops the run, as the unknown one shows.
        new(command, *flags).exits(0).says("Usage:")
        new(command, *flags, "--no-such-flag").exits(2)


# The variables


@pytest.fixture
def choices(site, catalog, tmp_path):
    """Gives the catalog something for each variable to select. Returns the variables for it."""
    catalog.patch("extra", {"file": "vllm/b.py", "append": "extra = 1"})
    catalog.patch("more", {"file": "vllm/b.py", "append": "more = 1"})
    catalog.patch("unlinked", {"file": "vllm/b.py", "append": "print(absent)"})
    sign = [{"file": "vllm/b.py", "text": "b = 1"}]
    catalog.patch("fixed", {"file": "vllm/b.py", "append": "fixed = 1"}, fixed_when=sign)
    catalog.manifest("by-image", ["rewrite"], {"full": ["extra"]}, images=["a/b:c"])
    Site(tmp_path / "unknown").install(ORIGINAL, "0.24.0")
    CatalogFolder(tmp_path / "second").patch("rewrite", replace("absent", "never"))
    return {"TARGET": "site", "CATALOG": "catalog", "NO_BUILTIN_CATALOG": "1", "JSON": "1"}


def with_prefix(variables):
    return {f"PATCHKIT_{name}": value for name, value in variables.items()}


def outcome(result):
    """What a run of `status` has decided."""
    document = result.json
    target = document.get("target") or {}
    return {
        "exit code": result.code,
        "build": [target.get(key) for key in ("version", "image", "arch")],
        "manifest": document.get("manifest"),
        "states": {patch["id"]: patch["state"] for patch in document.get("patches", [])},
        "changed": document.get("changed"),
    }


# A variable of `status`, its value, and the other variables that it needs to have an effect.
SELECTING = [
    ("TARGET", "unknown", {}),
    ("CATALOG", "catalog:second", {}),
    ("NO_BUILTIN_CATALOG", "0", {"TARGET": "unknown"}),
    ("IMAGE", "a/b:c", {"MANIFEST": "by-image"}),
    ("ARCH", "aarch64", {}),
    ("MANIFEST", "by-image", {}),
    ("PROFILE", "full", {"MANIFEST": "by-image"}),
    ("WITH", "extra,more", {}),
    ("WITHOUT", "diff files", {}),
    ("PATCH", "extra, more", {}),
    ("IGNORE_FIXED", "true", {"PATCH": "fixed"}),
    ("ALLOW_UNMATCHED", "yes", {"TARGET": "unknown"}),
    ("NO_LINK_CHECK", "1", {"PATCH": "unlinked"}),
]


def test_no_variable_of_the_last_release_is_left_out_here(old_help):
    named = set(re.findall(r"PATCHKIT_(\w+)", "".join(old_help.values())))
    selecting = {name for name, _, _ in SELECTING}
    assert named == selecting | {
        "JSON",
        "LOCK_TIMEOUT",
        "RECEIPTS",
        "SHADOW",
        "GUARD",
        "ALLOW_NO_VLLM",
    }


@pytest.mark.parametrize(("name", "value", "others"), SELECTING)
def test_a_variable_selects_as_before(old, new, choices, tmp_path, name, value, others):
    without = with_prefix({**choices, **others})
    given = with_prefix({**choices, **others, name: value})
    expected = outcome(old("status", env=given, cwd=tmp_path))
    assert outcome(old("status", env=without, cwd=tmp_path)) != expected
    assert outcome(new("status", env=given, cwd=tmp_path)) == expected


@pytest.fixture(params=["old", "new"])
def either(request):
    """Each version in turn: the old one shows that a test asks only for what was released."""
    return request.getfixturevalue(request.param)


def test_the_variables_of_apply(either, site, choices, tmp_path):
    variables = with_prefix({**choices, "SHADOW": "shadow", "RECEIPTS": "logs"})
    assert either("apply", env=variables, cwd=tmp_path).exits(0).states == APPLIED
    assert contents(Site(tmp_path / "shadow")) == PATCHED
    assert len(list((tmp_path / "logs").glob("*.json"))) == 1

    variables = with_prefix({**choices, "TARGET": "second", "ALLOW_NO_VLLM": "1"})
    assert either("apply", env=variables, cwd=tmp_path).exits(0).json["no_vllm"]
    guarded = fresh_site(tmp_path / "guarded")
    variables = with_prefix({**choices, "TARGET": str(guarded.root), "GUARD": "1"})
    assert either("apply", env=variables, cwd=tmp_path).exits(0).json["guard"] == "added"

    (site.root / STATE_FOLDER).mkdir()
    with (site.root / STATE_FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        variables = with_prefix({**choices, "LOCK_TIMEOUT": "0.1"})
        either("apply", env=variables, cwd=tmp_path, timeout=60).exits(4).says("--lock-timeout")


def test_the_variables_of_downloads(either, site, catalog, server, tmp_path):
    commit = "ab" * 20
    catalog.patch(
        "remote",
        {
            "file": "vllm/b.py",
            "overlay": f"github:owner/repo@{commit}",
            **replacing(ORIGINAL["vllm/b.py"]),
        },
    )
    server.serve(f"/raw/owner/repo/{commit}/vllm/b.py", b"b = 2\n")
    variables = {
        "CACHE": str(tmp_path / "downloads"),
        "GITHUB_RAW": f"{server.url}/raw",
        "GITHUB_API": f"{server.url}/api",
        "WHEELS_URL": f"{server.url}/wheels",
    }
    env = with_prefix(variables)
    either("apply", "--target", site, *only(catalog), "--patch", "remote", env=env).exits(0)
    assert site.read("vllm/b.py") == "b = 2\n"
    assert any((tmp_path / "downloads").iterdir())

    either("new", "pr", "--from-pr", "1", "--target", site, *only(catalog), env=env)
    either("verify", f"commit:{commit}", *only(catalog), env=env)
    assert {path.split("/")[1] for path, _ in server.requests} == {"raw", "api", "wheels"}


def test_the_variable_that_shows_a_traceback(either, tmp_path):
    work = Site(tmp_path)
    work.write("broken/yaml.py", "raise RuntimeError('a broken library')\n")
    work.write("job.yaml", "model: {container: site}\n")

    def errors(**variables):
        env = {**os.environ, "PYTHONPATH": str(tmp_path / "broken"), **variables}
        command = [either.command, "verify", "job.yaml"]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True).stderr

    assert "Traceback" not in errors()
    assert "Traceback" in errors(PATCHKIT_DEBUG="1")


# The JSON documents

# Each run's exit code and words, in order. They start in a folder that `json_runs` lays out.
RUNS = [
    (0, "list"),
    (2, "list --catalog absent"),
    (0, "status"),
    (0, "status --target drifted"),
    (1, "status --check"),
    (2, "status --no-such-flag"),
    (3, "status --target unknown"),
    (0, "diff"),
    (1, "diff --target drifted"),
    (0, "verify site"),
    (1, "verify site drifted"),
    (2, "verify absent.yaml"),
    (0, "report site"),
    (1, "report drifted"),
    (0, "explain failed.log"),
    (1, "explain fix.diff"),
    (0, "bundle -o frozen.sh --for site"),
    (0, f"bundle -o engine.sh --python {THIS_PYTHON}"),
    (1, "bundle -o frozen.sh --for drifted"),
    (0, "new copy --from-diff fix.diff"),
    (1, "new misfit --from-diff fix.diff --target drifted"),
    (0, "pin unknown --like pinned --name next"),
    (2, "pin site --like absent --name other"),
    (0, "submit -f job.yaml --dry-run"),
    (2, "submit -f absent.yaml --dry-run"),
    (0, "port --from site --to unknown"),
    (2, "port --from site"),
    (0, "lock site"),
    (2, "lock site --check"),
    (0, "apply --shadow shadow"),
    (0, "apply --receipts logs"),
    (0, "audit served"),
    (1, "apply --receipts logs --target drifted"),
    (1, "audit logs"),
    (0, "revert"),
    (4, "revert --target absent"),
]


def json_runs(release, old_catalog, folder):
    """Makes all of RUNS in `folder`. Returns each JSON document, the receipts too, by a name."""
    work = Site(folder)
    catalog = CatalogFolder(folder / "catalog")
    shutil.copytree(old_catalog, catalog, dirs_exist_ok=True)
    catalog.patch("known", {"file": "vllm/b.py", "append": "c = 1"}, symptoms=["it broke"])
    catalog.manifest("later", ["known"], {"full": ["diff"]}, versions=">=10")
    fresh_site(folder / "site")
    fresh_site(folder / "drifted").write("vllm/k.cu", "drifted;\n")
    Site(folder / "unknown").install(ORIGINAL, "8.0.0", "123456789")
    shutil.copytree(Path(__file__).with_name("receipts-1-counted"), folder / "served")
    work.write("fix.diff", DIFF)
    work.write("job.yaml", f"model: {{container: {folder / 'site'}}}\n")
    work.write("srtslurm.yaml", f"srtctl_root: {folder}\n")
    (folder / "configs").mkdir()
    work.write("failed.log", "RuntimeError: it broke\n")

    env = with_prefix({"TARGET": "site", "CATALOG": "catalog", "NO_BUILTIN_CATALOG": "1"})
    documents = {}
    for code, words in RUNS:
        result = release(*words.split(), "--json", env=env, cwd=folder)
        assert result.code == code, f"{words}\n{result.text}"
        documents[f"{words} (exit {code})"] = result.json
    for path in (folder / "logs").glob("*.json"):
        receipt = json.loads(path.read_text())
        documents[f"a receipt (exit {receipt['exit_code']})"] = receipt
    return documents


def keys_in(value, path=""):
    """The path of each key at any depth, once alone and once with its type, unless it is null."""
    found = set()
    if isinstance(value, list):
        for item in value:
            found |= keys_in(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            found.add(f"{path}/{key}")
            if item is not None:
                found.add(f"{path}/{key} is a {type(item).__name__}")
            found |= keys_in(item, f"{path}/{key}")
    return found


def test_every_command_is_run_to_success_and_to_failure_here(old_help):
    assert {words.split()[0] for code, words in RUNS if code == 0} == set(old_help)
    assert {words.split()[0] for code, words in RUNS if code != 0} == set(old_help)


def test_json_keys_only_grow(old, new, old_catalog, tmp_path):
    before = json_runs(old, old_catalog, tmp_path / "old")
    after = json_runs(new, old_catalog, tmp_path / "new")
    assert keys_in(before) - keys_in(after) == set()
