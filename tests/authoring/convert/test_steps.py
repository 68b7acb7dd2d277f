"""new --from-script makes steps of a script's installs."""

import hashlib
import subprocess
import tomllib

import pytest

from tests.runtime.venvs import Venv
from tests.support.cli import on, patchkit, run
from tests.support.system import needs
from tests.support.wheelhouse import Wheelhouse, with_pip

pytestmark = needs("bwrap")
SITE = "/usr/local/lib/python3.12/dist-packages"
EDIT = f"sed -i s/1/2/ {SITE}/vllm/a.py\n"


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    house = Wheelhouse(tmp_path / "wheels", monkeypatch)
    for version in ("1.0", "2.0", "3.0rc1"):
        house.add("leaf", version)
    house.add("other", "1.0")
    house.add(
        "top",
        "1.0",
        requires=["leaf>=1", 'other; extra == "more"'],
        fields="Provides-Extra: more\n",
    )
    return house


@pytest.fixture
def convert(new, tmp_path):
    def start(text, *words, **options):
        (tmp_path / "old.sh").write_text(f"set -euo pipefail\n{text}\n")
        return new("--from-script", tmp_path / "old.sh", *words, **options)

    return start


@pytest.fixture
def steps(catalog):
    """The entries of `install`, and the commands of `setup`."""

    def read():
        folder = catalog.root / "patches/p-deps"
        keys = tomllib.loads((folder / "patch.toml").read_text())
        text = (folder / keys["setup"]).read_text() if "setup" in keys else ""
        return keys.get("install", []), text.partition("pipefail\n\n")[2].splitlines()

    return read


def has(site, project, version):
    files = {f"{project}/__init__.py": "limit = 0\n", f"{project}/gone.py": ""}
    site.install(files, version, project=project)


def test_a_script_that_only_installs_gives_a_patch_of_steps(convert, steps, catalog):
    text = """pip install top; python3 -c 'import top, leaf; assert leaf.version == "2.0"'
    sudo apt-get install -y numa-tools; command -v numa-tool; numa-tool --show"""
    convert(text).says("edited no file", "ran again with stand-ins", "numa-tool")
    assert steps() == (["top==1.0", "leaf==2.0"], ["apt-get install -y numa-tools"])
    assert [folder.name for folder in (catalog.root / "patches").iterdir()] == ["p-deps"]


@pytest.mark.parametrize(
    "commands",
    [
        "pip install 'top[more]'",
        "pip install -qU leaf && pip install --no-deps top",
        "pip install --pre -U leaf",
        "pip install --force-reinstall top",
        "pip uninstall -y leaf; pip install --no-deps top",
        "pip install --no-deps needy",
        "pip install -U top 'leaf<2' && pip install needy",
        "pip install other needy; pip uninstall -y other leaf",
        "pip uninstall -y leaf; echo 'leaf==1.0 # old' > $SITE/.r; pip install -r $SITE/.r",
        "cd $SITE; sed -i s/0/7/ leaf/*.py; pip install -U leaf; echo x=1 >> leaf/__init__.py",
    ],
)
@pytest.mark.slow
def test_the_patches_leave_what_real_pip_leaves(commands, wheels, catalog, tmp_path):
    wheels.add("needy", "1.0", requires=["leaf>=2", "other"])
    wheels.add("needy", "2.0", fields="Requires-Python: >=4\n")
    script = tmp_path / "old.sh"
    site = "SITE=$(python3 -c 'import site; print(site.getsitepackages()[0])')"
    script.write_text(f"set -e; {site}; {commands}")
    by_script, by_patch = (with_pip(Venv(tmp_path / name)) for name in ("script", "patch"))
    for venv in (by_script, by_patch):
        venv.site.install({})
        run(venv.python, "-m", "pip", "install", "leaf==1.0").exits(0)
    path = {"PATH": f"{by_script.folder}/bin:/usr/bin:/bin"}
    run("bash", script, env=path).exits(0)

    words = ["--target", by_patch.site, "--catalog", catalog]
    patchkit("new", "p", "--from-script", script, *words).exits(0)
    last = min(folder.name for folder in (catalog.root / "patches").iterdir())
    on("apply", by_patch.site, catalog, last).exits(0)

    def state(venv):
        files = venv.site.snapshot(state=False)
        return {path: files[path] for path in files if path.endswith((".py", ".dist-info"))}

    assert state(by_patch) == state(by_script)


