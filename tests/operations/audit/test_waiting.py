"""A wait follows its job in Slurm: that of `audit --wait`, and that of `submit --wait`."""

import os
import signal
import subprocess
import time

import pytest

from tests.operations.audit.fake_slurm import NO_SUCH_JOB
from tests.operations.audit.jobs import fails, passes
from tests.support.cli import COMMAND, patchkit
from vllm_patchkit import SystemFailureError, UsageError, audit, submit

WORKER, LOG = ("agg", "node1"), "node1_agg_w0.out"


def serve(job, node="node1"):
    job.start(("agg", node))
    job.container(f"{node}_agg_w0.out").patch().load()


def conflict(job):
    job.start(WORKER)
    job.container(LOG, source="x = 5\n").patch()


def an_hour_passes(job):
    """All that the job has written so far becomes that much older."""
    job.rewrite_receipts(lambda receipt: receipt.update(time_ns=receipt["time_ns"] - 3600 * 10**9))
    for log in job.logs.iterdir():
        os.utime(log, (time.time() - 3600,) * 2)


@pytest.fixture
def launch(job, slurm, monkeypatch):
    """Runs `submit(wait=...)` with an srtctl that says it has submitted job 77."""
    (job.folder / "configs").mkdir()
    (job.folder / "srtslurm.yaml").write_text(f"output_dir: {job.folder}")
    (job.folder / "job.yaml").write_text(f"model: {{container: {job.container().site.root}}}")
    slurm.program("srtctl", "echo Job 77 submitted!")
    monkeypatch.delenv("SRTSLURM_CONFIG", raising=False)
    monkeypatch.chdir(job.folder)
    return lambda wait=True: submit("job.yaml", job.options(), wait=wait)


@pytest.mark.parametrize("named", ["77", None], ids=["by --job", "by its folder"])
def test_a_job_that_dies_without_a_log_ends_the_wait(job, slurm, pauses, named):
    slurm.job("PENDING")
    pauses += [lambda: slurm.job("COMPLETING"), lambda: slurm.job("FAILED", reason="NodeDown")]
    result = fails(job.audit(wait=3600, job=named), "job 77 has ended as FAILED (NodeDown)")
    assert result.to_json()["job_state"] == "FAILED"
    assert len(result.problems) == 1


def test_a_clean_up_that_hangs_is_not_waited_for(job, slurm, pauses):
    slurm.job("COMPLETING")
    pauses += [lambda: None] * 4
    fails(job.audit(wait=3600), "has ended, and is COMPLETING")


@pytest.mark.usefixtures("pauses")
def test_a_job_that_slurm_has_forgotten_has_ended(job, slurm):
    fails(job.audit(wait=3600, job="77"), "job 77 has ended, or is on another cluster")
    job.start(WORKER)
    slurm.program("sacct", "echo CANCELLED by 0")
    fails(job.audit(wait=3600), "job 77 has ended as CANCELLED")
    job.container(LOG).patch().load()
    passes(job.audit(wait=3600), "the job is CANCELLED")


def test_a_folder_that_is_only_named_like_a_job_is_waited_for(job, slurm, pauses):
    slurm.job("FAILED", user=os.getuid() + 1)
    pauses.append(lambda: job.outside_slurm().patch())
    passes(job.audit_patching(1, wait=60))


def test_a_jobs_id_is_never_an_option_or_a_list(job, slurm):
    slurm.program("squeue", f"touch {job.folder}/asked")
    for name in ("--me", "77,78", "77 "):
        fails(audit(job.logs, wait=0.01, job=name), "after a wait")
    assert not (job.folder / "asked").exists()


@pytest.mark.parametrize("squeue", ["exit 1", "echo nonsense", "exec sleep 60"])
def test_a_slurm_that_does_not_answer_ends_no_wait(job, slurm, pauses, squeue, monkeypatch):
    monkeypatch.setattr("vllm_patchkit.srtctl.slurm._TIMEOUT", 0.2)
    slurm.program("squeue", squeue)
    pauses.append(lambda: None)
    fails(job.audit(wait=1, job="77"), "squeue", "after a wait of 1 s")
    pauses.append(lambda: serve(job))
    passes(job.audit(wait=60, job="77"))


def test_the_queue_and_a_download_do_not_count_towards_the_limit(job, slurm, pauses, launch):
    slurm.job("PENDING")
    idle = [lambda: None] * 3
    pauses += [*idle, lambda: slurm.job("RUNNING"), lambda: job.sweep("Sweep Orchestrator"), *idle]
    pauses.append(lambda: serve(job))
    submission = launch(wait=2)
    assert (submission.exit_code, slurm.cancelled) == (0, [])
    assert passes(submission.jobs[0].audit).required == ("x",)


def test_a_worker_that_stays_silent_costs_the_job(job, slurm, pauses, launch):
    slurm.job("RUNNING")
    job.start(WORKER)
    pauses += [lambda: None] * 2
    submission = launch(wait=2)
    fails(submission.jobs[0].audit, "after a wait of 2 s")
    assert (submission.exit_code, slurm.cancelled) == (1, ["77"])


