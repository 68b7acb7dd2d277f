"""What a script gets in place of the installers, of curl and wget, of `patch`, and of others."""

from __future__ import annotations

import getopt
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from .channel import is_in_copy, log_event, request_step, settings, workspace  # noqa: TID252
from .stand_ins import MARK  # noqa: TID252

SYSTEM_INSTALLERS = ("apt", "apt-get", "dnf", "yum", "apk")
INSTALLERS = ("pip", "pip3", "uv", "conda", "micromamba", *SYSTEM_INSTALLERS)
FILE_PROGRAMS = ("mkdir", "chmod", "chown", "ln", "ldconfig")
WRAPPED = ("curl", "wget", "patch", *FILE_PROGRAMS)  # These do run.
GITHUB_RAW = "https://raw.githubusercontent.com/"

_PATCH_OPTIONS = "bB:cd:D:eEfF:g:i:lnNo:p:r:RstTuvV:x:Y:z:Z"
_PATCH_LONG_OPTIONS = ("directory", "input", "strip", "fuzz", "output", "reject-file", "suffix")
_DIFF_HEADER = re.compile(rb"(?m)^(?:---|\+\+\+|\*\*\*|diff|Index:) .*")


def main(name: str) -> None:
    """Acts as the program of that name, and exits."""
    arguments = sys.argv[1:]
    if name == "bash":  # in place of a script that only the job can run
        request_step([name, *arguments])
        sys.exit(0)
    if name == "patch":
        sys.exit(_patch(arguments))
    if name in FILE_PROGRAMS:
        sys.exit(_file_program(name, arguments))
    if name in WRAPPED:
        sys.exit(_download(name, arguments))
    if name.split()[-1] in INSTALLERS:
        sys.exit(_installer(name, arguments))
    sys.exit(_stand_in(name, arguments))


def _installer(name: str, arguments: list[str]) -> int:
    """Answers questions about the target's packages, and makes a step of any other command."""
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
        if words[0] in ("check", "cache"):
            return 0
        arguments = _with_requirement_files(arguments)
    request_step([*name.split(), *arguments])
    return 0


def _with_requirement_files(arguments: list[str]) -> list[str]:
    """pip's arguments, with the lines of each plain requirements file in place of its name."""
    words: list[str] = []
    for word in arguments:
        words.append(word)
        if words[-2:-1] not in (["-r"], ["--requirement"]) or not os.path.exists(word):
            continue
        text = re.sub(r"(?m)(^|\s)#.*", "", Path(word).read_text(encoding="utf-8-sig"))
        if re.search(r"--hash|\\$|\$\{|^-[rc]|^--(requirement|constraint)", text, re.MULTILINE):
            continue
        del words[-2:]
        for line in filter(None, map(str.strip, text.splitlines())):
            words += shlex.split(line) if line.startswith("-") else [line]
    return words


def _file_program(name: str, arguments: list[str]) -> int:
    """Runs a program such as mkdir, or makes a step of it if it is to change the machine."""
    changed = [word for word in arguments if not word.startswith("-")]
    if name in ("chmod", "chown"):
        changed = changed[1:]
    elif name == "ln":
        changed = changed[1:][-1:]
    elif name == "ldconfig":
        changed = [] if {"-p", "--print-cache"} & set(arguments) else ["/etc"]
    writable = (str(workspace()), "/tmp", "/var/tmp", "/dev")
    paths = [Path(os.path.realpath(Path(word).parent), Path(word).name) for word in changed]
    if all(is_in_copy(str(path)) or any(map(path.is_relative_to, writable)) for path in paths):
        return _run_real(name, arguments)
    request_step([name, *arguments])
    return 0


def _stand_in(name: str, arguments: list[str]) -> int:
    """Acts as a program that the job has and this machine lacks, unless it is to edit a file."""
    if any(settings()["site"] in os.path.realpath(word) for word in (".", *arguments)):
        log_event("needed", name)
        return 1
    print(f"{MARK} for {name}>")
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
    """Runs curl or wget, with patchkit's own mirror of GitHub. Logs each address that it got."""
    mirrored = [word.replace(GITHUB_RAW, settings()["github_raw"]) for word in arguments]
    exit_code = _run_real(name, mirrored)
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
