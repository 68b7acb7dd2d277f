"""The `explain` command: names the patches whose symptoms are in a job's logs."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from vllm_patchkit.catalog import load_catalog
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, StrPath
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import JSON_FORMAT
from vllm_patchkit.operations.explain.reading import LogReader, display_name
from vllm_patchkit.operations.explain.searching import Hit, SymptomSearch, Tally
from vllm_patchkit.runtime.errors import (
    ConflictError,
    PatchkitError,
    Problem,
    SystemFailureError,
    UsageError,
)
from vllm_patchkit.runtime.text import counted

__all__ = ["Cause", "Explanation", "Hit", "explain"]


@dataclass(frozen=True)
class TrialCommands:
    """The command lines with which the user can try a patch."""

    status: str
    apply: str
    apply_without_manifest: str


@dataclass(frozen=True)
class Cause:
    """A patch whose symptoms occur `count` times in `file_count` logs. `hits` are the first few."""

    id: str
    summary: str
    why: str | None
    upstream: tuple[str, ...]
    count: int
    file_count: int
    hits: tuple[Hit, ...]
    commands: TrialCommands


@dataclass(frozen=True)
class Explanation:
    """The likely causes that were found in `searched` logs.

    `error` is set if a log could not be read, or if nothing was found.
    """

    patches: tuple[Cause, ...]
    searched: int
    notes: tuple[str, ...] = ()
    error: PatchkitError | None = None

    @property
    def exit_code(self) -> int:
        """The command's exit code."""
        if self.error:
            return self.error.exit_code
        return 0

    def to_json(self) -> dict[str, object]:
        """The document that `explain --json` prints."""
        document: dict[str, object] = {
            "format": JSON_FORMAT,
            "searched": self.searched,
            "patches": [asdict(cause) for cause in self.patches],
            "notes": list(self.notes),
        }
        if self.error:
            document["error"] = self.error.to_json()
        return document


def explain(logs: StrPath | Iterable[StrPath], options: Options = DEFAULT_OPTIONS) -> Explanation:
    """Searches logs for the symptoms of the catalog's patches.

    A log is a file, a folder, or "-" for stdin. Only an invalid catalog raises; any other failure
    is the result's `error`.
    """
    catalog = load_catalog(options.catalogs, options.builtin_catalog)
    if isinstance(logs, str | os.PathLike):
        logs = [logs]
    reader = LogReader()
    search = SymptomSearch(catalog.patches.values())
    searched = 0
    for path in reader.files(os.fspath(log) for log in logs):
        search.read(display_name(path), reader.chunks(path))
        searched += 1

    causes = []
    for patch_id, tally in search.tallies.items():
        if tally.count:
            causes.append(_cause(catalog.patches[patch_id], tally, options))
    error = _reading_error(reader)
    if error is None and not causes:
        error = _nothing_found(searched)
    return Explanation(tuple(causes), searched, tuple(catalog.notes), error)


def _cause(patch: Patch, tally: Tally, options: Options) -> Cause:
    """A patch with its hits, as it is reported."""
    return Cause(
        id=patch.id,
        summary=patch.summary,
        why=patch.why,
        upstream=patch.upstream,
        count=tally.count,
        file_count=len(tally.files),
        hits=tuple(tally.first_hits),
        commands=_commands(patch.id, options),
    )


def _reading_error(reader: LogReader) -> PatchkitError | None:
    """The error for the logs that are missing or unreadable, if there are any."""
    if reader.missing:
        return UsageError(*reader.missing, *reader.unreadable)
    if reader.unreadable:
        return SystemFailureError(*reader.unreadable)
    return None


def _nothing_found(searched: int) -> PatchkitError:
    remedy = "give the workers' logs too, or a --catalog whose patches list `symptoms`"
    return ConflictError(Problem(f"no known symptom in {counted(searched, 'log')}", remedy))


def _commands(patch_id: str, options: Options) -> TrialCommands:
    """The commands that add one patch to what the user's options select.

    They repeat those options, because `apply` takes out any patch that is not selected.
    """
    target = _flag_each("--target", [options.target])
    common = _flag_each("--catalog", options.catalogs)
    if not options.builtin_catalog:
        common.append("--no-builtin-catalog")
    without_manifest = _flag_each("--patch", [*options.patches, *options.with_patches, patch_id])
    selection = without_manifest if options.patches else _manifest_selection(patch_id, options)
    apply = ["vllm-patchkit", "apply"]
    if options.target and _may_be_folder(os.fspath(options.target)):
        apply += target  # Any other kind cannot be written, so `apply` is run in its container.
    return TrialCommands(
        status=shlex.join(["vllm-patchkit", "status", *target, *common, *selection]),
        apply=shlex.join([*apply, *common, *selection]),
        apply_without_manifest=shlex.join([*apply, *common, *without_manifest]),
    )


def _may_be_folder(target: str) -> bool:
    """Whether the target is a folder, here or in a container, and no file or name with a colon."""
    path = os.path.expanduser(target)
    return os.path.isdir(path) or not (os.path.isfile(path) or ":" in path)


def _manifest_selection(patch_id: str, options: Options) -> list[str]:
    """The arguments that select the user's manifest, and this patch as well."""
    return [
        *_flag_each("--image", [options.image]),
        *_flag_each("--arch", [options.arch]),
        *_flag_each("--manifest", [options.manifest]),
        *_flag_each("--profile", options.profiles),
        *_flag_each("--without", [name for name in options.without_patches if name != patch_id]),
        *_flag_each("--with", [*options.with_patches, patch_id]),
    ]


def _flag_each(flag: str, values: Iterable[StrPath | None]) -> list[str]:
    """The arguments `flag a flag b`, for each distinct value that is set."""
    arguments = []
    for value in dict.fromkeys(values):
        if value:
            arguments += [flag, os.fspath(value)]
    return arguments
