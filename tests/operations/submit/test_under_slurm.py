"""From a recipe through `submit` to workers and a frontend under a real Slurm, and its audit."""

import shlex
import shutil
import sys

from tests.support.cli import CHECKOUT, COMMAND
from tests.support.slurm import in_a_cluster, needs_slurm
from tests.support.system import needs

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


def test_a_job_is_patched_and_its_audit_fails_for_each_fault(cluster):
    cluster.image("old", "8")
    shutil.rmtree(cluster.image("router").site.root / "vllm")
    roles = {"prefill": {"container": "old"}, "decode": {}}
    cluster.own_script("echo own script", roles=roles, frontend={"container_image": "router"})
    start = f"PYTHONPATH={CHECKOUT} exec {sys.executable} -m tests.operations.submit.srtctl"
    cluster.home.write("bin/srtctl", f'#!/bin/sh\n{start} "$@"\n')
    (cluster.home.root / "bin/srtctl").chmod(0o755)

    options = shlex.join(["--no-builtin-catalog", "--catalog", str(cluster.catalog.root)])
    variables = {
        "PATH": f"{cluster.home.root}/bin:{COMMAND.parent}:/usr/sbin:/usr/bin:/bin",
        "TMPDIR": str(cluster.folder),
    }
    result = in_a_cluster("bash", "-c", LOGIN_NODE.format(options=options), env=variables)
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
