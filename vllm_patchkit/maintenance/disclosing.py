"""The disclosure that reviewers ask for before they accept a patched image."""

from __future__ import annotations

import os

from vllm_patchkit.catalog import load_catalog
from vllm_patchkit.fetch.progress import Progress, silent
from vllm_patchkit.opening import opened
from vllm_patchkit.options import Options, StrPath
from vllm_patchkit.output.disclosure import disclosure
from vllm_patchkit.results import Report
from vllm_patchkit.run import reporting
from vllm_patchkit.selection import check_options


def disclose(
    target: StrPath,
    options: Options = Options(),  # noqa: B008 (immutable)
    *,
    progress: Progress = silent,
) -> Report:
    """The report's `markdown` is the disclosure. A conflict is raised."""
    with reporting() as report:
        catalog = load_catalog(options.catalogs, options.builtin_catalog)
        check_options(catalog, options)
        with opened(os.fspath(target), catalog, options, report, progress) as (run, baseline):
            run.plan_or_refuse(baseline)
        report.markdown = disclosure(report, catalog.patches)
        return report
