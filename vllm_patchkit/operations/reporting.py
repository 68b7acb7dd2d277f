"""Sees that an operation's report reaches its error and its receipt."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from vllm_patchkit.model.options import StrPath
from vllm_patchkit.model.results import Report, failure_json
from vllm_patchkit.runtime.console import print_lines
from vllm_patchkit.runtime.errors import PatchkitError, as_patchkit_error
from vllm_patchkit.runtime.text import escape_controls


@contextmanager
def reporting(receipts: StrPath | None = None, *, on_success: bool = True) -> Iterator[Report]:
    """A new report, which any error raised in the block carries with it, as does the receipt."""
    report = Report()
    try:
        yield report
    except (PatchkitError, OSError) as caught:
        error = as_patchkit_error(caught)
        report.changed = report.removed = ()
        error.report = report
        _leave_receipt(receipts, failure_json(error))
        raise error from error.__cause__
    if on_success:
        _leave_receipt(receipts, report.to_json())


def _leave_receipt(folder: StrPath | None, document: dict[str, object]) -> None:
    if folder:
        from vllm_patchkit.runtime.receipts import leave_receipt

        if warning := leave_receipt(os.fspath(folder), document):
            print_lines([f"warning: {escape_controls(warning)}"], err=True)
