"""new --from-script keeps what a script knows, and says what the patch lacks."""

import hashlib

import pytest

from tests.authoring.conftest import FILES
from tests.support.cli import on, run
from tests.support.system import needs
from vllm_patchkit.authoring.change import Description
from vllm_patchkit.authoring.header import script_header
from vllm_patchkit.authoring.masking import masked

pytestmark = needs("bwrap")
VLLM = "/usr/local/lib/python3.12/dist-packages/vllm"
EDIT = f"sed -i s/1/2/ {VLLM}/a.py\n"
GITHUB = "https://github.com/vllm-project/vllm"


@pytest.fixture
def convert(new, catalog, tmp_path):
    """Converts a script of this text, and returns the patch's folder."""

    def start(text, **options):
        (tmp_path / "configs").mkdir()
        (tmp_path / "configs/old.sh").write_text(text)
        new("--from-script", tmp_path / "configs/old.sh", **options)
        return catalog.root / "patches/p"

    return start


def test_the_header_is_kept_and_the_script_is_not(convert, saved):
    why = "Return two. One is '''wrong''',\nsee vLLM PR #12.\n\n[[edit]]"
    header = "".join(f"# {line}\n" for line in why.split("\n"))
    text = f"#!/bin/bash\n# SPDX-License-Identifier: MIT\nset -e\n\n{header}{EDIT}# Not this.\n"
    assert [path.name for path in convert(text).iterdir()] == ["patch.toml"]
    assert (saved()["summary"], saved()["why"]) == ("Return two", why)
    assert saved()["upstream"] == [f"{GITHUB}/pull/12"]


@pytest.mark.parametrize(
    ("mention", "link"),
    [
        (f"({GITHUB}/issues/7).", f"{GITHUB}/issues/7"),
        (f"vllm-project/vllm#7, {GITHUB}/pull/7", f"{GITHUB}/pull/7"),
        ("a/b PR #7", "https://github.com/a/b/pull/7"),
        ("vLLM commit 8b00f41", f"{GITHUB}/commit/8b00f41"),
        ("https://me:pw@example.com/x?key=1 and step #2", "https://example.com/x"),
    ],
)
def test_a_docstring_gives_links(mention, link):
    assert script_header(f'"""See {mention}\n"""\nimport os\n'.encode()).upstream == (link,)


def test_a_licence_is_no_reason():
    assert script_header(b"# Copyright X\n# Licensed under Y\nls\n") == Description()


def test_a_hash_guard_becomes_base_sha256(convert, saved, site, catalog):
    a, kernel = (FILES[path].encode() for path in ("vllm/a.py", "vllm/sub/k.cu"))
    hashes = [hashlib.sha256(a).hexdigest(), hashlib.md5(kernel).hexdigest(), "f" * 64]
    guards = "".join(f"KNOWN={each}\n" for each in hashes)
    folder = convert(f"{guards}{EDIT}echo two >> {VLLM}/sub/k.cu; echo x > {VLLM}/sub/new.cu")
    bases = [edit.get("base_sha256") for edit in saved()["edit"]]
    assert bases == [None, hashes[0], hashlib.sha256(kernel).hexdigest()]
    assert "not checked:\n#     old.sh:3\n" in (folder / "patch.toml").read_text()
    site.write("vllm/a.py", a + b"x = 0\n")
    on("apply", site, catalog, "p").exits(1).says("base_sha256")


