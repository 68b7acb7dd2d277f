"""--from-script: runs the user's script on a throw-away copy, and takes what it changed.

`workspace` builds the copy, `running` runs the script there in the `sandbox` with the hooks of
`inside/`, `steps` takes its installs, and `capturing` reads the changes. `patches` makes patches
of all that, and `omissions` lists what they lack.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_patchkit.authoring.change import ChangeSource, is_excluded, listed
from vllm_patchkit.authoring.convert.capturing import ScriptWrites, capture
from vllm_patchkit.authoring.convert.omissions import omissions_in_text
from vllm_patchkit.authoring.convert.patches import Conversion
from vllm_patchkit.authoring.convert.running import ScriptRun, fatal_lack, run_script
from vllm_patchkit.authoring.convert.sandbox import require_sandbox
from vllm_patchkit.authoring.convert.script import Script
from vllm_patchkit.authoring.convert.signals import postponed_signals
from vllm_patchkit.authoring.convert.steps import Steps
from vllm_patchkit.authoring.convert.workspace import Assumed, Workspace
from vllm_patchkit.authoring.masking import masked_addresses
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import StrPath
from vllm_patchkit.model.progress import progress_log
from vllm_patchkit.model.steps import Platform
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError
from vllm_patchkit.runtime.hook.scripts import is_python
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Directory
from vllm_patchkit.targets.base import Target

# A script that goes on without one of these has most likely skipped an edit.
_EDITORS = ("patch", "git", "sed", "perl", "awk", "ed")
_AT_RUN_TIME = re.compile(
    r"\bsetattr\(|^(?!self\.)\w+(\.\w+)+ = |\bsys\.(meta_path|modules\[)|PYTHONPATH=|sitecustomize"
)


@dataclass(frozen=True, kw_only=True)
class FromScript(ChangeSource):
    """A script's change to a copy of the packages, and of those that it asks for itself."""

    from_script: StrPath
    no_sandbox: bool = False

    def convert(self, target: Target, identity: Identity, platform: Platform) -> Conversion:
        """Runs the script. It runs again with a stand-in for what it has failed for want of."""
        script = Script.read(Path(self.from_script))
        root = target.tree.root if isinstance(target.tree, Directory) else None
        if not self.no_sandbox:
            require_sandbox()
        assumed: list[Assumed] = []
        while True:
            with (
                postponed_signals(interrupt=True),
                # The name is hidden, so that a script's `rm -rf /tmp/*` spares the copy.
                tempfile.TemporaryDirectory(prefix=".vllm-patchkit-") as folder,
            ):
                workspace = Workspace(Path(folder).resolve(), script, Baseline(target.tree), root)
                workspace.create(self.all_packages(identity))
                steps = Steps(workspace, script, target, identity, platform)
                as_python = is_python(script.path.name, script.text)
                run = run_script(
                    workspace, steps, assumed, as_python=as_python, sandbox=not self.no_sandbox
                )
                lack = fatal_lack(run, script)
                if (
                    lack
                    and lack not in assumed
                    and lack.name not in _EDITORS
                    and not run.changed_the_target
                ):
                    assumed.append(lack)
                    progress_log.info("running the script again, with a stand-in for %s", lack.name)
                    continue
                absent = workspace.absent_configs()
                _refuse_bad_run(run, script, absent)
                captured = capture(workspace, steps.tree)
            _refuse_rejects(captured, self.exclude)
            # A command may ask for nothing but what is there, as `pip install vllm` does.
            if not captured.files and all(step.entries == {} for step in steps.commands):
                raise _nothing_to_save(run, script, captured)
            return Conversion(script, run, captured, steps, assumed, absent, self.exclude)


def _refuse_bad_run(run: ScriptRun, script: Script, absent: list[str]) -> None:
    """Raises an error unless the script got to its end, and did what it would in the container."""
    if run.changed_the_target:
        message = "the script changed the real target, by a path that could not be redirected"
        remedy = "take its changes with --from-edits, then reinstall vLLM"
        raise SystemFailureError(Problem(message, remedy, file=str(script.path)))
    if needed := run.names("needed"):
        message = f"the script needs what cannot be had on this machine: {listed(needed)}"
        remedy = "take that step out of it; or run it in the container, and use --from-edits"
    elif failed := [masked_addresses(address) for address in run.names("failed download")]:
        message = f"the script could not download {listed(failed)}"
        remedy = "run this where that address can be reached, or take the download out"
    elif editors := [name for name in run.names("not found") if name in _EDITORS]:
        message = f"the script calls {listed(editors)}, which this machine lacks"
        remedy = "install that, and run again"
    elif run.exit_code and absent:
        message = f"the script failed, and names {listed(absent)}, which was not found"
        remedy = "put that beside the script; if it is not needed, read the script's output above"
    elif run.exit_code:
        message = f"the script failed with exit code {run.exit_code}{_what_it_missed(run)}"
        remedy = (
            "read its output above; check that --target is the build it was written for. A part "
            "that needs the job's machine belongs in a `setup` step: take it out, and run again"
        )
    else:
        return
    raise _refusal(message, remedy, script)


def _nothing_to_save(run: ScriptRun, script: Script, captured: ScriptWrites) -> ConflictError:
    """The error for a script that has neither changed a file nor installed anything."""
    message = f"the script changed nothing in the copy{_what_it_missed(run)}"
    remedy = "give --target a vLLM without its change; name other packages with --package"
    writes = re.search(r"\.write(_text|_bytes)?\(|\b(sed|patch) -", script.code)
    places = [place for place, line in script.code_lines() if _AT_RUN_TIME.search(line)]
    functions = re.findall(r"(?m)^(\w+)\(\) *\{", script.code_of(script.path))
    uncalled = [name for name in functions if len(re.findall(rf"\b{name}\b", script.code)) == 1]
    if uncalled:
        message += f"; it defines {listed(uncalled)}, which nothing calls"
        remedy = f"if it is meant to be sourced, convert a script that does so; or {remedy}"
    elif places and not writes:
        message = f"the script writes no file of the target: it patches at run time, at {places[0]}"
        remedy = "make that change in the source itself, and use --from-edits"
    elif elsewhere := [*captured.outside, *captured.folders, *captured.leftovers]:
        message += f"; a patch cannot hold what it did to {listed(elsewhere)}"
        remedy += "; other work belongs in a `setup` step"
    return _refusal(message, remedy, script)


def _refusal(message: str, remedy: str, script: Script) -> ConflictError:
    """An error that also names the lines which no patch of edits would carry over."""
    omissions = [each for each in omissions_in_text(script, {}, []) if each.items]
    excerpt = "\n".join(f"no edit can carry this over: {each.note()}" for each in omissions)
    return ConflictError(Problem(message, remedy, file=str(script.path), excerpt=excerpt or None))


def _refuse_rejects(captured: ScriptWrites, exclude: Sequence[str]) -> None:
    """Raises ConflictError if `patch` made only a part of a diff, and the script went on."""
    for path in captured.leftovers:
        if path.endswith(".rej") and not is_excluded(path, exclude):
            message = "has hunks that `patch` rejected, so the patch would lack them"
            remedy = f"check --target; if they are not needed, give --exclude '{path}'"
            raise ConflictError(Problem(message, remedy, file=path))


def _what_it_missed(run: ScriptRun) -> str:
    """The end of a message that names what the script has in its container, but lacked here."""
    text = ""
    if absent := run.names("absent"):
        text += f"; it looked for {listed(absent)}, which the target lacks"
    if programs := run.names("not found"):
        text += f"; it called {listed(programs)}, which this machine lacks"
    return text
