"""The plans of one target: each is remembered, or else made by a worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vllm_patchkit.edits.editor import named_files
from vllm_patchkit.edits.overlay import OverlaySource
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.operations.verify.grounds import Ground, Job, Question, Witness, fingerprint_of
from vllm_patchkit.operations.verify.verdicts import Verdict, Verdicts, key_of
from vllm_patchkit.operations.verify.workers import Workers
from vllm_patchkit.planner.plan import Plan, PlanMaker, Rules
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree


class Plans:
    """Stands in for the planner's `make_plan`, on one target."""

    def __init__(self, verdicts: Verdicts, workers: Workers) -> None:
        self._verdicts = verdicts
        self._workers = workers
        self._seen: dict[Tree, dict[Question, str]] = {}

    def maker(self, *, wants_files: bool) -> PlanMaker:
        """A function like `make_plan`. Without `wants_files`, its plans have only their results."""

        def make_plan(
            tree: Tree, record: Record, patches: Sequence[Patch], rules: Rules, fetch: OverlaySource
        ) -> Plan:
            portable = tuple(patch.portable() for patch in patches)
            job = Job(portable, rules.relevant_to(patches), wants_files)
            witness = Witness(tree, record, patches, fetch, self._seen.setdefault(tree, {}))
            return self._plan(job, witness)

        return make_plan

    def _plan(self, job: Job, witness: Witness) -> Plan:
        # These are read before a worker is taken, which then seldom waits for the network.
        first_grounds = []
        size = 0
        for path in _first_files(job):
            question = Question("read", path)
            answer = witness.answer(question)
            first_grounds.append(Ground(question, fingerprint_of(answer)))
            if isinstance(answer, File):
                size += len(answer.data)
        key = key_of(job, first_grounds)
        return self._verdicts.plan(key, witness, lambda: self._reach(job, witness, size))

    def _reach(self, job: Job, witness: Witness, size: int) -> Verdict:
        # A file that changes meanwhile is here twice, and then no target confirms the verdict.
        grounds: dict[Ground, None] = {}  # an ordered set

        def ask(question: Question) -> Any:
            answer = witness.answer(question)
            grounds[Ground(question, fingerprint_of(answer))] = None
            return answer

        plan = self._workers.run(job, ask, size)
        return Verdict(tuple(grounds), plan)


def _first_files(job: Job) -> list[str]:
    """The files that the planner starts with: for each patch, its first probe's or its edits'."""
    paths: list[str] = []
    for patch in job.patches:
        if patch.fixed:
            continue
        if patch.fixed_when and not job.rules.ignore_fixed:
            paths.append(patch.fixed_when[0].file)
        else:
            paths += [path for edit in patch.edits for path in named_files(edit)]
    return list(dict.fromkeys(paths))
