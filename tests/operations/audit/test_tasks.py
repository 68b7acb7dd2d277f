"""What `audit` makes of a folder of receipts."""

import json

import pytest

from tests.operations.audit.jobs import SOURCE, A, fails, passes, text, verdicts
from tests.support.cli import CHECKOUT
from vllm_patchkit import UsageError, audit


def as_an_older_release_wrote_it(receipt):
    for key in ("stage", "time_ns", "root", "bundle", "build"):
        del receipt[key]


def test_reruns_of_a_task_count_once(job):
    job.container().patch().patch()
    passes(
        job.audit_patching(),
        "1 task (2 receipts from 1 host)",
        "nothing says how many",
        "none seen",
    )
    fails(job.audit_patching(2), "1 of 2 tasks")


def test_the_latest_patching_decides(job):
    task = job.container(source="x = 5\n").patch()
    fails(job.audit_patching(), "patching failed on")
    passes(task.reinstall().patch().job.audit_patching())
    fails(task.patch(with_patches=["nope"]).job.audit_patching(), "patching failed on")


def test_outside_slurm_a_task_is_a_host_and_a_root(job):
    first = job.outside_slurm().patch().patch()
    job.outside_slurm().patch()
    first.patch(host="elsewhere")
    assert verdicts(passes(job.audit_patching(3))) == ["ok"] * 3


def test_older_receipts_count_one_each_outside_slurm(job):
    job.outside_slurm().patch().patch()
    job.rewrite_receipts(as_an_older_release_wrote_it)
    passes(job.audit_patching(2))


def test_within_one_second_an_older_failure_comes_last(job):
    job.container(source="x = 5\n").patch().reinstall().patch()
    job.rewrite_receipts(as_an_older_release_wrote_it)
    job.rewrite_receipts(lambda receipt: receipt.update(time="2026-01-01T00:00:00Z"))
    assert verdicts(job.audit_patching()) == ["failed"]


def test_outside_a_step_one_host_does_not_hide_the_failure_of_another(job):
    job.container(step_id=None, source="x = 5\n").patch(host="a").reinstall().patch(host="b")
    assert verdicts(fails(job.audit_patching(), "patching failed on a\n")) == ["failed", "ok"]


def test_a_long_error_stands_once_below_the_table(job):
    job.container(source="x = 5\n").patch(host="a")
    job.container(source="x = 5\n").patch(host="b")
    job.rewrite_receipts(lambda receipt: receipt["report"]["error"].update(message="word " * 50))
    result = job.audit_patching()
    _, *rows, whole = text(result).splitlines()[:4]
    assert all(row.endswith("word ...") and len(row) < 120 for row in rows)
    assert whole == f"on a, b: {result.receipts[0].detail.strip()}"


def test_several_jobs_need_a_choice(job):
    job.container().patch()
    job.container(job_id="78").patch()
    fails(job.audit_patching(2), "several jobs: 77, 78", "--job")
    job.container(job_id="78", source="x = 5\n").patch()
    passes(job.audit_patching(job="77"), "1 task")
    fails(job.audit_patching(2, job="77"), "1 of 2 tasks")
    fails(job.audit_patching(job="78"), "patching failed")
    fails(job.audit_patching(job="79"), "no receipt of job 79")


def test_a_run_outside_slurm_does_not_make_up_a_jobs_number(job):
    job.container().patch()
    job.outside_slurm().patch()
    fails(job.audit_patching(2), "several jobs: 77, one outside Slurm")


def test_a_required_patch_is_applied_or_fixed(job):
    job.container(source="mended = True\n").patch(with_patches=["y"])
    result = passes(job.audit_patching(require=["x", "y"]), "x, y applied or fixed in each")
    assert (result.receipts[0].applied, result.receipts[0].fixed) == (("y",), ("x",))
    assert verdicts(fails(job.audit_patching(require=["x", "z"]), "lacks z")) == ["lacking"]


def test_an_unknown_build_is_called_that(job):
    job.container(version="1.0").patch(allow_unmatched=True)
    result = passes(job.audit(), "1 on an unknown build, not patched")
    assert result.receipts[0].detail == "unknown build, not patched"
    fails(job.audit_patching(require=["x"]), "lacks x: unknown build, not patched")


def test_a_shadow_is_no_proof_of_a_load(job, tmp_path):
    job.container().patch(shadow=tmp_path / "shadow")
    result = passes(job.audit_patching(), "1 patched in a shadow only")
    assert "nothing was seen to load" in result.receipts[0].detail
    assert verdicts(job.audit()) == ["unloaded"]


def test_a_load_of_the_root_is_no_load_of_its_shadow(job, tmp_path):
    task = job.container().patch()
    task.patch(shadow=tmp_path / "shadow", with_patches=["y"]).load()
    result = fails(job.audit(require=["y"]))
    assert verdicts(result) == ["unloaded"]


