"""The removal: an edit that takes away the files that match its globs."""

from __future__ import annotations

from dataclasses import dataclass, field

from vllm_patchkit.model.edit import Edit, EditContext, Effect, FileHistory
from vllm_patchkit.model.keys import key
from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.globs import covers, files_matching, fixed_folder
from vllm_patchkit.runtime.trees import Tree


def _read_patterns(table: Table, name: str) -> tuple[str, ...]:
    """The globs of `remove`. Each must start with a package's folder."""
    patterns = tuple(table.site_path(name, text.rstrip("/")) for text in table.texts(name))
    if table.values[name] == []:
        table.fail("remove is empty", "name the files to take away")
    for pattern in patterns:
        # An absolute path has been reported above.
        if not pattern.startswith("/") and not fixed_folder(pattern):
            message = f"remove = {pattern!r} does not start with a package's folder"
            table.fail(message, 'write it as "flashinfer_jit_cache/**/name.so"')
    return patterns


@dataclass(frozen=True)
class Removal(Edit):
    """An edit that takes away the files that match its globs."""

    patterns: tuple[str, ...] = field(metadata=key(_read_patterns, name="remove"))

    kind = "remove"
    files = ()  # its matches depend on the target

    @property
    def globs(self) -> tuple[str, ...]:
        return self.patterns

    def effect(self, tree: Tree, context: EditContext) -> Effect:
        """A glob that never matched is a conflict: a renamed kernel would go on being loaded."""
        known: list[str] = []
        present: list[str] = []
        problems = []
        for pattern in self.patterns:
            here = files_matching(tree, pattern)
            paths = here or _earlier_matches(pattern, context)
            if not paths:
                remedy = "correct the glob, or leave the patch out where the image has no such file"
                problems.append(Problem("matches no file", remedy, file=pattern))
            known += paths
            present += here
        if problems:
            raise ConflictError(*problems)
        return Effect(tuple(dict.fromkeys(known)), dict.fromkeys(present))

    def is_lacking(self, tree: Tree, context: EditContext, *, may_be_there: bool) -> bool:
        return super().is_lacking(tree, context, may_be_there=True)  # no match, so nothing is left

    def survives(self, history: FileHistory, context: EditContext) -> bool | None:
        if history.is_discarded:
            return None
        # Its own patch may have made the file anew.
        return history.final is None or history.after is not None


def _earlier_matches(pattern: str, context: EditContext) -> list[str]:
    """The matching files that an earlier patch took away, or that only RECORD still lists."""
    if paths := files_matching(context.baseline, pattern):
        return paths
    listed = context.record.listed(fixed_folder(pattern))
    return [path for path in listed if covers(pattern, path)]
