"""Makes the patches of a script's run: one of its steps, and one of its edits."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_patchkit.authoring.change import Change, Description, apply_exclude, listed
from vllm_patchkit.authoring.checking import CheckedPatch, check
from vllm_patchkit.authoring.convert.capturing import ScriptWrites
from vllm_patchkit.authoring.convert.description import description_of
from vllm_patchkit.authoring.convert.github_files import github_overlays
from vllm_patchkit.authoring.convert.hash_checks import hash_checks
from vllm_patchkit.authoring.convert.machine_scripts import system_packages
from vllm_patchkit.authoring.convert.minimum_versions import minimum_versions
from vllm_patchkit.authoring.convert.omissions import Omission, omissions_in_text, omissions_of_run
from vllm_patchkit.authoring.convert.running import ScriptRun
from vllm_patchkit.authoring.convert.script import Script
from vllm_patchkit.authoring.convert.setup_text import setup_script
from vllm_patchkit.authoring.convert.steps import Steps
from vllm_patchkit.authoring.convert.workspace import Assumed
from vllm_patchkit.authoring.drafting import DraftedEdits, draft_with_hashes, with_keys_of
from vllm_patchkit.authoring.masking import secret_variables
from vllm_patchkit.catalog.writing import read_back
from vllm_patchkit.planner.plan import Rules
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, package_of
from vllm_patchkit.runtime.trees import Tree

_SETUP_FILE = "setup.sh"
_SHORTEST_WRITTEN_SECRET = 8
_ABSENT = "It names these, which are not beside it, so what they do in the job is missing"
_NOT_REACHED = "It may install these too, but did not on this machine"
_ASSUMED = (
    "It failed for want of these, and ran again with stand-ins. What it does with them is neither "
    "done nor checked"
)


@dataclass(frozen=True)
class Conversion:
    """A run that has got to its end, with what it has changed and installed."""

    script: Script
    run: ScriptRun
    captured: ScriptWrites
    steps: Steps
    assumed: Sequence[Assumed]
    absent: Sequence[str]  # the files of /configs that it names and lacked
    exclude: Sequence[str]

    def patches(self, patch_id: str, given: Description, rules: Rules) -> list[CheckedPatch]:
        """The patch ID-deps if there are steps, and then the patch ID if there are edits."""
        install, setup, planned_on = self.steps.divided()
        change = given.added_to(self._change(planned_on))
        if not (install or setup):
            return [self._patch_of_edits(patch_id, change, rules)]

        steps_id = f"{patch_id}-deps"
        if not change.files:
            note = "the script has edited no file of this target, so its steps are all there is"
            change = replace(change, notes=(note, *change.notes))
            return [_patch_of_steps(steps_id, change, install, setup, rules)]
        summary = f"What {self.script.path.name} installs"
        of_steps = Change(change.before, {}, summary, why=f"It goes with {patch_id}.")
        comment = f"Made from one run of {self.script.path.name}. Any omissions are in {patch_id}."
        of_steps = replace(of_steps, comment=(comment,))
        change = replace(
            change,
            requires=(steps_id,),
            notes=(*_early_conflicts(change, planned_on), *change.notes),
        )
        return [
            _patch_of_steps(steps_id, of_steps, install, setup, rules),
            self._patch_of_edits(patch_id, change, rules),
        ]

    def _change(self, planned_on: Tree) -> Change:
        """The changed files, with the script's header, and a list of what is left out."""
        script, captured, before = self.script, self.captured, self.steps.tree
        secrets = secret_variables(script.all_text.decode(errors="replace"))
        paths, exclusion_notes = apply_exclude(list(captured.files), self.exclude)
        files = {path: captured.files[path] for path in paths}
        _refuse_written_secrets(files, before, secrets)
        hashes = hash_checks(script, before, files)
        asked_for = {word for call in self.run.values("step") for word in call["words"]}
        omissions = [
            Omission(_ABSENT, self.absent),
            *(Omission(sentence, lines) for sentence, lines in self.steps.doubts.items()),
            Omission(_ASSUMED, [each.name for each in self.assumed]),
            Omission(_NOT_REACHED, sorted(system_packages(script) - asked_for)),
            *omissions_of_run(self.run, captured),
            Omission("These hashes or commits are not checked", hashes.others),
            *omissions_in_text(script, captured.files, captured.unseen),
        ]
        omissions = [omission for omission in omissions if omission.items]
        notes = [f"not carried over: {omission.note()}" for omission in omissions]
        if excluded := [path for path in captured.files if path not in files]:
            omissions.append(Omission("These files were left out by --exclude", excluded))
        change = Change(
            before=before,
            files=files,
            summary=f"The changes of {script.path.name}",
            base_sha256=hashes.base_sha256,
            keys={"needs": minimum_versions(script, planned_on) or None},
            comment=_comment(script.path.name, omissions),
            notes=(*notes, *exclusion_notes),
        )
        return description_of(script, files, secrets).added_to(change)

    def _patch_of_edits(self, patch_id: str, change: Change, rules: Rules) -> CheckedPatch:
        overlays = {edit.file: edit for edit in github_overlays(self.run.names("download"), change)}
        files = {path: file for path, file in change.files.items() if path not in overlays}
        hashes = {path: sha256 for path, sha256 in change.base_sha256.items() if path in files}
        drafted = draft_with_hashes(replace(change, files=files, base_sha256=hashes))
        drafted = replace(
            drafted,
            edits=[*(overlay.to_table() for overlay in overlays.values()), *drafted.edits],
            kinds={**dict.fromkeys(overlays, "an overlay from GitHub"), **drafted.kinds},
        )
        return _checked(patch_id, drafted, change, rules)


