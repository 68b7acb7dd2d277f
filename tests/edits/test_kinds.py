import tomllib
from pathlib import Path

import pytest

from tests.support.cli import CHECKOUT
from vllm_patchkit import load_catalog
from vllm_patchkit.catalog.toml_text import to_toml
from vllm_patchkit.edits.kinds import class_of, read_edit
from vllm_patchkit.model.table import Table

PATCHES = [
    patch
    for name in ("catalog-1", "catalog-1-later-keys")
    for patch in load_catalog([CHECKOUT / "tests/formats" / name]).patches.values()
]


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.id)
def test_an_edit_is_read_as_it_was_written(patch):
    for edit in patch.edits:
        problems = []
        table = Table(tomllib.loads(to_toml(edit.to_table())), Path(patch.origin), problems)
        assert (read_edit(table), problems) == (edit, [])
        assert class_of(edit.kind) is type(edit)
