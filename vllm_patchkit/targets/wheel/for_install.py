"""Finds the wheel of an `install` entry, at its address or on the user's indexes."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from packaging import tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from vllm_patchkit.download.addresses import parse_address
from vllm_patchkit.download.client import Client, Stream
from vllm_patchkit.download.failures import failure
from vllm_patchkit.model.options import silent
from vllm_patchkit.model.steps import Platform, WantedWheel
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.store.disk import cannot_write
from vllm_patchkit.targets.wheel.choice import of_version
from vllm_patchkit.targets.wheel.installable import InstallableWheel, sha256_of_file
from vllm_patchkit.targets.wheel.pages import Hash, WheelLink, wheel_name, wheels_in
from vllm_patchkit.targets.wheel.remote_file import LARGEST_DOWNLOAD
from vllm_patchkit.targets.wheel.remote_wheel import open_wheel
from vllm_patchkit.targets.wheel.settings import IndexSource, index_settings

_OLD_MANYLINUX = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}  # by glibc 2.N
_NEWEST_GLIBC = 60


class NoWheelError(SystemFailureError):
    """No index has a wheel of this version for this platform."""


class PublishedWheel(InstallableWheel):
    """The wheel that an entry gets on a platform. It stays open for as long as it is in use."""

    def __init__(
        self, wanted: WantedWheel, platform: Platform, link: WheelLink | None = None
    ) -> None:
        resources = ExitStack()
        weakref.finalize(self, resources.close)
        settings = index_settings()
        self._client = resources.enter_context(Client(certificates=settings.certificates))
        if link:
            self._link = link
        elif wanted.url:
            self._link = _link_at_address(wanted, platform)
        else:
            self._link = _link_on_index(wanted, platform, settings.sources, self._client)
        archive = resources.enter_context(open_wheel(self._link, self._client, silent))
        super().__init__(self._link.name.text, archive)

    def fetch(self, folder: Path) -> tuple[Path, str]:
        """A wheel that is there already is not fetched again, and no other file is replaced."""
        try:
            sha256 = self._known_sha256()
            if sha256 and (path := _place_for(folder, self.filename, sha256)).exists():
                return path, sha256
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".patchkit-", dir=folder) as scratch:
                partial = Path(scratch, self.filename)
                self._save(partial)
                sha256 = self._checked_sha256(partial)
                path = _place_for(folder, self.filename, sha256)
                path.parent.mkdir(exist_ok=True)
                return partial.replace(path), sha256
        except OSError as error:
            raise cannot_write(str(folder), error) from error

    def _known_sha256(self) -> str | None:
        if self._link.hash and self._link.hash.algorithm == "sha256":
            return self._link.hash.hex
        path = self._link.address.path
        return sha256_of_file(path) if path else None

    def _save(self, path: Path) -> None:
        address = self._link.address

        def save_body(stream: Stream) -> None:
            with path.open("wb") as file:
                for chunk in stream.chunks:
                    if file.tell() + len(chunk) > LARGEST_DOWNLOAD:
                        reason = f"it is over the limit of {LARGEST_DOWNLOAD >> 30} GiB"
                        raise failure(address.url, reason)
                    file.write(chunk)

        if address.path:
            shutil.copyfile(address.path, path)
        else:
            headers = {"Accept-Encoding": "identity", **address.headers}
            self._client.stream(address.url, save_body, headers)

    def _checked_sha256(self, path: Path) -> str:
        """The hash of a download, which must be what its address or its index says."""
        if self._link.hash:
            algorithm, expected = self._link.hash
            with path.open("rb") as stream:
                found = hashlib.file_digest(stream, algorithm).hexdigest()
            if found != expected:
                reason = f"its {algorithm} is {found}, and not {expected}"
                raise failure(self._link.address.url, reason, "check the hash, and run again")
            if algorithm == "sha256":
                return found
        return sha256_of_file(path)


def _place_for(folder: Path, filename: str, sha256: str) -> Path:
    """The path for a wheel that is free, or has this very wheel. A queued job may need another."""
    path = folder / filename
    while path.exists() and sha256_of_file(path) != sha256:
        path = path.parent / sha256[:16] / filename
    return path


def _link_at_address(wanted: WantedWheel, platform: Platform) -> WheelLink:
    assert wanted.url and wanted.sha256
    name = wheel_name(wanted.filename)
    if name is None or _preference(name.text, _tags_for(platform)) is None:
        message = f"{wanted.filename} is no wheel for {platform}"
        raise NoWheelError(Problem(message, "give each architecture a patch and a manifest"))
    return WheelLink(name, parse_address(wanted.url, "install"), Hash("sha256", wanted.sha256))


def _link_on_index(
    wanted: WantedWheel, platform: Platform, sources: Iterable[IndexSource], client: Client
) -> WheelLink:
    """The best wheel of the first source that has one."""
    asked = []
    for source in sources:
        asked.append(str(source.address))
        links = of_version(Version(wanted.version), wheels_in(source, wanted.project, client))
        if suitable := wheels_for(platform, links):
            return suitable[0]
    message = f"there is no wheel of {wanted} for {platform} at {', '.join(asked) or 'any index'}"
    remedy = (
        "correct the version, or add its index to PIP_EXTRA_INDEX_URL; a package that has to be "
        "compiled belongs in `setup`"
    )
    raise NoWheelError(Problem(message, remedy))


def wheels_for(platform: Platform, links: Iterable[WheelLink]) -> list[WheelLink]:
    """The wheels that suit a platform. Of those of one version, the best comes first."""
    supported = _tags_for(platform)
    ranked = []
    for link in links:
        name = link.name
        if (preference := _preference(name.text, supported)) is not None:
            rank = (name.version.local is None, not link.yanked, preference, name.build)
            ranked.append((rank, link))
    return [link for _rank, link in sorted(ranked, key=lambda each: each[0], reverse=True)]


def _tags_for(platform: Platform) -> dict[tags.Tag, int]:
    """The tags that suit a platform, each with its place from the best.

    An image's glibc is not known on a laptop, so the wheel for the oldest is taken everywhere.
    """
    systems = []
    for minor in range(min(_OLD_MANYLINUX), _NEWEST_GLIBC):
        systems.append(f"manylinux_2_{minor}")
        if minor in _OLD_MANYLINUX:
            systems.append(_OLD_MANYLINUX[minor])
    platforms = [f"{system}_{platform.arch}" for system in (*systems, "linux")]
    version = tuple(map(int, platform.python.split(".")))
    interpreter = f"cp{platform.python.replace('.', '')}"
    supported = [
        *tags.cpython_tags(version, [interpreter], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return {tag: place for place, tag in enumerate(supported)}


def _preference(filename: str, supported: dict[tags.Tag, int]) -> int | None:
    """A number that is higher for a better wheel; None for one that does not suit."""
    _, _, _, of_wheel = parse_wheel_filename(filename)
    return max((-supported[tag] for tag in of_wheel if tag in supported), default=None)