def test_a_task_without_vllm_is_not_compared_and_proves_nothing(job):
    job.container(version=None).patch(allow_no_vllm=True)
    passes(job.audit_patching(), "1 without vLLM")
    fails(job.audit_patching(require=["x"]), "no receipt of a task with vLLM")
    fails(job.audit(), "no receipt of a task with vLLM")
    job.container().patch()
    passes(job.audit_patching(2, require=["x"]), "1 with vLLM", "1 without vLLM")


def test_tasks_may_differ_between_bundles_and_their_builds(job):
    old, new, other = job.container(), job.container(version="9.1.0"), job.container()
    for_both = job.bundle("both.sh", old, new)
    old.run_script(for_both)
    new.run_script(for_both)
    other.run_script(job.bundle("other.sh", other, with_patches=["y"]))
    passes(job.audit_patching(3, require=["x"]), "3 kinds of code")
    assert verdicts(job.audit_patching(require=["y"])) == ["lacking", "lacking", "ok"]

    job.rewrite_receipts(lambda receipt: receipt.update(build=None))
    assert verdicts(job.audit_patching()) == ["differs", "differs", "ok"]
    job.container().patch()
    assert verdicts(job.audit_patching()) == ["ok", "differs", "differs", "ok"]


def test_a_load_counts_only_after_the_latest_patching(job):
    task = job.container().patch()
    assert verdicts(fails(job.audit(), "no process has loaded")) == ["unloaded"]
    task.load()
    assert passes(job.audit(), "1 seen to load vLLM").receipts[0].program
    task.patch()
    fails(job.audit())
    task.load()
    passes(job.audit())
    task.patch(guard=False)
    fails(job.audit(), "patched without the guard", "--no-loaded")


def test_a_stopped_process_fails_its_task_until_it_is_patched_again(job):
    task = job.container().patch().load().reinstall().load()
    [receipt] = fails(job.audit_patching(), "the guard stopped a process", A).receipts
    assert (receipt.verdict, receipt.stage) == ("failed", "load")
    task.site.write(A, "x = 2\n")
    fails(task.load().job.audit_patching())
    passes(task.reinstall().patch().job.audit_patching())


def test_a_load_of_another_tasks_patches_differs(job):
    first = job.container().patch()
    second = job.container(job_id="78")
    second.site = first.site
    second.patch(with_patches=["y"])
    first.load()
    assert verdicts(fails(job.audit_patching(job="77"), "loaded other code")) == ["differs"]


def test_a_task_that_only_loads_does_not_make_up_the_number(job):
    patcher = job.container().patch()
    patcher.next_step().load()
    passes(job.audit(require=["x"]), "2 tasks")
    fails(job.audit(2), "1 of 2 tasks")

    patcher.patch(with_patches=["y"])
    assert verdicts(job.audit_patching()) == ["ok", "differs"]


def test_an_image_baked_with_the_guard_leaves_only_loads(job):
    task = job.container().patch()
    for path in job.receipts.iterdir():
        path.unlink()
    passes(task.load().job.audit(1, require=["x"]))
    fails(task.reinstall().load().job.audit_patching(), "the guard stopped")


def test_a_stopped_process_without_slurms_variables_fails_its_job(job):
    task = job.container().patch()
    task.variables = {}
    task.site.write(A, SOURCE)
    task.load()
    fails(job.audit_patching(job="77"), "the guard stopped")


@pytest.mark.parametrize(
    "change",
    [{"stage": "serve"}, {"format": 2}, {"time_ns": "now"}, {"root": []}, {"exit_code": None}],
)
def test_a_receipt_that_is_not_understood_fails(job, change):
    job.container().patch()
    [path] = job.receipts.iterdir()
    odd = {**json.loads(path.read_text()), **change}
    path.with_name("patchkit-odd.json").write_text(json.dumps(odd))
    assert verdicts(fails(job.audit_patching(job="77"), "patchkit-odd.json")) == [
        "unreadable",
        "ok",
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"wait": -1},
        {"wait": float("nan")},
        {"wait": "5"},
        {"require": "x"},
        {"require": [""]},
        {"require": None},
        {"job": ""},
        {"job": 77},
        {"expect": -1},
    ],
    ids=str,
)
def test_bad_values_are_refused(tmp_path, options):
    with pytest.raises(UsageError):
        audit(tmp_path, **options)


def test_stored_receipts_of_guarded_tasks_are_read():
    result = audit(CHECKOUT / "tests/formats/receipts-1-guarded", require=["x"])
    assert [(r.task, r.verdict, r.stage, r.program, r.no_vllm) for r in result.receipts] == [
        ("77.1.0", "ok", "patch", "serve", False),
        ("77.2.0", "failed", "load", "serve", False),
        ("77.3.0", "ok", "patch", None, True),
    ]
    assert len({receipt.bundle for receipt in result.receipts} - {None}) == 1
