"""The patch digest is a format. The hashes here are those that release 22391da computes."""

from dataclasses import field, make_dataclass, replace
from pathlib import Path

import pytest

from vllm_patchkit import load_catalog
from vllm_patchkit.model import patch_digest
from vllm_patchkit.model.keys import key
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.table import Table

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


def test_the_keys_that_came_later_keep_their_digests():
    """These two hashes are those of the code that first had all these keys."""
    later = {"repeats": True, "creates": True, "root": "vllm", "strip": 0}
    edits = [
        replace(edit, **{name: later[name] for name in later if hasattr(edit, name)})
        for edit in PATCHES["all-kinds"].edits
    ]
    patch = replace(
        PATCHES["all-kinds"],
        edits=tuple(edits),
        needs=("torch>=2",),
        link_check_allows=("a",),
        fixed="why",
        allow_prebuilt=True,
    )
    assert (patch_digest.patch_digest(patch), patch_digest.effect_digest(patch)) == (
        "2f2ccd6c1f8a8e21376cc883400202e8d461bb7d71d7d1dab5690404199be8ad",
        "27019b0ffd933caa5abacddedb1c62b0dc49bf873af933c9e028fee6d783ef13",
    )


@pytest.mark.parametrize("digest", [patch_digest.patch_digest, patch_digest.effect_digest])
def test_a_new_key_changes_the_digests_only_where_it_is_set(digest):
    owner = ("owner", str, field(default=None, metadata=key(Table.text)))
    patch = make_dataclass("Patch", [owner], bases=(Patch,), frozen=True)(**vars(PATCHES["x"]))
    assert digest(patch) == digest(PATCHES["x"])
    assert len({digest(replace(patch, owner=name)) for name in (None, "me", "you")}) == 3


def test_the_place_of_the_catalog_is_not_in_the_digest():
    moved = replace(PATCHES["x"], origin="/elsewhere/patch.toml")
    assert patch_digest.patch_digest(moved) == RELEASED["x"][0]
