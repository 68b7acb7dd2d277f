"""The course of a bundle's run: the scripts before, the patches, the scripts after, the receipt."""

from __future__ import annotations

import importlib
import json
import os
import sys

from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import drop_unwritten_output, log, log_failure, log_success
from vllm_patchkit.runtime.delivery import Delivery, delivery_from
from vllm_patchkit.runtime.errors import (
    ConflictError,
    Problem,
    SystemFailureError,
    UsageError,
    as_patchkit_error,
)
from vllm_patchkit.runtime.files import ONLY_VLLM, digest_of, version_file
from vllm_patchkit.runtime.locate import own_vllm
from vllm_patchkit.runtime.receipts import (
    blank_report,
    failure_report,
    leave_receipt,
    patched_digest,
)
from vllm_patchkit.runtime.trees import Directory
from vllm_patchkit.runtime.variables import SKIP_VARIABLE, is_ours

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from tempfile import TemporaryDirectory
    from typing import Any

    from vllm_patchkit.runtime.loader import Importer
    from vllm_patchkit.runtime.text import Document

SETTINGS = "settings.json"
_USAGE = """\
Usage: bash FILE [--dry-run] [--shadow DIR] [-- CMD...]

This {form} bundle of vllm-patchkit patches the vLLM on PATH: exactly, or not at all. The comments
at the top of the file say what it holds.

  --dry-run     Say what would change. Write nothing, and run no script and no CMD.
  --shadow DIR  Leave the install alone. Patch copies in DIR, first on CMD's PYTHONPATH.
  -- CMD...     Patch the vLLM that CMD loads, and then become CMD.
  --help        Show this text."""


class Arguments:
    """A bundle's command line. Raises UsageError for a word that it does not take."""

    def __init__(self, words: Sequence[str]) -> None:
        self.wants_help = False
        self.dry_run = False
        self.shadow: str | None = None
        self.command: list[str] = []
        rest = iter(words)
        for word in rest:
            if word in ("-h", "--help"):
                self.wants_help = True
            elif word == "--dry-run":
                self.dry_run = True
            elif word.partition("=")[0] == "--shadow":
                self.shadow = word.partition("=")[2] if "=" in word else next(rest, "")
                if not self.shadow or self.shadow.startswith("-"):
                    raise _usage_error("--shadow takes a folder")
            elif word == "--":
                self.command = list(rest)
                if not self.command:
                    raise _usage_error("no command follows --")
            else:
                raise _usage_error(f"a bundle does not take {word!r}")


def _usage_error(message: str) -> UsageError:
    remedy = "see `bash FILE --help`; other options are given to `vllm-patchkit bundle`"
    return UsageError(Problem(message, remedy))


