"""Makes a bundle of either form."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_patchkit import __version__
from vllm_patchkit.catalog.scripts import read_script
from vllm_patchkit.model.choices import choices_in
from vllm_patchkit.model.options import LOCK_TIMEOUT, Options, Progress, StrPath, silent
from vllm_patchkit.model.patch_digest import patch_digest
from vllm_patchkit.model.results import JSON_FORMAT, Report
from vllm_patchkit.operations.bundle.engine import engine_contents
from vllm_patchkit.operations.bundle.frozen import frozen_contents
from vllm_patchkit.operations.bundle.script import assemble
from vllm_patchkit.planner.selection import catalog_for
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.file_io import save
from vllm_patchkit.runtime.job import SETTINGS
from vllm_patchkit.runtime.text import one_line

DEFAULT_PYTHONS = ("3.12", "3.14")
_FORMS = {
    "engine": "It plans in the container, for whichever build it finds there.",
    "frozen": "It writes the changes below on exactly these builds, and stops on any other.",
}


@dataclass(frozen=True)
class Bundle:
    """`form` is "engine" or "frozen"; a frozen bundle has a report for each of its targets."""

    path: str
    form: str
    size: int
    reports: tuple[Report, ...]
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, object]:
        return {
            "format": JSON_FORMAT,
            **{key: getattr(self, key) for key in ("path", "form", "size", "warnings")},
            "results": [report.to_json() for report in self.reports],
        }


def make_bundle(
    output: StrPath,
    options: Options = Options(),  # noqa: B008 (immutable)
    *,
    targets: Sequence[StrPath] = (),
    pythons: Sequence[str] = (),
    before: Sequence[StrPath] = (),
    after: Sequence[StrPath] = (),
    receipts: StrPath | None = None,
    progress: Progress = silent,
) -> Bundle:
    """Writes one self-contained setup script. With `targets`, it is frozen for those."""
    catalog = catalog_for(options)
    chained = {"before": before, "after": after}
    scripts = {
        f"{when}/{number}": _script(Path(path), Path(output))
        for when, paths in chained.items()
        for number, path in enumerate(paths)
    }
    if targets:
        names = [os.fspath(target) for target in targets]
        form, contents = "frozen", frozen_contents(names, catalog, options, progress)
    else:
        form, contents = "engine", engine_contents(_pythons(pythons), catalog, options)
    settings = {
        "form": form,
        "options": choices_in(options) | ({"receipts": os.fspath(receipts)} if receipts else {}),
        **{when: [Path(path).name for path in paths] for when, paths in chained.items()},
        "patches": {name: patch_digest(patch) for name, patch in catalog.patches.items()},
        "lock_timeout": LOCK_TIMEOUT,
        "blank_report": Report().to_json(),
        **contents.settings,
    }
    texts = {SETTINGS: json.dumps(settings, sort_keys=True).encode(), **scripts, **contents.code}
    data = assemble(form, [*_head(settings), *contents.head], texts, contents.packed)
    save(Path(output), data, mode=0o777)
    warnings = (*catalog.notes, *contents.warnings)
    return Bundle(os.fspath(output), form, len(data), tuple(contents.reports), warnings)


def _pythons(given: Sequence[str]) -> list[str]:
    for python in given:
        if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", python.strip()):
            raise UsageError(
                Problem(f"--python {python!r} is not 3.11 or later", "write it as 3.12")
            )
    return sorted({python.strip() for python in given or DEFAULT_PYTHONS})


def _script(path: Path, output: Path) -> bytes:
    text = read_script(path)
    if output.exists() and output.samefile(path):
        message = "this script is also the output, which would overwrite it"
        raise UsageError(Problem(message, "give -o another name", file=str(path)))
    return text


def _head(settings: dict[str, Any]) -> Iterator[str]:
    form = settings["form"]
    yield f"vllm-patchkit {__version__}, {form} bundle. Run it as `bash FILE` before vLLM starts."
    yield _FORMS[form]
    yield "Do not edit it: it checks its own bytes. Make it again with `vllm-patchkit bundle`."
    yield ""
    for name, value in settings["options"].items():
        words = "" if value is True else " ".join(value) if isinstance(value, list) else value
        yield f"option    --{name.replace('_', '-')} {one_line(words)}"
    for when in ("before", "after"):
        yield from (f"{when:<9} {one_line(name)}" for name in settings[when])
