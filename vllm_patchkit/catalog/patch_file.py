"""Reads patches/<id>/patch.toml, with the diffs and overlays that lie beside it.

Each reader adds its problems to the table and goes on, so that one run reports them all.
"""

from __future__ import annotations

from vllm_patchkit.catalog import overlays
from vllm_patchkit.catalog.manifest_file import read_commits, read_versions
from vllm_patchkit.catalog.table import Table
from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.editor import named_files
from vllm_patchkit.model.patches import (
    Action,
    Diff,
    Edit,
    Overlay,
    Patch,
    Probe,
    Removal,
    Rewrite,
    Variant,
)
from vllm_patchkit.runtime.file_io import read_bytes
from vllm_patchkit.runtime.files import digest
from vllm_patchkit.runtime.globs import fixed_folder

PATCH_KEYS = (
    "format",
    "summary",
    "why",
    "removal",
    "upstream",
    "symptoms",
    "requires",
    "conflicts",
    "needs",
    "edit",
    "fixed_when",
    "link_check_allows",
    "allow_prebuilt",
    "variant",
)
VARIANT_KEYS = ("commits", "versions", "edit", "fixed")
PROBE_KEYS = ("file", "find", "inside", "text")  # of a [[fixed_when]] section

_REWRITE_KEYS = ("file", "base_sha256", "find", "inside", "count", "repeats")
# The key that names each kind of edit, with the keys that may stand beside it.
EDIT_KINDS: dict[str, tuple[str, ...]] = {
    **{action.value: _REWRITE_KEYS for action in Action},
    "overlay": ("file", "base_sha256", "sha256", "creates"),
    "diff": ("exclude", "base_sha256", "root", "strip", "repeats"),
    "remove": (),
}
_EDIT_KEYS = set(EDIT_KINDS).union(*EDIT_KINDS.values())


def read_patch(patch_id: str, table: Table) -> Patch:
    """The patch that a patch.toml describes. It is usable only if the table gains no problem."""
    table.allow(PATCH_KEYS)
    table.require("summary", "edit")
    return Patch(
        id=patch_id,
        summary=table.text("summary") or "",
        edits=_read_edits(table),
        origin=str(table.path),
        why=table.text("why"),
        removal=table.text("removal"),
        upstream=table.texts("upstream"),
        symptoms=table.texts("symptoms"),
        requires=table.texts("requires"),
        conflicts=table.texts("conflicts"),
        needs=_read_needs(table),
        fixed_when=tuple(_read_fixed_when(section) for section in table.tables("fixed_when")),
        link_check_allows=table.texts("link_check_allows"),
        allow_prebuilt=table.flag("allow_prebuilt"),
        variants=tuple(_read_variant(section) for section in table.tables("variant")),
    )


def _read_variant(table: Table) -> Variant:
    """One [[variant]] section: the builds that it is for, and their edits or why they need none."""
    table.allow(VARIANT_KEYS)
    variant = Variant(
        read_commits(table), read_versions(table), _read_edits(table), table.text("fixed")
    )
    if not (table.values.get("commits") or "versions" in table):
        table.fail("names no build", "give it commits or versions")
    if ("edit" in table) == ("fixed" in table):
        remedy = 'give it [[variant.edit]] sections, or fixed = "why" if upstream has the fix'
        table.fail("needs either edits or fixed", remedy)
    return variant


def _read_needs(table: Table) -> tuple[str, ...]:
    """The `needs` key: the versions of other packages that must be installed."""
    needs = table.texts("needs")
    for need in needs:
        if not _is_name_and_range(need):
            message = f"needs = {need!r} is not a package with a version range"
            table.fail(message, 'write it as "flashinfer-python>=0.6.12"')
    return needs


def _is_name_and_range(need: str) -> bool:
    """Whether this is a requirement as pip writes it, with no marker, address or extras."""
    # This is slow to import, and few patches have `needs`.
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(need)
    except InvalidRequirement:
        return False
    return not (requirement.marker or requirement.url or requirement.extras)


def _read_fixed_when(table: Table) -> Probe:
    """One [[fixed_when]] section: code or text whose presence shows that upstream has the fix."""
    table.allow(PROBE_KEYS)
    file = _read_file_key(table)
    find = table.code("find")
    inside = table.text("inside")
    text = table.text("text")
    if ("find" in table) == ("text" in table):
        table.fail("needs either find or text", "use find for Python code, text for other files")
    elif find is not None:
        table.check(lambda: rewrite.validate_pattern(find, inside))
    elif inside:
        table.fail("inside goes with find, not with text", "remove inside, or use find")
    return Probe(file, find, inside, text)


def _read_edits(table: Table) -> tuple[Edit, ...]:
    """The [[edit]] sections of a patch, in order."""
    if table.values.get("edit") == []:
        table.fail("edit is empty", "add an [[edit]] section")
    edits: list[Edit] = []
    for section in table.tables("edit"):
        edit = _read_edit(section)
        if edit is None:
            continue
        if isinstance(edit, Overlay) and any(edit.file in named_files(other) for other in edits):
            message = f"this overlay would discard the earlier edit of {edit.file}"
            section.fail(message, "put the overlay first")
        edits.append(edit)
    return tuple(edits)


