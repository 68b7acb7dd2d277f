"""`audit` on srtctl's log folder, and the wait for a job."""

import pytest

from tests.operations.audit.jobs import SCRIPT_STARTS, SCRIPT_STEPS, fails, passes, verdicts
from tests.support.cli import patchkit
from vllm_patchkit import audit

PREFILL, DECODE = ("prefill", "node1"), ("decode", "node2")
PREFILL_LOG, DECODE_LOG = "node1_prefill_w0.out", "node2_decode_w0.out"
FRONTEND_LOG = "node1_frontend_0.out"


def test_a_whole_job(job):
    job.start(PREFILL, DECODE, frontend=True)
    for log in ("infra.out", "node1_nginx.out", "node1_router_0.out", "benchmark.out"):
        job.write(log, "no script runs here\n")
    job.write("results.json", '{"half": ')
    prefill, decode, frontend = map(job.container, (PREFILL_LOG, DECODE_LOG, FRONTEND_LOG))
    script = job.bundle("p.sh", prefill)
    prefill.run_script(script, "main").load()
    decode.run_script(script, "older", trace=True).load()
    frontend.run_script(script)
    passes(job.audit(), "2 seen to load vLLM", "started 2 workers, and none is missing")

    words = ["--require", "x", "--wait", "60", "--job", "77"]
    result = patchkit("audit", job.logs.parent, *words, "--json").exits(0).json
    assert result["workers"] == 2
    assert [(each["log"], each["role"], each["loaded"]) for each in result["receipts"]] == [
        (PREFILL_LOG, "worker", True),
        (DECODE_LOG, "worker", True),
        (FRONTEND_LOG, "frontend", False),
    ]
    # Without the logs, nothing says that the third is a frontend.
    assert verdicts(audit(job.receipts)) == ["ok", "ok", "unloaded"]

    decode.reinstall().load()
    patchkit("audit", job.logs, *words).exits(1).says("the guard stopped a process")


@pytest.mark.parametrize("branch", SCRIPT_STEPS)
@pytest.mark.usefixtures("pauses")
def test_a_missing_script_ends_the_wait_whatever_has_loaded(job, branch):
    job.start(PREFILL, DECODE)
    job.container(PREFILL_LOG).patch().load()
    baked = job.container(DECODE_LOG)
    baked.site = job.container(job_id="1").patch().site
    baked.run_script(job.folder / "no such.sh", branch).load()
    result = job.audit(wait=60, job="77")
    fails(result, f"the setup script was not found, so nothing was patched, in {DECODE_LOG}")


def test_a_scripts_own_warning_is_not_srtctls(job):
    job.start(PREFILL)
    job.container(PREFILL_LOG).patch()
    job.write(PREFILL_LOG, "WARNING: /configs/extra.sh not found\n")
    passes(job.audit_patching())


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "has not started"),
        ("", "has not started"),
        ("INFO vLLM is up\n", "no setup script has run"),
        (SCRIPT_STARTS + "INFO vLLM is up\n", "not every container has left a receipt"),
        ("vllm-patchkit: task 77.9.0 left the receipt patchkit-a.json\n", "no receipt here"),
    ],
)
def test_a_worker_without_a_receipt_fails(job, content, complaint):
    job.start(PREFILL, DECODE)
    job.container(PREFILL_LOG).patch()
    job.container().patch(host="node2")
    if content is not None:
        job.write(DECODE_LOG, content)
    fails(job.audit_patching(2), complaint, f"in {DECODE_LOG}")


def test_a_frontend_needs_a_receipt_but_no_vllm(job):
    job.start(PREFILL, frontend=True)
    job.container(PREFILL_LOG).patch()
    fails(job.audit_patching(), FRONTEND_LOG)
    job.container(FRONTEND_LOG, version=None).patch(allow_no_vllm=True)
    passes(job.audit_patching(require=["x"]), "1 without vLLM")