def test_an_install_that_brings_nothing_gives_no_patch(convert):
    convert("pip install vllm", code=1).says("the script changed nothing")


def test_what_the_image_has_stays(convert, steps, site):
    has(site, "leaf", "1.0")
    convert("uv pip install --system top")
    assert steps() == (["top==1.0"], [])


def test_wheels_and_markers_are_those_of_the_target(convert, steps, site, wheels):
    site.install({}, arch="aarch64")
    requires = ['other; platform_machine == "aarch64"', 'leaf; platform_machine == "x86_64"']
    wheels.add("native", "1.0", requires=requires, tag="py3-none-manylinux_2_28_aarch64")
    wheels.add("native", "2.0", tag="py3-none-manylinux_2_28_x86_64")
    convert("pip install native")
    assert steps() == (["native==1.0", "other==1.0"], [])


def test_a_later_limit_lowers_an_earlier_choice(convert, steps, wheels):
    wheels.add("strict", "1.0", requires=["leaf<2"])
    convert("pip install leaf strict")
    assert steps() == (["leaf==1.0", "strict==1.0"], [])


def test_an_edit_is_made_on_the_new_version(convert, saved, site):
    has(site, "leaf", "1.0")
    text = f"pip install -U leaf; test ! -e {SITE}/leaf/gone.py\n"
    result = convert(f"{text}sed -i 's/limit = 1/limit = 2/' {SITE}/leaf/__init__.py", "--json")
    assert (result.json["changed"], saved()["requires"]) == (["leaf/__init__.py"], ["p-deps"])


@pytest.mark.parametrize("as_wheel", [True, False])
def test_a_target_without_the_images_packages_leaves_dependencies_to_pip(
    steps, site, catalog, tmp_path, as_wheel
):
    site.write("vllm-9.0.0.dist-info/METADATA", "Name: vllm\nVersion: 9.0.0\nRequires-Dist: leaf\n")
    target = site.as_wheel(tmp_path / "vllm.whl") if as_wheel else site
    (tmp_path / "old.sh").write_text("pip install top; pip install other")
    words = ["--from-script", tmp_path / "old.sh", "--target", target, "--catalog", catalog]
    patchkit("new", "p", *words).exits(0).says("does not show the image's packages")
    assert steps() == (["other==1.0"], ["pip install top==1.0"])


def test_a_build_keeps_its_variables_and_what_it_follows(convert, steps):
    text = """export MAX_JOBS=4 PRIVATE=words; pip install leaf
    TORCH_CUDA_ARCH_LIST=10.0 MODE="a b" pip install --no-build-isolation kernels==1
    python3 -c 'from kernels.ops import run' 2>/dev/null; pip show kernels"""
    convert(text).says("not pinned", "export MAX_JOBS")
    variables = "MAX_JOBS=4 MODE='a b' TORCH_CUDA_ARCH_LIST=10.0"
    build = f"{variables} pip install --no-build-isolation kernels==1"
    assert steps() == ([], ["MAX_JOBS=4 pip install leaf==2.0", build])


def test_a_second_install_of_one_version_keeps_its_order(convert, steps):
    convert("pip install top; pip install --force-reinstall --no-deps leaf")
    second = "pip install --force-reinstall --no-deps leaf==2.0"
    assert steps() == ([], ["pip install top==1.0", second])


def test_a_program_of_this_machine_does_not_hide_an_install(convert, steps):
    convert("if ! command -v sed; then apt-get install -y sed; fi; which sed")
    assert steps() == ([], ["apt-get install -y sed"])


def test_an_install_that_this_machine_has_skipped_is_named(convert):
    convert(f"test -d /etc || apt-get install -y tools; {EDIT}").says(
        "may install these too", "tools"
    )


def test_no_part_of_a_login_reaches_setup(convert, steps):
    variables = "UV_INDEX_X_USERNAME=myself TEAM=hunter2"
    convert(f"{variables} uv pip install --proxy me:hunter3@proxy leaf")
    variables = 'TEAM="${TEAM:?}" UV_INDEX_X_USERNAME="${UV_INDEX_X_USERNAME:?}"'
    assert steps()[1] == [variables + ' uv pip install --proxy "${INSTALL_SECRET_1:?}"@proxy leaf']


