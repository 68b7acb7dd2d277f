"""`apply` with steps, by a real pip or uv."""

import fcntl
import json
import keyword
import os
import shutil
import subprocess

import pytest

from tests.operations.submit.clusters import with_mounts
from tests.runtime.venvs import A, Venv
from tests.support.catalogs import replace
from tests.support.cli import COMMAND, patchkit, run
from tests.support.sites import Site
from tests.support.system import needs
from tests.support.wheelhouse import address_of, with_pip

LIB = "lib/__init__.py"
EDIT = replace("limit = 1", "limit = 2", LIB)
OF_VLLM = replace("x = 1", "x = 2")


def ran(result):
    return [step["name"] for step in result.exits(0).json["steps"] if step["ran"]]


@pytest.fixture
def upgrade(container, catalog, wheels, tmp_path):
    """lib goes from 1 to 2 and is edited. Returns the file in which the script counts its runs."""
    container.has(wheels.add("lib", "1", {LIB: "version = '1'\n", "lib/gone.py": ""}))
    wheels.add("lib", "2")
    catalog.steps("deps", "lib==2", setup=f"echo ran >> {tmp_path}/runs; echo noise")
    catalog.patch("edit", EDIT, OF_VLLM, requires=["deps"])
    return tmp_path / "runs"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_job_gives_the_planned_bytes_and_a_rerun_does_nothing(container, upgrade, installer):
    if installer == "pip":
        with_pip(container.venv)
    planned = container.run("verify", "--json").exits(0).json["results"][0]["planned"]
    assert ran(container.apply()) == ["setup.sh", "lib==2"]
    assert container.site.read("lib-2.dist-info/INSTALLER").strip() == installer
    assert container.shows("lib.version, lib.limit, vllm.a.x", "lib", "vllm.a") == "2 2 2"
    assert not (container.site.root / "lib/gone.py").exists()
    assert container.run("verify", "--json").json["results"][0]["planned"] == planned

    before = container.site.fingerprint()
    again = container.apply()
    assert ran(again) == [] and again.states == {"deps": "applied", "edit": "applied"}
    assert container.site.fingerprint() == before and upgrade.read_text() == "ran\n"


def test_no_step_runs_unless_the_whole_plan_holds(container, catalog, upgrade):
    catalog.patch("wrong", replace("y = 1", "y = 2"))
    before = container.site.snapshot()
    container.apply().exits(1)
    assert container.site.snapshot() == before and not upgrade.exists()


@pytest.mark.parametrize(
    ("ending", "words"), [("exit 7", "failed with exit code 7"), ("kill -9 $$", "by signal 9")]
)
def test_a_failed_script_makes_no_edit_and_is_run_again(container, catalog, upgrade, ending, words):
    mended = container.folder / "mended"
    catalog.steps("deps", "lib==2", setup=f"echo its own words; [ -e {mended} ] || {ending}")
    result = container.apply().exits(4).says("its own words", words)
    assert result.states == {"deps": "applies", "edit": "applies"}
    assert container.shows("lib.version, vllm.a.x", "lib", "vllm.a") == "1 1"
    mended.touch()
    assert ran(container.apply()) == ["setup.sh", "lib==2"]


def test_an_install_that_is_cut_short_is_not_taken_for_the_version(container, upgrade):
    """This pip gets as far as the name of the new version."""
    info = f"{container.site.root}/lib-{{}}.dist-info"
    half = f"os.rename('{info.format(1)}', '{info.format(2)}')"
    lose = f"os.unlink('{info.format(2)}/RECORD')"
    container.site.write("pip/__main__.py", f"import os; {half}; {lose}; os.kill(os.getpid(), 9)")
    container.apply().exits(4).says("by pip was killed by signal 9")
    assert container.run("status", "--json").states["deps"] == "applies"
    shutil.rmtree(container.site.root / "pip")
    with_pip(container.venv)
    assert ran(container.apply()) == ["lib==2"]
    assert container.shows("lib.version, lib.limit", "lib") == "2 2"