def test_a_worker_needs_vllm(job):
    job.start(PREFILL)
    job.container(PREFILL_LOG, version=None).patch(allow_no_vllm=True)
    fails(job.audit_patching(), "a worker has no vLLM")


def test_other_containers_count_once_they_run_the_script(job):
    job.start(PREFILL)
    job.container(PREFILL_LOG).patch().load()
    job.container("eval.out").patch()
    job.container("node1_router_0.out").patch()
    passes(job.audit(), "3 tasks")
    job.write("node2_router_1.out", SCRIPT_STARTS)
    fails(job.audit_patching(), "node2_router_1.out")


def test_data_parallel_workers_share_a_log(job):
    job.start(DECODE, DECODE, DECODE)
    job.container(DECODE_LOG).patch()
    job.container(DECODE_LOG).patch()
    fails(job.audit_patching(), f"{DECODE_LOG} (2 of 3)")
    job.container(DECODE_LOG).patch()
    passes(job.audit_patching(), "started 3 workers")


def test_one_task_does_not_answer_for_two_logs(job):
    job.start(PREFILL, DECODE)
    job.container(PREFILL_LOG).patch()
    job.write(DECODE_LOG, (job.logs / PREFILL_LOG).read_bytes())
    fails(job.audit_patching(), "a receipt of its own")


def test_the_parts_of_a_heterogeneous_job_are_one_job(job):
    job.start(PREFILL, DECODE)
    job.container(PREFILL_LOG).patch()
    job.container(DECODE_LOG, job_id="78").patch()
    passes(job.audit_patching(), "2 tasks")
    job.container(job_id="12").patch()
    fails(job.audit_patching(), "several jobs")
    passes(job.audit_patching(job="77"), "2 tasks")
    fails(job.audit_patching(job="12"), "no receipt here")


def test_older_bundles_are_tied_by_their_host(job):
    job.start(PREFILL, DECODE)
    job.write(PREFILL_LOG, SCRIPT_STARTS)
    job.write(DECODE_LOG, SCRIPT_STARTS)
    job.container().patch(host="node1.cluster")
    job.container().patch(host="node1")
    job.rewrite_receipts(lambda receipt: receipt.pop("stage"))
    fails(job.audit_patching(), f"in {DECODE_LOG}")
    job.container().patch(host="node2")
    job.rewrite_receipts(lambda receipt: receipt.pop("stage", None))
    passes(job.audit_patching())


def test_lines_are_found_among_labels_returns_and_binary_data(job):
    job.start(PREFILL)
    job.container(PREFILL_LOG).patch()
    log = job.logs / PREFILL_LOG
    start, *_, receipt = log.read_bytes().splitlines()
    # The receipt's line lies far in, across the end of a block.
    head = (b"0: " + start + b"\r\n\xff\xfe").ljust((8 << 20) - 20, b"\0")
    log.write_bytes(head + b"0: " + receipt + b"\r")
    with log.open("r+b") as stream:
        stream.truncate(1 << 40)  # It takes no space, but could not be read to its end.
    try:
        passes(job.audit_patching())
    finally:
        log.unlink()


def test_a_log_that_cannot_be_read_fails(job):
    job.start(PREFILL, DECODE)
    job.container(PREFILL_LOG).patch()
    (job.logs / DECODE_LOG).mkdir()
    fails(job.audit_patching(), f"cannot read the log {DECODE_LOG}")


def test_without_a_known_sweep_log_the_number_is_not_claimed(job):
    job.container(FRONTEND_LOG).patch()
    fails(job.audit_patching(), "no worker has a log")
    job.container(PREFILL_LOG).patch()
    job.sweep("other words")
    passes(job.audit_patching(), "nothing says how many tasks there should be")
    job.sweep("Launching two workers", "Started 2 worker processes")
    fails(job.audit_patching(), "srtctl started 2 workers, but the logs show 1")


