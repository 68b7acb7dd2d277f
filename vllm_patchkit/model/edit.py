"""What every kind of edit has in common. The kinds themselves are in `vllm_patchkit.edits`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from vllm_patchkit.model.keys import given_keys, read_keys
from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, hash_file
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree


@dataclass(frozen=True)
class Effect:
    """What an edit does. `paths` are the files that it is about, and `changes` their new content.

    A change to None deletes the file. No `changes` means that the edit's result is there already.
    `left_out` are the files of a diff that are excluded, or are no part of an installation.
    """

    paths: tuple[str, ...]
    changes: dict[str, File | None] = field(default_factory=dict)
    whole_file: bool = False
    warnings: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()

    def discards(self, path: str) -> bool:
        """Whether nothing of the file's earlier content stays."""
        return path in self.changes and (self.whole_file or self.changes[path] is None)


class EditContext(NamedTuple):
    """What an edit may know besides the tree that it is made on."""

    baseline: Tree  # the target before any patch
    record: Record
    edits_by_file: Mapping[str, Sequence[Edit]]  # the selection's edits, this one too
    is_pinned: bool  # the catalog gives this edit, which overwrites a file, to this very build
    fetch: Callable[[Any], bytes]  # gives an overlay's bytes
    is_made_by_hand: Callable[[Edit, str], bool]  # whether RECORD proves that, for this path

    def check_base(self, path: str, allowed: tuple[str, ...]) -> None:
        """Refuses a file whose baseline is not among the hashes of `base_sha256`, if it has any."""
        if not allowed:
            return
        found = hash_file(self.baseline.read(path))
        if found not in allowed:
            state = f"has sha256 {found}" if found else "is absent"
            message = f"{state}, but base_sha256 allows only {', '.join(allowed)}"
            remedy = (
                "leave the patch out with --without; or, if the edit is right for this file too, "
                "add its hash to base_sha256"
            )
            raise ConflictError(Problem(message, remedy, file=path))


class FileHistory(NamedTuple):
    """One file as a patch found it, as it left it, and as the later patches have left it."""

    path: str
    before: File | None
    after: File | None
    final: File | None
    is_changed: bool  # by the patch itself
    is_discarded: bool  # a later patch replaced or deleted the whole file
    is_untouched: Callable[[], bool]  # whether the later patches stayed away from its changed lines


class Edit(ABC):
    """One [[edit]] section. A kind is a frozen dataclass whose fields are its keys: see `keys`.

    A kind must have the three abstract members. The others have cautious defaults.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]  # tells mypy that each kind is a dataclass

    @property
    @abstractmethod
    def kind(self) -> str:
        """The key that names the kind in patch.toml and in reports."""

    @property
    @abstractmethod
    def files(self) -> tuple[str, ...]:
        """The files that it names, as paths within site-packages."""

    @abstractmethod
    def effect(self, tree: Tree, context: EditContext) -> Effect:
        """What it does to the tree. Raises ConflictError if it neither applies nor is there."""

    @classmethod
    def read(cls, table: Table) -> Self | None:
        """The edit that a section describes. Its problems go to the table; None if it has many."""
        return cls(**read_keys(cls, table))

    def to_table(self) -> dict[str, Any]:
        """Its [[edit]] section, to be written as TOML."""
        return given_keys(self)

    @property
    def globs(self) -> tuple[str, ...]:
        """The patterns by which it picks further files from the target."""
        return ()

    @property
    def overwrites(self) -> tuple[str, ...]:
        """The files that it writes whole, so that it must come before their other edits."""
        return ()

    @property
    def attachments(self) -> tuple[str, ...]:
        """The files in the patch's folder that it was read from, besides patch.toml."""
        return ()

    def portable(self) -> Self:
        """A copy without anything that is secret, or that depends on where it is kept."""
        return self

    def may_be_in(self, path: str, data: bytes) -> bool:
        """Whether it may have been made in a file in which it is a conflict now."""
        return True

    def undo(self, path: str, file: File) -> File | None:
        """The file without the edit's result, or None if it is that result. Else the file as is."""
        return file

    def is_lacking(self, tree: Tree, context: EditContext, *, may_be_there: bool) -> bool:
        """Whether a tree in which the patch's `fixed_when` holds lacks this edit's result."""
        try:
            return bool(self.effect(tree, context).changes)
        except ConflictError:
            return not may_be_there

    def survives(self, history: FileHistory, context: EditContext) -> bool | None:
        """Whether later patches left its result in a file. None has it planned again to see."""
        return None
