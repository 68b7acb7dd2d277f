"""Lists a project's wheels on a simple index, on a page of links or in a folder.

A page is HTML (PEP 503) or JSON (PEP 691), and is read as leniently as pip reads it: only a file's
address is needed, and any other field that is missing or malformed counts as unknown.
"""

from __future__ import annotations

import json
import os
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from vllm_patchkit.download.addresses import Address
from vllm_patchkit.download.client import Client, Reply
from vllm_patchkit.download.failures import failure
from vllm_patchkit.model.builds import ARCHITECTURES
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.wheel.settings import IndexSource

LARGEST_PAGE = 32 << 20
_ACCEPT = (
    "application/vnd.pypi.simple.v1+json, "
    "application/vnd.pypi.simple.v1+html;q=0.5, "
    "text/html;q=0.01"
)
_ABSENT = (404, 410)
_DENIED = (401, 403)
_ALGORITHMS = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")  # the first is preferred


@dataclass(frozen=True)
class WheelName:
    """A wheel's file name, and what it says."""

    text: str
    project: str
    version: Version
    build: BuildTag
    architectures: frozenset[str]


class Hash(NamedTuple):
    """The hash of a whole wheel, as a page gives it."""

    algorithm: str
    hex: str


@dataclass(frozen=True)
class WheelLink:
    """A wheel that a page offers. `permanent` says that its address always gives the same bytes."""

    name: WheelName
    address: Address
    hash: Hash | None = None
    size: int | None = None
    yanked: bool = False
    permanent: bool = False


def wheel_name(filename: str) -> WheelName | None:
    """The parsed file name, or None for anything but a wheel for Linux."""
    try:
        project, version, build, tags = parse_wheel_filename(filename)
    except (InvalidWheelFilename, InvalidVersion):
        return None
    architectures = set()
    for tag in tags:
        for arch in ARCHITECTURES:
            if tag.platform == "any" or ("linux" in tag.platform and tag.platform.endswith(arch)):
                architectures.add(arch)
    if not architectures:
        return None
    return WheelName(filename, project, version, build, frozenset(architectures))


def wheels_in(source: IndexSource, project: str, client: Client) -> list[WheelLink]:
    """A project's wheels in the source, if any. A source that cannot be asked is an error."""
    page = source.address
    if source.kind != "find-links":
        page = page.below(f"{project}/")
    return [link for link in _wheels_on(page, source, client) if link.name.project == project]


def _wheels_on(page: Address, source: IndexSource, client: Client) -> list[WheelLink]:
    if page.path:
        return _local_wheels(page.path)
    headers = {"Accept": _ACCEPT, **page.headers}
    reply = client.get(page.url, LARGEST_PAGE, headers, accept=(200, *_ABSENT, *_DENIED))
    if reply.status in _ABSENT or (source.kind == "extra index" and _is_missing_object(reply)):
        return []
    if reply.status in _DENIED:
        remedy = "put a valid login in the index's address or in ~/.netrc"
        raise failure(page.url, f"the server answered {reply.status}: access is denied", remedy)
    return _links(page, reply.url, reply.body, reply.headers.get("content-type", ""))


def _is_missing_object(reply: Reply) -> bool:
    """Whether this is how an index in an S3 bucket, such as PyTorch's, says "no such project"."""
    return reply.status == 403 and b"<Code>AccessDenied</Code>" in reply.body


def _local_wheels(path: Path) -> list[WheelLink]:
    """The wheels on a local page or a folder's index.html, or else the wheel files at `path`."""
    page = path
    if os.path.isdir(path):
        page = path / "index.html"
    links = []
    try:
        if page.suffix in (".html", ".htm") and os.path.isfile(page):
            links = _links(Address(page.as_uri()), page.as_uri(), page.read_bytes(), "text/html")
        if not links:
            for file in _files_at(path):
                if name := wheel_name(file.name):
                    links.append(WheelLink(name, Address(file.as_uri())))
    except OSError as error:
        remedy = "make it readable, or take it out of the index settings"
        problem = Problem(f"cannot read: {error.strerror}", remedy, file=str(path))
        raise SystemFailureError(problem) from error
    return links


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.iterdir())
    if path.exists():
        return [path]
    return []


