"""new --from-script"""

import pytest

from tests.support.cli import on
from tests.support.sites import Site
from tests.support.system import needs

A, PATCHED = "vllm/a.py", "def f():\n    return 2\n"
IMAGE_PATH = "/usr/local/lib/python3.12/dist-packages"
SED = "sed -i.bak 's/return /&1 + /; s/1 + 1/2/'"  # a second run would show
EDIT = "\nimport pathlib; p = pathlib.Path(p); p.write_text(p.read_text().replace('1', '2'))\n"
WAYS = {
    "find_spec.py": f"import importlib.util as u; p = u.find_spec('vllm.a').origin{EDIT}",
    "import.py": f"import vllm, vllm.sub; assert vllm.__version__ == '9.0.0'\n"
    f"p = vllm.__path__[0] + '/a.py'{EDIT}",
    "purelib.py": f"import sysconfig; p = sysconfig.get_path('purelib') + '/{A}'{EDIT}",
    "formatted.py": "import sys; v = sys.version_info\n"
    f"p = f'/usr/local/lib/python{{v[0]}}.{{v[1]}}/dist-packages/{A}'{EDIT}",
    "import.sh": f"{SED} $(python -Ic 'import vllm; print(vllm.__file__[:-12])')/a.py",
    "fixed path.sh": f"set -e\r\ncd {IMAGE_PATH}\r\n{SED} {A}\r\npython3.12 -m py_compile {A}\r\n",
    "glob.sh": f"for f in /usr/local/lib/python3*/dist-packages/{A}; do {SED} $f; done",
    "find.sh": f"find /usr/local/lib -name a.py -exec {SED} {{}} +",
    "venv.sh": f"{SED} /opt/dynamo/venv/lib/python3.12/site-packages/{A}",
    "pip.sh": f"{SED} $(pip show vllm | sed -n 's/^Location: //p')/{A}",
    "neighbour.sh": 'python3 "$(dirname "$0")/helper.py"',
    "configs.sh": "python3 /configs/helper.py",
}


@pytest.fixture
def script(tmp_path):
    configs = Site(tmp_path / "my configs")
    configs.write("helper.py", f"p = '{IMAGE_PATH}/{A}'{EDIT}")

    def write(text, name="old.sh"):
        configs.write(name, text)
        return "--from-script", configs.root / name

    return write


@pytest.mark.parametrize("name", WAYS)
def test_every_way_to_vllm_leads_to_the_copy(new, script, replayed, name):
    assert new(*script(WAYS[name], name), "--json").json["changed"] == [A]
    assert replayed().read(A) == PATCHED


def test_each_kind_of_change_is_captured(new, script, replayed, saved):
    steps = [
        "echo two >> sub/k.cu",
        "chmod +x sub/k.cu",
        "rm old.py kernel.so",
        "echo 'n = 1' > n.py",
    ]
    steps += [f"{SED} a.py", r"printf '\0new' > sub/blob.bin", "touch .patched"]
    new(*script("\n".join([f"cd {IMAGE_PATH}/vllm", *steps]))).says("left out", "a.py.bak")
    kinds = [
        next(k for k in ("replace", "diff", "overlay", "remove") if k in e) for e in saved()["edit"]
    ]
    assert sorted(kinds) == ["diff", "overlay", "remove", "replace"]

    fresh = replayed()
    names = sorted(path.name for path in (fresh.root / "vllm").rglob("*.*"))
    assert names == [
        "__init__.py",
        "__init__.py",
        "_version.py",
        "a.py",
        "blob.bin",
        "k.cu",
        "n.py",
    ]
    assert (fresh.read("vllm/sub/k.cu"), fresh.read("vllm/sub/blob.bin")) == (
        "one;\ntwo\n",
        "\0new",
    )
    assert (fresh.root / "vllm/sub/k.cu").stat().st_mode & 0o100


def test_installs_are_skipped_and_named(new, script):
    installs = "set -e\npip install msgpack\npython3 -m pip install six\nuv pip install x\n"
    result = new(*script(f"{installs}{SED} {IMAGE_PATH}/{A}"))
    result.says(
        "`pip install msgpack`", "`pip install six`", "`uv pip install x`", "bundle --before"
    )


def test_other_packages_are_copied_when_the_script_names_them(new, script, site):
    site.install({"flashinfer/b.py": "def g():\n    return 1\n"}, project="flashinfer_python")
    result = new(*script(f"{SED} {IMAGE_PATH}/flashinfer/b.py"), "--json")
    assert result.json["changed"] == ["flashinfer/b.py"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{SED} {IMAGE_PATH}/{A}; echo oops; exit 3", "failed with exit code 3"),
        (f"touch {IMAGE_PATH}/{A}", "changed nothing"),
    ],
)
def test_a_script_that_fails_or_does_nothing_gives_no_patch(new, script, text, reason):
    assert new(*script(text), "--json", code=1).says(reason).json["error"]


def test_a_patch_that_would_crash_is_saved_with_a_warning(new, script, site, catalog):
    new(*script(f"echo 'print(absent)' >> {IMAGE_PATH}/{A}")).says("fails the link check", "absent")
    on("apply", site, catalog, "p").exits(1)


def test_the_targets_own_path_leads_to_the_copy(new, script, site):
    new(*script(f"{SED} {site.root}/{A}"))


@needs("unshare", root=True)
def test_so_does_a_path_that_cannot_be_seen_in_the_script(new, script, site):
    new(*script(f"{SED} $WHERE/{A}"), env={"WHERE": str(site.root)})


def test_an_overlay_of_a_new_file_says_that_it_creates_it(new, saved, tmp_path):
    script = tmp_path / "fix.sh"
    script.write_text(f"printf '\\0new' > {IMAGE_PATH}/vllm/table.bin\n")
    new("--from-script", script)
    overlay = {"file": "vllm/table.bin", "overlay": "./files/vllm/table.bin", "creates": True}
    assert saved()["edit"] == [overlay]
