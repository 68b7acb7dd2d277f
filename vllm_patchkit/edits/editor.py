"""What one edit does to a tree, whatever its kind."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from vllm_patchkit.edits import overlay, removal, repeats, rewrite, undoing
from vllm_patchkit.edits.overlay import OverlaySource
from vllm_patchkit.model.patches import Diff, Edit, Overlay, Patch, Removal, Rewrite
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, digest, digest_of
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree


@dataclass(frozen=True)
class Effect:
    """What an edit does. `paths` are the files that it is about, and `changes` their new content.

    No `changes` means that its result is there already. `left_out` are the files of a diff that are
    excluded, or are no part of an installation.
    """

    paths: tuple[str, ...]
    changes: dict[str, File | None] = field(default_factory=dict)
    whole_file: bool = False
    warnings: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()

    def discards(self, path: str) -> bool:
        """Whether nothing of the file's earlier content stays."""
        return path in self.changes and (self.whole_file or self.changes[path] is None)


def named_files(edit: Edit) -> tuple[str, ...]:
    """The files that an edit names. A removal names none: its matches depend on the target."""
    if isinstance(edit, Diff):
        from vllm_patchkit.edits import diff

        return diff.named_files(edit)
    if isinstance(edit, Removal):
        return ()
    return (edit.file,)


