import json
import tomllib

import pytest
from jsonschema import Draft7Validator

from tests.support.catalogs import replace, toml
from tests.support.cli import CHECKOUT
from vllm_patchkit.catalog import load_catalog
from vllm_patchkit.catalog.manifest_file import MANIFEST_KEYS, MATCH_KEYS, PROFILE_KEYS
from vllm_patchkit.catalog.patch_file import PATCH_KEYS, VARIANT_KEYS
from vllm_patchkit.edits.kinds import KINDS, keys_of_kind
from vllm_patchkit.model.builds import ARCHITECTURES
from vllm_patchkit.model.keys import keys_of
from vllm_patchkit.model.patches import Probe
from vllm_patchkit.runtime.errors import UsageError

PATCH, MANIFEST = (
    json.loads((CHECKOUT / f"docs/schemas/{name}.schema.json").read_text())
    for name in ("patch", "manifest")
)
EDIT, FILE, KNOWN = replace("x = 1", "x = 2"), {"file": "vllm/a.py"}, "msa-topk-contiguous"
VALID_PATCHES = [
    {},
    {"edit": EDIT, "fixed_when": {**FILE, "text": "x"}},
    {"symptoms": "one", "requires": f" {KNOWN} ", "needs": "torch>=2", "conflicts": []},
    {"edit": {**EDIT, "count": 2, "base_sha256": "sha256:" + "A" * 64, "file": "./vllm/a.py"}},
    {"edit": {**EDIT, "replace": ""}},
    {"edit": {**EDIT, "repeats": True}},
    {"edit": {**FILE, "add_import": "import os"}},
    {"edit": {**FILE, "add_parameter": "a=1", "inside": "f"}},
    {"edit": {**FILE, "overlay": "github:a/b@" + "0" * 40}},
    {"edit": {"remove": "vllm/*.so"}},
    {"edit": None, "install": ["a==1", "B_c[d] == 2.0+cu13"]},
    {"edit": None, "install": "https://example.test/a-1-py3-none-any.whl#sha256=" + "0" * 64},
    {"edit": None, "setup": "patch.toml"},
]
INVALID_PATCHES = [
    *({"format": value} for value in (None, 2, "1", True)),
    *({"summary": value} for value in (None, " ", 1)),
    *({"edit": value} for value in (None, [], FILE, {"remove": []}, {**FILE, "replace": "a"})),
    *({"edit": {**EDIT, "file": path}} for path in ("/a.py", "vllm/../../a.py", "vllm\\a.py")),
    *({"edit": {**EDIT, key: "a"}} for key in ("append", "exclude", "base_sha256", "count", "fnd")),
    {"edit": {**EDIT, "count": 0}},
    {"edit": {**EDIT, "repeats": "yes"}},
    {"edit": {"remove": "vllm/*.so", "repeats": True}},
    {"edit": {**FILE, "add_parameter": "a=1"}},
    *({"edit": None, "install": value} for value in ([], "a", "a>=1", "a==1.*", "-e==1", 1)),
    {"edit": None, "install": "https://example.test/a-1-py3-none-any.whl"},
    {"edit": None, "setup": "../p/patch.toml"},
    {"install": "a==1"},
    {"edit": None, "install": "a==1", "fixed_when": {**FILE, "text": "x"}},
    {"symptom": "one"},
    {"symptoms": [""]},
    {"fixed_when": FILE},
    {"fixed_when": {**FILE, "find": "x", "text": "x"}},
    {"fixed_when": {**FILE, "inside": "f", "text": "x"}},
]
VALID_MANIFESTS = [
    {},
    {"patches": KNOWN, "profiles": {"a": {"patches": [KNOWN]}}},
    {"match": {"commits": "g7A672233E", "images": "a:b", "versions": ">=0.24,<0.25"}},
    *({"match": {"arch": arch}} for arch in (*ARCHITECTURES, "arm64", " linux/AMD64 ")),
]
INVALID_MANIFESTS = [
    {"patches": None},
    {"patches": ["a b"]},
    {"arch": "x86_64"},
    {"profiles": {"a": {}}},
    {"profiles": {"a": [KNOWN]}},
    *({"match": {key: "7a6722"}} for key in ("commits", "commit", "arch", "versions")),
]


def verdicts(catalog, path, schema, values):
    text = toml({key: value for key, value in values.items() if value is not None})
    catalog.write(path, text)
    by_schema = Draft7Validator(schema).is_valid(tomllib.loads(text))
    try:
        load_catalog([catalog])
    except UsageError:
        return by_schema, False
    return by_schema, True


@pytest.mark.parametrize("keys", VALID_PATCHES + INVALID_PATCHES, ids=str)
def test_schema_and_reader_agree_on_a_patch(catalog, keys):
    values = {"format": 1, "summary": "A patch", "edit": [EDIT], **keys}
    valid = any(keys is case for case in VALID_PATCHES)
    assert verdicts(catalog, "patches/p/patch.toml", PATCH, values) == (valid, valid)


@pytest.mark.parametrize("keys", VALID_MANIFESTS + INVALID_MANIFESTS, ids=str)
def test_schema_and_reader_agree_on_a_manifest(catalog, keys):
    values, valid = {"format": 1, "patches": [], **keys}, keys in VALID_MANIFESTS
    assert verdicts(catalog, "manifests/m.toml", MANIFEST, values) == (valid, valid)


def test_the_keys_are_the_readers_and_are_described():
    tables = [
        (PATCH, PATCH_KEYS),
        (PATCH["definitions"]["variant"], VARIANT_KEYS),
        (PATCH["definitions"]["edit"], set().union(*map(keys_of_kind, KINDS))),
        (PATCH["definitions"]["probe"], keys_of(Probe)),
        (MANIFEST, MANIFEST_KEYS),
        (MANIFEST["definitions"]["match"], MATCH_KEYS),
        (MANIFEST["definitions"]["profile"], PROFILE_KEYS),
    ]
    for table, keys in tables:
        assert set(table["properties"]) == set(keys)
        assert all(entry["description"] for entry in table["properties"].values())


def test_each_kind_of_edit_takes_the_readers_keys():
    rules = PATCH["definitions"]["edit"]["dependencies"]
    allowed = {kind: set(rule["propertyNames"]["enum"]) for kind, rule in rules.items()}
    assert allowed == {kind: keys_of_kind(kind) for kind in KINDS}


def test_the_shipped_catalog_is_valid():
    for schema, pattern in ((PATCH, "patches/*/patch.toml"), (MANIFEST, "manifests/*.toml")):
        Draft7Validator.check_schema(schema)
        files = list(CHECKOUT.glob(pattern))
        assert files
        for file in files:
            Draft7Validator(schema).validate(tomllib.loads(file.read_text()))
