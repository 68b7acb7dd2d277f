"""Reads a job's receipts, and says whether every task runs the same patched code."""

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


@dataclass(frozen=True)
class Receipt:
    """`verdict` is "ok", "failed", "differs" or "unreadable"; `detail` explains the last three."""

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
    receipts: tuple[Receipt, ...]
    problems: tuple[Problem, ...]

    @property
    def passed(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, object]:
        receipts = [asdict(receipt) for receipt in self.receipts]
        error = {} if self.passed else {"error": ConflictError(*self.problems).to_json()}
        return {"format": JSON_FORMAT, "passed": self.passed, "receipts": receipts, **error}


def audit(folder: StrPath, expect: int | None = None) -> Audit:
    """Fails if a run failed, the runs differ, or there are none or fewer than `expect`."""
    # The folder may be the job's log folder, where other programs keep JSON too.
    paths = (path for path in Path(folder).glob("*.json") if not path.name.startswith("."))
    found = sorted(filter(None, map(_read, paths)), key=_place)
    receipts = _compared(found)
    problems = [*_verdict_problems(receipts), *_count_problems(receipts, folder, expect)]
    return Audit(receipts, tuple(problems))


def _place(receipt: Receipt) -> tuple[str, int, str]:
    return receipt.host or "", len(receipt.task or ""), receipt.task or receipt.file


def _read(path: Path) -> Receipt | None:
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_RECEIPT:
            raise ValueError("not a regular file of at most 64 MiB")
        return _parse(path.name, path.read_bytes())
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        # A file that is cut short may be a receipt; several documents in one file are none.
        broken = isinstance(error, json.JSONDecodeError) and error.msg != "Extra data"
        if broken or path.name.startswith(PREFIX) or isinstance(error, OSError):
            return Receipt(path.name, "unreadable", f"{type(error).__name__}: {error}")
        return None


def _parse(name: str, data: bytes) -> Receipt:
    receipt = json.loads(data)
    report, slurm = receipt["report"], receipt["slurm"]
    if receipt["format"] != FORMAT:
        return Receipt(name, "unreadable", f"format {receipt['format']}: upgrade vllm-patchkit")
    failed = receipt["exit_code"] != 0
    why = report["error"]["message"].partition("\n")[0] if failed else None
    return Receipt(
        file=name,
        verdict="failed" if failed else "ok",
        detail=f"exit {receipt['exit_code']}: {why}" if failed else None,
        host=str(receipt["host"]),
        task=".".join(filter(None, (slurm[k] for k in ("job_id", "step_id", "proc_id")))) or None,
        version=report["target"]["version"],
        commit=report["target"]["commit"],
        digest=receipt["digest"],
        applied=tuple(p["id"] for p in report["patches"] if p["state"] == "applied"),
    )


def _compared(receipts: list[Receipt]) -> tuple[Receipt, ...]:
    """Marks those that differ from the majority. Where there is none, all do."""
    kinds = Counter(_code(receipt) for receipt in receipts if receipt.verdict == "ok")
    top = kinds.most_common(2)
    usual = top[0][0] if top and (len(top) == 1 or top[0][1] > top[1][1]) else None
    return tuple(
        replace(receipt, verdict="differs", detail=_description(receipt))
        if receipt.verdict == "ok" and _code(receipt) != usual
        else receipt
        for receipt in receipts
    )


def _code(receipt: Receipt) -> str:
    return f"{receipt.version} {receipt.commit} {receipt.digest}"


def _description(receipt: Receipt) -> str:
    patches = ", ".join(receipt.applied) or "no patch"
    return f"vLLM {receipt.version}, commit {receipt.commit or 'unknown'}, with {patches}"


def _verdict_problems(receipts: tuple[Receipt, ...]) -> list[Problem]:
    texts = {
        "failed": ("patching failed on", "read the error in that receipt or in the task's log"),
        "differs": ("other code runs on", "compare those tasks' image and setup script"),
        "unreadable": ("cannot read the receipt", "keep only one job's receipts in this folder"),
    }
    problems = []
    for verdict, (message, remedy) in texts.items():
        names = dict.fromkeys(r.host or r.file for r in receipts if r.verdict == verdict)
        problems += [Problem(f"{message} {', '.join(names)}", remedy)] if names else []
    return problems


def _count_problems(
    receipts: tuple[Receipt, ...], folder: StrPath, expect: int | None
) -> list[Problem]:
    if len(receipts) >= (expect or 1):
        return []
    found = f"holds {len(receipts)} of {expect} receipts" if receipts else "holds no receipt"
    remedy = (
        "a task without one may run unpatched: check that the setup script exists (srtctl only "
        "warns), and that --receipts names this folder"
    )
    message = found if os.path.isdir(folder) else "is not a folder, so it holds no receipt"
    return [Problem(message, remedy, file=os.fspath(folder))]
