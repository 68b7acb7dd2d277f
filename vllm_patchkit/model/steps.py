"""The steps of a patch: the wheels under `install`, and the script under `setup`.

Few catalogs have any, so `apply` loads this module only for those. The names of `WantedWheel`,
`SetupStep` and their fields are part of the patch digest.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.files import hash_bytes

LARGEST_SCRIPT = 16 << 20
_INSTALL_REMEDY = 'write "NAME==VERSION", or "https://HOST/FILE.whl#sha256=HASH"'


class Platform(NamedTuple):
    """What decides which wheel of a version is installed."""

    python: str  # such as "3.12"
    arch: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.arch}"


@dataclass(frozen=True)
class WantedWheel:
    """One entry of `install`. One that was given by its address has `url` and `sha256`."""

    project: str  # as an index spells it
    version: str
    extras: tuple[str, ...] = ()
    url: str | None = None
    sha256: str | None = None

    def __str__(self) -> str:
        return f"{self.project}=={self.version}"

    @property
    def filename(self) -> str:
        """The file's name in its address."""
        return _filename(self.url or "")

    @property
    def key(self) -> str:
        """A text that is the same for two entries that install the same wheel."""
        return f"{self}#{self.sha256}" if self.sha256 else str(self)

    def portable(self) -> WantedWheel:
        """A copy without its address, which may hold a token."""
        return replace(self, url=None)


@dataclass(frozen=True)
class SetupStep:
    """The script that `setup` names. `source` is its path from patch.toml."""

    source: str
    text: bytes

    @property
    def sha256(self) -> str:
        return hash_bytes(self.text)


class DynamoInstall(NamedTuple):
    """The version that a launcher installs after the hook, or why no patch can be about it."""

    version: str | None = None
    refusal: Problem | None = None


class StepFacts(NamedTuple):
    """What the planner is told of the steps. The tree that it gets has the wheels already."""

    to_do: tuple[str, ...]  # the ids of the patches with a step that is still to run
    setups: tuple[str, ...]  # those of them whose script is
    problems: tuple[Problem, ...]  # each names its patch
    unknown: Mapping[str, str]  # by id, why a patch's wheels could not be read
    platform: Platform
    brought: tuple[str, ...]  # the top-level names of the wheels that are still to install
    fingerprints: tuple[str, ...]  # of those wheels, so that no stored plan outlives them


def read_install(table: Table, name: str) -> tuple[WantedWheel, ...]:
    """The `install` key."""
    wheels: dict[str, WantedWheel] = {}
    for number, text in enumerate(table.texts(name), start=1):
        try:
            wheel = wanted_wheel(text)
        except ValueError as error:
            # An address is not quoted, since it may hold a login.
            entry = f"entry {number} of {name}" if "/" in text else f"{name} = {text!r}"
            table.fail(f"{entry} {error}", _INSTALL_REMEDY)
            continue
        if wheel.project in wheels:
            table.fail(f"{name} lists {wheel.project} twice", "keep one entry")
        wheels[wheel.project] = wheel
    return tuple(wheels.values())


def wanted_wheel(text: str) -> WantedWheel:
    """The wheel that an entry of `install` names.

    Raises ValueError, with a message that completes "the entry ...".
    """
    if text.startswith(("https://", "http://", "file://")):
        return _at_address(text)
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise ValueError("is not a package with an exact version") from None
    if requirement.marker:
        raise ValueError("has a marker, but a manifest is what chooses patches for a build")
    project, extras = canonicalize_name(requirement.name), tuple(sorted(requirement.extras))
    if requirement.url:
        wheel = _at_address(requirement.url)
        if wheel.project != project:
            raise ValueError(f"is a wheel of {wheel.project}, and not of {project}")
        return replace(wheel, extras=extras)
    exact = re.fullmatch(r"==([^=,*]+)", str(requirement.specifier))
    if exact is None:
        raise ValueError("has no exact version")
    return WantedWheel(project, str(Version(exact[1])), extras)


def _at_address(text: str) -> WantedWheel:
    url, _, fragment = text.partition("#")
    try:
        parts = urlsplit(url)
        project, version, _, _ = parse_wheel_filename(_filename(url))
    except ValueError:
        raise ValueError("is not the address of a wheel") from None
    if parts.scheme not in ("https", "http", "file") or not project[:1].isalnum():
        raise ValueError("is not the address of a wheel")
    if "@" in parts.netloc:
        raise ValueError("has a login, which belongs in ~/.netrc")
    sha256 = re.fullmatch(r"sha256=([0-9a-f]{64})", fragment.lower())
    if sha256 is None:
        raise ValueError("has no hash")
    return WantedWheel(project, str(version), url=url, sha256=sha256[1])


def _filename(url: str) -> str:
    return posixpath.basename(unquote(urlsplit(url).path))


def read_setup(table: Table, name: str) -> SetupStep | None:
    """The `setup` key, with the script that it names."""
    source = table.text(name)
    data = table.attachment(name, source, LARGEST_SCRIPT) if source else None
    if source is None or data is None:
        return None
    try:
        return SetupStep(source.removeprefix("./"), runnable(data))
    except ValueError as error:
        table.fail(f"{name} = {source!r} {error}", "save it as UTF-8")
        return None


def runnable(script: bytes) -> bytes:
    """The script as bash can run it: without a byte order mark, and without CRLF line ends.

    Raises ValueError, with a message that completes "the script ...".
    """
    if script.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ValueError("is saved as UTF-16, which bash cannot read")
    text = script.removeprefix(b"\xef\xbb\xbf")
    # bash would fail at the first CR, and only once the job has left the queue.
    first_line = text.partition(b"\n")[0]
    if first_line.endswith(b"\r"):
        return text.replace(b"\r\n", b"\n")
    return text
