"""What a chained script did is measured, and reaches the digest and the guard."""

import json
import os
import shutil
import subprocess

import pytest

from tests.runtime.venvs import A, Venv
from tests.support.catalogs import replace
from tests.support.cli import patchkit, run
from tests.support.system import needs

KERNEL, DYNAMO = "vllm/csrc/barrier.cuh", "dynamo/vllm/main.py"
FILES = {A: "x = 1\n", KERNEL: "wait(1);\n", "vllm/old.py": "", "vllm/same.py": "", "vllm/z.py": ""}


@pytest.fixture
def venv(tmp_path):
    made = Venv(tmp_path / "venv")
    made.site.install(FILES)
    return made


@pytest.fixture
def chain(venv, catalog, tmp_path):
    """Makes a frozen bundle with a script that runs in site-packages."""

    def make(text, flag="--before"):
        catalog.patch("x", replace("x = 1", "x = 2"))
        (tmp_path / "own.sh").write_text(f"cd {venv.site.root}\n{text}\n")
        words = ["--catalog", catalog, "--patch", "x", "--receipts", tmp_path / "logs"]
        output = ["-o", tmp_path / "hook.sh", flag, tmp_path / "own.sh"]
        patchkit("bundle", "--for", venv, *words, *output).exits(0)
        return tmp_path / "hook.sh"

    return make


def launch(script, venv, **variables):
    return run("bash", script, env={**venv.path, "PATCHKIT_JSON": "1", **variables})


def receipts(folder):
    found = [json.loads(path.read_text()) for path in folder.iterdir()]
    return sorted(found, key=lambda receipt: receipt["time_ns"])


def edited(report):
    return [file["path"] for file in report["script_changes"]["files"]]


@pytest.mark.parametrize("flag", ["--before", "--after"])
def test_files_and_versions_are_listed_and_watched(chain, venv, tmp_path, flag):
    venv.site.install({"lib/a.py": ""}, "1", project="some_lib")
    venv.site.write("vllm/z.py", "edited = 'in the image'\n")
    script = chain(
        f"touch -r {KERNEL} ../time; echo 'wait(2);' > {KERNEL}; touch -r ../time {KERNEL}\n"
        "rm -f vllm/old.py; touch vllm/same.py vllm/new.py vllm/built.so\n"
        "mv some_lib-1.dist-info some_lib-2.dist-info; true",
        flag,
    )
    for _ in range(2):  # the second run changes nothing more
        report = launch(script, venv).exits(0).json
        assert edited(report) == [KERNEL, "vllm/new.py", "vllm/old.py"]
        packages = report["script_changes"]["packages"]
        assert packages == [{"name": "some-lib", "before": "1", "after": "2"}]
        run(venv.vllm).exits(0)
    assert len({receipt["digest"] for receipt in receipts(tmp_path / "logs")}) == 1
    venv.site.install({"lib/a.py": ""}, "3", project="some_lib")
    run(venv.vllm).exits(1).says("some_lib-2.dist-info", "is not as a setup script left it")


def test_tasks_whose_scripts_leave_other_bytes_fail_the_audit(chain, venv, tmp_path):
    script = chain(f'[ -z "$WAIT" ] || echo "wait($WAIT);" > {KERNEL}')
    for task, wait in enumerate(["", "2", "3"]):
        launch(script, venv, WAIT=wait, SLURM_JOB_ID="1", SLURM_PROCID=str(task)).exits(0)
    assert len({receipt["digest"] for receipt in receipts(tmp_path / "logs")}) == 3
    patchkit("audit", tmp_path / "logs", "--no-loaded").exits(1).says("other code runs")


def test_a_reinstall_of_the_dynamo_that_a_script_edited_stops_the_server(chain, venv):
    files = {DYNAMO: "port = 1\n", "dynamo/vllm/__init__.py": ""}
    venv.site.install(files, "1", project="ai_dynamo")
    launch(chain(f"echo 'port = 2' > {DYNAMO}"), venv).exits(0)
    venv.site.install(files, "2", project="ai_dynamo")
    venv.runs("import dynamo.vllm.main").exits(1).says(DYNAMO, "srtctl", "new --from-script")


def test_a_later_bundle_without_scripts_still_tells_of_their_changes(
    chain, venv, catalog, tmp_path
):
    launch(chain(f"echo 2 > {KERNEL}"), venv).exits(0)
    words = ["--for", venv, "--catalog", catalog, "--patch", "x"]
    patchkit("bundle", "-o", tmp_path / "plain.sh", *words).exits(0)
    run("bash", tmp_path / "plain.sh", env=venv.path).exits(0).says(f"script    changed {KERNEL}")


def test_the_edit_of_a_run_that_was_killed_is_not_missed(chain, venv):
    script = chain(f"grep -q 2 {KERNEL} || {{ echo 2 > {KERNEL}; kill -9 $PPID; }}")
    launch(script, venv).exits(-9)
    assert edited(launch(script, venv).exits(0).json) == [KERNEL]


def test_tasks_that_share_a_root_agree_although_only_one_edits(chain, venv, tmp_path):
    script = chain(f"flock .. sh -c 'grep -q 2 {KERNEL} || {{ echo 2 > {KERNEL}; sleep 0.3; }}'")
    tasks = [
        subprocess.Popen(["bash", script], env=venv.path | {"TMPDIR": str(tmp_path)})
        for _ in range(8)
    ]
    assert [task.wait() for task in tasks] == [0] * 8
    assert [edited(receipt["report"]) for receipt in receipts(tmp_path / "logs")] == [[KERNEL]] * 8


@needs("taskset")
def test_a_script_that_binds_its_parent_binds_the_server(chain, venv):
    cpu = max(os.sched_getaffinity(0))
    script = chain(f"taskset -pc {cpu} $PPID")
    server = "python3 -c 'import os; print(os.sched_getaffinity(0))'"
    result = run("bash", "-c", f'bash "$0" && {server}', script, env=venv.path).exits(0)
    assert result.out.endswith(f"{{{cpu}}}\n")


@pytest.mark.parametrize(
    ("in_image", "requirement", "afterwards", "code"),
    [
        (None, "Msg_Pack==1", "1", 0),
        (None, "msg-pack==1", None, 1),
        (None, "msg-pack-more==1", "1", 1),
        (None, "msg-pack==1; extra == 'other'", "1", 1),
        ("1", "msg-pack==1", "1", 1),
    ],
    ids=["added", "gone", "not required", "for an extra", "upgraded"],
)
def test_dynamo_may_choose_the_version_of_what_a_script_has_added(
    chain, venv, in_image, requirement, afterwards, code
):
    """The script says `pip install msgpack`, and srtctl then installs a Dynamo that pins that."""
    if in_image:
        venv.site.install({"msg_pack/a.py": ""}, in_image, project="msg_pack")
    info = "msg_pack-2.dist-info"
    launch(chain(f"rm -rf msg_pack-*; mkdir {info}; touch {info}/WHEEL"), venv).exits(0)
    shutil.rmtree(venv.site.root / info)
    metadata = f"Name: ai-dynamo\nRequires-Dist: {requirement}\n"
    venv.site.write("ai_dynamo-1.dist-info/METADATA", metadata)
    if afterwards:
        venv.site.install({"msg_pack/a.py": ""}, afterwards, project="msg_pack")
    run(venv.vllm).exits(code)
