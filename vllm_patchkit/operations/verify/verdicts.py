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
from vllm_patchkit.operations.verify.questions import Answerer, Dependency, Job, Question
from vllm_patchkit.planner.plan import Plan
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.files import File, digest

_DAMAGE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, zlib.error)


class Verdict(NamedTuple):
    """A plan and its dependencies. It holds for any target that gives the same answers."""

    dependencies: tuple[Dependency, ...]
    plan: Plan


def key_of(job: Job, first_reads: Sequence[Dependency]) -> str:
    """A verdict's cache key: a digest of the job, the toolkit and Python's settings.

    The first files that the job reads are in it too, so that few verdicts share a key.
    """
    inputs = [toolkit.LOADED_TOOLKIT, toolkit.python_settings(), job, first_reads]
    return digest(ascii(inputs).encode())  # a dataclass shows every field, also one added later


class Verdicts:
    """The verdicts of one run, for all its threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._key_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._made: dict[str, list[Verdict]] = {}
        self._unsaved: list[tuple[str, Verdict]] = []

    def plan(self, key: str, answerer: Answerer, make: Callable[[], Verdict]) -> Plan:
        """The plan of a known verdict that holds for the target, or else of one from `make`."""
        with self._lock:
            key_lock = self._key_locks[key]
        # Another target with the same files waits here, and then finds the verdict.
        with key_lock:
            made = self._made.setdefault(key, [])
            for verdict in made:
                if answerer.has_same_answers(verdict.dependencies):
                    return verdict.plan
            for data in cache.stored_verdicts(key):
                stored = _decode(data, key)
                if stored and answerer.has_same_answers(stored.dependencies):
                    cache.mark_verdict_used(key, data)
                    return stored.plan
            verdict = make()
            made.append(verdict)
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
        "dependencies": verdict.dependencies,
        "results": [result.to_json() for result in plan.results],
        "files": {path: _file_to_json(file) for path, file in plan.files.items()},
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
        dependencies = tuple(
            Dependency(Question(*question), fingerprint)
            for question, fingerprint in document["dependencies"]
        )
        plan = Plan(
            tuple(_result_from_json(row) for row in document["results"]),
            {path: _file_from_json(row) for path, row in document["files"].items()},
            document["patches_by_file"],
            document["rests_on"],
        )
    except _DAMAGE_ERRORS:
        return None
    return Verdict(dependencies, plan)


def _file_to_json(file: File | None) -> list[object] | None:
    if file is None:
        return None
    return [base64.b64encode(zlib.compress(file.data, 1)).decode(), file.mode, file.owner]


def _file_from_json(row: list[Any] | None) -> File | None:
    if row is None:
        return None
    packed, mode, owner = row
    if owner is not None:
        owner = tuple(owner)
    return File(zlib.decompress(base64.b64decode(packed)), mode, owner)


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
