"""What `audit` returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from vllm_patchkit.model.results import JSON_FORMAT
from vllm_patchkit.runtime.errors import ConflictError, Problem

# The results for a task.
OK = "ok"
FAILED = "failed"
DIFFERS = "differs"
LACKING = "lacking"
UNLOADED = "unloaded"
UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Receipt:
    """The receipt that decides for one task, with the audit's result for that task.

    `verdict` is "ok", "failed", "differs", "lacking", "unloaded" or "unreadable". `detail` explains
    a bad result, or says what is unusual about a good task. docs/audit.md describes each field.
    """

    file: str
    verdict: str
    detail: str | None = None
    host: str | None = None
    task: str | None = None
    version: str | None = None
    commit: str | None = None
    digest: str | None = None
    applied: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    stage: str | None = None
    bundle: str | None = None
    build: str | None = None
    no_vllm: bool = False
    unmatched: bool = False
    shadow: str | None = None
    loaded: bool = False
    program: str | None = None
    role: str | None = None
    log: str | None = None
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Audit:
    """The tasks of a job, and what is wrong with them.

    `required` and `expected` are what was asked. `workers` is the number of workers that srtctl
    started, or None if no log gives it. `steps` is the number of Slurm's steps, if their sizes are
    what says how many tasks the job should have. `job_state` is Slurm's, if a wait has learnt it.
    """

    receipts: tuple[Receipt, ...]
    problems: tuple[Problem, ...]
    required: tuple[str, ...] = ()
    expected: int | None = None
    workers: int | None = None
    steps: int | None = None
    job_state: str | None = None

    @property
    def is_counted(self) -> bool:
        """Whether anything says how many tasks there should be."""
        return (self.expected, self.workers, self.steps) != (None, None, None)

    @property
    def passed(self) -> bool:
        """Whether nothing is wrong."""
        return not self.problems

    def to_json(self) -> dict[str, object]:
        """The document that `audit --json` prints."""
        document: dict[str, object] = {
            "format": JSON_FORMAT,
            "passed": self.passed,
            "receipts": [asdict(receipt) for receipt in self.receipts],
            "required": list(self.required),
            "expected": self.expected,
            "workers": self.workers,
            "steps": self.steps,
            "job_state": self.job_state,
        }
        if not self.passed:
            document["error"] = ConflictError(*self.problems).to_json()
        return document


@dataclass(frozen=True)
class AuditFinding:
    """A problem that the audit has found. It is final if more waiting would not change it."""

    problem: Problem
    is_final: bool = False
