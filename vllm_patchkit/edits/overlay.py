"""The overlay: an edit that replaces a whole file, or makes a new one."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from vllm_patchkit.model.edit import Edit, EditContext, Effect, FileHistory
from vllm_patchkit.model.keys import given_keys, key, read_keys
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, hash_bytes, hash_file, package_of
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree, folders_above, walk

LARGEST_OVERLAY = 64 << 20
GITHUB_SOURCE = re.compile(r"github:([\w.-]+/[\w.-]+)@([0-9a-fA-F]{40})")
# Two files are much the same if this share of their lines is common to both.
_SAME_FILE_SHARE = 0.5
_FEWEST_LINES_TO_COMPARE = 2


def _read_one_hash(table: Table, name: str) -> str | None:
    hashes = table.hashes(name)
    if len(hashes) > 1:
        table.fail("sha256 has several values", "give the one hash of the overlay")
    return next(iter(hashes), None)


@dataclass(frozen=True)
class Overlay(Edit):
    """An edit that writes a whole file. `payload` holds a local source; any other is downloaded.

    `creates` says that the file is meant to be a new one.
    """

    file: str = field(metadata=key(Table.file))
    source: str = field(metadata=key(Table.text, name="overlay"))
    sha256: str | None = field(default=None, metadata=key(_read_one_hash))
    payload: bytes | None = None
    base_sha256: tuple[str, ...] = field(default=(), metadata=key(Table.hashes))
    creates: bool = field(default=False, metadata=key(Table.flag))

    kind = "overlay"

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,)

    @property
    def overwrites(self) -> tuple[str, ...]:
        return (self.file,)

    @property
    def attachments(self) -> tuple[str, ...]:
        return () if self.payload is None else (self.source,)

    @classmethod
    def read(cls, table: Table) -> Self | None:
        """A local source is read now, and a remote one when it is needed."""
        edit = cls(**read_keys(cls, table))
        if not edit.source:
            return None
        if edit.source.startswith("github:") or "://" in edit.source:
            _check_address(edit, table)
            return edit
        payload = table.attachment("overlay", edit.source, LARGEST_OVERLAY)
        if payload is not None and edit.sha256 and edit.sha256 != hash_bytes(payload):
            message = f"sha256 differs from that of {edit.source}, which is {hash_bytes(payload)}"
            table.fail(message, "restore the file, or correct sha256")
        return replace(edit, payload=payload)

    def to_table(self) -> dict[str, Any]:
        table = given_keys(self)
        if len(self.base_sha256) == 1:
            [table["base_sha256"]] = self.base_sha256
        return table

    def portable(self) -> Self:
        """An address may hold a token, and says nothing once a hash identifies the file."""
        return replace(self, source="") if self.sha256 else self

    def effect(self, tree: Tree, context: EditContext) -> Effect:
        file = tree.read(self.file)
        if file and hash_bytes(file.data) == self.sha256:
            return Effect(self.files)
        _require_place(tree, self.file)
        original = context.baseline.read(self.file)
        bases = () if self.creates and original is None else self.base_sha256
        if self.sha256:
            # The hash shows that the file would change, so a wrong base needs no download.
            context.check_base(self.file, bases)
        data = context.fetch(self)
        warnings = []
        if warning := no_hash_warning(self, data):
            warnings.append(warning)
        if file and file.data == data:
            return Effect(self.files, whole_file=True, warnings=tuple(warnings))

        context.check_base(self.file, bases)
        if original:
            _check_replacing(self, original, context.record, is_pinned=context.is_pinned)
        elif file is None:
            warning = _check_creating(self, data, tree, is_pinned=context.is_pinned)
            if warning:
                warnings.append(warning)
        new = file.with_data(data) if file else File(data)
        return Effect(self.files, {self.file: new}, whole_file=True, warnings=tuple(warnings))

    def undo(self, path: str, file: File) -> File | None:
        return None if hash_bytes(file.data) == self._known_hash() else file

    def is_lacking(self, tree: Tree, context: EditContext, *, may_be_there: bool) -> bool:
        """Judged by its hash, since a fixed patch downloads nothing."""
        return self._known_hash() not in (None, hash_file(tree.read(self.file)))

    def survives(self, history: FileHistory, context: EditContext) -> bool | None:
        return None if history.is_discarded else True  # other patches may edit its file

    def _known_hash(self) -> str | None:
        return self.sha256 if self.payload is None else hash_bytes(self.payload)


# Gives an overlay's bytes. The caller decides whether that may mean a download.
OverlaySource = Callable[[Overlay], bytes]


def downloads_of(patch: Patch) -> list[Overlay]:
    """The patch's overlays, in all its variants, whose bytes are not in the catalog."""
    edits = [edit for form in patch.forms for edit in form.edits]
    return [edit for edit in edits if isinstance(edit, Overlay) and edit.payload is None]


def _check_address(edit: Overlay, table: Table) -> None:
    """Adds a problem unless a remote source is secure, and fixed by a commit or a hash."""
    if GITHUB_SOURCE.fullmatch(edit.source):
        return
    from vllm_patchkit.download.addresses import is_secure, public  # late, for a quick `apply`

    shown = f"overlay = {public(edit.source)!r}"
    if edit.source.startswith("github:"):
        remedy = 'write "github:owner/repo@<40 hex digits>": a branch or a tag can move'
        table.fail(f"{shown} does not name a full commit", remedy)
    elif not is_secure(edit.source):
        table.fail(f"{shown} is not an https address", "use https")
    elif edit.sha256 is None:
        table.fail(f"{shown} has no sha256", "add the sha256 of that file")


