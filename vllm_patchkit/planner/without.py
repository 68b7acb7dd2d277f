"""Finds the patches that --without names, but that would stay in the target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.store.baseline import Baseline

_NO_ORIGINAL = (
    "patchkit has no original to put back, so use an image without it, or reinstall the package "
    "(pip install --force-reinstall --no-deps); if it is not there, take it out of the manifest "
    "in place of --without"
)


def held_by_baseline(
    patches: Iterable[Patch], baseline: Baseline, judge: Callable[[Patch], PatchResult]
) -> Iterator[PatchResult]:
    """A result with a problem for each of these patches that the baseline itself holds.

    A script has put such a patch in, or the state folder with the originals was deleted.
    """
    for patch in patches:
        if _is_as_shipped(patch, baseline):
            continue
        result = judge(patch)
        if state := _state_in_baseline(patch, result, baseline):
            files = dict.fromkeys(path for edit in result.edits for path in edit.files)
            yield _still_there(replace(result, state=state), ", ".join(files), _NO_ORIGINAL)


def with_steps_in_effect(patches: Iterable[Patch], baseline: Baseline) -> Iterator[PatchResult]:
    """The same for those whose steps have run on the target."""
    from vllm_patchkit.runtime.store.step_log import patches_with_steps_in_effect

    in_effect = patches_with_steps_in_effect(baseline)
    for patch in patches:
        if patch.id in in_effect:
            remedy = "steps are not undone, so start from a fresh container"
            yield _still_there(
                PatchResult(patch.id, State.APPLIED, patch.summary), "the target", remedy
            )


def written_earlier(patches: Iterable[Patch], baseline: Baseline) -> Iterator[PatchResult]:
    """A result with a problem for each of these patches that an earlier run has written.

    It serves a run that leaves the target as it is, and so does not take them out.
    """
    written = {name for entry in baseline.entries.values() for name in entry["patches"]}
    for patch in patches:
        if patch.id in written:
            result = PatchResult(patch.id, State.APPLIED, patch.summary)
            yield _still_there(result, "the target", "run `vllm-patchkit revert` first")


def _is_as_shipped(patch: Patch, baseline: Baseline) -> bool:
    """Whether RECORD shows that nobody has made any of the patch's edits."""
    if any(edit.globs for edit in patch.edits):
        return False
    return all(baseline.record.agrees(path, baseline.read(path)) for path in patch.files)


def _state_in_baseline(patch: Patch, result: PatchResult, baseline: Baseline) -> State | None:
    """APPLIED if someone has made an edit of the patch, UNKNOWN if they may have, and else None."""
    if any(edit.state is State.APPLIED for edit in result.edits):
        return State.APPLIED
    for edit, edit_result in zip(patch.edits, result.edits, strict=True):
        if edit_result.state not in (State.CONFLICT, State.UNKNOWN):
            continue
        for path in edit.files:
            file = baseline.read(path)
            is_changed = baseline.record.shows_change(path, file)
            if file and is_changed and edit.may_be_in(path, file.data):
                return State.UNKNOWN
    return None


def _still_there(result: PatchResult, place: str, remedy: str) -> PatchResult:
    """The result, with the problem that its patch stays in `place`."""
    verb = "is still" if result.state is State.APPLIED else "may still be"
    problem = Problem(f"{verb} in {place}, although --without names it", remedy, patch=result.id)
    return replace(result, selected=False, reason=None, problems=(problem,), warnings=())
