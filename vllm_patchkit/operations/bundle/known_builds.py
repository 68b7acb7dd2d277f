"""A bundle for builds that were planned on, as `bundle --for` and `submit` make it.

It is frozen where it can be. Where something has to run before the plan can be final, it is an
engine bundle that plans in the job, but selects nothing there.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import combinations

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.bundle.engine import DEFAULT_PYTHONS, engine_contents
from vllm_patchkit.operations.bundle.frozen import (
    FrozenPlan,
    frozen_contents,
    lookalike_error,
)
from vllm_patchkit.operations.bundle.script import BundleContents
from vllm_patchkit.operations.bundle.staging import Staging
from vllm_patchkit.operations.planning import Outcome
from vllm_patchkit.planner.selection import to_stored
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.targets.base import Target


@dataclass(frozen=True)
class KnownBuild:
    """The plan for one target of a bundle. It lacks `frozen` if only the job can finish it."""

    options: Options  # with what its recipe's variables select
    pythons: Sequence[str]  # the versions of Python that it may have
    outcome: Outcome
    frozen: FrozenPlan | None

    @property
    def report(self) -> Report:
        return self.frozen.report if self.frozen else self.outcome.report

    @property
    def server(self) -> str:
        return self.outcome.selection.identity.package


def contents_for(
    builds: Sequence[KnownBuild],
    catalog: Catalog,
    options: Options,
    pythons: Sequence[str],
    *,
    may_freeze: bool = True,
) -> tuple[BundleContents, Options]:
    """The contents of a bundle that gives each build its patches, and the options to store in it.

    An engine bundle runs on `pythons` too, besides the builds' own.
    """
    plans = [build.frozen for build in builds if build.frozen]
    if may_freeze and len(plans) == len(builds):
        return frozen_contents(plans), options

    stored = [to_stored(build.outcome.selection) for build in builds]
    shared = _shared_options([build.options for build in builds])
    for one, other in combinations(stored, 2):
        if one["build"] == other["build"] and set(one["patches"]) != set(other["patches"]):
            raise lookalike_error(one["build"])
    if any(build.options != shared for build in builds):
        # The job would check every image against the lock with the same options.
        catalog = replace(catalog, locks={})
    versions = [*pythons, *(python for build in builds for python in build.pythons)]
    servers = [build.server for build in builds]
    patches = {patch.id: patch for build in builds for patch in build.outcome.selection.patches}
    return engine_contents(versions, servers, catalog, [], list(patches.values()), stored), shared


def _shared_options(per_build: Sequence[Options]) -> Options:
    """The options on which all builds agree. The job needs those that change a plan."""
    first = per_build[0]
    shared = {
        field.name: getattr(first, field.name)
        for field in fields(Options)
        if all(getattr(each, field.name) == getattr(first, field.name) for each in per_build)
    }
    if "ignore_fixed" not in shared or "link_check" not in shared:
        message = (
            "the recipe's variables give --ignore-fixed or --no-link-check to some images only"
        )
        raise UsageError(Problem(message, "set them for all, or submit the overrides one by one"))
    return Options(**shared)


def staging_for(builds: Sequence[KnownBuild], *, has_script: bool) -> Staging:
    """The wheels that a job may install on these builds. With `has_script`, one runs before it."""
    staging = Staging()
    for build in builds:
        if build.outcome.steps:
            staging.add_planned(build.outcome.steps, build.pythons, has_script)
    return staging


def likely_pythons_of(target: Target) -> Sequence[str]:
    """The versions of Python that a bundle may meet in a target which does not show its own."""
    if target.install:  # a folder of this machine
        return [*DEFAULT_PYTHONS, f"{sys.version_info.major}.{sys.version_info.minor}"]
    return DEFAULT_PYTHONS
