"""patches/<id>/patch.toml"""

from __future__ import annotations

from vllm_patchkit.catalog.edit_table import read_edit
from vllm_patchkit.catalog.table import Table
from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.naming import named_files
from vllm_patchkit.model.patches import Edit, Overlay, Patch, Probe

PATCH_KEYS = (
    *("format", "summary", "why", "removal", "upstream", "symptoms"),
    *("requires", "conflicts", "needs", "edit", "fixed_when"),
)
PROBE_KEYS = ("file", "find", "inside", "text")


def read_patch(patch_id: str, table: Table) -> Patch:
    table.allow(PATCH_KEYS)
    table.require("summary", "edit")
    return Patch(
        id=patch_id,
        summary=table.text("summary") or "",
        edits=_edits(table),
        origin=str(table.path),
        why=table.text("why"),
        removal=table.text("removal"),
        upstream=table.texts("upstream"),
        symptoms=table.texts("symptoms"),
        requires=table.texts("requires"),
        conflicts=table.texts("conflicts"),
        needs=_needs(table),
        fixed_when=tuple(map(_probe, table.tables("fixed_when"))),
    )


def _edits(table: Table) -> tuple[Edit, ...]:
    if table.values.get("edit") == []:
        table.fail("edit is empty", "add an [[edit]] section")
    edits: list[Edit] = []
    for section in table.tables("edit"):
        edit = read_edit(section)
        if isinstance(edit, Overlay) and any(edit.file in named_files(e) for e in edits):
            message = f"this overlay would discard the earlier edit of {edit.file}"
            section.fail(message, "put the overlay first")
        edits += [edit] if edit else []
    return tuple(edits)


def _needs(table: Table) -> tuple[str, ...]:
    needs = table.texts("needs")
    for need in needs:
        if not _is_name_and_range(need):
            message = f"needs = {need!r} is not a package with a version range"
            table.fail(message, 'write it as "flashinfer-python>=0.6.12"')
    return needs


def _is_name_and_range(need: str) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(need)
    except InvalidRequirement:
        return False
    return not (requirement.marker or requirement.url or requirement.extras)


def _probe(table: Table) -> Probe:
    table.allow(PROBE_KEYS)
    table.require("file")
    file = table.site_path("file", table.text("file"))
    find, inside, text = table.code("find"), table.text("inside"), table.text("text")
    if ("find" in table) == ("text" in table):
        table.fail("needs either find or text", "use find for Python code, text for other files")
    elif find is not None:
        table.check(lambda: rewrite.validate_pattern(find, inside))
    elif inside:
        table.fail("inside goes with find, not with text", "remove inside, or use find")
    return Probe(file, find, inside, text)
