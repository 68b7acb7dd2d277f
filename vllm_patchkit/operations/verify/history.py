"""Follows each patch through a range of commits, and finds those that change its state.

A patch is judged at both ends, and at each commit that touches a file which it edits or probes.
Any other file can matter too, through the link check. So where two judged commits differ, those
between them are bisected: a commit is named only if its own parent has another state.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.history import Commit, StateChange
from vllm_patchkit.model.options import Options, Progress
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.progress import progress_log
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.operations.planning import Request, judge
from vllm_patchkit.operations.verify.workers import map_in_workers
from vllm_patchkit.planner.selection import chosen_patches, with_required
from vllm_patchkit.runtime.errors import PatchkitError, as_patchkit_error
from vllm_patchkit.runtime.files import ONLY_VLLM
from vllm_patchkit.runtime.globs import covers
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.targets.base import GIT_PREFIX
from vllm_patchkit.targets.git import target_of
from vllm_patchkit.targets.git.clone import Clone, open_clone
from vllm_patchkit.targets.git.log import commits_by_path, line_of_commits
from vllm_patchkit.targets.git.tree import GitRevision


@dataclass(frozen=True)
class CommitRange:
    """The commits of `git:PATH@A..B`, from A to B. Each is the first parent of the next."""

    path: str
    commits: Sequence[Commit]

    @classmethod
    def read(cls, path: str, first: str, last: str) -> CommitRange:
        with open_clone(path) as clone:
            return cls(path, line_of_commits(clone, clone.resolve(first), clone.resolve(last)))

    def target_at(self, position: int) -> str:
        """The name of one of its commits as a TARGET."""
        return f"{GIT_PREFIX}{self.path}@{self.commits[position].id}"


class _PatchToFollow(NamedTuple):
    """One patch, and what a worker needs to follow it."""

    label: str  # for progress
    patches: Sequence[Patch]  # it comes last, after those that it requires
    positions: Sequence[int]  # of the commits at which it is judged in any case
    is_selected: bool


def histories(
    span: CommitRange,
    catalog: Catalog,
    options: Options,
    selected: Collection[str],
    progress: Progress,
) -> dict[str, list[StateChange]]:
    """The history of each patch of the catalog, or with --patch of those that it selects.

    Only a `selected` one may download an overlay.
    """
    first, last = span.commits[0].id, span.commits[-1].id
    progress_log.info("listing the files that %d commits touch", len(span.commits) - 1)
    with open_clone(span.path) as clone:
        touching = commits_by_path(clone, first, last)
    position_of = {commit.id: position for position, commit in enumerate(span.commits)}
    start = Identity(version=None, commit=first, image=None, arch="")

    ids = sorted(catalog.patches)
    if options.patches:
        ids = sorted(patch.id for patch in chosen_patches(catalog, options.patches, options))
    tasks = []
    for number, name in enumerate(ids, start=1):
        patches = [_form_to_follow(patch, start) for patch in with_required(catalog, [name])]
        commits = {first, last, *_commits_about(patches, touching)}
        positions = sorted(position_of[commit] for commit in commits)
        label = f"{name} (patch {number} of {len(ids)})"
        tasks.append(_PatchToFollow(label, patches, positions, name in selected))

    # No manifest counts: one that vouches for an overlay does so for a single build.
    bare_catalog = replace(catalog, patches={}, manifests={}, locks={})
    bare_options = Options(ignore_fixed=options.ignore_fixed, link_check=options.link_check)
    results = map_in_workers(partial(_follow, span, bare_catalog, bare_options), tasks, progress)
    found = {}
    for name, result in zip(ids, results, strict=True):
        if isinstance(result, PatchkitError):
            raise result
        found[name] = result
    return found


def _form_to_follow(patch: Patch, start: Identity) -> Patch:
    """The patch with the edits that the first commit gets, for every later commit too.

    A variant names single commits, and its end would be blamed on whichever commit came next. One
    that is `fixed` has no edits to follow. Variants for versions stay, and make it `unknown`.
    """
    form = patch.for_build(start)
    if form.variant and not form.fixed:
        return form
    by_version = [variant._replace(commits=()) for variant in patch.variants if variant.versions]
    return replace(patch, variants=tuple(by_version))


def _commits_about(patches: Sequence[Patch], touching: Mapping[str, list[str]]) -> Iterator[str]:
    """The commits that touch a file which these patches edit or probe."""
    for patch in patches:
        paths = [*patch.files, *(probe.file for probe in patch.fixed_when)]
        for edit in patch.edits:
            paths += [path for pattern in edit.globs for path in touching if covers(pattern, path)]
        for path in paths:
            yield from touching.get(path, ())


def _follow(
    span: CommitRange, catalog: Catalog, options: Options, task: _PatchToFollow, _: Progress
) -> list[StateChange] | PatchkitError:
    """One patch's history, or the error that stopped it."""
    catalog = replace(catalog, patches={patch.id: patch for patch in task.patches})
    name = task.patches[-1].id

    @cache
    def result_at(clone: Clone, position: int) -> PatchResult:
        commit = span.commits[position]
        progress_log.info("%s: at commit %d of %d", task.label, position, len(span.commits) - 1)
        target = target_of(GitRevision(clone, commit.id))
        request = Request(options, catalog, target, span.target_at(position), servers=ONLY_VLLM)
        return judge(request, Baseline(target.tree), [name], download=task.is_selected)[name]

    try:
        with open_clone(span.path) as clone:
            positions = [0]
            for older, newer in pairwise(task.positions):
                # The newer one is the likely cause, so its parent is tried first.
                positions += _changes(partial(result_at, clone), older, newer - 1, newer)
            return [_change(span.commits[each], result_at(clone, each)) for each in positions]
    except Exception as caught:  # noqa: BLE001 (it becomes the range's result)
        return as_patchkit_error(caught)


def _changes(
    result_at: Callable[[int], PatchResult], older: int, middle: int, newer: int
) -> Iterator[int]:
    """The positions after `older`, and up to `newer`, at which bisection finds a new state."""
    before, after = result_at(older), result_at(newer)
    if (before.state, before.is_fixed_in_part) == (after.state, after.is_fixed_in_part):
        return
    if newer == older + 1:
        yield newer
    else:
        yield from _changes(result_at, older, (older + middle) // 2, middle)
        yield from _changes(result_at, middle, (middle + newer) // 2, newer)


def _change(commit: Commit, result: PatchResult) -> StateChange:
    """A step of the history, which gives a conflict's first problem as its reason."""
    reason = result.reason
    if result.state is State.CONFLICT:
        problem = result.problems[0]
        reason = ": ".join(filter(None, [problem.file, problem.message]))
    return StateChange(commit, result.state, reason)
