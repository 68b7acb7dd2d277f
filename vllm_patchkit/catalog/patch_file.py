"""Reads patches/<id>/patch.toml, with the diffs, overlays and script that lie beside it.

Each reader adds its problems to the table and goes on, so that one run reports them all.
"""

from __future__ import annotations

from vllm_patchkit.catalog.manifest_file import read_commits, read_versions
from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.kinds import read_edit
from vllm_patchkit.model.edit import Edit
from vllm_patchkit.model.keys import keys_of, read_keys
from vllm_patchkit.model.patches import Patch, Probe, Variant
from vllm_patchkit.model.table import Table

PATCH_KEYS = ("format", *keys_of(Patch), "edit", "fixed_when", "variant")
VARIANT_KEYS = ("commits", "versions", "edit", "fixed")


def read_patch(patch_id: str, table: Table) -> Patch:
    """The patch that a patch.toml describes. It is usable only if the table gains no problem."""
    table.allow(PATCH_KEYS)
    values = read_keys(Patch, table)
    if table.values.get("install") or "setup" in table:
        _refuse_edits_beside_steps(table)
    else:
        table.require("edit")
    return Patch(
        id=patch_id,
        origin=str(table.path),
        edits=_read_edits(table),
        fixed_when=tuple(_read_probe(section) for section in table.tables("fixed_when")),
        variants=tuple(_read_variant(section) for section in table.tables("variant")),
        **values,
    )


def _refuse_edits_beside_steps(table: Table) -> None:
    """Edits and probes are judged on what the steps leave, so they cannot decide on the steps."""
    variants = table.tables("variant")
    if "edit" in table or "fixed_when" in table or any("edit" in each for each in variants):
        message = "a patch with install or setup can have no [[edit]] and no [[fixed_when]]"
        table.fail(message, "move those into a patch of their own, which `requires` this one")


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


def _read_probe(table: Table) -> Probe:
    """One [[fixed_when]] section: code or text whose presence shows that upstream has the fix."""
    table.allow(keys_of(Probe))
    probe = Probe(**read_keys(Probe, table))
    if ("find" in table) == ("text" in table):
        table.fail("needs either find or text", "use find for Python code, text for other files")
    elif (find := probe.find) is not None:
        table.check(lambda: rewrite.validate_pattern(find, probe.inside))
    elif probe.inside:
        table.fail("inside goes with find, not with text", "remove inside, or use find")
    return probe


def _read_edits(table: Table) -> tuple[Edit, ...]:
    """The [[edit]] sections of a patch, in order."""
    if table.values.get("edit") == []:
        table.fail("edit is empty", "add an [[edit]] section")
    edits = []
    edited_files: set[str] = set()
    for section in table.tables("edit"):
        edit = read_edit(section)
        if edit is None:
            continue
        for path in edited_files.intersection(edit.overwrites):
            message = f"this {edit.kind} would discard the earlier edit of {path}"
            section.fail(message, f"put the {edit.kind} first")
        edits.append(edit)
        edited_files.update(edit.files)
    return tuple(edits)
