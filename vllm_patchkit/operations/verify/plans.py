"""The plans of one target. Each is taken from a known verdict, or else made by a worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vllm_patchkit.edits.overlay import OverlaySource
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.operations.verify.questions import (
    Answerer,
    Dependency,
    Job,
    Question,
    fingerprint_of,
)
from vllm_patchkit.operations.verify.verdicts import Verdict, Verdicts, key_of
from vllm_patchkit.operations.verify.workers import Workers
from vllm_patchkit.planner.plan import Plan, PlanMaker, Rules
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree


class Plans:
    """A cached replacement for the planner's `make_plan`, on one target."""

    def __init__(self, verdicts: Verdicts, workers: Workers) -> None:
        self._verdicts = verdicts
        self._workers = workers
        self._fingerprints: dict[Tree, dict[Question, str]] = {}

    def maker(self, *, wants_files: bool) -> PlanMaker:
        """A function like `make_plan`. Without `wants_files`, its plans have only their results."""

        def make_plan(
            tree: Tree, record: Record, patches: Sequence[Patch], rules: Rules, fetch: OverlaySource
        ) -> Plan:
            portable = tuple(patch.portable() for patch in patches)
            job = Job(portable, rules.relevant_to(patches), wants_files)
            fingerprints = self._fingerprints.setdefault(tree, {})
            return self._plan(job, Answerer(tree, record, patches, fetch, fingerprints))

        return make_plan

    def _plan(self, job: Job, answerer: Answerer) -> Plan:
        """The job's plan, from a known verdict if one holds for this target."""
        # These are read before a worker is taken, which then seldom waits for the network.
        first_reads = []
        size = 0
        for path in _first_files(job):
            question = Question("read", path)
            answer = answerer.answer(question)
            first_reads.append(Dependency(question, fingerprint_of(answer)))
            if isinstance(answer, File):
                size += len(answer.data)
        key = key_of(job, first_reads)
        return self._verdicts.plan(key, answerer, lambda: self._make_verdict(job, answerer, size))

    def _make_verdict(self, job: Job, answerer: Answerer, size: int) -> Verdict:
        """Runs the planner, and records each question that it asks."""
        # A file that changes meanwhile is listed with both answers, so the verdict is never reused.
        dependencies: dict[Dependency, None] = {}  # an ordered set

        def ask(question: Question) -> Any:
            answer = answerer.answer(question)
            dependencies[Dependency(question, fingerprint_of(answer))] = None
            return answer

        plan = self._workers.run(job, ask, size)
        return Verdict(tuple(dependencies), plan)


def _first_files(job: Job) -> list[str]:
    """The files that the planner starts with: for each patch, its first probe's or its edits'."""
    paths: list[str] = []
    for patch in job.patches:
        if patch.fixed:
            continue
        if patch.fixed_when and not job.rules.ignore_fixed:
            paths.append(patch.fixed_when[0].file)
        else:
            for edit in patch.edits:
                paths += edit.files
    return list(dict.fromkeys(paths))