def test_a_stand_in_does_not_hide_an_install(convert, steps):
    convert("which ib-info || apt-get install -y ib-utils\nib-info")
    assert steps() == ([], ["apt-get install -y ib-utils"])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{EDIT}absent-editor {SITE}/vllm/old.py", "cannot be had on this machine: absent-editor"),
        (f"absent-smi >> {SITE}/vllm/a.py", "would hold a value that cannot be had"),
        ("pip install leaf\nif command -v absent-smi; then exit 0; fi\nfalse", "exit code 1"),
        (f"python3 -c 'import absent' 2>/dev/null\n{EDIT}", "looked for absent"),
    ],
)
def test_a_stand_in_neither_edits_nor_excuses_a_failure(convert, text, reason):
    convert(text, code=1).says(reason)


def test_a_library_of_an_installed_wheel_can_be_imported(convert, wheels, steps):
    files = {"fast/__init__.py": "", "fast/engine.cpython-399-x86_64-linux-gnu.so": "\0"}
    wheels.add("fast", "1.0", files)
    convert("pip install fast; python3 -c 'from fast.engine import Engine'")
    assert steps() == (["fast==1.0"], [])


@pytest.mark.parametrize("login", ["", "me:s3cret@"])
def test_a_wheel_of_the_scripts_own_index_is_named_by_address_unless_that_is_secret(
    convert, steps, wheels, server, catalog, login
):
    wheel = wheels.add("own", "1.0")
    data = wheel.read_bytes()
    wheel.unlink()
    address = (
        server.serve(f"/whl/{wheel.name}", data) + f"#sha256={hashlib.sha256(data).hexdigest()}"
    )
    server.serve("/simple/own/", f'<a href="{address}">{wheel.name}</a>'.encode())
    index = server.url.replace("//", f"//{login}") + "/simple"
    result = convert(f"pip install --extra-index-url {index} own; python3 -c 'import own'")
    masked = server.url.replace("//", '//"${INSTALL_SECRET_1:?}"@')
    in_setup = [], [f"pip install --extra-index-url {masked}/simple own==1.0"]
    assert steps() == (in_setup if login else ([address], []))
    assert "s3cret" not in result.text + "".join(f.read_text() for f in catalog.root.rglob("*.*"))


def test_folders_of_the_machine_are_made_in_the_job(convert, steps):
    convert(f"mkdir -p /opt/absent/cache; chmod 777 /opt/absent/cache; mkdir /tmp/x; {EDIT}")
    assert steps() == ([], ["mkdir -p /opt/absent/cache", "chmod 777 /opt/absent/cache"])


def test_an_install_of_a_file_that_the_script_made_is_named(convert):
    convert("mkdir /tmp/src; cd /tmp/src; pip install .").says("files that the script has made")


def test_a_file_beside_the_script_is_found_in_the_job(convert, steps):
    convert('cd "$(dirname "$0")"; pip install wheels/other-1.0-py3-none-any.whl')
    assert steps() == ([], ["(cd /configs && pip install wheels/other-1.0-py3-none-any.whl)"])


def test_a_script_about_the_machine_runs_in_the_job_and_is_not_copied(convert, steps, tmp_path):
    inner = tmp_path / "tools.sh"
    inner.write_text(". /etc/absent-release\nKEY=s3cret\napt-get install -y tools\n")
    convert(f"{EDIT}CHANNEL=beta bash /configs/tools.sh 'a b'").says("about the job's machine")
    check, call = steps()[1]
    assert call == "CHANNEL=beta bash /configs/tools.sh 'a b'"
    check = check.replace("/configs", str(tmp_path))
    assert subprocess.call(["bash", "-c", check]) == 0
    inner.write_text("")
    assert subprocess.call(["bash", "-c", check]) == 1


def test_both_patches_are_listed_and_a_taken_id_loses_nothing(convert, catalog):
    catalog.manifest("m", [], versions=">=1")
    convert(f"pip install leaf; {EDIT}", "--add-to", "m").says("now lists p-deps, p")
    (catalog.root / "patches/p").rename(catalog.root / "patches/q")
    (catalog.root / "manifests/m.toml").unlink()
    convert(f"pip install other; {EDIT}", code=2).says("p-deps")
