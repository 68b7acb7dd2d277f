"""One [[edit]] section of a patch."""

from __future__ import annotations

from collections.abc import Callable

from vllm_patchkit.catalog import overlays
from vllm_patchkit.catalog.table import Table
from vllm_patchkit.edits import rewrite
from vllm_patchkit.model.patches import Action, Diff, Edit, Overlay, Removal, Rewrite
from vllm_patchkit.runtime.file_io import read_bytes
from vllm_patchkit.runtime.files import digest
from vllm_patchkit.runtime.globs import fixed_folder

_REWRITE_KEYS = ("file", "base_sha256", "find", "inside", "count")
# The key that names each kind of edit, with the keys that may stand beside it.
EDIT_KINDS: dict[str, tuple[str, ...]] = {
    **{action.value: _REWRITE_KEYS for action in Action},
    "overlay": ("file", "base_sha256", "sha256"),
    "diff": ("exclude", "base_sha256"),
    "remove": (),
}
_ALL_KEYS = {*EDIT_KINDS, *(key for keys in EDIT_KINDS.values() for key in keys)}


def read_edit(table: Table) -> Edit | None:
    table.allow(_ALL_KEYS)
    kinds = [kind for kind in EDIT_KINDS if kind in table]
    if len(kinds) != 1:
        message = f"has {len(kinds)} actions ({', '.join(kinds)})" if kinds else "has no action"
        table.fail(message, f"give each [[edit]] one of: {', '.join(EDIT_KINDS)}")
        return None
    kind = kinds[0]
    for key in sorted((table.values.keys() & _ALL_KEYS) - {kind, *EDIT_KINDS[kind]}):
        table.fail(f"{key} does not go with {kind}", f"remove {key}")
    readers: dict[str, Callable[[Table], Edit | None]]
    readers = {"overlay": _overlay, "diff": _diff, "remove": _removal}
    return readers[kind](table) if kind in readers else _rewrite(table, Action(kind))


def _file(table: Table) -> str:
    table.require("file")
    return table.site_path("file", table.text("file"))


def _rewrite(table: Table, action: Action) -> Rewrite:
    known_problems = len(table.problems)
    edit = Rewrite(
        file=_file(table),
        action=action,
        code=table.code(action.value) or "",
        find=table.code("find"),
        inside=table.text("inside"),
        count=table.count("count"),
        base_sha256=table.hashes("base_sha256"),
    )
    if len(table.problems) == known_problems:
        table.check(lambda: rewrite.validate(edit))
    return edit


def _overlay(table: Table) -> Overlay:
    source, pins = table.text("overlay") or "", table.hashes("sha256")
    if len(pins) > 1:
        table.fail("sha256 has several values", "give the one hash of the overlay")
    sha256 = pins[0] if pins else None
    local = bool(source) and not overlays.is_remote(source)
    payload = _beside(table, "overlay", source, overlays.LARGEST_OVERLAY) if local else None
    if payload is not None and sha256 not in (None, digest(payload)):
        message = f"sha256 differs from that of {source}, which is {digest(payload)}"
        table.fail(message, "restore the file, or correct sha256")
    edit = Overlay(_file(table), source, sha256, payload, table.hashes("base_sha256"))
    if source and not local:
        table.check(lambda: overlays.validate(edit))
    return edit


def _diff(table: Table) -> Diff | None:
    from vllm_patchkit.edits import diff

    name = table.text("diff")
    text = _beside(table, "diff", name, diff.LARGEST_DIFF) if name else None
    if name is None or text is None:
        return None
    known_problems = len(table.problems)
    edit = Diff(name, text, table.texts("exclude"), table.hashes("base_sha256"))
    table.check(lambda: diff.validate(edit))
    if len(table.problems) > known_problems:
        return None
    if edit.base_sha256 and len(diff.named_files(edit)) != 1:
        table.fail("base_sha256 goes with an edit of one file", "split the diff, or remove the key")
    return edit


def _removal(table: Table) -> Removal:
    patterns = tuple(table.site_path("remove", text.rstrip("/")) for text in table.texts("remove"))
    if table.values["remove"] == []:
        table.fail("remove is empty", "name the files to take away")
    for pattern in patterns:
        if not pattern.startswith("/") and not fixed_folder(pattern):
            message = f"remove = {pattern!r} does not start with a package's folder"
            table.fail(message, 'write it as "flashinfer_jit_cache/**/name.so"')
    return Removal(patterns)


def _beside(table: Table, key: str, name: str, limit: int) -> bytes | None:
    """A file that belongs to the patch, so that a catalog can be copied whole."""
    try:
        if name.startswith("/") or ".." in name.split("/"):
            raise ValueError("lies outside the patch's folder")
        return read_bytes(table.path.parent / name, limit)
    except ValueError as error:
        table.fail(f"{key} = {name!r} {error}", "name a file beside patch.toml")
        return None
