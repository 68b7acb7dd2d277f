"""The error of code that reads or edits Python. Users get it as a conflict or a usage error."""

from __future__ import annotations


class RefusalError(Exception):
    """Why a pattern is invalid, or why an edit cannot be made on a source."""

    def __init__(
        self, message: str, remedy: str, line: int | None = None, excerpt: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.line = line
        self.excerpt = excerpt


def quote(code: str) -> str:
    """Code as it is shown inside a message: on one line, and short."""
    flat = " ".join(code[:1000].split())
    return f"`{flat}`" if len(flat) <= 120 else f"`{flat[:117]}...`"


def would_not_compile(reason: object) -> RefusalError:
    """The error for new code that cannot stand where it would go."""
    message = f"the edited file would not compile: {reason}"
    return RefusalError(message, "correct the new code or `find`")
