"""Makes the patch of `--from-edits` on top of the patches that are applied to the same files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_patchkit.authoring.change import Change, listed
from vllm_patchkit.authoring.checking import CheckedPatch, check, link_warnings
from vllm_patchkit.authoring.drafting import draft, with_keys_of
from vllm_patchkit.catalog.writing import read_back
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.planner.applied import Replay, lies_between
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, hash_file
from vllm_patchkit.runtime.store.formats import sha256_of
from vllm_patchkit.runtime.trees import Layered, Tree


@dataclass(frozen=True)
class Stack:
    """The applied patches around one that is being written, and what they must give together."""

    replay: Replay
    originals: Tree
    earlier: Sequence[Patch]
    wanted: Tree
    paths: Sequence[str]  # the files that the user has edited
    later: Sequence[Patch] = ()

    def requirements_of(self, patch: Patch) -> tuple[str, ...]:
        """The patch's `requires`, with the earlier patches that it cannot do without.

        Raises ConflictError if it does not give the wanted files even after all of them.
        """
        needed = list(self.earlier)
        if problems := self._problems(patch, needed):
            raise ConflictError(*problems)
        optional = [each for each in reversed(needed) if each.id not in patch.requires]
        if not optional:
            return patch.requires
        findings = self._link_findings(patch, needed)

        def works_with(ids: Sequence[str]) -> bool:
            patches = self.replay.patches(ids)
            if self._problems(patch, patches):
                return False
            return self._link_findings(patch, patches) <= findings

        if works_with(patch.requires):
            return patch.requires
        ids = [each.id for each in needed]
        for each in optional:
            others = [name for name in ids if name != each.id]
            if works_with(others):
                ids = others
        return tuple(dict.fromkeys([*patch.requires, *ids]))

    def _problems(self, patch: Patch, required: Sequence[Patch]) -> list[Problem]:
        """What is wrong if the patch comes after `required` alone, and the others after it."""
        ids = tuple(each.id for each in required)
        rest = [each for each in self.earlier if each.id not in ids]
        patches = [*required, replace(patch, requires=ids), *rest, *self.later]
        plan = self.replay.plan(self.originals, patches)
        names = listed([each.id for each in patches if each.id != patch.id])
        remedy = f"put the edit into the patch whose lines it changes ({names}), with --amend"
        problems = [problem for result in plan.results for problem in result.problems]
        if problems:
            return [problem.changed(remedy=remedy) for problem in problems]
        wrong = changed_files(Layered(self.originals, plan.files), self.wanted, self.paths)
        return [Problem("the patches give other bytes", remedy, file=path) for path in wrong]

    def _link_findings(self, patch: Patch, required: Sequence[Patch]) -> int:
        """How many findings the link check has on the patch, after `required` alone."""
        if not self.replay.rules.link_check:
            return 0
        before = self.replay.result(self.originals, required)
        files = self.replay.plan(before, [replace(patch, requires=())]).files
        return len(list(link_warnings(before, files)))


def patch_on_applied(patch_id: str, edits: Change, replay: Replay) -> CheckedPatch:
    """The patch that holds what the `edits` have beyond the applied patches."""
    applied = applied_patches(patch_id, edits, replay)
    before = replay.result(edits.before, applied)
    wanted = Layered(before, edits.files)
    files = changed_files(before, wanted, list(edits.files))
    names = listed([patch.id for patch in applied])
    if not files:
        message = f"the files have no edit beyond the patches that are applied here: {names}"
        raise ConflictError(Problem(message, "edit one first"))
    summary = edits.summary or f"Edits of {listed(sorted(files))}"
    change = replace(edits, before=before, files=files, summary=summary)
    drafted = draft(change)
    if applied:
        stack = Stack(replay, edits.before, applied, wanted, list(edits.files))
        requires = stack.requirements_of(read_back(patch_id, drafted.files))
        notes = [*change.notes, f"it leaves out what is applied here: {names}"]
        if requires:
            notes.append(f"it requires {', '.join(requires)}")
        change = replace(change, requires=requires, notes=tuple(notes))
        drafted = with_keys_of(change, drafted)
    return check(read_back(patch_id, drafted.files), drafted, change, replay.rules)


def applied_patches(
    patch_id: str, edits: Change, replay: Replay, *, is_amended: bool = False
) -> list[Patch]:
    """The patches that the edited files hold. An older patch of this id counts if `is_amended`.

    Raises ConflictError if it cannot tell the edits from a patch that patchkit has written.
    """
    if is_amended:
        known_ids = [*replay.written_ids, patch_id]
    else:
        known_ids = [name for name in replay.written_ids if name != patch_id]
    _refuse_unknown_versions(patch_id, list(edits.files), replay)
    patches = replay.patches_in(edits.files, edits.before, known_ids)
    return [patch for patch in patches if is_amended or patch.id != patch_id]


def changed_files(before: Tree, after: Tree, paths: Sequence[str]) -> Mapping[str, File | None]:
    """Each of these files of `after` that has other bytes in `before`."""
    files = {path: after.read(path) for path in paths}
    return {
        path: file
        for path, file in files.items()
        if hash_file(file) != hash_file(before.read(path))
    }


def _refuse_unknown_versions(patch_id: str, paths: Sequence[str], replay: Replay) -> None:
    """Refuses an edited file in which patchkit has put a patch that the catalog no longer has."""
    baseline = replay.baseline
    written = replay.result(baseline, replay.patches(replay.written_ids))
    for path in baseline.entries.keys() & paths:
        entry = baseline.entries[path]
        if missing := [name for name in entry["patches"] if name not in replay.catalog.patches]:
            if missing == [patch_id]:
                continue
            message = f"holds {listed(missing)}, which patchkit has applied, but no catalog has"
            remedy = "add its catalog with --catalog; if it is gone, give its id to the new patch"
            raise ConflictError(Problem(message, remedy, file=path))
        file = written.read(path)
        if patch_id in entry["patches"] or hash_file(file) == sha256_of(entry["patched"]):
            continue
        # An amended patch is not what was written, but the file has it.
        has_change = file != baseline.read(path)
        if not has_change or not lies_between(
            baseline.read(path), file, baseline.current.read(path)
        ):
            message = f"holds another version of {listed(entry['patches'])} than the catalog"
            remedy = "put that version back into the catalog, or take the file's with --amend"
            raise ConflictError(Problem(message, remedy, file=path))