def test_an_installers_word_is_not_enough(container, upgrade):
    container.site.write("pip/__main__.py", "")
    container.apply().exits(4).says("although its installer has reported success")
    assert container.site.read(A) == "x = 1\n"


def test_no_setting_and_no_other_python_takes_the_install_elsewhere(
    container, catalog, upgrade, tmp_path
):
    with_pip(container.venv)
    other = with_pip(Venv(tmp_path / "other"))
    before = other.site.snapshot()
    catalog.steps("deps", "lib==2", setup=f"command -v python3 > {upgrade}")
    (tmp_path / "constraints").write_text("lib==1\n")
    settings = {"PIP_TARGET": str(tmp_path / "away"), "PIP_CONSTRAINT": f"{tmp_path}/constraints"}
    container.apply(env=other.path | settings).exits(0)
    assert container.shows("lib.version", "lib") == "2" and other.site.snapshot() == before
    assert upgrade.read_text() == f"{container.venv.folder}/bin/python3\n"


def test_a_copy_that_hides_the_install_stops_the_run(container, catalog, upgrade, tmp_path):
    early = Site(tmp_path / "early").install({LIB: "version = '0'\n"}, "0", project="lib")
    catalog.patch("edit", OF_VLLM)
    container.apply(env={"PYTHONPATH": str(early.root)}).exits(4).says("would still lack lib==2")
    assert container.site.read(A) == "x = 1\n"


def test_a_folder_that_no_python_installs_into_is_refused(container, upgrade, site):
    site.install({A: "x = 1\n"})
    patchkit("apply", *container.words(), "--target", site).exits(4).says("is not where any Python")
    assert not upgrade.exists()


def test_a_script_runs_again_when_it_is_changed_or_undone(container, catalog, tmp_path):
    def runs_with(text):
        catalog.steps("deps", setup=f"echo '{text}' > {container.site.root}/{A}")
        return bool(ran(container.apply()))

    assert [runs_with(text) for text in ("x = 5", "x = 5", "x = 6", "x = 5")] == [1, 0, 1, 1]
    container.site.install({A: "x = 1\n"})
    assert runs_with("x = 5") and container.site.read(A) == "x = 5\n"


@pytest.mark.parametrize("first_ending", ["exit 7", "true"], ids=["failed", "an older version"])
def test_a_script_runs_again_when_the_work_of_an_earlier_run_is_undone(
    container, catalog, first_ending
):
    file = container.site.root / A
    edit = f"grep -q 5 {file} || echo 'x = 5' > {file}"
    catalog.steps("deps", setup=f"{edit}; {first_ending}")
    container.apply()
    catalog.steps("deps", setup=edit)
    assert [ran(container.apply()) for _ in range(2)] == [["setup.sh"], []]
    container.site.install({A: "x = 1\n"})
    assert ran(container.apply()) == ["setup.sh"] and container.site.read(A) == "x = 5\n"


def test_a_script_that_links_an_old_file_runs_again_when_that_is_undone(container, catalog):
    older_than_the_root, file = keyword.__file__, container.site.root / A
    catalog.steps("deps", setup=f"ln -sf {older_than_the_root} {file}")
    assert [each["path"] for each in container.apply().json["script_changes"]["files"]] == [A]
    container.site.install({A: "x = 1\n"})
    assert ran(container.apply()) == ["setup.sh"] and file.is_symlink()


def test_a_script_that_runs_again_does_not_undo_a_later_one_unseen(container, catalog):
    def patches_run():
        return [step["patch"] for step in container.apply().exits(0).json["steps"] if step["ran"]]

    file = container.site.root / A
    catalog.steps("first", setup=f"echo 'x = 5' > {file}")
    catalog.steps("second", setup=f"echo 'y = 1' >> {file}")
    catalog.steps("third", setup="true")
    assert [patches_run(), patches_run()] == [["first", "second", "third"], []]
    catalog.steps("first", setup=f"echo 'x = 6' > {file}")
    assert [patches_run(), patches_run()] == [["first", "second"], []]
    assert container.site.read(A) == "x = 6\ny = 1\n"


