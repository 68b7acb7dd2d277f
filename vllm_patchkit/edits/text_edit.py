"""What rewrites and diffs have in common: they change some lines of a file, and keep the rest."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from vllm_patchkit.edits.python.duplicates import Duplicate
from vllm_patchkit.model.edit import Edit
from vllm_patchkit.runtime.files import File


class TextEdit(Edit):
    """An edit that can be undone, and whose result in a Python file goes through `checks`."""

    repeats: bool  # it is meant to add what a scope has already

    @abstractmethod
    def earlier_versions(self, path: str, data: bytes, edits: Sequence[Edit]) -> Iterator[bytes]:
        """The ways in which the file may have read before this one of its `edits` was made."""

    def undo(self, path: str, file: File) -> File:
        return file.with_data(next(self.earlier_versions(path, file.data, ()), file.data))

    @property
    def has_parts(self) -> bool:
        """Whether a file may have only some of it, such as some hunks."""
        return True

    def is_sure_to_count(self, data: bytes, edits: Sequence[Edit]) -> bool:
        """Whether it is plain, without undoing it, that its result is not overridden or dead."""
        return False

    def needs_checks(self, path: str, before: bytes, *, is_alone: bool) -> bool:
        """Whether its result may hold duplicates or dead code that the patch must answer for."""
        return True

    def may_add(self, duplicate: Duplicate, path: str, before: bytes) -> bool:
        """Whether it may give the file this duplicate, even without `repeats`."""
        return False

    def repeated_entry(self, before: bytes) -> ast.expr | None:
        """An argument, base or item of the file that it would add to its list once more."""
        return None
