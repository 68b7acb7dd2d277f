"""Writes a run's log. A log that cannot be written never stops a hook from patching."""

from __future__ import annotations

import json
import os
import sys

from vllm_patchkit.runtime.text import (
    STYLES,
    escape_controls,
    failure_lines,
    report_lines,
    summary,
    warning_lines,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import TextIO

    from vllm_patchkit.model.report_json import ReportJson


def wants_colour(stream: TextIO) -> bool:
    """Whether the stream is a terminal, and NO_COLOR is not set."""
    return stream.isatty() and not os.environ.get("NO_COLOR")


def write_lines(stream: TextIO, lines: Iterable[str]) -> None:
    """Writes all lines at once, so that tasks that share a log do not mix. Raises OSError.

    No control character gets through, except in the codes of our own styles.
    """
    first, *pieces = "".join(f"{line}\n" for line in lines).split("\x1b")
    text = escape_controls(first)
    has_colour = wants_colour(stream)
    for piece in pieces:
        piece = f"\x1b{piece}"
        style = next((code for code in STYLES.values() if piece.startswith(code)), "")
        if has_colour:
            text += style
        text += escape_controls(piece.removeprefix(style))
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def log(stream: TextIO | None, lines: Iterable[str]) -> None:
    """Writes the lines if it can. Python gives None for a stream that was closed at the start."""
    if stream is None:
        return
    try:
        write_lines(stream, lines)
    except OSError:
        pass


def warn(message: str) -> None:
    """Logs a warning on stderr."""
    log(sys.stderr, [f"warning: {escape_controls(message)}"])


def log_success(report: ReportJson, *, as_json: bool, written: bool = True) -> None:
    """Logs the report of a run that has patched its target, or with `written` false, would."""
    if as_json:
        log(sys.stdout, [json.dumps(report, indent=2)])
        log(sys.stderr, warning_lines(report))
    else:
        log(sys.stdout, [*report_lines(report, written=written), summary(report, written=written)])


def log_failure(report: ReportJson, *, as_json: bool) -> None:
    """Logs the report of a run that has failed. The problems always go to stderr."""
    if as_json:
        log(sys.stdout, [json.dumps(report, indent=2)])
        log(sys.stderr, failure_lines(report))
    else:
        log(sys.stderr, [*report_lines(report, written=True), *failure_lines(report)])


def drop_unwritten_output() -> None:
    """Closes a stream that still cannot be written. Python would otherwise exit with code 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            _close(stream)


def _close(stream: TextIO) -> None:
    try:
        stream.close()
    except OSError:
        pass  # its last flush has failed, but it is closed all the same