def _patch_of_steps(
    patch_id: str, change: Change, install: list[str], setup: list[str], rules: Rules
) -> CheckedPatch:
    files = {_SETUP_FILE: setup_script(setup)} if setup else {}
    keys = {"install": install or None, "setup": _SETUP_FILE if setup else None}
    notes = [f"it installs {listed(install)}"] if install else []
    if setup:
        notes.append(f"its {_SETUP_FILE} has what `install` cannot say: read it before it runs")
    change = replace(change, keys={**change.keys, **keys}, notes=(*notes, *change.notes))
    return _checked(patch_id, DraftedEdits([], files, {}), change, rules)


def _checked(patch_id: str, drafted: DraftedEdits, change: Change, rules: Rules) -> CheckedPatch:
    drafted = with_keys_of(change, drafted)
    # The packages that the script has installed are in sight, also where the target is a wheel.
    rules = replace(rules, vllm_alone=False)
    return check(read_back(patch_id, drafted.files), drafted, change, rules)


def _early_conflicts(change: Change, planned_on: Tree) -> list[str]:
    """A note on the edited files that `setup` replaces, since a plan is first made without it."""
    paths = [
        path
        for path in change.files
        if planned_on.names(package_of(path)) and planned_on.read(path) != change.before.read(path)
    ]
    if not paths:
        return []
    return [
        f"{_SETUP_FILE} replaces {listed(paths)}, but the edits must fit before it runs too; if "
        "`verify` finds a conflict, move that package to `install`"
    ]


def _refuse_written_secrets(
    files: Mapping[str, File | None], baseline: Tree, secrets: Mapping[str, str]
) -> None:
    """Raises ConflictError if the script has written a secret variable's value into a file."""
    for path, file in files.items():
        before = baseline.read(path) or File(b"")
        for value, name in secrets.items():
            secret = os.fsencode(value)
            is_new = file is not None and secret in file.data and secret not in before.data
            if is_new and len(secret) >= _SHORTEST_WRITTEN_SECRET:
                message = f"would hold the value of {name}, and so would the catalog"
                remedy = "have the code read that variable; if it is no secret, rename or unset it"
                raise ConflictError(Problem(message, remedy, file=path))


def _comment(name: str, omissions: Sequence[Omission]) -> tuple[str, ...]:
    """The lines for patch.toml that say where the patch came from, and what it lacks."""
    lines = [
        f"Made from one run of {name}. The patch has what that run installed or",
        "changed in site-packages, and none of the script's conditions or other effects.",
    ]
    if omissions:
        lines += ["", "Not carried over:"]
    for omission in omissions:
        lines += omission.comment()
    return tuple(lines)
