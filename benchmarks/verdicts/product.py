"""Runs patchkit on one-file installs, by the public API alone, so that any release can be used."""

import base64
import hashlib
import re
import tomllib
import traceback
from pathlib import Path
from typing import NamedTuple

import vllm_patchkit as patchkit
from benchmarks.verdicts.history import Change

DERIVED = "derived"
PLAIN = "plain"
CRASH = "crash"
PATCH_ID = "case"
PLAIN_PATCH = 'format = 1\nsummary = "The plain diff"\n\n[[edit]]\ndiff = "change.diff"\n'
DIST_INFO = "vllm-0.24.0.dist-info"


class Verdict(NamedTuple):
    """A patch's state, the file as `apply` would leave it, and what patchkit says."""

    state: str
    result: str
    message: str = ""


class Patch(NamedTuple):
    """A catalog of one patch. If `new` made none, `toml` is empty and `refusal` says why."""

    form: str
    catalog: Path
    toml: str
    refusal: str = ""

    @property
    def edits(self) -> list[dict]:
        return tomllib.loads(self.toml).get("edit", [])


def install(target: Path, path: str, text: str, recorded: str) -> None:
    """Makes `target` a vLLM whose file has `text`, and whose RECORD has the hash of `recorded`."""
    files = {
        "vllm/__init__.py": "",
        f"{DIST_INFO}/METADATA": "Metadata-Version: 2.1\nName: vllm\nVersion: 0.24.0\n",
        path: recorded,
    }
    record = ""
    for name, content in files.items():
        data = content.encode()
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{name},sha256={digest},{len(data)}\n"
    files |= {path: text, f"{DIST_INFO}/RECORD": f"{record}{DIST_INFO}/RECORD,,\n"}
    for name, content in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(content.encode())


def plain_patch(change: Change, catalog: Path) -> Patch:
    """The patch that is git's own diff."""
    folder = catalog / "patches" / PATCH_ID
    folder.mkdir(parents=True)
    (folder / "change.diff").write_bytes(change.diff)
    (folder / "patch.toml").write_text(PLAIN_PATCH)
    return Patch(PLAIN, catalog, PLAIN_PATCH)


def derived_patch(change: Change, target: Path, catalog: Path) -> Patch:
    """The patch that `new --from-diff` writes on the commit's parent."""
    install(target, change.path, change.before, change.before)
    catalog.mkdir()
    diff = catalog.with_suffix(".diff")
    diff.write_bytes(change.diff)
    try:
        report = patchkit.new_patch(PATCH_ID, _options(target, catalog), from_diff=diff)
    except patchkit.PatchkitError as error:
        return Patch(DERIVED, catalog, "", str(error))
    except Exception:  # noqa: BLE001 - a crash is a finding, and must not end the run
        return Patch(DERIVED, catalog, "", traceback.format_exc())
    return Patch(DERIVED, catalog, Path(report.saved).read_text())


def judge(patch: Patch, target: Path, text: str) -> Verdict:
    """What `diff` says of the patch on a target whose file has `text`."""
    if patch.refusal:
        return Verdict("refused", text, patch.refusal)
    try:
        report = patchkit.diff(_options(target, patch.catalog))
    except patchkit.ConflictError as error:
        return Verdict("conflict", text, str(error))
    except Exception:  # noqa: BLE001 - as above
        return Verdict(CRASH, text, traceback.format_exc())
    [result] = report.patches
    return Verdict(result.state.value, _patched(text, report.diff.decode()), result.reason or "")


def _options(target: Path, catalog: Path) -> patchkit.Options:
    return patchkit.Options(
        target=target,
        catalogs=[catalog],
        builtin_catalog=False,
        patches=[PATCH_ID],
        link_check=False,
    )


def _patched(text: str, diff: str) -> str:
    """The text after a diff that was made from this very text."""
    lines = _lines(text)
    hunks = list(re.finditer(r"^@@ -(\d+)(,0)?.*\n((?:[-+ \\].*\n)*)", diff, re.MULTILINE))
    for hunk in reversed(hunks):
        body = re.findall(r"(.)(.*\n)(\\.*\n)?", hunk[3])
        body = [(sign, line[:-1] if no_newline else line) for sign, line, no_newline in body]
        old = [line for sign, line in body if sign != "+"]
        start = int(hunk[1]) if hunk[2] else int(hunk[1]) - 1
        if lines[start : start + len(old)] != old:
            raise ValueError(f"patchkit's diff does not fit the file:\n{diff}")
        lines[start : start + len(old)] = [line for sign, line in body if sign != "-"]
    return "".join(lines)


def _lines(text: str) -> list[str]:
    """The lines as git counts them: a form feed ends none."""
    return re.findall(r".*\n|.+", text)
