"""The `audit` command: reads a job's receipts, and says whether every task runs the same code."""

from __future__ import annotations

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from vllm_patchkit.model.options import StrPath
from vllm_patchkit.model.results import JSON_FORMAT
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.receipts import FORMAT, PREFIX

_LARGEST_RECEIPT = 64 << 20

# The verdicts on a receipt.
_OK = "ok"
_FAILED = "failed"
_DIFFERS = "differs"
_UNREADABLE = "unreadable"

# For each bad verdict: the words before the list of hosts or files, and the remedy.
_COMPLAINTS = {
    _FAILED: ("patching failed on", "read the error in that receipt or in the task's log"),
    _DIFFERS: ("other code runs on", "compare those tasks' image and setup script"),
    _UNREADABLE: ("cannot read the receipt", "keep only one job's receipts in this folder"),
}


@dataclass(frozen=True)
class Receipt:
    """One task's receipt, with the audit's verdict on it.

    `verdict` is "ok", "failed", "differs" or "unreadable", and `detail` explains the last three.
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


@dataclass(frozen=True)
class Audit:
    """The receipts of a job, and what is wrong with them."""

    receipts: tuple[Receipt, ...]
    problems: tuple[Problem, ...]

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
        }
        if not self.passed:
            document["error"] = ConflictError(*self.problems).to_json()
        return document


def audit(folder: StrPath, expect: int | None = None) -> Audit:
    """Compares the receipts in a folder.

    The audit fails if a run failed, if the runs differ, if a receipt cannot be read, or if there
    are no receipts or fewer than `expect`.
    """
    receipts = []
    for path in Path(folder).glob("*.json"):
        if not path.name.startswith(".") and (receipt := _read(path)):
            receipts.append(receipt)
    receipts.sort(key=_by_host_and_task)
    receipts = _mark_differing(receipts)

    problems = _verdict_problems(receipts)
    if len(receipts) < (expect or 1):
        problems.append(_too_few_receipts(folder, len(receipts), expect))
    return Audit(tuple(receipts), tuple(problems))


def _by_host_and_task(receipt: Receipt) -> tuple[str, int, str]:
    """The sort key of a receipt. The task's length comes first, so that task 9 precedes task 10."""
    task = receipt.task or ""
    return receipt.host or "", len(task), task or receipt.file


def _read(path: Path) -> Receipt | None:
    """The receipt in a file, or None if the file is another program's.

    The folder may be the job's log folder, where other programs keep JSON too.
    """
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_RECEIPT:
            raise ValueError("not a regular file of at most 64 MiB")
        return _parse(path.name, path.read_bytes())
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        if _may_be_a_receipt(path, error):
            return Receipt(path.name, _UNREADABLE, f"{type(error).__name__}: {error}")
        return None


def _may_be_a_receipt(path: Path, error: Exception) -> bool:
    """Whether a file that could not be read as a receipt may be one all the same."""
    if path.name.startswith(PREFIX) or isinstance(error, OSError):
        return True
    # A file that is cut short may be a receipt. One that holds several documents is not.
    return isinstance(error, json.JSONDecodeError) and error.msg != "Extra data"


def _parse(name: str, data: bytes) -> Receipt:
    """The receipt in a file's bytes. JSON of any other shape raises."""
    document = json.loads(data)
    report = document["report"]
    slurm = document["slurm"]
    if document["format"] != FORMAT:
        return Receipt(name, _UNREADABLE, f"format {document['format']}: upgrade vllm-patchkit")
    verdict = _OK
    detail = None
    if document["exit_code"] != 0:
        first_line = report["error"]["message"].partition("\n")[0]
        verdict = _FAILED
        detail = f"exit {document['exit_code']}: {first_line}"
    return Receipt(
        file=name,
        verdict=verdict,
        detail=detail,
        host=str(document["host"]),
        task=_task_name(slurm),
        version=report["target"]["version"],
        commit=report["target"]["commit"],
        digest=document["digest"],
        applied=tuple(patch["id"] for patch in report["patches"] if patch["state"] == "applied"),
    )


def _task_name(slurm: dict[str, str | None]) -> str | None:
    """Slurm's ids as `job.step.proc`, without those that are not set."""
    ids = [slurm["job_id"], slurm["step_id"], slurm["proc_id"]]
    return ".".join(each for each in ids if each) or None


def _mark_differing(receipts: list[Receipt]) -> list[Receipt]:
    """The receipts, with each successful one marked that does not run the most common code."""
    usual = _most_common_code(receipts)
    marked = []
    for receipt in receipts:
        if receipt.verdict == _OK and _code_identity(receipt) != usual:
            receipt = replace(receipt, verdict=_DIFFERS, detail=_describe_code(receipt))
        marked.append(receipt)
    return marked


def _most_common_code(receipts: list[Receipt]) -> str | None:
    """The code that most of the successful tasks run. In a tie there is none, so all differ."""
    counts = Counter(_code_identity(receipt) for receipt in receipts if receipt.verdict == _OK)
    highest = max(counts.values(), default=0)
    leaders = [code for code, count in counts.items() if count == highest]
    if len(leaders) != 1:
        return None
    return leaders[0]


def _code_identity(receipt: Receipt) -> str:
    """A text that is equal for two tasks if they run the same code."""
    return f"{receipt.version} {receipt.commit} {receipt.digest}"


def _describe_code(receipt: Receipt) -> str:
    patches = ", ".join(receipt.applied) or "no patch"
    return f"vLLM {receipt.version}, commit {receipt.commit or 'unknown'}, with {patches}"


def _verdict_problems(receipts: list[Receipt]) -> list[Problem]:
    """One problem for each bad verdict that occurs. It names the hosts, or else the files."""
    problems = []
    for verdict, (message, remedy) in _COMPLAINTS.items():
        names = [receipt.host or receipt.file for receipt in receipts if receipt.verdict == verdict]
        if names:
            listed = ", ".join(dict.fromkeys(names))
            problems.append(Problem(f"{message} {listed}", remedy))
    return problems


def _too_few_receipts(folder: StrPath, found: int, expect: int | None) -> Problem:
    if not os.path.isdir(folder):
        message = "is not a folder, so it holds no receipt"
    elif found:
        message = f"holds {found} of {expect} receipts"
    else:
        message = "holds no receipt"
    remedy = (
        "a task without one may run unpatched: check that the setup script exists (srtctl only "
        "warns), and that --receipts names this folder"
    )
    return Problem(message, remedy, file=os.fspath(folder))