def test_an_install_may_replace_what_the_script_brought(container, catalog, wheels):
    wheels.add("lib", "2")
    script = f"uv pip install --no-cache --python {container.venv.python} {wheels.add('lib', '1')}"
    catalog.steps("deps", "lib==2", setup=script)
    result = container.apply()
    assert ran(result) == ["setup.sh", "lib==2"] and not result.json["script_changes"]["packages"]
    assert ran(container.apply()) == []


@pytest.mark.parametrize(("source", "code"), [("limit = 1\n", 0), ("other = 1\n", 1)])
def test_the_edits_are_planned_again_after_the_script(container, catalog, wheels, source, code):
    catalog.steps(
        "deps", setup=f"uv pip install --no-cache {wheels.add('lib', '1', {LIB: source})}"
    )
    catalog.patch("edit", EDIT, OF_VLLM, requires=["deps"])
    changes = container.apply(cwd=container.folder).exits(code).json["script_changes"]
    assert changes == {"packages": [{"name": "lib", "before": None, "after": "1"}], "files": []}
    assert container.site.read(A) == ("x = 1\n" if code else "x = 2\n")


def test_an_address_gets_that_very_build(container, catalog, wheels, server):
    container.has(wheels.add("lib", "2"))
    own = wheels.add("lib", "2", {LIB: "limit = 'own'\n"})
    url = server.serve(f"/{own.name}", own.read_bytes())
    catalog.steps("deps", f"{url}#sha256={'0' * 64}")
    container.apply().exits(4).says("0" * 64)
    catalog.steps("deps", address_of(own, url))
    assert ran(container.apply()) == ["lib==2"]
    server.stop()
    assert ran(container.apply()) == [] and container.shows("lib.limit", "lib") == "own"


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
def test_of_two_wheels_with_one_path_the_later_wins(container, catalog, wheels, order, installer):
    if installer == "pip":
        with_pip(container.venv)
    for name in order:
        wheels.add(name, "1", {f"{name}-1.data/purelib/{LIB}": f"name = '{name}'\nlimit = 1\n"})
    catalog.steps("deps", *(f"{name}==1" for name in order))
    catalog.patch("edit", EDIT, requires=["deps"])
    container.run("diff").says(f" name = '{order[1]}'")
    container.apply().exits(0)
    assert container.shows("lib.name, lib.limit", "lib") == f"{order[1]} 2"


def test_a_patched_package_can_be_upgraded_again(container, catalog, wheels, upgrade):
    container.apply().exits(0)
    wheels.add("lib", "3")
    catalog.steps("deps", "lib==3")
    container.run("diff").says(" version = '3'\n-limit = 1\n+limit = 2")
    container.apply().exits(0)
    container.run("revert").exits(0)
    assert container.shows("lib.version, lib.limit", "lib") == "3 1"


def test_steps_are_not_undone_and_that_is_said(container, upgrade):
    container.apply().exits(0)
    container.apply("--without", "deps", "--without", "edit").exits(1).says("steps are not undone")
    container.run("revert").exits(0).says("steps are not undone: what deps installed")
    assert container.shows("lib.version, lib.limit", "lib") == "2 1"
    assert ran(container.apply()) == []


def test_the_guard_and_the_digest_cover_an_install(container, catalog, wheels, tmp_path):
    def digest_with(version):
        wheels.add("lib", version)
        catalog.steps("deps", f"lib=={version}")
        container.apply("--receipts", tmp_path / version).exits(0)
        [receipt] = (tmp_path / version).iterdir()
        return json.loads(receipt.read_text())["digest"]

    assert digest_with("1") != digest_with("2")
    container.venv.runs().exits(0)
    container.has(wheels.add("lib", "3"))
    container.venv.runs().exits(1).says("deps", "lib-2.dist-info")


