"""A selection that is planned in groups has the very plan that it has as a whole."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from tests.support import effort
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.edits.overlay import Overlay
from vllm_patchkit.edits.removal import Removal
from vllm_patchkit.edits.rewrite import Action, Rewrite
from vllm_patchkit.model.patches import Patch, Probe
from vllm_patchkit.planner.groups import plan_in_groups
from vllm_patchkit.planner.plan import Rules, local_overlay, make_plan
from vllm_patchkit.runtime.files import hash_bytes
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Directory

RULES = Rules("9")
SOURCE = "x = 1\n"
PRESENT = [f"vllm/{name}.py" for name in ("a", "b", "c", "d", "e", "k/f", "k/g")]
ABSENT = ["vllm/n.py", "vllm/n.py/inner.py", "vllm/a.py/inner.py", "vllm/k/h.py"]


def creating(path):
    return Overlay(path, "./f", payload=SOURCE.encode(), creates=True)


def deleting(path):
    return Diff("d.diff", f"--- a/{path}\n+++ /dev/null\n@@ -1 +0,0 @@\n-{SOURCE}".encode())


def random_edit(rng):
    path, new = rng.choice(PRESENT), rng.choice(ABSENT)
    module = rng.choice(PRESENT).removesuffix(".py").replace("/", ".")
    return rng.choice(
        [
            Rewrite(path, Action.APPEND, "y = 2"),
            Rewrite(path, Action.APPEND, "z = 3"),
            Rewrite(path, Action.REPLACE, "w = 1", "x = 1"),
            Rewrite(path, Action.REPLACE, "x = 2", "x = 1"),
            Rewrite(path, Action.ADD_IMPORT, f"from {module} import {rng.choice('xy')} as v"),
            Overlay(path, "./f", payload=b"x = 5\n", base_sha256=(hash_bytes(SOURCE.encode()),)),
            creating(new),
            Removal((rng.choice([path, "vllm/k/*.py", "vllm/n*"]),)),
            deleting(path),
        ]
    )


def random_patches(rng):
    names = [f"p{number}" for number in range(rng.randint(2, 4))]
    patches = []
    for number, name in enumerate(names):
        keys = {}
        if number and rng.random() < 0.15:
            keys["requires"] = (rng.choice(names[:number]),)
        if number and rng.random() < 0.1:
            keys["conflicts"] = (rng.choice(names[:number]),)
        if rng.random() < 0.15:
            keys["fixed_when"] = (Probe(rng.choice(PRESENT), text="x = 1"),)
        patches.append(Patch(name, "", (random_edit(rng),), "", **keys))
    return patches


def comparable(plan):
    return replace(plan, results=[result.to_json() for result in plan.results])


@pytest.fixture
def plans(site):
    """Gives a selection's plan in groups, or None, and its plan as a whole."""
    site.install(dict.fromkeys(PRESENT, SOURCE))
    tree = Directory(str(site.root))

    def plan(patches, rules):
        return make_plan(tree, Record(tree), patches, rules, local_overlay)

    return lambda patches: (plan_in_groups(tree, patches, RULES, plan), plan(patches, RULES))


def test_random_selections(plans):
    seen = Counter()
    for seed in range(effort.cases(400, long=10_000)):
        joined, whole = plans(random_patches(random.Random(seed)))
        if joined:
            assert comparable(joined) == comparable(whole), seed
            seen[joined.has_conflict] += 1
    assert min(seen[True], seen[False]) > 50


@pytest.mark.parametrize(
    ("first", "has_conflict"), [(creating("vllm/n.py"), True), (deleting("vllm/a.py"), False)]
)
def test_a_patch_that_changes_what_stands_in_anothers_way(plans, first, has_conflict):
    second = creating(f"{first.files[0]}/inner.py")
    joined, whole = plans([Patch("p", "", (first,), ""), Patch("q", "", (second,), "")])
    assert whole.has_conflict is has_conflict
    assert joined is None
