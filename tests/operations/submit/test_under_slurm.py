"""From a recipe through `submit` to workers and a frontend under a real Slurm, and its audit."""

import shlex
import shutil

from tests.operations.submit.clusters import STAND_IN_FOR_SRTCTL
from tests.support.catalogs import replace
from tests.support.cli import COMMAND
from tests.support.slurm import in_a_cluster, needs_slurm
from tests.support.system import needs
from tests.support.wheelhouse import Wheelhouse, add_dynamo, with_pip

pytestmark = [needs_slurm, needs("bwrap")]

# Each job is audited at once with the command that `submit` prints. A worker that never starts
# would take all of that command's hour, so its audit begins late and waits for less.
LOGIN_NODE = """
for FAULT in none 'missing script' 'replaced package' 'absent worker'; do
    export FAULT
    audit=$(vllm-patchkit submit -f job.yaml {options} | tee -a submitted | tail -n 1)
    echo "== $FAULT"
    ended() {{ until [ -e "$(echo $audit | cut -d' ' -f3)/done" ]; do sleep 0.2; done; }}
    [ "$FAULT" = 'absent worker' ] && ended && audit=${{audit/3600/1}}
    $audit 2>&1
    echo "exit $?"
    ended
done
"""

# The jobs run on until they are cancelled. Job 1 is another of the user's, and no sacct is on PATH.
WAITS = """
mkdir slurm && ln -s /usr/bin/* slurm && rm slurm/sacct
export PATH=${{PATH%%:/usr/sbin*}}:$PWD/slurm BENCHMARK_SECONDS=600 SQUEUE_PARTITION=none
state() {{ scontrol show job "$1" | grep -o 'JobState=[A-Z]*'; }}
sbatch --quiet --hold --output=/dev/null --wrap true
for FAULT in none 'replaced package' 'dies at launch'; do
    echo "== $FAULT"
    FAULT=$FAULT vllm-patchkit submit --wait -f job.yaml {options} 2>&1
    echo "exit $?"
    [ "$FAULT" = none ] && state 2 && scancel 2
done
echo "== afterwards"
vllm-patchkit audit outputs/4/logs --wait 3600
until [ "$(state 3)" != JobState=COMPLETING ]; do sleep 0.2; done
echo $(state 1) $(state 3)
"""


def on_a_login_node(cluster, script):
    """Runs a script against a real Slurm, with the stand-in for srtctl on PATH."""
    cluster.home.write("bin/srtctl", STAND_IN_FOR_SRTCTL)
    (cluster.home.root / "bin/srtctl").chmod(0o755)
    options = shlex.join(["--no-builtin-catalog", "--catalog", str(cluster.catalog.root)])
    variables = {
        "PATH": f"{cluster.home.root}/bin:{COMMAND.parent}:/usr/sbin:/usr/bin:/bin",
        "TMPDIR": str(cluster.folder),
    }
    return in_a_cluster("bash", "-c", script.format(options=options), env=variables)


def test_a_wait_ends_in_a_proven_job_or_in_none(cluster):
    cluster.recipe(roles={"prefill": {}, "decode": {}}, frontend={"container_image": "main"})
    result = on_a_login_node(cluster, WAITS)
    _, good, replaced, dead, afterwards = result.out.split("== ")
    assert good.endswith("job 2 passed its audit\nexit 0\nJobState=RUNNING\n"), result.text
    assert "x applied or fixed in each; 2 seen to load vLLM" in good
    assert "pip or uv has replaced" in replaced
    assert replaced.endswith("job 3 failed its audit, and was cancelled\nexit 1\n"), replaced
    assert "job 4 has ended as FAILED" in dead
    assert dead.endswith("job 4 failed its audit\nexit 1\n")
    assert "job 4 has ended as FAILED" in afterwards
    assert afterwards.endswith("JobState=PENDING JobState=CANCELLED\n")


def test_a_recipe_with_steps_and_an_edit_of_dynamo_becomes_a_proven_job(
    cluster, catalog, tmp_path, monkeypatch
):
    wheels = Wheelhouse(tmp_path / "wheelhouse", monkeypatch).for_engine_bundles()
    add_dynamo(wheels, "1.2.0")
    wheels.add("of-dynamo", "1")
    wheels.add("msgpack", "1.1.2")
    catalog.steps("deps", "msgpack==1.1.2", setup='echo "the setup ran"')
    catalog.patch("port", replace("port = 1", "port = 2", "dynamo/vllm/main.py"), requires=["deps"])
    catalog.manifest("nine", ["x", "port"], versions=">=9")
    server = (
        "import vllm.a, dynamo.vllm.main, msgpack, of_dynamo\n"
        "print('serves', vllm.a.x, dynamo.vllm.main.port, msgpack.version)"
    )
    with_pip(cluster.main).program("vllm", f"#!{cluster.main.python}\n{server}\n")
    frontend = {"container_image": "main"}
    cluster.recipe(
        roles={"prefill": {}, "decode": {}}, frontend=frontend, dynamo={"version": "1.2.0"}
    )

    script = (
        "FAULT=none BENCHMARK_SECONDS=600 vllm-patchkit submit --wait -f job.yaml {options} 2>&1"
    )
    result = on_a_login_node(cluster, script).exits(0)
    result.says("deps, port, x applied or fixed in each; 2 seen to load vLLM", "passed its audit")
    log = (cluster.home.root / "outputs/1/logs/localhost_decode_w0.out").read_text()
    assert "the setup ran" in log and "Requirement already satisfied: ai-dynamo==1.2.0" in log


def test_a_job_is_patched_and_its_audit_fails_for_each_fault(cluster):
    cluster.image("old", "8")
    shutil.rmtree(cluster.image("router").site.root / "vllm")
    roles = {"prefill": {"container": "old"}, "decode": {}}
    cluster.own_script("echo own script", roles=roles, frontend={"container_image": "router"})
    result = on_a_login_node(cluster, LOGIN_NODE)
    _, good, missing, replaced, absent = result.out.split("== ")
    assert good.endswith("exit 0\n") and "2 seen to load vLLM" in good, result.text
    for audit, reason in [
        (missing, "the setup script was not found"),
        (replaced, "pip or uv has replaced"),
        (absent, "localhost_decode_w0.out"),
    ]:
        assert audit.endswith("exit 1\n") and reason in audit, audit

    logs = cluster.home.root / "outputs/1/logs"
    for name, last_line in [
        ("prefill_w0", "serves 3"),
        ("decode_w0", "serves 2"),
        ("frontend_0", "routes"),
    ]:
        lines = (logs / f"localhost_{name}.out").read_text().splitlines()
        assert (lines[1], lines[-1]) == ("own script", last_line)
