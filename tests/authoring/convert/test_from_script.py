"""new --from-script"""

import pytest

from tests.support.cli import on
from tests.support.sites import Site
from tests.support.system import needs

pytestmark = needs("bwrap")
A, PATCHED = "vllm/a.py", "def f():\n    return 2\n"
IMAGE_PATH = "/usr/local/lib/python3.12/dist-packages"
SED = "sed -i.bak 's/return /&1 + /; s/1 + 1/2/'"  # a second run would show
EDIT = "\nimport pathlib; p = pathlib.Path(p); p.write_text(p.read_text().replace('1', '2'))\n"
WAYS = {
    "find_spec.py": f"import importlib.util as u; p = u.find_spec('vllm.a').origin{EDIT}",
    "import.py": "import vllm.sub, vllm._version as v; assert v.__version__ == '9.0.0'\n"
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


def test_other_packages_are_copied_when_the_script_names_them(new, script, site):
    site.install({"flashinfer/b.py": "def g():\n    return 1\n"}, project="flashinfer_python")
    result = new(*script(f"cd {IMAGE_PATH}; {SED} flashinfer/b.py"), "--json")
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


def test_so_does_a_path_that_cannot_be_seen_in_the_script(new, script, site):
    new(*script(f"{SED} $WHERE/{A}"), env={"WHERE": str(site.root)})


def test_an_overlay_of_a_new_file_says_that_it_creates_it(new, saved, tmp_path):
    script = tmp_path / "fix.sh"
    script.write_text(f"printf '\\0new' > {IMAGE_PATH}/vllm/table.bin\n")
    new("--from-script", script)
    overlay = {"file": "vllm/table.bin", "overlay": "./files/vllm/table.bin", "creates": True}
    assert saved()["edit"] == [overlay]


def test_a_module_runs_as_far_as_it_can_and_a_check_sees_the_edit(new, script, site, saved):
    kernel = "import torch\nprint('no GPU')\nSIZE = 2 * 4\nclass Old(torch.nn.Module):\n    n = 1\n"
    site.write("vllm/sub/k.py", kernel)
    text = """set -e
    file=$(python3 -c 'import vllm.sub.k as k; print(k.__file__)')
    ! python3 -c 'from vllm.sub.k import New' 2>/dev/null || exit 9
    sed -i s/Old/New/ "$file"
    python3 -c 'from vllm.sub.k import New, SIZE; assert (New.n, SIZE) == (1, 8)'
    """
    result = new(*script(text), "--json").says("imported with stand-ins")
    assert result.json["changed"] == ["vllm/sub/k.py"]


@pytest.mark.parametrize("line", ["def (", "x = undefined", "from vllm.old import gone"])
def test_a_check_fails_on_an_edit_that_breaks_the_module(new, script, line):
    text = f"echo '{line}' >> {IMAGE_PATH}/{A}; python3 -c 'from vllm.a import f' 2>/dev/null"
    new(*script(text), code=1).says("failed with exit code 1")


def test_a_stand_in_decides_nothing_even_if_the_script_goes_on(new, script):
    choice = "try:\n    assert vllm.torch_is_not_here.hip\nexcept Exception:\n    pass"
    text = f"import vllm\n{choice}\np = '{IMAGE_PATH}/{A}'{EDIT}"
    new(*script(text, "old.py"), code=1).says("cannot be had", "torch_is_not_here.hip")


def test_what_a_module_does_at_exit_is_not_held_against_the_script(new, script, site):
    site.write("vllm/sub/k.py", "import atexit, torch\natexit.register(bool, torch.hip)\n")
    new(*script(f"python3 -c 'import vllm.sub.k' 2>/dev/null; {SED} {IMAGE_PATH}/{A}"))


def test_a_script_imports_and_edits_the_targets_other_packages(new, script, site):
    site.install({"packaging/__init__.py": "OURS = 1\n"}, "26.0", project="packaging")
    site.install({"aiter.py": "def g():\n    return 1\n"}, "0.1", project="amd_aiter")
    text = "import importlib.metadata as m, packaging\nassert packaging.OURS\n"
    text += f"assert m.version('amd-aiter') == '0.1'\np = __import__('ai' + 'ter').__file__{EDIT}"
    assert new(*script(text, "old.py"), "--json").json["changed"] == ["aiter.py"]


def test_a_wheel_is_lent_packaging(new, script):
    text = f"from packaging.version import Version\np = '{IMAGE_PATH}/{A}'{EDIT}"
    new(*script(text, "old.py")).says("patchkit's own: `packaging`")


def test_a_copy_of_an_original_is_left_out_unless_it_may_be_loaded(new, script):
    backups = "cp a.py a.py.myfix; cp a.py a_before.py; cp old.py old.py-1; cp a.py sub/saved"
    in_use = "cp sub/k.cu sub/k2.cu; mv old.py moved.py; cp kernel.so k2.so; touch sub/empty.py"
    result = new(*script(f"cd {IMAGE_PATH}/vllm; {backups}; {in_use}; {SED} a.py"), "--json")
    kept = ["a.py", "k2.so", "moved.py", "old.py", "sub/empty.py", "sub/k2.cu"]
    assert result.json["changed"] == [f"vllm/{name}" for name in kept]


@needs("patch")
@pytest.mark.parametrize(
    ("prefix", "command"),
    [
        ("", "patch -p0 -d / < /configs/diffs/fix.diff"),
        ("a", 'cd / && patch -Np1 -i "$(dirname "$0")/diffs/fix.diff"'),
        ("", f"cat diffs/*.diff | patch --batch --directory {IMAGE_PATH} -p6"),
    ],
)
def test_patch_takes_a_diff_with_absolute_paths(new, script, prefix, command):
    path = f"{prefix}{IMAGE_PATH}/{A}"
    hunk = "@@ -1,2 +1,2 @@\n def f():\n-    return 1\n+    return 2\n"
    script(f"--- {path}\n+++ {path}\n{hunk}", "diffs/fix.diff")
    assert new(*script(command), "--json").json["changed"] == [A]


def test_a_write_that_keeps_the_modification_time_is_seen(new, script):
    result = new(*script(f"cd {IMAGE_PATH}/vllm; cp -p old.py a.py"), "--json")
    assert result.json["changed"] == [A]


def test_a_file_that_was_not_in_the_copy_is_not_replaced_blindly(new, script, site):
    site.write("paths.pth", "/one\n")
    new(*script(f"echo /two >> {IMAGE_PATH}/paths.pth"), code=1).says("was not in the copy")


@pytest.mark.parametrize("name", ["paths.pth", "*.pth"])
def test_the_removal_of_a_file_that_was_not_in_the_copy_is_named(new, script, site, name):
    site.write("paths.pth", "/one\n")
    site.write("other.txt", "")
    text = f"cd {IMAGE_PATH}; rm -f {name}; {SED} {A}"
    notes = new(*script(text), "--json").json["notes"]
    assert any(note.endswith("any change of those is missing: `paths.pth`") for note in notes)


def test_a_path_that_the_script_writes_is_the_containers(new, script, replayed):
    new(*script(f"echo 'TABLE = \"/configs/table.json\"' >> {IMAGE_PATH}/{A}"))
    assert replayed().read(A).endswith('TABLE = "/configs/table.json"\n')


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ('echo "# $VIRTUAL_ENV" >> a.py', "a path of the temporary copy"),
        ("sed -i s/old/new/ kernel.so", "is a library"),
    ],
)
def test_bytes_that_the_container_would_not_get_are_refused(new, script, step, reason):
    new(*script(f"cd {IMAGE_PATH}/vllm; {SED} a.py; {step}"), code=1).says(reason)
