"""A bundle's arguments, and what only they need. Launchers give none, and so never compile this."""

from __future__ import annotations

from vllm_patchkit.runtime.errors import Problem, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from vllm_patchkit.model.report_json import ReportJson

USAGE = """\
Usage: bash FILE [--dry-run] [--shadow DIR] [-- CMD...]

This {form} bundle of vllm-patchkit patches the vLLM on PATH: exactly, or not at all. The comments
at the top of the file say what it holds.

  --dry-run     Say what would change. Write nothing, and run no script and no CMD.
  --shadow DIR  Leave the install alone. Patch copies in DIR, first on CMD's PYTHONPATH.
  -- CMD...     Patch the vLLM that CMD loads, and then become CMD.
  --help        Show this text."""


class Arguments:
    """A bundle's command line. Raises UsageError for a word that it does not take."""

    def __init__(self, words: Sequence[str]) -> None:
        self.wants_help = False
        self.dry_run = False
        self.shadow: str | None = None
        self.command: list[str] = []
        rest = iter(words)
        for word in rest:
            if word in ("-h", "--help"):
                self.wants_help = True
            elif word == "--dry-run":
                self.dry_run = True
            elif word.partition("=")[0] == "--shadow":
                self.shadow = word.partition("=")[2] if "=" in word else next(rest, "")
                if not self.shadow.strip() or self.shadow.startswith("-"):
                    raise _usage_error("--shadow takes a folder")
            elif word == "--":
                self.command = list(rest)
                if not self.command:
                    raise _usage_error("no command follows --")
            else:
                raise _usage_error(f"a bundle does not take {word!r}")


def mark_as_still_to_do(report: ReportJson) -> None:
    """Gives the state `applies` to each patch and edit that a dry run has not written."""
    for patch in report["patches"]:
        for entry in (patch, *patch["edits"]):
            if entry["state"] == "applied" and set(entry["files"]) & set(report["changed"]):
                entry["state"] = "applies"


def _usage_error(message: str) -> UsageError:
    remedy = "see `bash FILE --help`; other options are given to `vllm-patchkit bundle`"
    return UsageError(Problem(message, remedy))
