"""Prints results on stdout.

A result is what the user asked for, so losing it is an error. The log of `apply` may be lost
without harm, and `runtime/console.py` writes that.
"""

from __future__ import annotations

import errno
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TextIO

from vllm_patchkit.model.results import Report
from vllm_patchkit.runtime.console import log, wants_colour, write_lines
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.text import escape_controls, report_lines, warning_lines

_DIFF_COLOURS = {b"+": b"\x1b[32m", b"-": b"\x1b[31m", b"@": b"\x1b[36m"}


class OutputError(SystemFailureError):
    """The result could not be printed. `reader_left` says that a pipe's other end was closed."""

    def __init__(self, cause: OSError, *, work_is_done: bool) -> None:
        message = f"cannot write to standard output: {cause.strerror}"
        remedy = "send the output to a place that can be written, and run again"
        if work_is_done:
            message += "; the command's own work is done"
            remedy = "send the output to a place that can be written next time"
        super().__init__(Problem(message, remedy))
        self.reader_left = isinstance(cause, BrokenPipeError)


def print_lines(lines: Iterable[str], *, work_is_done: bool = False) -> None:
    """Prints a result. Raises OutputError if it cannot."""
    with _stdout(work_is_done=work_is_done) as stream:
        write_lines(stream, lines)


def print_json(document: Mapping[str, Any], *, work_is_done: bool = False) -> None:
    """Prints a result as one JSON document."""
    print_lines([json.dumps(document, indent=2)], work_is_done=work_is_done)


def print_after_writing(
    document: Mapping[str, Any], lines: Iterable[str], *, as_json: bool
) -> None:
    """Prints the result of a command that has written its files, as JSON or as these lines."""
    if as_json:
        print_json(document, work_is_done=True)
    else:
        print_lines(lines, work_is_done=True)


def print_diff(diff: bytes) -> None:
    """Prints a diff byte for byte, but on a terminal in colour and with its controls spelt out."""
    with _stdout(work_is_done=False) as stream:
        if stream.isatty():
            text = escape_controls(diff.decode(errors="backslashreplace").replace("\r\n", "\n"))
            diff = text.encode()
        if wants_colour(stream):
            diff = b"\n".join(_coloured(line) for line in diff.split(b"\n"))
        stream.buffer.write(diff)
        stream.flush()


def _coloured(line: bytes) -> bytes:
    colour = _DIFF_COLOURS.get(line[:1])
    return colour + line + b"\x1b[0m" if colour else line


@contextmanager
def _stdout(*, work_is_done: bool) -> Iterator[TextIO]:
    try:
        if sys.stdout is None:
            raise OSError(errno.EBADF, "it is closed")
        yield sys.stdout
    except OSError as error:
        raise OutputError(error, work_is_done=work_is_done) from error


def print_saved(report: Report, *, as_json: bool) -> None:
    """Prints the report of a command that has added a file to a catalog."""
    document = report.to_json()
    if as_json:
        log(sys.stderr, warning_lines(document))
    last_line = f"vllm-patchkit: wrote {escape_controls(document['saved'])}"
    lines = [*report_lines(document, written=False), last_line]
    print_after_writing(document, lines, as_json=as_json)