@dataclass
class _ListedFile:
    """Any file that a page lists. `label` is the link's text, or `filename` in JSON."""

    url: str
    label: str = ""
    hashes: dict[str, object] = field(default_factory=dict)
    size: int | None = None
    yanked: bool = False


def _links(page: Address, final_url: str, body: bytes, content_type: str) -> list[WheelLink]:
    """The wheels on a page. `final_url` is where the page was found, after redirects."""
    try:
        if "json" in content_type.lower():
            files = _files_in_json(body)
            base = final_url
        else:
            parser = _AnchorParser()
            parser.feed(_decode(body, content_type))
            parser.close()
            files = parser.files
            base = urljoin(final_url, parser.base)
    except (ValueError, RecursionError, AssertionError):  # html.parser raises the last
        remedy = "check the index's address, which usually ends in /simple"
        raise failure(final_url, "it is not a page of a simple index", remedy) from None
    links = []
    for file in files:
        # An invalid link is skipped, like a file that is not a wheel.
        with suppress(ValueError):
            if name := _name_of(file):
                address = page.follow(urljoin(base, file.url))
                links.append(WheelLink(name, address, _hash_of(file), file.size, file.yanked))
    return links


def _name_of(file: _ListedFile) -> WheelName | None:
    """The wheel that the file's address names, as for pip, or else the one that its label names."""
    path = urlsplit(file.url).path.rstrip("/")
    in_address = unquote(posixpath.basename(path))
    return wheel_name(in_address) or wheel_name(posixpath.basename(file.label.strip()))


def _hash_of(file: _ListedFile) -> Hash | None:
    """The best hash that is given, in the address (`#sha256=...`) or beside it."""
    hashes = file.hashes | dict(parse_qsl(urlsplit(file.url).fragment))
    for algorithm in _ALGORITHMS:
        value = hashes.get(algorithm)
        if isinstance(value, str) and value:
            return Hash(algorithm, value.lower())
    return None


def _files_in_json(body: bytes) -> list[_ListedFile]:
    """The files on a JSON page. Raises ValueError if it is no such page."""
    page = json.loads(body)
    if not isinstance(page, dict):
        raise ValueError("the page is not an object")
    entries = page.get("files", [])
    if not isinstance(entries, list | dict | str):  # an empty one of any of these passes in pip
        raise ValueError("the files are not a list")
    files = []
    for entry in entries:
        if not isinstance(entry, dict):
            raise ValueError("a file is not an object")
        if not isinstance(entry.get("url"), str):
            continue
        file = _ListedFile(entry["url"], yanked=bool(entry.get("yanked")))
        if isinstance(entry.get("filename"), str):
            file.label = entry["filename"]
        if isinstance(entry.get("hashes"), dict):
            file.hashes = entry["hashes"]
        size = entry.get("size")
        if type(size) is int and size > 0:  # `isinstance` would let `true` pass
            file.size = size
        files.append(file)
    return files


def _decode(body: bytes, content_type: str) -> str:
    """An HTML page's text, in the character set that the server names, or else in UTF-8."""
    if charset := re.search(r'charset="?([\w-]+)', content_type.lower()):
        with suppress(LookupError):
            return body.decode(charset[1], errors="replace")
    return body.decode(errors="replace")


class _AnchorParser(HTMLParser):
    """Collects the links of an HTML page in `files`, and its first `<base href>` in `base`."""

    def __init__(self) -> None:
        super().__init__()
        self.files: list[_ListedFile] = []
        self.base = ""
        self._open_link: _ListedFile | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        href = attributes.get("href")
        if not href:
            return
        if tag == "base" and not self.base:
            self.base = href
        elif tag == "a":
            self._open_link = _ListedFile(href.strip(), yanked="data-yanked" in attributes)
            self.files.append(self._open_link)

    def handle_data(self, data: str) -> None:
        if self._open_link:
            self._open_link.label += data

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            self._open_link = None
