"""What `audit` asks for when it is given no option."""

import json
import sys

import pytest

from tests.operations.audit.jobs import SOURCE, A, fails, passes, verdicts
from tests.support.cli import CHECKOUT, COMMAND, THIS_PYTHON, patchkit, run
from tests.support.sites import Site
from tests.support.slurm import in_a_cluster, needs_slurm
from vllm_patchkit import audit


def test_the_load_is_asked_for_unless_that_is_given_up(job):
    task = job.container().patch()
    patchkit("audit", job.logs).exits(1).says("no process has loaded", "--no-loaded")
    patchkit("audit", job.logs, "--no-loaded").exits(0).says("none seen to load")
    task.load()
    patchkit("audit", job.logs).exits(0)
    patchkit("audit", job.logs, "--loaded").exits(0)


@pytest.mark.parametrize("release", ["this", "0.8.0"])
def test_a_probe_is_not_the_server(job, release):
    task = job.container().patch().probe()
    if release == "0.8.0":
        job.rewrite_receipts(lambda receipt: receipt.pop("probe", None))
    fails(job.audit(), "only a query")
    assert passes(task.load().job.audit()).receipts[0].program == "serve.py"


def test_a_step_that_only_probes_neither_helps_nor_harms(job):
    task = job.container().patch()
    task.next_step().probe()
    assert verdicts(job.audit()) == ["unloaded"]
    task.next_step().load()
    passes(job.audit(), "2 tasks")


@pytest.mark.parametrize("step", ["0", None, "4294967290"], ids=["srun", "sbatch", "salloc"])
def test_a_load_in_a_later_step_counts_for_that_root_alone(job, step):
    first = job.container(step_id=step).patch()
    second = job.container(step_id=step, procid="1").patch()
    first.next_step().load()
    assert sorted(verdicts(job.audit())) == ["ok", "ok", "unloaded"]
    second.next_step().load()
    passes(job.audit())
    fails(first.patch().job.audit(), "no process has loaded")


def test_a_load_in_the_same_step_or_on_another_host_does_not_count(job):
    first = job.container().patch()
    first.next_step(step_id="1", procid="1").patch().load()
    assert verdicts(job.audit()) == ["unloaded", "ok"]
    first.patch(host="another").next_step().load()
    fails(job.audit(), "no process has loaded the patched vLLM on another")


def test_a_later_step_that_had_to_patch_again_speaks_only_for_itself(job):
    first = job.container().patch()
    first.next_step().patch().load()
    passes(job.audit())
    first.patch().next_step().reinstall().patch().load()
    assert verdicts(job.audit()) == ["unloaded", "ok", "ok"]


def test_each_of_srtctls_workers_must_load_for_itself(job):
    job.start(("prefill", "a"), ("decode", "a"))
    prefill = job.container("a_prefill_w0.out").patch()
    prefill.next_step(log="a_decode_w0.out").patch().load()
    assert verdicts(job.audit()) == ["unloaded", "ok"]


def test_a_step_is_complete_or_fails(job, pauses):
    first, second = (job.container(step_id="0", procid=n, step_num_tasks="2") for n in "01")
    first.patch().load()
    fails(job.audit(1), "step 77.0 has the receipts of 1 of 2 tasks")
    pauses += [second.patch, second.load]
    passes(job.audit(wait=60), "no task is missing from 1 Slurm step")


@pytest.mark.parametrize("step", [None, "4294967290"], ids=["sbatch", "salloc"])
def test_the_size_of_an_allocation_is_not_that_of_a_step(job, step):
    job.container(step_id=step, ntasks="8").patch().load()
    passes(job.audit(), "nothing says how many")


@pytest.mark.usefixtures("pauses")
def test_a_wait_does_not_pass_without_a_count(job):
    job.outside_slurm().patch().load()
    fails(job.audit(wait=60), "nothing says how many tasks", "--expect")
    passes(job.audit(1, wait=60))


def test_a_wait_goes_on_while_a_node_of_the_job_is_silent(job, pauses):
    first, second = (job.container(ntasks="1", job_num_nodes="2") for _ in range(2))
    first.patch()
    pauses.append(lambda: second.patch(host="another"))
    passes(job.audit_patching(wait=60), "2 Slurm steps")


@pytest.mark.usefixtures("pauses")
def test_among_srtctls_logs_a_step_does_not_say_how_many_workers_come(job):
    job.container("a_agg_w0.out", ntasks="1").patch().load()
    fails(job.audit(wait=60), "nothing says how many tasks")


def test_inside_a_job_it_is_that_job_which_is_audited(job, monkeypatch):
    job.container().patch().load()
    monkeypatch.setenv("SLURM_JOB_ID", "78")
    fails(job.audit(), "no receipt of job 78, in which this audit runs")
    passes(job.audit(job="77"))
    job.container(job_id="78").patch().load()
    assert [receipt.task for receipt in passes(job.audit()).receipts] == ["78.2.0"]


def test_stored_receipts_with_slurms_counts_are_read():
    result = audit(CHECKOUT / "tests/formats/receipts-1-counted", wait=1)
    passes(result, "no task is missing from 2 Slurm steps")
    assert [receipt.task for receipt in result.receipts] == ["1.0.0", "1.2.0", "1.2.1"]


# The second server starts only once an audit has seen the first without it.
JOB = """
srun -n 1 {patchkit} apply --target {venv} --catalog {catalog} --receipts logs >&2
srun -n 1 {python} -c 'import vllm'
{patchkit} audit logs --json >probed.json
srun -n 2 bash -c 'until [ $SLURM_PROCID = 0 -o -e go ]; do sleep 0.1; done; {python} serve.py' &
until {patchkit} audit logs | grep -q '1 of 2 tasks'; do sleep 0.2; done
touch go
{patchkit} audit logs --wait 120 --json >served.json
wait
"""


@needs_slurm
def test_under_a_real_slurm(job, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv).exits(0)
    Site(venv / f"lib/python{THIS_PYTHON}/site-packages").install({A: SOURCE})
    (tmp_path / "serve.py").write_text("import vllm")
    names = {"venv": venv, "python": venv / "bin/python", "catalog": job.catalog.root}
    (tmp_path / "job.sh").write_text(JOB.format(patchkit=COMMAND, **names))
    both = f"salloc -n 2 bash job.sh && srun {COMMAND} audit logs"
    result = in_a_cluster("bash", "-c", both, cwd=tmp_path)
    result.exits(1).says("no receipt of job 2")
    probed, served = (
        json.loads((tmp_path / f"{n}.json").read_text()) for n in ("probed", "served")
    )
    assert [receipt["verdict"] for receipt in probed["receipts"]] == ["unloaded"]
    assert (served["passed"], served["steps"], len(served["receipts"])) == (True, 2, 3)
