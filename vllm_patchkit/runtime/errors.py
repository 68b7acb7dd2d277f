"""What can go wrong. Each error carries its problems, their remedies and an exit code."""

from __future__ import annotations

from vllm_patchkit.runtime.variables import setting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from vllm_patchkit.model.results import Report


class Problem:
    """One thing that failed: what, where, and what to do next."""

    def __init__(
        self,
        message: str,
        remedy: str,
        *,
        patch: str | None = None,
        file: str | None = None,
        line: int | None = None,
        excerpt: str | None = None,
    ) -> None:
        self.message = message
        self.remedy = remedy
        self.patch = patch
        self.file = file
        self.line = line
        self.excerpt = excerpt

    def __str__(self) -> str:
        place = self.file
        if self.file and self.line:
            place = f"{self.file}:{self.line}"
        lines = [": ".join(part for part in (self.patch, place, self.message) if part)]
        lines += [f"    {line}" for line in (self.excerpt or "").splitlines()]
        lines.append(f"  next: {self.remedy}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"Problem({self.message!r}, file={self.file!r}, line={self.line!r})"

    def changed(self, **fields: object) -> Problem:
        """A copy with the given fields replaced."""
        copy = Problem(self.message, self.remedy)
        vars(copy).update(vars(self), **fields)
        return copy

    def to_json(self) -> dict[str, object]:
        return dict(vars(self))


class PatchkitError(Exception):
    """The base of every error that patchkit raises on purpose.

    `report` is what the operation had found out when it failed.
    """

    exit_code = 1
    report: Report | None = None

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    def to_json(self) -> dict[str, object]:
        return {
            "exit_code": self.exit_code,
            "message": str(self),
            "problems": [problem.to_json() for problem in self.problems],
        }


class ConflictError(PatchkitError):
    """A patch cannot be applied, or a check failed."""

    exit_code = 1


class UsageError(PatchkitError):
    """The options are wrong, or the catalog is invalid."""

    exit_code = 2


class NoManifestError(PatchkitError):
    """No manifest is meant for this target."""

    exit_code = 3


class SystemFailureError(PatchkitError):
    """The environment is at fault: no vLLM, a read-only or full disk, the network, the mutex."""

    exit_code = 4


class NoVllmError(SystemFailureError):
    """There is no vLLM where one was looked for.

    For an image, `python` is the version of the Python that a setup script would find on its PATH,
    such as "3.12". It is "" if there is certainly none, and None if that cannot be told.
    """

    def __init__(self, *problems: Problem, python: str | None = None) -> None:
        super().__init__(*problems)
        self.python = python


def as_patchkit_error(error: Exception) -> PatchkitError:
    """Any exception as an error with a remedy. With PATCHKIT_DEBUG set, it is raised as is."""
    if isinstance(error, PatchkitError):
        return error
    if setting("debug"):
        raise error
    if isinstance(error, OSError):
        return SystemFailureError(Problem(str(error), "fix that, and run again"))
    remedy = "this is a bug in vllm-patchkit: report it with the output of PATCHKIT_DEBUG=1"
    return SystemFailureError(Problem(f"unexpected {type(error).__name__}: {error}", remedy))


def did_you_mean(name: str, known: Iterable[str], otherwise: str | None = None) -> str:
    """The remedy for a misspelt name: it offers the known name that is most like it.

    With `otherwise`, that is the remedy unless a known name is close.
    """
    from difflib import get_close_matches

    matches = get_close_matches(name.lower(), sorted(known), n=1, cutoff=0.6 if otherwise else 0)
    if not matches:
        return otherwise or "there is none to choose from"
    return f"did you mean {matches[0]!r}?"