def kind_of(edit: Edit) -> str:
    """The key that names the edit's kind in patch.toml."""
    match edit:
        case Rewrite():
            return edit.action.value
        case Diff():
            return "diff"
        case Overlay():
            return "overlay"
        case Removal():
            return "remove"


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
        self._made_by_hand: dict[str, list[Rewrite | Diff]] = {}
        self._edits_by_file: dict[str, list[Rewrite | Diff]] = {}
        # By identity, since two patches may have equal edits.
        self._pinned_edits: set[int] = set()
        for patch in patches:
            if patch.id in pinned:
                self._pinned_edits.update(map(id, patch.edits))
            for edit in patch.edits:
                if isinstance(edit, Rewrite | Diff):
                    for path in named_files(edit):
                        self._edits_by_file.setdefault(path, []).append(edit)

    def effect(self, edit: Edit, tree: Tree) -> Effect:
        """What the edit does to `tree`. Raises ConflictError if it neither applies nor is there."""
        match edit:
            case Rewrite():
                return self._rewrite(edit, tree)
            case Diff():
                return self._diff(edit, tree)
            case Overlay():
                return self._overlay(edit, tree)
            case Removal():
                return self._removal(edit, tree)

    def is_present(self, edit: Rewrite, file: File) -> bool | None:
        """True if the rewrite's result is in the file, False if it applies, and None if neither."""
        try:
            return rewrite.is_present(edit, file.data, self._neighbours(edit))
        except ConflictError:
            return None

    def _neighbours(self, edit: Rewrite) -> list[Rewrite]:
        """The selection's other rewrites of the same file."""
        others = (other for other in self._edits_by_file[edit.file] if other is not edit)
        return [other for other in others if isinstance(other, Rewrite)]

    def _rewrite(self, edit: Rewrite, tree: Tree) -> Effect:
        file = tree.read(edit.file)
        if file is None:
            remedy = "correct the path if the file has moved, or leave the patch out with --without"
            raise ConflictError(Problem("does not exist in this target", remedy, file=edit.file))
        neighbours = self._neighbours(edit)
        results = self._baseline_results(edit, file)
        try:
            data = rewrite.apply(edit, file.data, neighbours)
            if data == file.data and results:
                self._require_proof(edit, file)
        except ConflictError:
            is_intact = results or file == self._baseline.read(edit.file)
            if not is_intact or not self._is_made_by_hand(edit, edit.file):
                raise
            data = file.data
        if data == file.data:
            return Effect((edit.file,))
        repeats.refuse_result_beside_match(edit, file.data, results)
        self._check_base(edit.file, edit.base_sha256)
        return Effect((edit.file,), {edit.file: file.with_data(data)})

    def _baseline_results(self, edit: Rewrite, file: File) -> list[int]:
        """The lines of the edit's results in the file, unless this plan has put them there."""
        neighbours = self._neighbours(edit)
        lines = rewrite.result_lines(edit, file.data, neighbours)
        if lines and (original := self._baseline.read(edit.file)):
            return lines if rewrite.result_lines(edit, original.data, neighbours) else []
        return []

    def _is_made_by_hand(self, edit: Rewrite | Diff, path: str) -> bool:
        """Whether undoing this edit, and perhaps others, gives the file its hash in RECORD."""
        if path not in self._made_by_hand:
            self._made_by_hand[path] = []
            file = self._baseline.read(path)
            if file and self._record.shows_change(path, file):
                edits = self._edits_by_file[path]
                for shipped in self._record.all_shipped(path):
                    self._made_by_hand[path] += undoing.made_by_hand(
                        edits, path, file.data, shipped
                    )
        return edit in self._made_by_hand[path]

    def _require_proof(self, edit: Rewrite, file: File) -> None:
        """Refuses a result that may be there by chance."""
        doubt = rewrite.doubt_about(edit, file.data, self._neighbours(edit))
        if doubt is None:
            return
        message = (
            f"`find` has no open match, and the new code at line {doubt.line} does not prove that "
            f"this change was made: it {doubt.reason}"
        )
        remedy = (
            "read that code; if upstream has the fix, add a `fixed_when` that shows it, and "
            "otherwise update `find` for this version"
        )
        if self._record.shows_change(edit.file, self._baseline.read(edit.file)):
            message += "; the file differs from RECORD, and by more than the selected edits"
            remedy = f"if a script has made this change, drop it from the script; or {remedy}"
        text = file.data.splitlines()[doubt.line - 1].decode(errors="replace")
        excerpt = f"{doubt.line:4} | {text[:160]}"
        problem = Problem(message, remedy, file=edit.file, line=doubt.line, excerpt=excerpt)
        raise ConflictError(problem)

    def _diff(self, edit: Diff, tree: Tree) -> Effect:
        from vllm_patchkit.edits import diff

        try:
            result = diff.apply(edit, tree)
        except ConflictError:
            by_hand = [path for path in named_files(edit) if self._is_made_by_hand(edit, path)]
            if not by_hand:
                raise
            result = diff.apply(edit, tree, by_hand)
        for path in result.changes:
            self._check_base(path, edit.base_sha256)
        return Effect(
            result.paths, result.changes, warnings=result.warnings, left_out=result.left_out
        )

    def _overlay(self, edit: Overlay, tree: Tree) -> Effect:
        file = tree.read(edit.file)
        if file and digest(file.data) == edit.sha256:
            return Effect((edit.file,))
        overlay.require_place(tree, edit.file)
        original = self._baseline.read(edit.file)
        bases = () if edit.creates and original is None else edit.base_sha256
        if edit.sha256:
            # The hash shows that the file would change, so a wrong base needs no download.
            self._check_base(edit.file, bases)
        data = self._fetch(edit)
        warnings = []
        if warning := overlay.pin_warning(edit, data):
            warnings.append(warning)
        if file and file.data == data:
            return Effect((edit.file,), whole_file=True, warnings=tuple(warnings))

        self._check_base(edit.file, bases)
        is_pinned = id(edit) in self._pinned_edits
        if original:
            overlay.check_replacing(edit, original, self._record, is_pinned=is_pinned)
        elif file is None and (
            warning := overlay.check_creating(edit, data, tree, is_pinned=is_pinned)
        ):
            warnings.append(warning)
        new = file.with_data(data) if file else File(data)
        return Effect((edit.file,), {edit.file: new}, whole_file=True, warnings=tuple(warnings))

    def _removal(self, edit: Removal, tree: Tree) -> Effect:
        known, present = removal.find_files(edit, tree, self._baseline, self._record)
        return Effect(tuple(known), dict.fromkeys(present))

    def _check_base(self, path: str, allowed: tuple[str, ...]) -> None:
        """Refuses a file whose baseline is not among the hashes of `base_sha256`, if it has any."""
        if not allowed:
            return
        found = digest_of(self._baseline.read(path))
        if found not in allowed:
            state = f"has sha256 {found}" if found else "is absent"
            message = f"{state}, but base_sha256 allows only {', '.join(allowed)}"
            remedy = (
                "leave the patch out with --without; or, if the edit is right for this file too, "
                "add its hash to base_sha256"
            )
            raise ConflictError(Problem(message, remedy, file=path))
