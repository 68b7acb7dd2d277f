"""The verdicts that are known: those of this run, and those in the cache."""

from __future__ import annotations

import base64
import json
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from vllm_patchkit.download import cache
from vllm_patchkit.model.results import EditResult, PatchResult, State
from vllm_patchkit.operations.verify import toolkit
from vllm_patchkit.operations.verify.grounds import Ground, Job, Question, Witness
from vllm_patchkit.planner.plan import Plan
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.files import File, digest

_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, zlib.error)


class Verdict(NamedTuple):
    """A plan, which holds on any target that confirms its grounds."""

    grounds: tuple[Ground, ...]
    plan: Plan


def key_of(job: Job, first_grounds: Sequence[Ground]) -> str:
    """A digest of all that a verdict depends on besides its grounds.

    The first grounds are in it too, so that few verdicts share a key.
    """
    inputs = [toolkit.LOADED_TOOLKIT, toolkit.python_settings(), job, first_grounds]
    return digest(ascii(inputs).encode())  # a dataclass shows every field, also one added later


class Verdicts:
    """The verdicts of one run, for all its threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._key_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._reached: dict[str, list[Verdict]] = {}
        self._unsaved: list[tuple[str, Verdict]] = []

    def plan(self, key: str, witness: Witness, reach: Callable[[], Verdict]) -> Plan:
        """The plan of a known verdict that the target confirms, or else of the one from `reach`."""
        with self._lock:
            key_lock = self._key_locks[key]
        # Another target with the same files waits here, and then finds the verdict.
        with key_lock:
            reached = self._reached.setdefault(key, [])
            for verdict in reached:
                if witness.confirms(verdict.grounds):
                    return verdict.plan
            for data in cache.stored_verdicts(key):
                stored = _decode(data, key)
                if stored and witness.confirms(stored.grounds):
                    cache.mark_verdict_used(key, data)
                    return stored.plan
            verdict = reach()
            reached.append(verdict)
        with self._lock:
            self._unsaved.append((key, verdict))
        return verdict.plan

    def save(self) -> None:
        """Stores the new verdicts, unless the toolkit was replaced while it worked."""
        with self._lock:
            unsaved, self._unsaved = self._unsaved, []
        if unsaved and toolkit.installed_toolkit() == toolkit.LOADED_TOOLKIT:
            for key, verdict in unsaved:
                cache.store_verdict(key, _encode(verdict, key))


def _encode(verdict: Verdict, key: str) -> bytes:
    plan = verdict.plan
    document = {
        "key": key,
        "grounds": verdict.grounds,
        "results": [result.to_json() for result in plan.results],
        "files": {path: file and _file_to_json(file) for path, file in plan.files.items()},
        "patches_by_file": plan.patches_by_file,
        "rests_on": plan.rests_on,
    }
    return json.dumps(document).encode()


def _decode(data: bytes, key: str) -> Verdict | None:
    """The verdict that `_encode` wrote for this key; None for anything else."""
    try:
        document = json.loads(data)
        if document["key"] != key:
            return None
        grounds = [Ground(Question(*question), answer) for question, answer in document["grounds"]]
        plan = Plan(
            tuple(_result_from_json(row) for row in document["results"]),
            {path: row and _file_from_json(row) for path, row in document["files"].items()},
            document["patches_by_file"],
            document["rests_on"],
        )
    except _DAMAGE:
        return None
    return Verdict(tuple(grounds), plan)


def _file_to_json(file: File) -> list[object]:
    return [base64.b64encode(zlib.compress(file.data, 1)).decode(), file.mode, file.owner]


def _file_from_json(row: list[Any]) -> File:
    packed, mode, owner = row
    return File(zlib.decompress(base64.b64decode(packed)), mode, owner and tuple(owner))


def _result_from_json(row: dict[str, Any]) -> PatchResult:
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in row.items()
    }
    fields["state"] = State(row["state"])
    fields["problems"] = tuple(Problem(**problem) for problem in row["problems"])
    fields["edits"] = tuple(
        EditResult(edit["kind"], State(edit["state"]), tuple(edit["files"]))
        for edit in row["edits"]
    )
    return PatchResult(**fields)
