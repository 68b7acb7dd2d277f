"""Finds the site-packages whose vLLM an image would run.

The search reads as few layers as it can, since the lowest ones of an image are large.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from posixpath import basename, dirname, join, normpath

from vllm_patchkit.runtime.errors import NoVllmError, Problem, SystemFailureError
from vllm_patchkit.runtime.locate import names_of
from vllm_patchkit.targets.base import Target, python_of
from vllm_patchkit.targets.identity import Container
from vllm_patchkit.targets.image.rootfs import (
    FileType,
    Resolved,
    RootFs,
    read_small_text,
    resolve,
    resolve_so_far,
)
from vllm_patchkit.targets.image.tree import ImageTree

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SITE = re.compile(r"(?P<prefix>.*?)/?lib(?:64)?/python[^/]*/(?:site|dist)-packages")
# Where uv, pip and conda keep copies of packages that are not installed.
_CACHE = re.compile(r"(^|/)(\.cache|pkgs|pip-[^/]+|(archive|builds|environments|sdists)-v\d+)/")
# A folder on PATH with one of these words in it may belong to a Python environment.
_ENVIRONMENT = re.compile(r"env|conda|mamba|miniforge|python|vllm")
# The system's Python loads packages from under any of these.
_SYSTEM_PREFIXES = ("", "usr", "usr/local")
# In a step of an image's build, the usual ways to fill a user's site-packages.
_USER_INSTALL = re.compile(r"--user(\s|$)|\bPIP_USER\b|/\.local(/lib\b|/?(\s|$))")
_VERSIONED_PYTHON = re.compile(r"python(\d\.\d+)[dmt]*$")
_METADATA_SUFFIX = r"(-\d.*\.(dist|egg)-info|\.egg-link)"  # what follows a package's name


def image_target(root: RootFs, container: Container, name: str, servers: Sequence[str]) -> Target:
    """The image as a target, which must hold one of the packages in `servers`."""
    site, server = _find_site_packages(root, container, name, servers)
    tree = ImageTree(root, site, server)

    def hook_python() -> str | None:
        # More layers are read only if vLLM's site-packages does not tell the answer.
        search = _PythonSearch(root, container)
        return search.hook_python_by_site(site) or search.hook_python()

    return Target(
        tree, container, python=python_of(site), hook_python=hook_python, expect=tree.expect
    )


def _find_site_packages(
    root: RootFs, container: Container, image: str, servers: Sequence[str]
) -> tuple[str, str]:
    """The folder that the image would load a server from, and that server's package.

    It is the first of `servers` that the image has. `image` names the image in errors.
    """
    for server in servers:
        if site := _site_of(_PythonSearch(root, container, server), root, image):
            return site, server
    message = f"has no {names_of(servers)} in any site-packages or dist-packages"
    python = _PythonSearch(root, container).hook_python()
    raise NoVllmError(Problem(message, "check the image's name", file=image), python=python)


def _site_of(search: _PythonSearch, root: RootFs, image: str) -> str | None:
    """The folder that has the server of this search. Layers are read until that is certain."""
    while True:
        sites = search.sites_with_server()
        chosen = search.choose(sites)
        if chosen and not search.may_be_outranked(chosen):
            return chosen
        # Following a link may have read the last layers, and then there is more to look at.
        if not root.read_next_layer() and sites == search.sites_with_server():
            break
    if chosen:
        return chosen
    if len(sites) == 1:
        return sites[0]
    if sites:
        raise _several_vllms(sites, image)
    if metadata := search.installer_metadata():
        raise _vllm_elsewhere(metadata, image)
    return None


class _PythonSearch:
    """A search of an image's Python environments, in the layers read so far.

    `server` is the package that is sought, such as "vllm". A site is a folder of packages.
    """

    def __init__(self, root: RootFs, container: Container, server: str = "vllm") -> None:
        variables = container.variables
        self._root = root
        self._container = container
        self._server = server
        self._path = _absolute_folders(variables.get("PATH") or _DEFAULT_PATH)
        self._python_path = _absolute_folders(variables.get("PYTHONPATH", ""))
        self._active_environments = _absolute_folders(variables.get("VIRTUAL_ENV", ""))
        self._active_environments += _absolute_folders(variables.get("CONDA_PREFIX", ""))

    def sites_with_server(self) -> list[str]:
        """Each site-packages, dist-packages or folder of PYTHONPATH with the server, sorted."""
        folders = self._root.folders_with(self._server)
        python_path = [self._real_path(folder) for folder in self._python_path]
        sites = []
        for folder in sorted(folders):
            is_site = folder.endswith("-packages") and not _CACHE.search(folder)
            if (is_site or folder in python_path) and self._holds_server(folder):
                sites.append(folder)
        return sites

    def choose(self, sites: list[str]) -> str | None:
        """The one of `sites` that PYTHONPATH or PATH selects, or None."""
        for folder in self._python_path:
            if self._real_path(folder) in sites:
                return self._real_path(folder)
        if len(sites) == 1:
            [site] = sites
            if any(self._in_same_environment(folder, site) for folder in self._path):
                return site
            return None
        python, flags = self._python_of_vllm_command()
        if python and (chosen := self._site_loaded_by(python, sites, flags)):
            return chosen
        if python3 := self._which("python3"):
            return self._site_loaded_by(python3, sites)
        return None

    def may_be_outranked(self, site: str) -> bool:
        """Whether unread layers may hold a copy that Python prefers to this one."""
        for folder in self._python_path:
            if self._real_path(folder) == site:
                return False
            package = resolve_so_far(self._root, f"{folder}/{self._server}/__init__.py")
            if not self._root.is_decided(package.path):
                return True
        if self._may_have_user_site():
            return True
        for folder in self._path:
            if self._in_same_environment(folder, site):
                return False
            if self._may_be_environment(folder):
                python = join(resolve_so_far(self._root, folder).path, "python3")
                if not self._root.is_decided(python):
                    return True
        return False

    def installer_metadata(self) -> str | None:
        """The path of the server's dist-info, or the like, in any site-packages. Else None."""
        for kind in ("site-packages", "dist-packages"):
            for parent in sorted(self._root.folders_with(kind)):
                site = join(parent, kind)
                if _CACHE.search(site):
                    continue
                for name in sorted(self._root.children(site)):
                    if re.fullmatch(self._server + _METADATA_SUFFIX, name):
                        return join(site, name)
        return None

    def hook_python(self) -> str | None:
        """The version of `python3` on PATH, or else of `python`. It reads every layer.

        It is "" if there is neither, and None if the program does not show its version.
        """
        while self._root.read_next_layer():
            pass
        for program in ("python3", "python"):
            for folder in self._path:
                found = resolve_so_far(self._root, join(folder, program))
                if found.is_a(FileType.FILE):
                    return self._version_of(found, folder)
        return ""

    def hook_python_by_site(self, site: str) -> str | None:
        """The version of `python3` on PATH, if vLLM's site and the layers read so far tell it."""
        for folder in self._path:
            found = resolve_so_far(self._root, join(folder, "python3"))
            if found.is_a(FileType.FILE):
                return self._version_of(found, folder)
            if self._root.is_decided(found.path):
                continue
            # An unread layer may have python3 in this folder.
            if found.is_broken_link and (version := self._version_of(found, folder)):
                return version
            if self._in_same_environment(folder, site):
                return self._default_version_for(site)
            if found.is_broken_link or self._may_be_environment(folder):
                return None
        return None

    def _default_version_for(self, site: str) -> str | None:
        """The version in the site's path, unless `python3` there may be another Python."""
        # A distribution may install a Python beside its default one, as /usr/bin/python3.12.
        python, _flags = self._python_of_vllm_command()
        if re.fullmatch(r"(usr/)?bin/python3\.\d+", python):
            return None
        version = python_of(site)
        system_python = resolve_so_far(self._root, "usr/bin/python3")
        system_version = self._version_of(system_python, "usr/bin")
        if self._in_same_environment("usr/bin", site) and system_version not in (None, version):
            return None
        return version

    def _version_of(self, python: Resolved, bin_folder: str) -> str | None:
        """An interpreter's version, by its real name or else by its environment's `lib` folder."""
        if named := _VERSIONED_PYTHON.search(python.path):
            return named[1]
        prefix = self._real_path(dirname(bin_folder))
        if basename(bin_folder) != "bin" or prefix in _SYSTEM_PREFIXES:
            return None
        versions = set()
        for name in self._root.children(join(prefix, "lib")):
            entry = self._root.entry(f"{prefix}/lib/{name}")
            # conda adds a link named python3.1 beside python3.12.
            if entry and entry.kind == FileType.FOLDER and (named := _VERSIONED_PYTHON.match(name)):
                versions.add(named[1])
        if len(versions) == 1:
            return versions.pop()
        return None

    def _may_be_environment(self, bin_folder: str) -> bool:
        """Whether a folder on PATH looks like part of a Python environment."""
        is_active = dirname(bin_folder) in self._active_environments
        return is_active or bool(_ENVIRONMENT.search(bin_folder))

    def _holds_server(self, site: str) -> bool:
        package = resolve(self._root, f"{site}/{self._server}")
        if package.entry is None:
            return False
        return self._root.entry(f"{package.path}/__init__.py") is not None

    def _python_of_vllm_command(self) -> tuple[str, str]:
        """The interpreter and its flags in the first line of `vllm` on PATH.

        If that line names none, it is the python3 beside it. Without the command, both are "".
        """
        script = self._which("vllm")
        if script is None:
            return "", ""
        text = read_small_text(self._root, script)
        if shebang := re.match(r"#! */(\S*/python[\d.]*)(?: +-(\w+))?\s", text):
            return shebang[1], shebang[2] or ""
        return join(dirname(script), "python3"), ""

    def _which(self, program: str) -> str | None:
        """The first path of a program on the image's PATH."""
        for folder in self._path:
            found = resolve_so_far(self._root, folder)
            if found.entry and self._root.entry(join(found.path, program)):
                return join(folder, program)
        return None

    def _site_loaded_by(self, python: str, sites: list[str], flags: str = "") -> str | None:
        """The one of `sites` that an interpreter would load vLLM from, if that can be told.

        Python looks in a venv's own site, then in the user's, and then in the system's.
        """
        bin_folder = dirname(python)
        own = self._own_site(python, sites)
        venv = read_small_text(self._root, join(dirname(bin_folder), "pyvenv.cfg"))
        if venv:
            if own or not re.search(r"(?im)^include-system-site-packages *= *true", venv):
                return own
            own = self._own_site(resolve(self._root, python).path, sites)
        if "s" in flags or "I" in flags or self._container.variables.get("PYTHONNOUSERSITE"):
            return own
        for site in filter(self._is_user_site, sites):
            version = self._version_of(resolve(self._root, python), bin_folder)
            if python_of(site) == (version or python_of(own or site)):
                return site
        return own

    def _is_user_site(self, site: str) -> bool:
        """Whether this is where `pip install --user` puts the packages of the image's user."""
        match = _SITE.fullmatch(site)
        if not match or not site.endswith("/site-packages"):
            return False
        variables = self._container.variables
        base = variables.get("PYTHONUSERBASE") or f"{self._home()}/.local"
        return match["prefix"] == self._real_path(base.strip("/"))

    def _home(self) -> str:
        """The home folder of the image's user."""
        if home := self._container.variables.get("HOME"):
            return home
        if self._container.user in ("", "0", "root"):
            return "/root"
        for line in read_small_text(self._root, "etc/passwd").splitlines():
            fields = line.split(":")
            if len(fields) == 7 and self._container.user in (fields[0], fields[2]):
                return fields[5]
        return "/"

    def _may_have_user_site(self) -> bool:
        """Whether the image's variables, its build or its files so far hint at a user's site."""
        if "PYTHONUSERBASE" in self._container.variables:
            return True
        if any(_USER_INSTALL.search(step) for step in self._container.build_steps):
            return True
        folders = [*self._path, *self._root.folders_with("site-packages")]
        return any("/.local/" in f"/{folder}" for folder in folders)

    def _own_site(self, python: str, sites: list[str]) -> str | None:
        """The one of `sites` that belongs to an interpreter's own environment, or None."""
        bin_folder = dirname(python)
        candidates = [site for site in sites if self._in_same_environment(bin_folder, site)]
        if len(candidates) > 1:
            # Prefer the interpreter's own version, as `python3.12`, and then pip's to the system's.
            name = basename(resolve(self._root, python).path)
            if same_version := [site for site in candidates if f"/{name}/" in site]:
                candidates = same_version
            if local := [site for site in candidates if site.startswith("usr/local/")]:
                candidates = local
        if len(candidates) == 1:
            return candidates[0]
        return None

    def _in_same_environment(self, bin_folder: str, site: str) -> bool:
        """Whether these are `PREFIX/bin` and `PREFIX/lib/python*/site-packages` of one prefix."""
        match = _SITE.fullmatch(site)
        if not match or basename(bin_folder) != "bin" or self._is_user_site(site):
            return False
        bin_prefix = self._real_path(dirname(bin_folder))
        if bin_prefix in _SYSTEM_PREFIXES:
            return match["prefix"] in _SYSTEM_PREFIXES
        return match["prefix"] == bin_prefix

    def _real_path(self, folder: str) -> str:
        """The folder with its links followed, or as it is if it has not been seen."""
        found = resolve_so_far(self._root, folder)
        return found.path if found.entry else folder


def _absolute_folders(variable: str) -> list[str]:
    """The absolute folders in a list such as PATH, without their leading `/`."""
    folders = [folder for folder in variable.split(":") if folder.startswith("/")]
    return [normpath(folder).strip("/") for folder in folders]


def _vllm_elsewhere(metadata: str, image: str) -> SystemFailureError:
    message = f"has /{metadata}, but not its package beside it"
    remedy = "for an editable install, give the checkout as a folder"
    return SystemFailureError(Problem(message, remedy, file=image))


def _several_vllms(sites: list[str], image: str) -> SystemFailureError:
    listed = ", ".join(f"/{site}" for site in sites)
    message = f"has several vLLMs, and its PATH selects none of them: {listed}"
    remedy = "put the right environment on the image's PATH, or give its site-packages as a folder"
    return SystemFailureError(Problem(message, remedy, file=image))
