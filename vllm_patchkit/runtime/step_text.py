"""The rows of the plain-text report about steps and scripts, which most runs do not have."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from vllm_patchkit.model.report_json import ReportJson, ScriptChangesJson, StepJson

_CHANGES_LISTED = 20


def step_rows(report: ReportJson) -> Iterator[tuple[str, str]]:
    """The label and the text of a row for each step, and for each change by a script."""
    for step in report.get("steps", ()):
        yield step["kind"], f"{step['name']}  ({step_state(step)}, for {step['patch']})"
    if "script_changes" not in report:
        return
    changes = changes_in_words(report["script_changes"])
    for change in changes[:_CHANGES_LISTED]:
        yield "script", f"changed {change}"
    if len(changes) > _CHANGES_LISTED:
        yield "script", f"and {len(changes) - _CHANGES_LISTED} more (--json lists them all)"


def changes_in_words(changes: ScriptChangesJson) -> list[str]:
    """Each package and each file that scripts have changed."""
    packages = [
        f"{package['name']} from {package['before'] or 'none'} to {package['after'] or 'none'}"
        for package in changes["packages"]
    ]
    return [*packages, *(file["path"] for file in changes["files"])]


def step_state(step: StepJson) -> str:
    """A step's state in words."""
    is_setup = step["kind"] == "setup"
    if step["ran"]:
        return "run now" if is_setup else "installed now"
    if step["state"] == "applies":
        return "to run" if is_setup else "to install"
    return "run earlier" if is_setup else "there already"