def test_eight_tasks_that_share_a_root_run_each_step_once(container, upgrade, tmp_path):
    logs = tmp_path / "logs"
    command = [COMMAND, "apply", *container.words(), "--target", container.venv, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    slurm = {**os.environ, "SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "8"}
    tasks = [
        subprocess.Popen(
            [*command, "--receipts", logs], env=slurm | {"SLURM_PROCID": str(n)}, **pipes
        )
        for n in range(8)
    ]
    outputs = [task.communicate() for task in tasks]
    assert [task.returncode for task in tasks] == [0] * 8, outputs
    steps = [step for out, _ in outputs for step in json.loads(out)["steps"] if step["ran"]]
    assert sorted(step["name"] for step in steps) == ["lib==2", "setup.sh"]
    assert upgrade.read_text() == "ran\n"
    patchkit("audit", logs, "--no-loaded", "--require", "deps").exits(0)


def test_a_task_that_has_waited_does_not_act_on_its_old_plan(container, catalog, wheels):
    wheels.add("lib", "2")
    catalog.steps("deps", "lib==2")
    container.site.write(".vllm-patchkit/steps.lock", "")
    command = [COMMAND, "apply", *container.words(), "--target", container.venv, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with open(container.site.root / ".vllm-patchkit/steps.lock") as mutex:
        fcntl.flock(mutex, fcntl.LOCK_EX)
        tasks = [subprocess.Popen(command, **pipes) for _ in range(2)]
        assert all(b"waiting" in task.stderr.readline() for task in tasks)
    reports = [json.loads(task.communicate()[0]) for task in tasks]
    assert [task.returncode for task in tasks] == [0, 0]
    assert sorted(report["steps"][0]["ran"] for report in reports) == [False, True]


def read_only(container, *words):
    root = container.venv.folder
    command = [COMMAND, "apply", *container.words(), "--target", container.venv, *words]
    return run(
        "bwrap", "--dev-bind", "/", "/", "--ro-bind", root, root, *command, env=container.venv.path
    )


@needs("bwrap")
def test_a_read_only_root_runs_no_step_and_passes_once_they_are_baked_in(container, upgrade):
    read_only(container).exits(4).says("cannot be written, so no step was run")
    assert not upgrade.exists()
    container.apply().exits(0)
    read_only(container).exits(0).says("nothing to do")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_under_a_shadow_the_install_goes_there(container, catalog, wheels, upgrade, installer):
    container.has(wheels.add("sibling", "1", {"space/sibling.py": "", "space/__init__.py": ""}))
    program = {"part-1.data/scripts/part": "#!python\nimport space.part, space.sibling\n"}
    wheels.add("part", "1", {"space/part.py": "print('part')\n", **program})
    catalog.steps("more", "part==1")
    if installer == "pip":
        with_pip(container.venv)
    before = container.site.snapshot()
    server = (
        "import lib, vllm.a, space.part, space.sibling; from importlib import metadata, util; "
        "print(metadata.version('lib'), lib.limit, vllm.a.x, util.find_spec('lib.gone'))"
    )
    shadow = ["--shadow", container.folder / "shadow", "--", container.venv.python, "-Bc", server]
    container.run("apply", *shadow).exits(0).says("3 steps run", "part\n2 2 2 None")
    shutil.rmtree(wheels.folder)
    on_path = {"PYTHONPATH": str(container.folder / "shadow")}
    again = container.run("apply", *shadow, env=on_path).exits(0).says("2 2 2 None")
    assert "installing" not in again.err and upgrade.read_text() == "ran\n"
    assert container.site.snapshot() == before
    assert (container.folder / "shadow/bin/part").exists()


@needs("bwrap")
def test_a_shadow_does_not_vouch_for_another_containers_setup(container, upgrade):

    words = [
        *container.words(),
        "--target",
        container.venv,
        "--shadow",
        container.folder / "shadow",
    ]
    for _ in range(2):
        run(*with_mounts({}), COMMAND, "apply", *words).exits(0)
    assert upgrade.read_text() == "ran\nran\n"


def test_a_shadow_refuses_a_wheel_that_needs_its_pth_file(container, catalog, wheels):
    wheels.add("dsl", "1", {"dsl.pth": "dsl/inner\n", "dsl/inner/cute.py": ""})
    catalog.steps("deps", "dsl==1")
    container.apply("--shadow", container.folder / "shadow").exits(4).says("dsl.pth")