class Job:
    """One run of a bundle. Each form of bundle is a subclass that says how to patch."""

    def __init__(self, importer: Importer, bash: str) -> None:
        self.importer = importer
        self.payload = importer.payload
        self.bash = bash
        self.settings: dict[str, Any] = json.loads(self.payload.read(SETTINGS))
        if self.settings.get("sealed"):  # the job gets what `submit` showed, whatever it sets
            for name in list(filter(is_ours, os.environ)):
                del os.environ[name]
        self.choices = Choices(self.settings["options"])
        self.build: str | None = None  # the one that it met, of those that it was made for

    def check(self) -> None:
        """Raises if the bundle cannot patch here. It is called before any script starts."""

    def servers(self) -> Sequence[str]:
        """The packages of which the container must have one."""
        servers: Sequence[str] = self.settings.get("servers", ONLY_VLLM)
        return servers

    def patch(self, root: str, delivery: Delivery) -> Document:
        """Patches the site-packages at `root`, and returns the JSON report."""
        raise NotImplementedError

    def run(self, words: Sequence[str]) -> int:
        """Does what the command line asks. Returns the exit code, or becomes the command."""
        try:
            arguments = Arguments(words)
        except UsageError as error:
            log_failure(failure_report(error), as_json=False)
            return error.exit_code
        if arguments.wants_help:
            log(sys.stdout, [_USAGE.format(form=self.settings["form"])])
            return 0
        report = self._patch_and_log(arguments)
        if not arguments.dry_run:
            leave_receipt(self.choices.text("receipts"), report, self.payload.checksum, self.build)
            self.importer.keep_bytecode()
        if arguments.command and not arguments.dry_run and "error" not in report:
            from vllm_patchkit.runtime.command import become

            become(arguments.command, report.get("shadow"))
        drop_unwritten_output()
        return int(report["error"]["exit_code"]) if "error" in report else 0

    def _patch_and_log(self, arguments: Arguments) -> Document:
        """Runs the scripts and patches between them. Returns the report, of a failure too."""
        report = blank_report()
        as_json = False
        try:
            as_json = self.choices.flag("json")
            self.choices.check()
            delivery = delivery_from(
                self.choices, arguments.command, arguments.shadow, dry_run=arguments.dry_run
            )
            if not delivery.allow_no_vllm:  # or else it may turn out to have nothing to do
                self.check()
            if not arguments.dry_run:
                self._run_scripts("before")
            if root := delivery.find_root(self.choices.text("target"), self.servers(), own_vllm):
                report = blank_report(root)
                self.check()
                report = self.patch(root, delivery)
            else:
                report = {**report, "no_vllm": True, "notes": delivery.notes_without_vllm()}
            if arguments.dry_run:
                report = {**report, "notes": [*report["notes"], *self._notes_on_scripts()]}
            else:
                self._run_later_scripts(report)
        except Exception as caught:  # noqa: BLE001 (every failure gets a message and a receipt)
            report = failure_report(as_patchkit_error(caught), report)
            log_failure(report, as_json=as_json)
        else:
            log_success(report, as_json=as_json, written=not arguments.dry_run)
        return report

    def _notes_on_scripts(self) -> list[str]:
        names = [*self.settings["before"], *self.settings["after"]]
        return [f"the chained script {name} was not run" for name in names]

    def _run_scripts(self, when: str) -> None:
        """Runs the chained scripts. `when` is "before" or "after"."""
        for number, name in enumerate(self.settings[when]):
            text = self.payload.read(f"{when}/{number}")
            interpreter = sys.executable if is_python(name, text) else self.bash
            if original := self._original(text):
                _run_script(f"--{when}", interpreter, original)
                continue
            with scratch_folder() as folder:
                with open(os.path.join(folder, name), "wb") as stream:
                    stream.write(text)
                _run_script(f"--{when}", interpreter, stream.name)

    def _original(self, text: bytes) -> str | None:
        """The recipe's own script, if it is unchanged. In its place it finds its neighbours."""
        if "beside" not in self.settings:
            return None
        folder = os.path.dirname(os.path.abspath(self.importer.path))
        file = Directory(folder).read(self.settings["beside"])
        return os.path.join(folder, self.settings["beside"]) if file and file.data == text else None

    def _run_later_scripts(self, report: Document) -> None:
        """Runs the --after scripts, and refuses if they changed a patched file."""
        if not self.settings["after"]:
            return
        patched = _state_of_files(report)
        self._run_scripts("after")
        if _state_of_files(report) != patched:
            message = (
                "an --after script changed a patched file or vLLM itself, so a patch may be gone"
            )
            raise ConflictError(Problem(message, "bundle that script with --before instead"))


def _state_of_files(report: Document) -> tuple[str, str | None] | None:
    """What changes if a patched file does, or if another vLLM is installed."""
    if report.get("no_vllm"):
        return None
    target = report["target"]
    version = Directory(target["location"]).read(version_file(target.get("package", "vllm")))
    return patched_digest(report), digest_of(version)


def is_python(name: str, text: bytes) -> bool:
    """Whether a script's name or first line says that it is Python. Any other runs with bash."""
    first_line = text.partition(b"\n")[0]
    return name.endswith(".py") or (first_line.startswith(b"#!") and b"python" in first_line)


def scratch_folder(*, for_a_library: bool = False) -> TemporaryDirectory[str]:
    """A temporary folder, in a container that may have no home and a read-only root.

    A library cannot be loaded from a noexec mount, which /tmp is on some clusters.
    """
    from tempfile import TemporaryDirectory

    for folder in (os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp", "/dev/shm"):
        if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            continue
        if for_a_library and os.statvfs(folder).f_flag & os.ST_NOEXEC:
            continue
        return TemporaryDirectory(prefix="vllm-patchkit-", dir=folder)
    message = "no temporary folder can be written"
    if for_a_library:
        message += " and allows programs"
    remedy = "make the root writable (--container-writable, ENROOT_ROOTFS_WRITABLE=y) or set TMPDIR"
    raise SystemFailureError(Problem(message, remedy))


def _run_script(flag: str, interpreter: str, script: str) -> None:
    """Runs one chained script, and raises if it fails."""
    import subprocess

    # The script may replace a package that an earlier job's guard watches, and then import it.
    environment = {**os.environ, SKIP_VARIABLE: "1"}
    code = subprocess.run([interpreter, script], env=environment).returncode
    importlib.invalidate_caches()  # the script may have installed vLLM
    if code == 0:
        return
    ending = f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"
    remedy = "read its output above; mend it and bundle again"
    name = os.path.basename(script)
    raise SystemFailureError(Problem(f"the {flag} script {name} {ending}", remedy))