def test_a_node_whose_clock_is_behind_costs_no_job(job, slurm, pauses, launch):
    def serve_an_hour_behind():
        serve(job)
        an_hour_passes(job)

    slurm.job("RUNNING")
    pauses.append(serve_an_hour_behind)
    assert (launch().exit_code, slurm.cancelled) == (0, [])


def test_a_queued_job_is_not_cancelled_because_squeue_fails(job, slurm, pauses, launch):
    slurm.job("PENDING")
    pauses += [lambda: slurm.program("squeue", "exit 1"), lambda: None]
    submission = launch(wait=2)
    fails(submission.jobs[0].audit, "squeue failed", "job 77 was not cancelled")
    assert (submission.exit_code, slurm.cancelled) == (1, [])

    pauses.append(lambda: conflict(job))
    assert (launch().exit_code, slurm.cancelled) == (1, ["77"])


def test_only_the_job_that_fails_is_cancelled(job, slurm, launch):
    slurm.program("srtctl", "echo Job 78 submitted!; echo Job 77 submitted!")
    slurm.job("RUNNING")
    slurm.job("RUNNING", "78")
    serve(job)
    job.logs = job.folder / "78/logs"
    job.receipts = job.logs / "patchkit"
    job.container(LOG, job_id="78").patch(without_patches=["x"])

    words = ["submit", "-f", "job.yaml", "--wait", "--catalog", job.catalog.root]
    patchkit(*words).exits(1).says("job 78 failed its audit, and was cancelled", "1 of 2 jobs")
    assert slurm.cancelled == ["78"]
    slurm.program("scancel", "echo no controller >&2; exit 1")
    result = patchkit(*words, "--json").exits(1).says("job 78 was not cancelled", "scancel 78")
    jobs = [
        (each["id"], each["cancelled"], each["audit"]["passed"]) for each in result.json["jobs"]
    ]
    assert jobs == [("78", False, False), ("77", False, True)]


@pytest.mark.parametrize("node", ["node1", "node2"], ids=["appends to its logs", "moves"])
def test_a_requeued_job_is_judged_by_its_new_run(job, slurm, pauses, launch, node):
    def requeue():
        job.container(LOG, source="x = 5\n").patch()
        an_hour_passes(job)
        slurm.job("COMPLETING", restarts=1)

    job.start(WORKER)
    slurm.job("RUNNING")
    pauses += [
        requeue,
        lambda: slurm.job("PENDING", restarts=1, submitted=2),
        lambda: slurm.job("RUNNING", restarts=1, submitted=2),
        lambda: serve(job, node),
    ]
    assert len(passes(launch().jobs[0].audit).receipts) == 1
    assert slurm.cancelled == []


def test_an_old_job_of_the_same_id_proves_nothing(job, slurm, pauses, launch):
    serve(job)
    job.sweep("Sweep completed successfully")
    an_hour_passes(job)
    slurm.job("PENDING")
    pauses += [lambda: slurm.job("RUNNING"), lambda: slurm.job("FAILED")]
    fails(launch().jobs[0].audit, "left out 2 receipts", "has ended as FAILED")
    passes(job.audit())


def test_another_job_under_that_id_is_not_cancelled(job, slurm, pauses, launch):
    def reuse():
        conflict(job)
        slurm.job("RUNNING", submitted=2)

    slurm.job("RUNNING")
    pauses.append(reuse)
    fails(launch().jobs[0].audit, "another job has that id")
    slurm.job("RUNNING", user=os.getuid() + 1)
    fails(launch().jobs[0].audit, "another job has that id")
    # It was in the queue before srtctl ran.
    slurm.program("squeue", f"echo '77|RUNNING|{os.getuid()}|1|1|0|None|'")
    fails(launch().jobs[0].audit, "another job has that id")
    assert slurm.cancelled == []


@pytest.mark.parametrize(
    ("ending", "code"), [("exit 7", 7), ("echo 'Submitted 1 job(s) (2 failed)'", 1)]
)
def test_jobs_that_srtctl_did_not_submit_fail_the_wait(job, slurm, launch, ending, code):
    serve(job)
    slurm.job("RUNNING")
    slurm.program("srtctl", f"echo Job 77 submitted!; {ending}")
    submission = launch()
    assert (submission.exit_code, submission.jobs[0].audit.passed) == (code, True)


def test_a_wait_needs_a_job(job, slurm, launch):
    slurm.program("squeue", NO_SUCH_JOB)
    slurm.program("srtctl", "true")
    with pytest.raises(SystemFailureError, match="no job to wait for"):
        launch()
    for seconds in (0, -1, float("nan"), "5"):
        with pytest.raises(UsageError, match="cannot wait"):
            launch(seconds)
    patchkit("submit", "-f", "job.yaml", "--wait", "--dry-run").exits(2).says("no effect")


@pytest.mark.usefixtures("launch")
def test_ctrl_c_leaves_the_job_and_its_audit_command(job, slurm):
    slurm.job("PENDING")
    command = [COMMAND, "submit", "-f", "job.yaml", "--wait", "--catalog", job.catalog.root]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A shell starts a background job, such as these tests, with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("--job 77 --wait" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert "is left as it is" in process.stdout.read()
    assert (process.returncode, slurm.cancelled) == (130, [])
