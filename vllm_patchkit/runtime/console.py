"""Where output goes: results on stdout, errors on stderr, and with --json one document."""

from __future__ import annotations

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

    from vllm_patchkit.runtime.text import Document


def wants_colour(*, err: bool = False) -> bool:
    stream = sys.stderr if err else sys.stdout
    return bool(stream and stream.isatty() and not os.environ.get("NO_COLOR"))


def print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    """One write for all lines, so that the tasks that share a log do not interleave."""
    stream = sys.stderr if err else sys.stdout
    text = "".join(f"{line}\n" for line in lines)
    for code in () if wants_colour(err=err) else STYLES.values():
        text = text.replace(code, "")
    try:
        if stream:
            stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
            stream.flush()
    except OSError:
        pass  # a log on a full disk must not turn a finished run into a failure


def print_json(document: Document) -> None:
    import json

    print_lines([json.dumps(document, indent=2)])


def print_success(document: Document, *, as_json: bool) -> None:
    """The report of a run that has written."""
    if as_json:
        print_json(document)
        print_lines(warning_lines(document), err=True)
    else:
        print_lines([*report_lines(document, written=True), summary(document, written=True)])


def print_saved(document: Document, *, as_json: bool) -> None:
    """The report of a run that has added to a catalog."""
    if as_json:
        print_json(document)
    else:
        saved = f"vllm-patchkit: wrote {escape_controls(document['saved'])}"
        print_lines([*report_lines(document, written=False), saved])


def print_failure(document: Document, *, as_json: bool) -> None:
    if as_json:
        print_json(document)
    context = () if as_json else report_lines(document, written=True)
    print_lines([*context, *failure_lines(document)], err=True)
