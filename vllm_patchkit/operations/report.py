"""The disclosure that reviewers ask for before they accept a patched image."""

from __future__ import annotations

import os

from vllm_patchkit.model.options import Options, Progress, StrPath, silent
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.disclosure import disclosure
from vllm_patchkit.operations.opening import opened
from vllm_patchkit.operations.reporting import reporting
from vllm_patchkit.operations.setup_script import SetupScript
from vllm_patchkit.planner.selection import catalog_for
from vllm_patchkit.runtime.errors import ConflictError


def disclose(
    target: StrPath,
    options: Options = Options(),  # noqa: B008 (immutable)
    *,
    setup_script: str | None = None,
    progress: Progress = silent,
) -> Report:
    """The report's `markdown` is the disclosure. A conflict is raised."""
    with reporting() as report:
        catalog = catalog_for(options)
        script = SetupScript(os.fspath(target), setup_script, report.notes)
        options = script.with_its_choices(options, catalog)
        with opened(os.fspath(target), catalog, options, report, progress) as (run, baseline):
            script.lend_its_image(run)
            run.plan_or_refuse(baseline)
            script.check_fit(run, baseline)
        if script.problems:
            raise ConflictError(*script.problems)
        report.markdown = disclosure(report, catalog.patches)
        return report