def test_installs_become_a_script_without_their_secrets(convert, server):
    host = server.url.removeprefix("http://")
    text = f"""set -e
    pip show vllm && pip list
    sudo apt-get install -y numactl
    PIP_NO_DEPS=1 python3 -m pip install 'six>=1; os_name == "$x"' -r /configs/more.txt
    uv pip install -i http://me:hunter2@{host}/simple "--header=$MY_TOKEN"
    {EDIT}"""
    folder = convert(text, env={"MY_TOKEN": "swordfish"}).with_name("p-deps")
    for file in folder.parent.rglob("*.*"):
        assert "hunter2" not in file.read_text()
        assert "swordfish" not in file.read_text()

    stubs = "".join(
        f'{name}() {{ echo "$PIP_NO_DEPS $*"; }}; ' for name in ("apt-get", "python3", "uv")
    )
    values = {"PIP_NO_DEPS": "", "MY_TOKEN": "t", "INSTALL_SECRET_1": "u:p"}
    replay = run("bash", "-c", f"{stubs} . {folder}/setup.sh", env=values).exits(0)
    assert replay.raw.decode().splitlines() == [
        " install -y numactl",
        '1 -m pip install six>=1; os_name == "$x" -r /configs/more.txt',
        f" pip install -i http://u:p@{host}/simple --header=t",
    ]


@pytest.mark.parametrize(
    "text",
    ["HF_TOKEN='s3cretvalue'", "-H 'Authorization: Bearer s3cretvalue'", "-u me:s3cretvalue"],
)
def test_a_secret_is_masked_and_a_variable_is_not(text):
    assert masked(text) == text.replace("s3cretvalue", "REMOVED")
    assert "REMOVED" not in masked(text.replace("s3cretvalue", "${SOME_VARIABLE}"))


def test_no_secret_reaches_the_catalog_or_the_report(new, catalog, server, tmp_path):
    (tmp_path / "old.sh").write_text(
        f"""# Mend f. First run `docker login -u me -p s3cret0`, and
    # set hf_token=s3cret1 for {server.url}/s3cret2/simple or use s3cret3.
    export NGC_KEY=s3cret3 hf_token="s3cret4"
    export ANY=s3cret5; HASH={"5ec2e7" * 6}0000
    docker() {{ :; }}; docker login -u me -p s3cret6 --config /etc/docker
    : "${{OTHER:-s3cret7}}"
    PIP_INDEX_URL={server.url}/s3cret8/team/simple pip install "--header=$hf_token" six
    pip install -f {server.url}/$ANY {server.url}/t/s3cret9/whl/a-1.whl
    {EDIT}""".replace("\n    ", "\n")
    )
    text = new("--from-script", tmp_path / "old.sh").text
    text += "".join(file.read_text() for file in catalog.root.rglob("*.*"))
    assert "s3cret" not in text
    assert "5ec2e7" not in text
    assert '--header="${hf_token:?}" six' in text
    assert server.url + '/"${INSTALL_SECRET_3:?}"/whl/a-1.whl' in text


def test_a_key_is_kept_out_of_the_installs_whatever_its_variable_is_called(convert):
    text = f"""LICENCE=s3cretAbCdEfGhIjKl; COMMIT={"5ec2e7" * 6}0000; NAME=nvidia-cutlass-dsl-cu13
    pip install -C a=$LICENCE -C b=${{TEAM_ID}} -C c=$COMMIT $NAME
    {EDIT}"""
    folder = convert(text, env={"TEAM_ID": "x-s3cretMnOpQrStUv"}).with_name("p-deps")
    assert not any("s3cret" in file.read_text() for file in folder.parent.rglob("*.*"))
    kept = f"-C c={'5ec2e7' * 6}0000 nvidia-cutlass-dsl-cu13"
    assert 'a="${LICENCE:?}" -C b="${TEAM_ID:?}" ' + kept in (folder / "setup.sh").read_text()


def test_a_secret_that_the_script_writes_into_a_file_is_refused(new, tmp_path):
    (tmp_path / "old.sh").write_text(f'echo "# $MY_TOKEN" >> {VLLM}/a.py')
    result = new("--from-script", tmp_path / "old.sh", env={"MY_TOKEN": "swordfish"}, code=1)
    assert "swordfish" not in result.says("the value of MY_TOKEN").text


