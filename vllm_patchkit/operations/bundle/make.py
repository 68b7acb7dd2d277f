"""Makes a bundle of either form."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vllm_patchkit import __version__
from vllm_patchkit.model.options import (
    DEFAULT_OPTIONS,
    Options,
    Progress,
    StrPath,
    as_choices,
    silent,
)
from vllm_patchkit.model.patch_digest import patch_digest
from vllm_patchkit.model.results import JSON_FORMAT, Report
from vllm_patchkit.operations.bundle.engine import engine_contents
from vllm_patchkit.operations.bundle.frozen import frozen_contents
from vllm_patchkit.operations.bundle.script import assemble
from vllm_patchkit.operations.planning import catalog_for, given_image
from vllm_patchkit.operations.user_script import read_script
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.file_io import save
from vllm_patchkit.runtime.job import SETTINGS
from vllm_patchkit.runtime.text import one_line

DEFAULT_PYTHONS = ("3.12", "3.14")
_DESCRIPTIONS = {
    "engine": "It plans in the container, for whichever build it finds there.",
    "frozen": "It writes the changes below on exactly these builds, and stops on any other.",
}


@dataclass(frozen=True)
class Bundle:
    """A bundle that was written. `form` is "engine" or "frozen".

    A frozen one has a report for each of its targets.
    """

    path: str
    form: str
    size: int
    reports: tuple[Report, ...]
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, object]:
        return {
            "format": JSON_FORMAT,
            "path": self.path,
            "form": self.form,
            "size": self.size,
            "warnings": self.warnings,
            "results": [report.to_json() for report in self.reports],
        }


def make_bundle(
    output: StrPath,
    options: Options = DEFAULT_OPTIONS,
    *,
    targets: Sequence[StrPath] = (),
    pythons: Sequence[str] = (),
    before: Sequence[StrPath] = (),
    after: Sequence[StrPath] = (),
    receipts: StrPath | None = None,
    guard: bool = False,
    allow_no_vllm: bool = False,
    progress: Progress = silent,
) -> Bundle:
    """Writes one self-contained setup script. With `targets`, it is frozen for those."""
    catalog = catalog_for(options)
    others = {"receipts": os.fspath(receipts or ""), "guard": guard, "allow_no_vllm": allow_no_vllm}
    baked = _baked_options(options, others)
    scripts = {}
    for when, paths in (("before", before), ("after", after)):
        for number, path in enumerate(paths):
            scripts[f"{when}/{number}"] = _chained_script(Path(path), Path(output))

    warnings = list(catalog.notes)
    if targets:
        contents = frozen_contents(
            [os.fspath(each) for each in targets], catalog, options, progress
        )
        if pythons:
            warnings.append("--python has no effect with --for: a frozen bundle runs on any Python")
    else:
        contents = engine_contents(_checked_pythons(pythons), catalog, options)
    warnings += contents.warnings

    settings = {
        "form": contents.form,
        "options": baked,
        "before": [Path(path).name for path in before],
        "after": [Path(path).name for path in after],
        "patches": {name: patch_digest(patch) for name, patch in catalog.patches.items()},
        **contents.settings,
    }
    readable = {SETTINGS: json.dumps(settings, sort_keys=True).encode()} | scripts
    head = [*_head(settings), *contents.head]
    data = assemble(contents.form, head, readable | contents.readable, contents.packed)
    save(Path(output), data, mode=0o777)
    return Bundle(os.fspath(output), contents.form, len(data), contents.reports, tuple(warnings))


def _baked_options(options: Options, others: dict[str, Any]) -> dict[str, Any]:
    """The options to store in the bundle. The others can still come from variables in the job."""
    image = given_image(options)
    baked = as_choices(replace(options, image=image.value if image else None))
    baked |= {name: value for name, value in others.items() if value}
    Choices(baked, variables={}).check()  # refuses now what the job would refuse later
    return baked


def _checked_pythons(given: Sequence[str]) -> list[str]:
    """The versions of Python for an engine bundle, sorted."""
    for python in given:
        if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", python.strip()):
            message = f"--python {python!r} is not 3.11 or later"
            raise UsageError(Problem(message, "write it as 3.12"))
    return sorted({python.strip() for python in given or DEFAULT_PYTHONS})


def _chained_script(path: Path, output: Path) -> bytes:
    """The text of a --before or --after script, which must not be the bundle's own file."""
    text = read_script(path)
    if output.exists() and output.samefile(path):
        message = "this script is also the output, which would overwrite it"
        raise UsageError(Problem(message, "give -o another name", file=str(path)))
    return text


def _head(settings: dict[str, Any]) -> Iterator[str]:
    """The first comments of the file: what it is, its options and its chained scripts."""
    form = settings["form"]
    yield f"vllm-patchkit {__version__}, {form} bundle. Run it as `bash FILE` before vLLM starts."
    yield _DESCRIPTIONS[form]
    yield "Do not edit it: it checks its own bytes. Make it again with `vllm-patchkit bundle`."
    yield ""
    for name, value in settings["options"].items():
        words = [f"--{name.replace('_', '-')}"]
        if isinstance(value, list):
            words += value
        elif isinstance(value, str):
            words.append(value)
        yield f"option    {one_line(' '.join(words))}"
    for when in ("before", "after"):
        for name in settings[when]:
            yield f"{when:<9} {one_line(name)}"
