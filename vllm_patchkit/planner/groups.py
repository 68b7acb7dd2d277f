"""Plans a selection in groups that cannot affect each other, so that each plan can be kept.

The result is that of `make_plan`. Only the link check needs all of the patches at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from vllm_patchkit.model.patches import Patch
from vllm_patchkit.planner.plan import Plan, Rules, with_links_checked
from vllm_patchkit.runtime.globs import covers
from vllm_patchkit.runtime.trees import Tree, is_listed

# A tie is what two patches can affect each other through: a patch, a file, or the listings.
_LISTINGS = "the folders' listings"  # the tie of all that may add or remove files


def plan_in_groups(
    baseline: Tree,
    patches: Sequence[Patch],
    rules: Rules,
    plan_group: Callable[[Sequence[Patch], Rules], Plan],
) -> Plan | None:
    """The plan, joined from one for each group. None if the patches must be planned as one."""
    globs = [pattern for patch in patches for edit in patch.edits for pattern in edit.globs]
    groups = _groups(baseline, patches, globs)
    if len(groups) < 2:
        return None
    plans = [plan_group(group, replace(rules, link_check=False)) for group in groups]
    deleted = [path for plan in plans for path, file in plan.files.items() if file is None]
    if not all(_is_covered(path, globs) for path in deleted):
        return None  # a diff has changed a listing, which its paths alone did not show
    changed = {path for plan in plans for path in plan.files}
    if any(changed & (plan.rests_on.keys() - plan.files.keys()) for plan in plans):
        return None  # a group has read a file that it does not name, and that another changes
    results = {result.id: result for plan in plans for result in plan.results}
    joined = Plan(tuple(results[patch.id] for patch in patches), {}, {}, {})
    for plan in plans:
        joined.files.update(plan.files)
        joined.patches_by_file.update(plan.patches_by_file)
        joined.rests_on.update(plan.rests_on)
    return with_links_checked(joined, baseline, patches, rules)


def _is_covered(path: str, globs: Sequence[str]) -> bool:
    return any(covers(pattern, path) for pattern in globs)


def _groups(baseline: Tree, patches: Sequence[Patch], globs: Sequence[str]) -> list[list[Patch]]:
    """The patches in their order, in as many groups as have no tie."""
    groups: list[set[str]] = []  # each has the ties of all of its patches
    for patch in patches:
        ties = _ties_of(patch, baseline, globs)
        tied = [group for group in groups if group & ties]
        groups = [group for group in groups if group not in tied]
        groups.append(ties.union(*tied))
    return [[patch for patch in patches if f"patch {patch.id}" in group] for group in groups]


def _ties_of(patch: Patch, baseline: Tree, globs: Sequence[str]) -> set[str]:
    """The patch's ties. `globs` are those of the whole selection."""
    ties = {f"patch {name}" for name in (patch.id, *patch.requires, *patch.conflicts)}
    if any(edit.globs for edit in patch.edits):
        ties.add(_LISTINGS)
    for path in (*patch.files, *(probe.file for probe in patch.fixed_when)):
        ties.add(f"file {path}")
        if not is_listed(path, baseline) or _is_covered(path, globs):
            ties.add(_LISTINGS)
    return ties
