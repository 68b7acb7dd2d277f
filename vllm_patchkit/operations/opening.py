"""Starts a run on a TARGET, which is read and never written."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.options import Options, Progress, silent
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.run import Run
from vllm_patchkit.planner.reach import packages_of, projects_of
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.images import same_image, without_login
from vllm_patchkit.runtime.store.access import interrupted
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.store.formats import has_journal
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets import open_target
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.identity import Finding, given_arch
from vllm_patchkit.targets.recipe import is_recipe, read_recipe


@contextmanager
def opened(
    name: str, catalog: Catalog, options: Options, report: Report, progress: Progress = silent
) -> Iterator[tuple[Run, Baseline]]:
    with opened_as_it_is(name, catalog, options, report, progress) as (run, tree):
        yield run, Baseline(tree)


@contextmanager
def opened_as_it_is(
    name: str, catalog: Catalog, options: Options, report: Report, progress: Progress
) -> Iterator[tuple[Run, Tree]]:
    report.location = without_login(name)
    report.notes += catalog.notes
    arch = given_arch(options.arch)
    if is_recipe(name):
        name = read_recipe(name).container
        report.notes.append(f"the recipe's image is {without_login(name)}")
    with open_target(name, arch.value if arch else None, progress) as target:
        _announce_other_packages(target, catalog)
        if not target.tree.names("vllm"):
            problem = Problem("holds no vLLM", "name a vLLM wheel or image", file=report.location)
            raise SystemFailureError(problem)
        if has_journal(target.tree):
            raise interrupted(report.location)
        image = target.image or _known_file_name(name, catalog)
        run = Run(options, catalog, report, target.container, image)
        run.vllm_alone, run.python = not target.holds_other_packages, target.python
        yield run, target.tree


def _announce_other_packages(target: Target, catalog: Catalog) -> None:
    """An image stops reading layers at vLLM's, unless it is told what else to look for."""
    if expect := getattr(target.tree, "expect", None):
        patches = catalog.patches.values()
        packages = set().union(*map(packages_of, patches)) - {"vllm"}
        expect(packages, set().union(*map(projects_of, patches)) - {"vllm"})


def _known_file_name(name: str, catalog: Catalog) -> Finding | None:
    """A .sqsh may be called anything, so its name counts only where it spells a known image."""
    images = (image for manifest in catalog.manifests.values() for image in manifest.images)
    known = next((image for image in images if same_image(name, image)), None)
    return Finding(known, "the file's name") if known and os.path.isfile(name) else None
