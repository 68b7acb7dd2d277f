"""What one edit does to a tree, whatever its kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from vllm_patchkit.edits import overlay, removal, rewrite
from vllm_patchkit.model.patches import Diff, Edit, Overlay, Patch, Removal, Rewrite
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, digest, digest_of
from vllm_patchkit.runtime.globs import fixed_folder
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree, folders_above

OverlaySource = Callable[[Overlay], bytes]


class UndecidedError(Exception):
    """The patch is `unknown`. The text completes "it ..."."""


@dataclass(frozen=True)
class Effect:
    """`paths` are the files that the edit is about. No `changes` means that its result is there."""

    paths: tuple[str, ...]
    changes: dict[str, File | None] = field(default_factory=dict)
    whole_file: bool = False
    warnings: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()

    def discards(self, path: str) -> bool:
        """Whether nothing of the file's earlier content stays."""
        return path in self.changes and (self.whole_file or self.changes[path] is None)


class Editor:
    """Carries out the edits of one selection."""

    def __init__(
        self, baseline: Tree, record: Record, patches: Iterable[Patch], fetch: OverlaySource
    ) -> None:
        self._baseline = baseline
        self._record = record
        self._fetch = fetch
        self._rewrites: dict[str, list[Rewrite]] = {}
        for edit in (edit for patch in patches for edit in patch.edits):
            if isinstance(edit, Rewrite):
                self._rewrites.setdefault(edit.file, []).append(edit)

    def effect(self, edit: Edit, tree: Tree) -> Effect:
        """Raises ConflictError where the edit neither applies nor is there."""
        if isinstance(edit, Rewrite):
            return self._rewrite(edit, tree)
        if isinstance(edit, Overlay):
            return self._overlay(edit, tree)
        return self._diff(edit, tree) if isinstance(edit, Diff) else self._removal(edit, tree)

    def standing(self, edit: Rewrite, file: File) -> bool | None:
        """True if its result is there, False if it applies, and None if neither."""
        try:
            return rewrite.is_present(edit, file.data, self._neighbours(edit))
        except ConflictError:
            return None

    def _neighbours(self, edit: Rewrite) -> list[Rewrite]:
        return [other for other in self._rewrites[edit.file] if other is not edit]

    def _rewrite(self, edit: Rewrite, tree: Tree) -> Effect:
        file = tree.read(edit.file)
        if file is None:
            raise _missing(edit.file)
        data = rewrite.apply(edit, file.data, self._neighbours(edit))
        if data == file.data:
            return Effect((edit.file,))
        self._check_base(edit.file, edit.base_sha256)
        return Effect((edit.file,), {edit.file: file.with_data(data)})

    def _overlay(self, edit: Overlay, tree: Tree) -> Effect:
        file = tree.read(edit.file)
        if file and digest(file.data) == edit.sha256:
            return Effect((edit.file,))
        _require_place(tree, edit.file)
        data = self._fetch(edit)
        warnings = tuple(filter(None, [overlay.pin_warning(edit, data)]))
        if file and file.data == data:
            return Effect((edit.file,), warnings=warnings)
        self._check_base(edit.file, edit.base_sha256)
        changes: dict[str, File | None] = {edit.file: file.with_data(data) if file else File(data)}
        return Effect((edit.file,), changes, whole_file=True, warnings=warnings)

    def _diff(self, edit: Diff, tree: Tree) -> Effect:
        from vllm_patchkit.edits import diff

        result = diff.apply(edit, tree)
        for path in result.changes:
            self._check_base(path, edit.base_sha256)
        return Effect(result.paths, result.changes, left_out=result.left_out)

    def _removal(self, edit: Removal, tree: Tree) -> Effect:
        present = {pattern: removal.found_in(tree, pattern) for pattern in edit.patterns}
        known = {pattern: paths or self._gone(pattern) for pattern, paths in present.items()}
        # A renamed kernel would go on hiding the patched source, so no match is never "done".
        remedy = "correct the glob, or leave the patch out where the image has no such file"
        if unmatched := [pattern for pattern, paths in known.items() if not paths]:
            raise ConflictError(*(Problem("matches no file", remedy, file=p) for p in unmatched))
        paths = tuple(dict.fromkeys(path for found in known.values() for path in found))
        return Effect(paths, dict.fromkeys(path for found in present.values() for path in found))

    def _gone(self, pattern: str) -> list[str]:
        """The matches that an earlier patch or a hand has already taken away."""
        installed = removal.matching(pattern, self._record.listed(fixed_folder(pattern)))
        return removal.found_in(self._baseline, pattern) or installed

    def _check_base(self, path: str, allowed: tuple[str, ...]) -> None:
        if allowed and (found := digest_of(self._baseline.read(path))) not in allowed:
            state = f"has sha256 {found}" if found else "is absent"
            message = f"{state}, but base_sha256 allows only {', '.join(allowed)}"
            remedy = "if the edit is right for this file too, add its hash to base_sha256"
            raise ConflictError(Problem(message, remedy, file=path))


def _missing(path: str) -> ConflictError:
    remedy = "correct the path if the file has moved, or leave the patch out with --without"
    return ConflictError(Problem("does not exist in this target", remedy, file=path))


def _require_place(tree: Tree, path: str) -> None:
    """A file made in a package that is not installed would pass for a patch, and do nothing."""
    package, slash, _ = path.partition("/")
    if slash and f"{package}/" not in tree.names(""):
        message = f"belongs to the package {package}, which is not installed in this target"
        raise ConflictError(Problem(message, "install it, or correct the path", file=path))
    for folder, parent, name in folders_above(path):
        if name in tree.names(parent):
            message = f"cannot be created: {folder} is a file, not a folder"
            raise ConflictError(Problem(message, "correct the path", file=path))
