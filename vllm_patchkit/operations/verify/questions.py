"""The questions that the planner asks of a target, and their answers.

Under `verify`, the planner never holds a target. It gets stand-ins that turn each read into a
question. So it can run in a worker process, and all that a plan depends on can be recorded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from vllm_patchkit.edits.overlay import Overlay, OverlaySource
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.planner.plan import Plan, Rules, make_plan
from vllm_patchkit.planner.survival import UndecidedError
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.files import File, digest
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree

if TYPE_CHECKING:
    from vllm_patchkit.planner.linkcheck import Summaries

# The planner turns these into a patch's state. Any other error ends the plan, and is never cached.
_EXPECTED_ERRORS = (ConflictError, UndecidedError)


class Question(NamedTuple):
    """One thing that the planner wants to know. `about` is a path, or an overlay's number."""

    kind: str
    about: str


class Dependency(NamedTuple):
    """A question that was asked for a plan, and the fingerprint of its answer."""

    question: Question
    fingerprint: str


Ask = Callable[[Question], Any]  # gives a value, or one of _EXPECTED_ERRORS


@dataclass(frozen=True)
class Job:
    """A plan's inputs, except the target. Without `wants_files`, only the results are kept."""

    patches: tuple[Patch, ...]
    rules: Rules
    wants_files: bool

    def run(self, ask: Ask, summaries: Summaries) -> Plan:
        """Makes the plan, on the target that answers through `ask`."""
        tree = _AskingTree(ask)
        # The answerer has the original patches, so an overlay is asked for by its position.
        # It is found by identity: without their addresses, two overlays may be equal.
        numbers = {id(edit): number for number, edit in enumerate(_overlays(self.patches))}

        def fetch(edit: Overlay) -> bytes:
            data: bytes = tree.ask("overlay", str(numbers[id(edit)]))
            return data

        plan = make_plan(tree, _AskingRecord(tree), self.patches, self.rules, fetch, summaries)
        if self.wants_files:
            return plan
        return Plan(plan.results, {}, {}, {})


@dataclass(frozen=True)
class Answerer:
    """Answers the questions of one plan, from the target and the patches' own overlays.

    `fingerprints` holds those of the tree's answers so far, and is shared by all its plans.
    """

    tree: Tree
    record: Record
    patches: Sequence[Patch]
    fetch: OverlaySource
    fingerprints: dict[Question, str] = field(default_factory=dict)

    def answer(self, question: Question) -> Any:
        """The answer, which may be an error for the planner to raise."""
        sources: dict[str, Callable[[str], object]] = {
            "read": self.tree.read,
            "names": self.tree.names,
            "covers": self.record.covers,
            "shipped": self.record.shipped,
            "all_shipped": self.record.all_shipped,
            "listed": self.record.listed,
            "overlay": lambda number: self.fetch(_overlays(self.patches)[int(number)]),
        }
        try:
            return sources[question.kind](question.about)
        except _EXPECTED_ERRORS as error:
            return error

    def fingerprint(self, question: Question) -> str:
        """The fingerprint of the answer."""
        if question.kind == "overlay":  # its number means nothing to another plan
            return fingerprint_of(self.answer(question))
        if question not in self.fingerprints:
            self.fingerprints[question] = fingerprint_of(self.answer(question))
        return self.fingerprints[question]

    def has_same_answers(self, dependencies: Sequence[Dependency]) -> bool:
        """Whether each of these questions gets the recorded answer from this target.

        They are asked in their order, up to the first that differs. So nothing is read or
        downloaded that planning afresh would not ask for.
        """
        return all(self.fingerprint(each.question) == each.fingerprint for each in dependencies)


def fingerprint_of(answer: object) -> str:
    """A digest of all that the planner can see of an answer."""
    if isinstance(answer, File):
        text = f"file {digest(answer.data)} {answer.mode} {answer.owner}"
    elif isinstance(answer, bytes):
        text = f"bytes {digest(answer)}"
    elif isinstance(answer, Exception):
        text = f"{type(answer).__name__} {str(answer)!a}"
    else:
        text = ascii(answer)
    return digest(text.encode())


def _overlays(patches: Sequence[Patch]) -> list[Overlay]:
    return [edit for patch in patches for edit in patch.edits if isinstance(edit, Overlay)]


class _AskingTree:
    """A stand-in for the target's tree, which asks for each file and folder."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def ask(self, kind: str, about: str) -> Any:
        answer = self._ask(Question(kind, about))
        if isinstance(answer, Exception):
            raise answer
        return answer

    def read(self, path: str) -> File | None:
        file: File | None = self.ask("read", path)
        return file

    def names(self, folder: str) -> list[str]:
        return list(self.ask("names", folder))


class _AskingRecord(Record):
    """A stand-in for RECORD that asks for single rows, since the whole file differs by release."""

    def __init__(self, tree: _AskingTree) -> None:
        super().__init__(tree)
        self._ask = tree.ask

    def covers(self, path: str) -> bool:
        return bool(self._ask("covers", path))

    def shipped(self, path: str) -> str | None:
        sha256: str | None = self._ask("shipped", path)
        return sha256

    def all_shipped(self, path: str) -> list[str]:
        return list(self._ask("all_shipped", path))

    def listed(self, folder: str) -> list[str]:
        return list(self._ask("listed", folder))
