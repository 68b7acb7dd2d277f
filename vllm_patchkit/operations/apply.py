"""`apply`: makes an installed vLLM its baseline plus the selected patches."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, StrPath
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.planning import (
    Request,
    error_report,
    installed_request,
    plan_installed,
    plan_or_refuse,
)
from vllm_patchkit.runtime.errors import as_patchkit_error
from vllm_patchkit.runtime.receipts import failure_report, leave_receipt
from vllm_patchkit.runtime.store.access import converge, preview


def apply(
    options: Options = DEFAULT_OPTIONS,
    *,
    shadow: StrPath | None = None,
    receipts: StrPath | None = None,
) -> Report:
    """Makes the target *baseline + the selected patches*, or changes nothing.

    With `shadow`, the target stays as it is, and that folder gets patched copies of its packages.
    """
    with receipt_on_failure(receipts):
        request = installed_request(options)
        if shadow is None:
            report = apply_in_place(request)
        else:
            report = _apply_to_shadow(request, os.path.abspath(os.path.expanduser(shadow)))
    leave_receipt(receipts, report.to_json())
    return report


def apply_in_place(request: Request) -> Report:
    """Plans the request and writes the result into its target."""
    return plan_installed(request, converge, plan_or_refuse).report.applied()


@contextmanager
def receipt_on_failure(folder: StrPath | None) -> Iterator[None]:
    """Leaves a receipt in `folder`, if one is given, of any error that the block raises."""
    try:
        yield
    except Exception as error:
        leave_receipt(folder, failure_report(as_patchkit_error(error)))
        raise


def _apply_to_shadow(request: Request, folder: str) -> Report:
    from vllm_patchkit.runtime.store.shadow import source_of, write_shadow

    # Where PYTHONPATH already leads with a shadow, that is what was found.
    with error_report(request.report()):
        request = replace(request, location=source_of(request.location))
    outcome = plan_installed(request, preview, plan_or_refuse)
    if outcome.selection.unmatched:
        return outcome.report
    with error_report(outcome.report):
        write_shadow(request.location, folder, outcome.update.files, request.options.lock_timeout)
    return replace(outcome.report.applied(), shadow=folder)
