import re
import runpy
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.cli import CHECKOUT
from vllm_patchkit import Options, apply, load_catalog, status
from vllm_patchkit.catalog.toml_text import to_toml
from vllm_patchkit.edits.kinds import KINDS, class_of, read_edit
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


def test_the_example_of_a_new_kind_needs_only_its_line_in_the_list(
    site, catalog, tmp_path, monkeypatch
):
    page = (CHECKOUT / "docs/contributing.md").read_text()
    (tmp_path / "add_line.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    module = SimpleNamespace(**runpy.run_path(str(tmp_path / "add_line.py")))
    monkeypatch.setitem(sys.modules, "vllm_patchkit.edits.add_line", module)
    monkeypatch.setitem(KINDS, "add_line", ("add_line", "AddLine"))
    site.install({"vllm/a.txt": "a\n"})
    catalog.patch("p", {"file": "vllm/a.txt", "add_line": "b"})
    options = Options(target=site, catalogs=[catalog], patches=["p"])
    apply(options)
    assert site.read("vllm/a.txt") == "a\nb\n"
    assert status(options).is_settled