def _read_edit(table: Table) -> Edit | None:
    """One [[edit]] section, or None if too much is wrong with it to make an edit."""
    table.allow(_EDIT_KEYS)
    kinds = [kind for kind in EDIT_KINDS if kind in table]
    remedy = f"give each [[edit]] one of: {', '.join(EDIT_KINDS)}"
    if not kinds:
        table.fail("has no action", remedy)
        return None
    if len(kinds) > 1:
        table.fail(f"has {len(kinds)} actions ({', '.join(kinds)})", remedy)
        return None
    [kind] = kinds
    keys_of_other_kinds = _EDIT_KEYS - {kind, *EDIT_KINDS[kind]}
    for key in sorted(keys_of_other_kinds):
        if key in table:
            table.fail(f"{key} does not go with {kind}", f"remove {key}")
    if kind == "overlay":
        return _read_overlay(table)
    if kind == "diff":
        return _read_diff(table)
    if kind == "remove":
        return _read_removal(table)
    return _read_rewrite(table, Action(kind))


def _read_rewrite(table: Table, action: Action) -> Rewrite:
    """An edit of Python source. Its patterns are checked only if its keys have no problem."""
    problems_before = len(table.problems)
    edit = Rewrite(
        file=_read_file_key(table),
        action=action,
        code=table.code(action.value) or "",
        find=table.code("find"),
        inside=table.text("inside"),
        count=table.count("count"),
        base_sha256=table.hashes("base_sha256"),
        repeats=table.flag("repeats"),
    )
    if len(table.problems) == problems_before:
        table.check(lambda: rewrite.validate(edit))
    return edit


def _read_overlay(table: Table) -> Overlay:
    """An edit that replaces a whole file. A local one is read now, and a remote one when needed."""
    source = table.text("overlay") or ""
    hashes = table.hashes("sha256")
    if len(hashes) > 1:
        table.fail("sha256 has several values", "give the one hash of the overlay")
    sha256 = hashes[0] if hashes else None
    payload = None
    if source and not overlays.is_remote(source):
        payload = _read_file_beside(table, "overlay", source, overlays.LARGEST_OVERLAY)
    if payload is not None and sha256 is not None and sha256 != digest(payload):
        message = f"sha256 differs from that of {source}, which is {digest(payload)}"
        table.fail(message, "restore the file, or correct sha256")
    file = _read_file_key(table)
    edit = Overlay(
        file, source, sha256, payload, table.hashes("base_sha256"), table.flag("creates")
    )
    if overlays.is_remote(source):
        table.check(lambda: overlays.validate(edit))
    return edit


def _read_diff(table: Table) -> Diff | None:
    """An edit that applies a diff, or None if that diff cannot be read or parsed."""
    # Imported here, so that a catalog without a diff never loads it.
    from vllm_patchkit.edits import diff

    name = table.text("diff")
    if name is None:
        return None
    text = _read_file_beside(table, "diff", name, diff.LARGEST_DIFF)
    if text is None:
        return None
    problems_before = len(table.problems)
    edit = Diff(
        name,
        text,
        table.texts("exclude"),
        table.hashes("base_sha256"),
        _read_root(table),
        table.number("strip"),
        table.flag("repeats"),
    )
    if len(table.problems) == problems_before:
        table.check(lambda: diff.validate(edit))
    if len(table.problems) > problems_before:
        return None
    if edit.base_sha256 and len(diff.named_files(edit)) != 1:
        table.fail("base_sha256 goes with an edit of one file", "split the diff, or remove the key")
    return edit


def _read_root(table: Table) -> str | None:
    """The `root` of a diff: a folder in site-packages, or "." for site-packages itself."""
    root = table.text("root")
    if root is None:
        return None
    folder = root.rstrip("/")
    if folder == ".":
        return folder
    return table.site_path("root", folder or root)  # "/" is reported as absolute


def _read_removal(table: Table) -> Removal:
    """An edit that takes away the files which its globs match."""
    patterns = tuple(table.site_path("remove", text.rstrip("/")) for text in table.texts("remove"))
    if table.values["remove"] == []:
        table.fail("remove is empty", "name the files to take away")
    for pattern in patterns:
        # An absolute path has been reported above.
        if not pattern.startswith("/") and not fixed_folder(pattern):
            message = f"remove = {pattern!r} does not start with a package's folder"
            table.fail(message, 'write it as "flashinfer_jit_cache/**/name.so"')
    return Removal(patterns)


def _read_file_key(table: Table) -> str:
    """The required `file` key, as a path within site-packages."""
    table.require("file")
    return table.site_path("file", table.text("file"))


def _read_file_beside(table: Table, key: str, name: str, limit: int) -> bytes | None:
    """The bytes of the file that `key` names, or None if it cannot be read.

    It must be in the patch's own folder, so that a catalog can be copied whole.
    """
    remedy = "name a file beside patch.toml"
    if name.startswith("/") or ".." in name.split("/"):
        table.fail(f"{key} = {name!r} lies outside the patch's folder", remedy)
        return None
    try:
        return read_bytes(table.path.parent / name, limit)
    except ValueError as error:
        table.fail(f"{key} = {name!r} {error}", remedy)
        return None
