"""The plain-text report: a report's JSON document as lines for a terminal or a job log."""

from __future__ import annotations

from vllm_patchkit.runtime.errors import Problem, SystemFailureError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence
    from typing import Any

    from vllm_patchkit.model.report_json import PatchJson, ReportJson

STYLES = {
    "applies": "\x1b[1;36m",
    "applied": "\x1b[1;32m",
    "fixed": "\x1b[1;33m",
    "conflict": "\x1b[1;31m",
    "unknown": "\x1b[1;35m",
    "bold": "\x1b[1m",
    "dim": "\x1b[2m",
    "plain": "\x1b[0m",
}
_LABEL_WIDTH = 9
_FILES_LISTED = 20
# Every control character but the tab and the newline, and those that reorder or hide text. The
# joiners U+200C and U+200D stay, since some languages cannot be written without them.
_CONTROLS = (
    *range(9),
    *range(11, 32),
    *range(0x7F, 0xA0),
    *(0x061C, 0x200B, 0x200E, 0x200F, 0xFEFF),
    *range(0x2028, 0x202F),
    *range(0x2060, 0x2070),
    *range(0xFFF9, 0xFFFC),
    *range(0xE0000, 0xE0080),
)
_ESCAPES = {code: f"\\x{code:02x}" if code < 256 else ascii(chr(code))[1:-1] for code in _CONTROLS}


def styled(text: str, style: str) -> str:
    """The text in one of STYLES. The codes are taken out again where output is no terminal."""
    return f"{STYLES[style]}{text}{STYLES['plain']}"


def escape_controls(text: str) -> str:
    """A user's text, with the characters that would steer a terminal or hide text spelt out."""
    return text.translate(_ESCAPES)


def one_line(text: str) -> str:
    """A user's text on one line, with control characters spelt out."""
    return escape_controls(" ".join(text.split()))


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as "1 file" or "2 files"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number} {noun}s"


def report_lines(report: ReportJson, *, written: bool) -> Iterator[str]:
    """The body of a report. `written` says whether its changes were made, or are still to do."""
    yield from _identity_lines(report)
    for note in report["notes"]:
        yield f"note: {escape_controls(note)}"
    yield from _patch_lines(report, written)
    if "steps" in report or "script_changes" in report:
        from vllm_patchkit.runtime.step_text import step_rows

        yield from (_row(label, escape_controls(text)) for label, text in step_rows(report))
    yield from _file_lines("changed" if written else "to change", report["changed"])
    left_alone = "  was changed, but not by patchkit: left as it is; a reinstall restores it"
    yield from _file_lines("differs", report.get("differs_from_record", ()), left_alone)
    if "shadow" in report:
        folder = escape_controls(report["shadow"])
        yield _row("shadow", f"{folder}  (the changes go here, and not into the target)")
    if report.get("guard"):
        yield _row("guard", _guard_state(report, written))
    for patch in report["patches"]:
        yield from _file_lines("left out", patch["left_out"], f"  (in the diff of {patch['id']})")
    yield from warning_lines(report)


def edit_lines(patch: PatchJson) -> Iterator[str]:
    """A line for each edit of a patch, if their states differ."""
    edits = patch["edits"]
    if len({edit["state"] for edit in edits}) < 2:
        return
    for number, edit in enumerate(edits, start=1):
        files = ", ".join(edit["files"][:3])
        if len(edit["files"]) > 3:
            files += ", ..."
        state = styled(edit["state"], edit["state"])
        yield f"[[edit]] {number}: {state}  ({edit['kind']} in {escape_controls(files)})"


def warning_lines(report: ReportJson) -> Iterator[str]:
    """A line for each warning about a patch."""
    for patch in report["patches"]:
        for warning in patch["warnings"]:
            yield f"warning: {patch['id']}: {escape_controls(warning)}"


