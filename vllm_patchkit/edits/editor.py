"""Runs the edits of one selection of patches, giving each what it must know of the others."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from vllm_patchkit.edits.overlay import OverlaySource
from vllm_patchkit.edits.undoing import made_by_hand
from vllm_patchkit.model.edit import Edit, EditContext, Effect
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree


class Editor:
    """Works out the effects of the edits of one selection of patches, on one baseline.

    `pinned` has the ids of the patches that the catalog gives to this very build.
    """

    def __init__(
        self,
        baseline: Tree,
        record: Record,
        patches: Iterable[Patch],
        fetch: OverlaySource,
        pinned: Collection[str] = (),
    ) -> None:
        self._baseline = baseline
        self._record = record
        self._fetch = fetch
        self._made_by_hand: dict[str, list[Edit]] = {}
        self._edits_by_file: dict[str, list[Edit]] = {}
        # By identity, since two patches may have equal edits.
        self._pinned_edits: set[int] = set()
        for patch in patches:
            if patch.id in pinned:
                self._pinned_edits.update(map(id, patch.edits))
            for edit in patch.edits:
                for path in edit.files:
                    self._edits_by_file.setdefault(path, []).append(edit)

    def effect(self, edit: Edit, tree: Tree) -> Effect:
        """What the edit does to `tree`. Raises ConflictError if it neither applies nor is there."""
        return edit.effect(tree, self.context_of(edit))

    def context_of(self, edit: Edit) -> EditContext:
        return EditContext(
            baseline=self._baseline,
            record=self._record,
            edits_by_file=self._edits_by_file,
            is_pinned=id(edit) in self._pinned_edits,
            fetch=self._fetch,
            is_made_by_hand=self._is_made_by_hand,
        )

    def _is_made_by_hand(self, edit: Edit, path: str) -> bool:
        """Whether undoing this edit, and perhaps others, gives the file its hash in RECORD."""
        if path not in self._made_by_hand:
            self._made_by_hand[path] = []
            file = self._baseline.read(path)
            if file and self._record.shows_change(path, file):
                edits = self._edits_by_file[path]
                for shipped in self._record.all_shipped(path):
                    self._made_by_hand[path] += made_by_hand(edits, path, file.data, shipped)
        return edit in self._made_by_hand[path]