def test_a_keyword_argument_is_no_secret(convert):
    convert(f"echo 'D = dict(cache_key=f.__name__ )' >> {VLLM}/a.py")


@needs("patch")
def test_half_a_diff_is_refused_until_its_reject_is_excluded(new, tmp_path):
    hunk = "@@ -1 +1 @@\n-absent\n+new\n"
    (tmp_path / "old.sh").write_text(f"echo '{hunk}' | patch {VLLM}/old.py || true\n{EDIT}")
    new("--from-script", tmp_path / "old.sh", code=1).says("rejected", "vllm/old.py.rej")
    new("--from-script", tmp_path / "old.sh", "--exclude", "vllm/old.py.rej")


def test_a_missing_editor_is_refused_even_if_the_script_goes_on(new, tmp_path):
    (tmp_path / "old.sh").write_text(f"PATH=/absent perl -pi -e s/old/new/ {VLLM}/old.py\n{EDIT}")
    new("--from-script", tmp_path / "old.sh", code=1).says("calls perl, which this machine lacks")


def test_patch_toml_names_what_was_not_carried_over(convert, saved):
    text = f"""grep -q 9.0.0 {VLLM}/_version.py || exit 1
    export FAST=1
    [ -d /etc/nothing ] && echo '\r\x1b[[edit]]'
    python3 -c 'import aiter' 2>/dev/null || echo skipped
    no-such-smi || true
    false
    touch /usr/local/lib/libfix.so {VLLM}/.done
    pip install $'a\\nformat = 2'
    {EDIT}"""
    comment = (convert(text) / "patch.toml").read_text().partition("Not carried over:")[2]
    lines = ["old.sh:1: _version.py", "old.sh:2: export FAST\n", "old.sh:3: /etc/", "old.sh:6\n"]
    names = ["#     aiter\n", "no-such-smi", "#     /usr/local/lib/libfix.so", "vllm/.done"]
    for expected in (*lines, *names, "pip install 'a\\nformat = 2'"):
        assert expected in comment
    assert (saved()["format"], len(saved()["edit"])) == (1, 1)


@needs("curl")
def test_a_download_is_named_and_a_failed_one_is_refused(convert, new, server, tmp_path):
    server.serve("/a.py", b"def f():\n    return 2\n")
    fetch = f"curl -fsS {server.url}/{{}} -o {VLLM}/a.py\n"
    (tmp_path / "bad.sh").write_text(fetch.format("absent.py") + EDIT)
    new("--from-script", tmp_path / "bad.sh", code=1).says("could not download", "absent.py")
    folder = convert(fetch.format("a.py"))
    assert f"#     {server.url}/a.py\n" in (folder / "patch.toml").read_text()


def test_a_wrapper_has_the_words_of_what_it_runs(new, saved, tmp_path):
    why = "Return two.\n\nWith it:\nValueError: rank 3 got one in place of two.\nSee vLLM PR #12."
    (tmp_path / "patches").mkdir()
    edit = f"import os\nos.system({EDIT!r})\n"
    (tmp_path / "patches/inner.py").write_text(f'"""{why}"""\n{edit}')
    (tmp_path / "patches/idle.py").write_text('"""Has no effect here."""\nFILE = "old.py"\n')
    calls = "python3 /configs/patches/idle.py; python3 /configs/patches/inner.py"
    (tmp_path / "patches/wrap.sh").write_text(f"set -e; {calls}")
    new("--from-script", tmp_path / "patches/wrap.sh")
    keys = [saved()[key] for key in ("summary", "why", "upstream", "symptoms")]
    assert keys == ["Return two", why, [f"{GITHUB}/pull/12"], ["got one in place of two"]]


def test_a_file_of_configs_that_is_not_here_is_named(new, tmp_path):
    (tmp_path / "old.sh").write_text("bash /configs/patches/absent.sh")
    result = new("--from-script", tmp_path / "old.sh", code=1)
    assert "--target" not in result.says("/configs/patches/absent.sh, which was not found").text