def summary(report: ReportJson, *, written: bool) -> str:
    """The last line of a run that did not fail."""
    if report.get("lock_problems") or any(patch["problems"] for patch in report["patches"]):
        return "vllm-patchkit: apply would stop at the conflicts above"
    if not written and any(patch["state"] == "unknown" for patch in report["patches"]):
        return "vllm-patchkit: this target cannot show all that apply would do"
    files = counted(len(report["changed"]), "file")
    if "differs_from_record" in report:  # only `revert` has this key
        line = f"vllm-patchkit: {files} restored"
    elif written:
        line = f"vllm-patchkit: {files} changed"
    else:
        line = f"vllm-patchkit: {files} to change"
    if "steps" in report:
        steps = [step for step in report["steps"] if step["ran"] or step["state"] == "applies"]
        if steps:
            return f"{line}, {counted(len(steps), 'step')} {'run' if written else 'to run'}"
    if report["changed"]:
        return line
    if report.get("guard") in ("added", "removed"):
        return f"vllm-patchkit: the guard is {_guard_state(report, written)}, and no patch changes"
    return "vllm-patchkit: nothing to do"


def problem_lines(problems: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Each problem with its remedy."""
    for problem in problems:
        yield f"{styled('error:', 'conflict')} {escape_controls(str(Problem(**problem)))}"


def failure_lines(report: ReportJson) -> Iterator[str]:
    """The problems of a run that failed, and its last line."""
    yield from problem_lines(report["error"]["problems"])
    code = report["error"]["exit_code"]
    # After a fault of the environment, only its own message can say what is left.
    if report["changed"] or code == SystemFailureError.exit_code:
        yield f"vllm-patchkit: stopped with exit code {code}"
    else:
        yield f"vllm-patchkit: stopped with exit code {code}; no patch was written"


def _row(label: str, text: str) -> str:
    return f"{label:<{_LABEL_WIDTH}} {text}"


def _guard_state(report: ReportJson, written: bool) -> str:
    state = report["guard"]
    if written or state == "in place":
        return state
    return f"to be {state}"


def _identity_lines(report: ReportJson) -> Iterator[str]:
    target = report["target"]
    if target["location"]:
        yield _row("target", escape_controls(target["location"]))
    if target["arch"]:  # every build that was identified has one
        for name in ("package", "version", "commit", "image", "arch"):
            if name not in target:
                continue
            value = one_line(str(target.get(name) or "unknown"))
            if source := target["sources"].get(name):
                value += styled(f"  (from {escape_controls(source)})", "dim")
            yield _row(name, value)
    if report["manifest"]:
        matched = styled(f"  (matched by {report['matched_by']})", "dim")
        yield _row("manifest", report["manifest"] + matched)


def _patch_lines(report: ReportJson, written: bool) -> Iterator[str]:
    ids = [patch["id"] for patch in report["patches"]] + list(report["removed"])
    width = max(map(len, ids), default=0)
    for patch in report["patches"]:
        state = styled(f"{patch['state']:<{_LABEL_WIDTH}}", patch["state"])
        yield f"{state} {patch['id']:<{width}}  {one_line(_remark(patch))}"
        if variant := patch["variant"]:
            yield _row("", styled(f"in its variant for {one_line(variant)}", "dim"))
        for line in edit_lines(patch):
            yield _row("", line)
    for name in report["removed"]:
        if written:
            yield _row("removed", f"{name:<{width}}  taken out")
        else:
            yield _row("to remove", f"{name:<{width}}  no longer wanted")


def _remark(patch: PatchJson) -> str:
    """What stands beside a patch's state and id."""
    if patch["state"] == "fixed":
        return f"not needed, upstream has the fix: {patch['reason']}"
    if patch["reason"]:
        return f"{patch['summary']} ({patch['reason']})"
    return patch["summary"]


def _file_lines(label: str, paths: Sequence[str], remark: str = "") -> Iterator[str]:
    for path in paths[:_FILES_LISTED]:
        yield _row(label, escape_controls(path) + remark)
    if len(paths) > _FILES_LISTED:
        yield _row(label, f"and {len(paths) - _FILES_LISTED} more (--json lists them all)")
