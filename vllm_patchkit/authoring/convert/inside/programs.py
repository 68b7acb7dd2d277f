"""What a script gets in place of the installers, of curl and wget, and of `patch`."""

from __future__ import annotations

import getopt
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from .channel import log_event, settings  # noqa: TID252

INSTALLERS = ("pip", "pip3", "uv", "apt", "apt-get", "dnf", "yum", "apk", "conda", "micromamba")
WRAPPED = ("curl", "wget", "patch")  # These do run.

_INSTALLER_VARIABLES = ("PIP_", "UV_", "DEBIAN_")
_PATCH_OPTIONS = "bB:cd:D:eEfF:g:i:lnNo:p:r:RstTuvV:x:Y:z:Z"
_PATCH_LONG_OPTIONS = ("directory", "input", "strip", "fuzz", "output", "reject-file", "suffix")
_DIFF_HEADER = re.compile(rb"(?m)^(?:---|\+\+\+|\*\*\*|diff|Index:) .*")


def main(name: str) -> None:
    """Acts as the program of that name, and exits."""
    arguments = sys.argv[1:]
    if name == "patch":
        sys.exit(_patch(arguments))
    if name in WRAPPED:
        sys.exit(_download(name, arguments))
    sys.exit(_installer(name, arguments))


def _installer(name: str, arguments: list[str]) -> int:
    """Answers questions about the target's packages, and only logs any other command."""
    words = [word for word in arguments if not word.startswith("-")]
    if name == "uv" and words[:1] == ["pip"]:
        words = words[1:]
    if not words:  # such as --version
        return 0
    if "pip" in name or name == "uv":
        if words[0] == "show":
            return _show(words[1:])
        if words[0] in ("list", "freeze"):
            separator = " " if words[0] == "list" else "=="
            for project, version in sorted(_versions().items()):
                print(project, version, sep=separator)
            return 0
    variables = {key: os.environ[key] for key in os.environ if key.startswith(_INSTALLER_VARIABLES)}
    command = [*name.split(), *arguments]
    log_event("install", {"words": command, "folder": os.getcwd(), "variables": variables})
    return 0


def _versions() -> dict[str, str]:
    """The version of each project that the target has."""
    found = metadata.distributions(path=[settings()["site"]])
    return {_canonical(project.name): project.version for project in found}


def _canonical(project: str) -> str:
    return re.sub(r"[-_.]+", "-", project).lower()


def _show(projects: list[str]) -> int:
    """Acts as `pip show`, and returns its exit code."""
    versions = _versions()
    exit_code = 1
    for project in projects:
        if version := versions.get(_canonical(project)):
            print(f"Name: {project}\nVersion: {version}\nLocation: {settings()['site']}")
            exit_code = 0
        else:
            log_event("absent", project)
    return exit_code


def _run_real(name: str, arguments: list[str]) -> int:
    return subprocess.call([shutil.which(name, path=settings()["path"]) or name, *arguments])


def _download(name: str, arguments: list[str]) -> int:
    """Runs curl or wget, and logs each address that it was given."""
    exit_code = _run_real(name, arguments)
    for word in arguments:
        if "://" in word and not word.startswith("-"):
            log_event("failed download" if exit_code else "download", word)
    return exit_code


def _patch(arguments: list[str]) -> int:
    """Runs `patch`. A diff with the container's absolute paths is redirected to the copy."""
    options, files = _patch_options(arguments)
    folder = Path(options.get("-d") or options.get("--directory") or ".").resolve()
    strip = options.get("-p") or options.get("--strip")
    if files or (folder.is_relative_to(settings()["site"]) and strip != "0"):
        return _run_real("patch", arguments)

    source = options.get("-i") or options.get("--input") or "-"
    text = sys.stdin.buffer.read() if source == "-" else (folder / source).read_bytes()
    within_site = _DIFF_HEADER.sub(_header_within_site, text)
    if within_site != text:
        if re.search(rb"(?m)^\+\+\+ (?!site/|/dev/null)", within_site):
            log_event("needed", "a file outside site-packages that its diff changes")
            return 2
        arguments = [*arguments, "-d", settings()["site"], "-p1"]
    with tempfile.NamedTemporaryFile() as diff:
        diff.write(within_site)
        diff.flush()
        return _run_real("patch", [*arguments, "-i", diff.name])


def _patch_options(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """The options of `patch` that take a value, and the files that it is given."""
    known = tuple(f"--{name}" for name in _PATCH_LONG_OPTIONS)
    words = [word for word in arguments if not word.startswith("--") or word.startswith(known)]
    long_options = [f"{name}=" for name in _PATCH_LONG_OPTIONS]
    options, files = getopt.gnu_getopt(words, _PATCH_OPTIONS, long_options)
    return dict(options), files


def _header_within_site(header: re.Match[bytes]) -> bytes:
    """A line of a diff's header, with `site/` for all of each path up to site-packages."""
    roots = [rb"/(?:site|dist)-packages"]
    if settings()["target"]:
        roots.append(re.escape(os.fsencode(settings()["target"])))
    return re.sub(rb"(?<= )\S*(?:%b)/" % b"|".join(roots), b"site/", header[0])
