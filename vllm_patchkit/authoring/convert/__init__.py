"""--from-script: runs the user's script on a throw-away copy, and takes what it changed.

`workspace` builds the copy, `running` runs the script there in the `sandbox` with the hooks of
`inside/`, and `capturing` reads the changes. `hash_checks` and `installs` keep the script's hashes
and package installs, and `omissions` lists what the patch lacks.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_patchkit.authoring.change import Change, ChangeSource, apply_exclude, is_excluded, listed
from vllm_patchkit.authoring.convert.capturing import ScriptWrites, capture
from vllm_patchkit.authoring.convert.hash_checks import hash_checks
from vllm_patchkit.authoring.convert.installs import (
    BEFORE_FILE,
    before_script,
    install_commands,
)
from vllm_patchkit.authoring.convert.omissions import (
    Omission,
    omissions_in_text,
    omissions_of_run,
)
from vllm_patchkit.authoring.convert.running import ScriptRun, run_script
from vllm_patchkit.authoring.convert.sandbox import require_sandbox
from vllm_patchkit.authoring.convert.script import Script
from vllm_patchkit.authoring.convert.signals import postponed_signals
from vllm_patchkit.authoring.convert.workspace import Workspace
from vllm_patchkit.authoring.header import script_header
from vllm_patchkit.authoring.masking import (
    key_like_variables,
    masked_addresses,
    secret_variables,
)
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Progress, StrPath
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.hook.scripts import is_python
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Directory, Tree

# A script that goes on without one of these has most likely skipped an edit.
_EDITORS = ("patch", "git", "sed", "perl", "awk", "ed")
_SHORTEST_WRITTEN_SECRET = 8
_NOT_INSTALLED = (
    f"Its installs were not run. Give {BEFORE_FILE}, which has them, to `bundle --before`"
)


@dataclass(frozen=True, kw_only=True)
class FromScript(ChangeSource):
    """A script's change to a copy of the packages, and of those that it asks for itself."""

    from_script: StrPath
    no_sandbox: bool = False

    def read(self, tree: Tree, identity: Identity, progress: Progress) -> Change:
        baseline = Baseline(tree)
        root = tree.root if isinstance(tree, Directory) else None
        script = Path(self.from_script)
        source = Script.read(script)
        text = source.all_text.decode(errors="replace")
        secrets = secret_variables(text)
        if not self.no_sandbox:
            require_sandbox()
        with (
            postponed_signals(interrupt=True),
            # The name is hidden, so that a script's `rm -rf /tmp/*` spares the copy.
            tempfile.TemporaryDirectory(prefix=".vllm-patchkit-") as folder,
        ):
            workspace = Workspace(Path(folder).resolve(), source, baseline, root)
            workspace.create(self.all_packages(identity))
            as_python = is_python(script.name, source.text)
            run = run_script(workspace, as_python=as_python, sandbox=not self.no_sandbox)
            _refuse_bad_run(run, script)
            captured = capture(workspace, baseline)
            # A model's class may look like a key too, so such a value may be written to a file.
            private = secrets | key_like_variables(text)
            installs = install_commands(run.values("install"), workspace, private)
        _refuse_rejects(captured, self.exclude)
        if not captured.files:
            message = f"the script changed nothing in the copy{_what_it_missed(run)}"
            remedy = "give --target a vLLM without its change; name other packages with --package"
            raise ConflictError(Problem(message, remedy, file=str(script)))
        return _as_change(source, baseline, run, captured, installs, self.exclude, secrets)


def _refuse_bad_run(run: ScriptRun, script: Path) -> None:
    """Raises an error unless the script got to its end, and did what it would in the container."""
    if run.changed_the_target:
        message = "the script changed the real target, by a path that could not be redirected"
        remedy = "take its changes with --from-edits, then reinstall vLLM"
        raise SystemFailureError(Problem(message, remedy, file=str(script)))
    if needed := run.names("needed"):
        message = f"the script needs what cannot be had on this machine: {listed(needed)}"
        remedy = "take that step out of it; or run it in the container, and use --from-edits"
    elif failed := [masked_addresses(address) for address in run.names("failed download")]:
        message = f"the script could not download {listed(failed)}"
        remedy = "run this where that address can be reached, or take the download out"
    elif editors := [name for name in run.names("not found") if name in _EDITORS]:
        message = f"the script calls {listed(editors)}, which this machine lacks"
        remedy = "install that, and run again"
    elif run.exit_code:
        message = f"the script failed with exit code {run.exit_code}{_what_it_missed(run)}"
        remedy = (
            "read its output above; check that --target is the build it was written for, and that "
            "it writes only to site-packages, its home and /tmp"
        )
    else:
        return
    raise ConflictError(Problem(message, remedy, file=str(script)))


def _refuse_rejects(captured: ScriptWrites, exclude: Sequence[str]) -> None:
    """Raises ConflictError if `patch` made only a part of a diff, and the script went on."""
    for path in captured.leftovers:
        if path.endswith(".rej") and not is_excluded(path, exclude):
            message = "has hunks that `patch` rejected, so the patch would lack them"
            remedy = f"check --target; if they are not needed, give --exclude '{path}'"
            raise ConflictError(Problem(message, remedy, file=path))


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


def _what_it_missed(run: ScriptRun) -> str:
    """The end of a message that names what the script has in its container, but lacked here."""
    text = ""
    if absent := run.names("absent"):
        text += f"; it looked for {listed(absent)}, which the target lacks"
    if programs := run.names("not found"):
        text += f"; it called {listed(programs)}, which this machine lacks"
    if run.values("install"):
        text += "; its package installs were skipped"
    return text


def _as_change(
    script: Script,
    baseline: Tree,
    run: ScriptRun,
    captured: ScriptWrites,
    installs: list[str],
    exclude: Sequence[str],
    secrets: Mapping[str, str],
) -> Change:
    """The change of a run, with the script's header, and a list of what is left out."""
    paths, exclusion_notes = apply_exclude(list(captured.files), exclude)
    files = {path: captured.files[path] for path in paths}
    _refuse_written_secrets(files, baseline, secrets)
    hashes = hash_checks(script, baseline, files)
    header = script_header(script.text, secrets)
    attachments: dict[str, bytes] = {}
    if installs:
        attachments[BEFORE_FILE] = before_script(installs)

    omissions = [
        Omission(_NOT_INSTALLED, installs),
        *omissions_of_run(run, captured),
        Omission("These hashes or commits are not checked", hashes.others),
        *omissions_in_text(script, captured),
    ]
    omissions = [omission for omission in omissions if omission.items]
    notes = [f"not carried over: {omission.note()}" for omission in omissions]
    if excluded := [path for path in captured.files if path not in files]:
        omissions.append(Omission("These files were left out by --exclude", excluded))
    return Change(
        before=baseline,
        files=files,
        summary=header.summary or f"The changes of {script.path.name}",
        why=header.why,
        upstream=header.links,
        base_sha256=hashes.base_sha256,
        attachments=attachments,
        comment=_comment(script.path.name, omissions),
        notes=(*notes, *exclusion_notes),
    )


def _comment(name: str, omissions: Sequence[Omission]) -> tuple[str, ...]:
    """The lines for patch.toml that say where the patch came from, and what it lacks."""
    lines = [
        f"Made from one run of {name}. The patch has what that run changed in",
        "site-packages, and none of the script's conditions or other effects.",
    ]
    if omissions:
        lines += ["", "Not carried over:"]
    for omission in omissions:
        lines += omission.comment()
    return tuple(lines)
