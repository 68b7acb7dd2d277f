"""What `report` prints."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.operations.markdown import code, link, table, text

_STANDING = {
    State.APPLIES: "applied before vLLM starts",
    State.APPLIED: "already in the image, and not part of the vLLM that it shipped",
    State.FIXED: "not applied: this build has the fix",
    State.UNKNOWN: "applied before vLLM starts, but not checked on this target",
}
_NOT_STATED = "*not stated*"


def disclosure(report: Report, patches: Mapping[str, Patch]) -> str:
    lines = [
        "# Patches to vLLM",
        "",
        *table([("target", code(report.location or "")), *_facts(report)]),
    ]
    if report.notes:
        lines += ["", *(f"- {text(note)}" for note in report.notes)]
    if all(result.state is State.FIXED for result in report.patches):
        lines += ["", "No patch is applied: vLLM runs as the image shipped it."]
    for result in report.patches:
        lines += ["", f"## {text(result.id)}", "", *_section(result, patches[result.id])]
    return "\n".join(lines) + "\n"


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    for name in ("image", "version", "commit", "arch"):
        value = getattr(report.target, name)
        yield name, code(value) if value else "not known"
    yield "manifest", code(report.manifest) if report.manifest else "none"


def _section(result: PatchResult, patch: Patch) -> Iterator[str]:
    yield f"- **What:** {text(patch.summary)}"
    reason = f" ({text(result.reason)})" if result.reason else ""
    yield f"- **State:** {_STANDING[result.state]}{reason}"
    yield f"- **Why:** {text(patch.why) if patch.why else _NOT_STATED}"
    yield f"- **Upstream:** {', '.join(map(link, patch.upstream)) or _NOT_STATED}"
    yield f"- **Removal:** {text(patch.removal) if patch.removal else _NOT_STATED}"
    yield "- **Files:**"
    yield from (f"  - {code(path)}" for path in result.files)
