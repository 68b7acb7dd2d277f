"""The types of `Report.to_json()`, for type checking only.

A frozen bundle has no `Report`, since dataclasses are slow to load, so `runtime/` uses this form.
"""

from typing import Any, NotRequired, TypedDict


class TargetJson(TypedDict):
    version: str | None
    commit: str | None
    image: str | None
    arch: str | None
    package: NotRequired[str]  # left out for vLLM
    location: Any  # a string, once the target is found
    sources: dict[str, str]


class EditJson(TypedDict):
    kind: str
    state: str
    files: list[str]


class PatchJson(TypedDict):
    id: str
    state: str
    selected: bool
    summary: str
    reason: str | None
    files: list[str]
    problems: list[dict[str, Any]]
    warnings: list[str]
    left_out: list[str]
    edits: list[EditJson]
    variant: str | None


class StepJson(TypedDict):
    patch: str  # for Dynamo, the first patch that is about it
    kind: str  # "setup" or "install"
    name: str  # the script's path from patch.toml, or NAME==VERSION
    sha256: str | None  # of the script, or of a wheel that is given by its address
    state: str  # "applies" or "applied"
    ran: bool  # whether this very run did it


class ChangedPackageJson(TypedDict):
    name: str
    before: str | None
    after: str | None


class ChangedFileJson(TypedDict):
    path: str
    sha256: str | None


class ScriptChangesJson(TypedDict):
    packages: list[ChangedPackageJson]
    files: list[ChangedFileJson]


class ReportJson(TypedDict):
    format: int
    target: TargetJson
    manifest: str | None
    matched_by: str | None
    patches: list[PatchJson]
    changed: list[str]
    removed: list[str]
    notes: list[str]
    steps: NotRequired[list[StepJson]]
    script_changes: NotRequired[ScriptChangesJson]
    diff: NotRequired[str]
    differs_from_record: NotRequired[list[str]]
    shadow: NotRequired[str]
    planned: NotRequired[dict[str, str | None]]
    saved: NotRequired[str]
    markdown: NotRequired[str]
    guard: NotRequired[str]
    lock_problems: NotRequired[list[dict[str, Any]]]
    prerequisites: NotRequired[list[dict[str, str]]]
    prerequisites_are_enough: NotRequired[bool]
    prerequisites_are_cut: NotRequired[bool]
    no_vllm: NotRequired[bool]
    unmatched: NotRequired[bool]
    error: NotRequired[dict[str, Any]]
