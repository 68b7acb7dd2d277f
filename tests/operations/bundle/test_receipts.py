"""--receipts and audit."""

import json
from pathlib import Path

import pytest

from tests.support.catalogs import replace
from tests.support.cli import on, patchkit
from tests.support.sites import Site

A = "vllm/a.py"


@pytest.fixture
def task(catalog, tmp_path):
    catalog.patch("x", replace("x = 1", "x = 2"))
    catalog.manifest("m", ["x"], versions=">=9")

    def start(number, *words, source="x = 1\n", version="9.0.0"):
        site = Site(tmp_path / f"root{number}").install({A: source}, version)
        slurm = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0", "SLURM_PROCID": str(number)}
        return on(
            "apply", site, catalog, extra=["--receipts", tmp_path / "logs", *words], env=slurm
        )

    return start


def verdicts(tmp_path, *words, code):
    result = patchkit("audit", tmp_path / "logs", "--no-loaded", "--json", *words).exits(code)
    return [receipt["verdict"] for receipt in result.json["receipts"]]


def test_the_digest_is_that_of_the_bytes_however_they_got_there(
    task, bundle, launch, site, tmp_path
):
    report = task(0).json
    task(1, "--shadow", tmp_path / "shadow")
    site.install({A: "x = 1\n"})
    script = bundle("--receipts", tmp_path / "logs")
    slurm = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0", "SLURM_PROCID": "2"}
    launch(script, **slurm), launch(script, **slurm)
    site.forget_state()
    launch(script, **slurm)
    (tmp_path / "logs/metrics.json").write_text('{"tokens": 3}')
    (tmp_path / "logs/lines.json").write_text("{}\n{}\n")

    # The bundle's three runs are one task.
    assert verdicts(tmp_path, "--expect", "3", code=0) == ["ok"] * 3
    patchkit("audit", tmp_path / "logs", "--expect", "4").exits(1).says("3 of 4 tasks")
    digests = [json.loads(path.read_text())["digest"] for path in tmp_path.glob("logs/patchkit-*")]
    assert digests == digests[:1] * 5
    receipt = json.loads(next(tmp_path.glob("logs/*-77-0-0-*.json")).read_text())
    assert (receipt["report"], receipt["slurm"]["job_id"]) == (report, "77")


@pytest.mark.parametrize(
    ("odd_one", "verdict"),
    [
        ({"source": "x = 1\ny = 1\n"}, "differs"),
        ({"version": "9.1.0"}, "differs"),
        ({"source": "x = 5\n"}, "failed"),
        ({"version": "1.0"}, "failed"),
    ],
)
def test_audit_names_the_odd_task(task, tmp_path, odd_one, verdict):
    task(0), task(1, **odd_one), task(2)
    assert verdicts(tmp_path, code=1) == ["ok", verdict, "ok"]
    [row] = [r for r in patchkit("audit", tmp_path / "logs").out.splitlines() if "77.0.1" in r]
    assert row.startswith(verdict)


def test_without_a_majority_all_differ(task, tmp_path):
    task(0), task(1, "--without", "x")
    assert verdicts(tmp_path, code=1) == ["differs", "differs"]


def test_early_failures_leave_receipts_too(task, tmp_path):
    task(0, "--with", "nope").exits(2)
    task(1, "--", "no-such-server").exits(4)
    assert verdicts(tmp_path, code=1) == ["failed", "failed"]


def test_no_receipt_or_a_broken_one_fails_the_audit(task, tmp_path):
    assert verdicts(tmp_path, code=1) == []
    task(0), task(1)
    broken = next(tmp_path.glob("logs/*.json"))
    broken.write_text(broken.read_text()[:50])
    assert sorted(verdicts(tmp_path, code=1)) == ["ok", "unreadable"]


def test_receipts_of_format_1_are_read():
    samples = Path(__file__).parents[2] / "formats/receipts-1"
    receipts = patchkit("audit", samples, "--no-loaded", "--json").exits(1).json["receipts"]
    found = [(receipt["host"], receipt["task"], receipt["verdict"]) for receipt in receipts]
    assert found == [("node1", "77.0.0", "ok"), ("node2", "77.0.1", "failed")]
