"""An engine bundle for known builds: it plans in the job, but selects nothing there.

It stands in for a frozen one wherever something has to run before the plan can be final.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.options import Options
from vllm_patchkit.operations.bundle.engine import engine_contents
from vllm_patchkit.operations.bundle.script import BundleContents
from vllm_patchkit.planner.selection import Selection, to_stored
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.targets.base import Target

DEFAULT_PYTHONS = ("3.12", "3.14")


class LookalikeError(UsageError):
    """Two targets get different patches, but are the same build to a bundle."""


def pinned_contents(
    pythons: Sequence[str],
    catalog: Catalog,
    selections: Sequence[Selection],
    options_by_target: Sequence[Options],
) -> BundleContents:
    """The contents of a bundle that gives each of these builds exactly its selection."""
    if len({(each.ignore_fixed, each.link_check) for each in options_by_target}) > 1:
        message = (
            "the recipe's variables give --ignore-fixed or --no-link-check to some images only"
        )
        raise UsageError(Problem(message, "set them for all, or submit the overrides one by one"))
    stored = [to_stored(selection) for selection in selections]
    for one, other in combinations(stored, 2):
        if one["build"] == other["build"] and set(one["patches"]) != set(other["patches"]):
            message = (
                f"two images look alike from inside ({one['build']}), but get different patches"
            )
            raise LookalikeError(Problem(message, "make a bundle for each"))
    if any(other != options_by_target[0] for other in options_by_target):
        # The job would check every image against the lock with the same options.
        catalog = replace(catalog, locks={})
    patches = {patch.id: patch for selection in selections for patch in selection.patches}
    return engine_contents(pythons, catalog, [], list(patches.values()), stored)


def likely_pythons_of(target: Target | None) -> Sequence[str]:
    """The versions of Python that a bundle may meet in a target which does not show its own."""
    if target and target.install:  # a folder of this machine
        return [*DEFAULT_PYTHONS, f"{sys.version_info.major}.{sys.version_info.minor}"]
    return DEFAULT_PYTHONS