def _require_place(tree: Tree, path: str) -> None:
    """Refuses a path in a package that is not installed, or below something that is no folder."""
    package, slash, _ = path.partition("/")
    # A file made there would pass for a patch, and do nothing.
    if slash and f"{package}/" not in tree.names(""):
        message = f"belongs to the package {package}, which is not installed in this target"
        raise ConflictError(Problem(message, "install it, or correct the path", file=path))
    for folder, parent, name in folders_above(path):
        if name in tree.names(parent):
            message = f"cannot be created: {folder} is a file, not a folder"
            raise ConflictError(Problem(message, "correct the path", file=path))


def _check_replacing(edit: Overlay, original: File, record: Record, *, is_pinned: bool) -> None:
    """Refuses to replace a file whose content would be lost without anyone having said so.

    `is_pinned` says that the catalog gives the overlay to this very build, and so to this file as
    it was shipped.
    """
    sha256 = hash_bytes(original.data)
    if sha256 in edit.base_sha256:
        return
    if edit.creates:
        message = "exists already with other text, but the overlay says that it creates the file"
        remedy = "upstream may have its own version now, so compare the two"
    elif record.shows_change(edit.file, original):
        message = "differs from RECORD, so someone has changed it, and the overlay would undo that"
        remedy = "put that change into the overlay, or drop the script that makes it"
    elif is_pinned:
        return
    else:
        message = "the overlay does not say which file it replaces, so it may undo upstream's work"
        remedy = "compare the two"
    remedy += f'; if the overlay is meant to replace it, add base_sha256 = "{sha256}"'
    raise ConflictError(Problem(message, remedy, file=edit.file))


def _check_creating(edit: Overlay, data: bytes, tree: Tree, *, is_pinned: bool) -> str | None:
    """Refuses an overlay of an absent file, unless it is meant to make one that can be loaded.

    A pinned overlay was written for a build that lacks the file, so it gets only a warning.
    """
    package = f"{edit.file.removesuffix('.py')}/__init__.py"
    if edit.file.endswith(".py") and tree.read(package):
        message = f"would never be loaded: it has become the package {package}"
        remedy = "make the patch again for that package"
        raise ConflictError(Problem(message, remedy, file=edit.file))
    if edit.creates:
        return None
    message = "does not exist in this target"
    remedy = "if upstream has renamed it, make the overlay again for that file"
    if moved_to := _new_place(edit.file, data, tree):
        message += f": it seems to have moved to {moved_to}"
        remedy = "make the overlay again for that file"
    elif meant := _misspelt(edit.file, data, tree):
        message += f": it seems to be meant for {meant}"
        remedy = "correct the path"
    elif is_pinned:
        return f"{edit.file} is a new file; if that is meant, add to its [[edit]]: creates = true"
    remedy += "; if this is a new one, add creates = true"
    raise ConflictError(Problem(message, remedy, file=edit.file))


def no_hash_warning(edit: Overlay, data: bytes) -> str | None:
    """The warning for a downloaded overlay that has no sha256; None for any other."""
    if edit.sha256 or edit.payload is not None:
        return None
    return (
        f'{edit.file} is named by commit alone; add to its [[edit]]: sha256 = "{hash_bytes(data)}"'
    )


def _new_place(path: str, data: bytes, tree: Tree) -> str | None:
    """The package's one other file of the same name whose text is much the same, if it has one."""
    name = path.rpartition("/")[2]
    others = [other for other in walk(tree, package_of(path)) if other.endswith(f"/{name}")]
    alike = _much_the_same(others, data, tree)
    return alike[0] if len(alike) == 1 else None


def _misspelt(path: str, data: bytes, tree: Tree) -> str | None:
    """A file of the same folder with nearly this name, and much the same text."""
    from difflib import get_close_matches  # late, since only a conflict needs it

    if path.endswith(".json"):  # a new tuned config is a near copy of another, in name and text
        return None
    folder, _, name = path.rpartition("/")
    names = get_close_matches(name, list(tree.names(folder)), cutoff=0.85)
    others = [f"{folder}/{each}".lstrip("/") for each in names if not each.endswith("/")]
    return next(iter(_much_the_same(others, data, tree)), None)


def _much_the_same(paths: list[str], data: bytes, tree: Tree) -> list[str]:
    """Those of the files whose text is much the same as `data`."""
    lines = _code_lines(data)
    if len(lines) < _FEWEST_LINES_TO_COMPARE:
        return []
    alike = []
    for path in paths:
        if file := tree.read(path):
            theirs = _code_lines(file.data)
            if 2 * len(lines & theirs) >= _SAME_FILE_SHARE * (len(lines) + len(theirs)):
                alike.append(path)
    return alike


def _code_lines(data: bytes) -> set[bytes]:
    """A file's distinct lines, less comments (a licence is the same everywhere) and punctuation."""
    lines = (line.strip() for line in data.splitlines())
    return {line for line in lines if len(line) > 2 and not line.startswith((b"#", b"//"))}
