"""The patch digest is a format. The hashes here are those that release 22391da computes."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

import pytest

from vllm_patchkit import load_catalog
from vllm_patchkit.model import patch_digest
from vllm_patchkit.model.patches import Patch

PATCHES = load_catalog([Path(__file__).parents[1] / "formats/catalog-1"], builtin=False).patches
RELEASED = {
    "all-kinds": (
        "ee5864bf71de26e46fb2cb41f9f485b44a3c85096ba9dbad7d17300044532c37",
        "1b324d4d27dfa9b57a5b12b6b5d331dbbe93b7fd516eedbecff660fa0e57812f",
    ),
    "x": (
        "3a2dd6e9101faccf3fa8d7550db8dcc6936e9b3ec3c126eb5253609a7d95c9ae",
        "07d4d045c0f00b2f16bc0d4b1d0495b5f18e06bd2ad04485357058049f0dd1f1",
    ),
}


@pytest.mark.parametrize("name", RELEASED)
def test_the_digests_are_those_of_the_release(name):
    patch = PATCHES[name]
    assert (patch_digest.patch_digest(patch), patch_digest.edits_digest(patch)) == RELEASED[name]


def test_a_renamed_class_with_a_new_optional_field_keeps_the_digest(monkeypatch):
    @dataclass(frozen=True)
    class Fix(Patch):
        owner: str | None = None

    monkeypatch.setitem(patch_digest._RECORDS, Fix, patch_digest._RECORDS[Patch])
    monkeypatch.setitem(patch_digest._OPTIONAL_KEYS, Fix, "link_check_allows owner")
    fix = Fix(**vars(PATCHES["x"]))
    assert patch_digest.patch_digest(fix) == RELEASED["x"][0]
    assert patch_digest.patch_digest(replace(fix, owner="me")) != RELEASED["x"][0]


def test_no_field_is_left_out_of_the_digest():
    for kind, (_, required) in patch_digest._RECORDS.items():
        keys = f"{required} {patch_digest._OPTIONAL_KEYS.get(kind, '')}".split()
        if kind is Patch:
            keys += ["variants", "variant"]  # each variant's form has a digest of its own
        assert sorted(keys) == sorted(field.name for field in fields(kind)), kind


def test_the_place_of_the_catalog_is_not_in_the_digest():
    moved = replace(PATCHES["x"], origin="/elsewhere/patch.toml")
    assert patch_digest.patch_digest(moved) == RELEASED["x"][0]
