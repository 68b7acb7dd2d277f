"""The actions of a rewrite. Each is the module that is named after its key in patch.toml.

A new action is a name in `rule.Action`, and a module here whose `ACTION` is a subclass of
`BaseAction`. It imports libcst, and the folder `cst`, only within `edit`.
"""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar

from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.source import Source
from vllm_patchkit.edits.rewrite.expected import Expectation
from vllm_patchkit.edits.rewrite.matching import Match
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern
from vllm_patchkit.edits.rewrite.rule import Action, RewriteRule

if TYPE_CHECKING:
    from vllm_patchkit.edits.rewrite.cst.draft import Draft


class BaseAction(ABC):
    """One rewrite on one version of a file. `neighbours` are the other rewrites of that file.

    `survey` fills `anchors`, the places that are still to be edited, and `results`, those that have
    been. An action without `find` has just one place, which is either an anchor or a result.
    `added` has, for each result of an addition, the new statements or the new entry.
    """

    has_find: ClassVar[bool] = True
    adds_statements: ClassVar[bool] = False

    def __init__(
        self, rewrite: RewriteRule, source: Source, neighbours: Sequence[RewriteRule]
    ) -> None:
        self.rewrite = rewrite
        self.source = source
        self.neighbours = neighbours
        self.anchors: list[Match] = []
        self.results: list[Match] = []
        self.added: list[Sequence[ast.AST]] = []

    # Checks before any file is read. A RefusalError's message completes "`key` = `value` ...".

    @classmethod
    def parse_code(cls, code: str) -> Pattern:
        """The pattern of the value of the action's key. Refuses one that the action cannot use."""
        pattern = parse_pattern(code)
        if not pattern.statements:
            remedy = 'write a statement; only `replace = ""` may be empty'
            raise RefusalError("holds no code", remedy)
        return pattern

    @classmethod  # noqa: B027
    def check_find(cls, find: Pattern) -> None:
        """Refuses a valid pattern that the action cannot use."""

    @classmethod  # noqa: B027
    def check_together(cls, find: Pattern, code: Pattern) -> None:
        """Refuses code that does not go with this `find`."""

    @classmethod  # noqa: B027
    def check_inside(cls, inside: str | None) -> None:
        """Refuses an `inside`, or the lack of one."""

    # On a file

    @abstractmethod
    def survey(self) -> None:
        """Finds the anchors and the results, with `ast` alone."""

    @abstractmethod
    def edit(self, draft: Draft) -> None:
        """Makes the edit at each anchor, on libcst's nodes."""

    @abstractmethod
    def expect(self, expectation: Expectation) -> None:
        """Says what the edit does to the tree. It checks `edit`, so the two share no code."""

    def note_only_place(self, place: object, added: Sequence[ast.AST]) -> None:
        """Notes the only place of an action without `find`: a result if it has the `added` code."""
        if added:
            self.results.append(Match([place], {}, place))
            self.added.append(added)
        else:
            self.anchors.append(Match([place], {}, place))


@cache
def action_for(name: Action) -> type[BaseAction]:
    """The class of the action with that name."""
    action: type[BaseAction] = import_module(f"{__name__}.{name.value}").ACTION
    return action