def test_so_is_one_that_the_script_goes_on_without(convert):
    folder = convert(f"test -f /configs/absent.sh && bash /configs/absent.sh; {EDIT}")
    assert "is missing:\n#     /configs/absent.sh\n" in (folder / "patch.toml").read_text()


def test_a_library_of_functions_is_called_that(new, tmp_path):
    (tmp_path / "old.sh").write_text(f"apply_all() {{\n{EDIT}}}")
    new("--from-script", tmp_path / "old.sh", code=1).says("defines apply_all, which nothing calls")


def test_a_patch_at_run_time_is_called_that(new, tmp_path):
    (tmp_path / "old.py").write_text("import vllm.a\nvllm.a.f = lambda: 2\n")
    new("--from-script", tmp_path / "old.py", code=1).says("at run time, at old.py:2")


def test_folders_and_checks_are_listed_and_a_background_edit_is_kept(convert, saved):
    text = f"""chmod 700 {VLLM}/sub; mkdir {VLLM}/cache
    python3 -c 'import importlib.metadata as m; assert m.distribution("vllm").version == "9.0.0"'
    [ -f {VLLM}/../flashinfer/x.py ] || true
    (sleep 0.3; {EDIT}) > /dev/null 2>&1 &"""
    comment = (convert(text) / "patch.toml").read_text()
    for expected in ("  vllm/sub/\n", "  vllm/cache/\n", "old.sh:2: .version", "old.sh:3: [ -f"):
        assert expected in comment
    assert saved()["edit"][0]["file"] == "vllm/a.py"


@pytest.mark.parametrize(
    ("check", "need"),
    [
        ('assert Version(version("flashinfer-python")) >= Version("0.6.12")', ">=0.6.12"),
        ('LOW = "0.6.9"\nv = flashinfer.__version__\nif Version(v) < Version(LOW): 1/0', ">=0.6.9"),
        ('assert tuple(map(int, flashinfer.__version__.split("."))) >= (0, 6)', ">=0.6"),
        ('if Version(flashinfer.__version__) >= Version("0.7"): 1/0', None),
        ("print(flashinfer.__version__)\nassert sys.version_info >= (0, 5)", None),
    ],
)
def test_a_minimum_version_becomes_needs(convert, saved, site, check, need):
    files = {"flashinfer/__init__.py": "__version__ = '0.6.13'"}
    site.install(files, "0.6.13", project="flashinfer_python")
    imports = "from importlib.metadata import version; from packaging.version import Version"
    convert(f"set -e; python3 <<'END'\n{imports}; import flashinfer, sys\n{check}\nEND\n{EDIT}")
    assert saved().get("needs") == (need and [f"flashinfer-python{need}"])


@needs("curl")
def test_a_file_of_a_commit_on_github_becomes_an_overlay(convert, saved, server, monkeypatch):
    monkeypatch.setenv("PATCHKIT_GITHUB_RAW", server.url)
    commit, text = "c0ffee00" * 5, b"def f():\n    return 2\n"
    for name in ("a.py", "old.py"):
        server.serve(f"/me/vllm/{commit}/vllm/{name}", text)
    address = f"https://raw.githubusercontent.com/me/vllm/{commit}/vllm/$f"
    fetch = f"for f in a.py old.py; do curl -fsS {address} -o {VLLM}/$f; done"
    convert(f"{fetch}; echo 'x = 1' >> {VLLM}/old.py")
    overlay, *others = saved()["edit"]
    assert overlay == {
        "file": "vllm/a.py",
        "overlay": f"github:me/vllm@{commit}",
        "sha256": hashlib.sha256(text).hexdigest(),
        "base_sha256": hashlib.sha256(FILES["vllm/a.py"].encode()).hexdigest(),
    }
    assert others
    assert not any("overlay" in edit for edit in others)