def test_a_requeued_job_starts_its_count_again(job):
    job.start(PREFILL)
    job.container(PREFILL_LOG).patch()
    job.sweep("Sweep Orchestrator")
    fails(job.audit_patching(), "has not started all workers")


def test_the_logs_of_two_jobs_need_a_choice(job):
    job.start(PREFILL)
    job.container(PREFILL_LOG).patch()
    job.write("sweep_76.log", "")
    fails(job.audit_patching(), "the logs of several jobs: 76, 77")
    passes(job.audit_patching(job="77"))


def test_a_wait_lasts_from_the_submission_to_the_last_load(job, pauses):
    prefill, decode = job.container(PREFILL_LOG), job.container(DECODE_LOG)
    pauses += [
        lambda: job.sweep("Sweep Orchestrator", "Starting prefill worker 0 on node1"),
        lambda: prefill.patch().load(),
        lambda: job.sweep("Starting decode worker 0 on node2", "Started 2 worker processes"),
        lambda: decode.patch(),
        decode.load,
    ]
    passes(job.audit(wait=60), "2 seen to load vLLM")


@pytest.mark.parametrize(
    "event",
    [
        lambda job: job.container(PREFILL_LOG, source="x = 5\n").patch(),
        lambda job: job.container(PREFILL_LOG).patch(without_patches=["x"]),
        lambda job: job.container(PREFILL_LOG).patch(guard=False),
        lambda job: job.write("sweep_77.log", "✗ Sweep failed (exit code: 1)\n"),
    ],
    ids=["a failure", "a lacking patch", "no guard", "the job's end"],
)
def test_what_time_does_not_mend_ends_the_wait(job, pauses, event):
    job.start(PREFILL, DECODE)
    pauses.append(lambda: event(job))
    fails(job.audit(require=["x"], wait=60))


def test_a_wait_runs_out(job):
    fails(job.audit_patching(wait=0.01), "is not a folder", "after a wait of 0.01 s")


def test_a_spare_engine_is_a_worker_like_the_others(job):
    job.sweep("Sweep Orchestrator", "Starting vllm backend workers", "Starting agg worker 0 on n1")
    job.sweep("Starting agg worker 0 shadow engine 1 on n1", "Started 2 worker processes")
    job.sweep("Starting frontend layer")
    job.container("n1_agg_w0.out").patch().load()
    fails(job.audit(), "no output in n1_agg_w0_e1.out")
    spare = job.container("n1_agg_w0_e1.out").patch()
    fails(job.audit(), "no process has loaded")
    spare.load()
    passes(job.audit(), "started 2 workers")


def start_role(job, engine, mode, node):
    job.sweep(f"Starting {engine} backend workers", f"Starting {mode} worker 0 on {node}")
    job.sweep("Started 1 worker processes")


def test_with_engines_by_role_the_audit_waits_for_the_last_role(job):
    start_role(job, "vllm", *PREFILL)
    job.container(PREFILL_LOG).patch().load()
    fails(job.audit(), "has not started all workers")
    start_role(job, "vllm", *DECODE)
    job.sweep("Starting frontend layer")
    fails(job.audit(), DECODE_LOG)
    job.container(DECODE_LOG).patch().load()
    passes(job.audit(), "started 2 workers")


@pytest.mark.parametrize("version", [None, "9.0.0"], ids=["without vLLM", "with an unused one"])
@pytest.mark.parametrize(
    ("engines", "is_good"),
    [(("vllm", "tilert"), True), (("vllm", "vllm"), False), (("tilert", "tilert"), False)],
)
def test_only_a_role_with_another_engine_needs_no_vllm(job, engines, is_good, version):
    start_role(job, engines[0], *PREFILL)
    start_role(job, engines[1], *DECODE)
    job.sweep("Starting frontend layer")
    job.container(PREFILL_LOG).patch().load()
    job.container(DECODE_LOG, version=version).patch(allow_no_vllm=True)
    assert job.audit(require=["x"]).passed == is_good
