"""Finds the site-packages whose vLLM an image would run."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.image.rootfs import RootFs, follow, join, peek, text_at

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SITE = re.compile(r"(?P<prefix>.*?)/?lib(?:64)?/python[^/]*/(?:site|dist)-packages")
_CACHE = re.compile(r"(^|/)(\.cache|pkgs|pip-[^/]+|(archive|builds|environments|sdists)-v\d+)/")
_ENVIRONMENT = re.compile(r"env|conda|mamba|miniforge|python|vllm")
_SYSTEM = ("", "usr", "usr/local")


def find_site_packages(root: RootFs, variables: Mapping[str, str], image: str) -> str:
    search = _Search(root, variables)
    while True:
        sites = search.sites()
        chosen = search.choose(sites)
        if chosen and not search.may_be_outranked(chosen):
            return chosen
        if not root.descend() and sites == search.sites():
            break
    if chosen or len(sites) == 1:
        return chosen or sites[0]
    raise _ambiguous(sites, image) if sites else _no_vllm(image)


class _Search:
    def __init__(self, root: RootFs, variables: Mapping[str, str]) -> None:
        self._root = root
        self._path = _folders(variables.get("PATH") or _DEFAULT_PATH)
        self._python_path = _folders(variables.get("PYTHONPATH", ""))
        self._named = _folders(
            ":".join(variables.get(k, "") for k in ("VIRTUAL_ENV", "CONDA_PREFIX"))
        )

    def sites(self) -> list[str]:
        folders = self._root.folders_with("vllm")
        likely = {f for f in folders if f.endswith("-packages") and not _CACHE.search(f)}
        likely |= folders & set(map(self._real, self._python_path))
        return sorted(filter(self._holds_vllm, likely))

    def choose(self, sites: list[str]) -> str | None:
        for folder in map(self._real, self._python_path):
            if folder in sites:
                return folder
        if len(sites) == 1:
            return sites[0] if any(self._serves(f, sites[0]) for f in self._path) else None
        return next(filter(None, (self._loaded_by(each, sites) for each in self._pythons())), None)

    def may_be_outranked(self, site: str) -> bool:
        """Whether an environment comes earlier on PATH, whose first layer is still unread."""
        for folder in self._path:
            if self._serves(folder, site):
                break
            if _ENVIRONMENT.search(folder) or posixpath.dirname(folder) in self._named:
                python = peek(self._root, folder)
                if not self._root.is_decided(join(python.path, "python3")):
                    return True
        return False

    def _holds_vllm(self, site: str) -> bool:
        package = follow(self._root, f"{site}/vllm")
        return bool(package.entry and self._root.entry(f"{package.path}/__init__.py"))

    def _pythons(self) -> Iterator[str]:
        """The interpreter of `vllm` on PATH, then `python3` on PATH."""
        if script := self._which("vllm"):
            named = re.match(r"#! */(\S*/python[\d.]*)\s", text_at(self._root, script))
            yield named[1] if named else join(posixpath.dirname(script), "python3")
        if python := self._which("python3"):
            yield python

    def _which(self, program: str) -> str | None:
        places = ((join(f, program), peek(self._root, f)) for f in self._path)
        found = (p for p, at in places if at.entry and self._root.entry(join(at.path, program)))
        return next(found, None)

    def _loaded_by(self, python: str, sites: list[str]) -> str | None:
        own = [site for site in sites if self._serves(posixpath.dirname(python), site)]
        if len(own) > 1:
            name = posixpath.basename(follow(self._root, python).path)
            versioned = [site for site in own if f"/{name}/" in site] or own
            own = [site for site in versioned if site.startswith("usr/local/")] or versioned
        return own[0] if len(own) == 1 else None

    def _serves(self, bin_folder: str, site: str) -> bool:
        match = _SITE.fullmatch(site)
        prefix = self._real(posixpath.dirname(bin_folder))
        if not match or posixpath.basename(bin_folder) != "bin":
            return False
        return prefix == match["prefix"] or (prefix in _SYSTEM and match["prefix"] in _SYSTEM)

    def _real(self, folder: str) -> str:
        place = peek(self._root, folder)
        return place.path if place.entry else folder


def _folders(variable: str) -> list[str]:
    return [posixpath.normpath(each).strip("/") for each in variable.split(":") if each[:1] == "/"]


def _no_vllm(image: str) -> SystemFailureError:
    message = "has no vLLM in any site-packages or dist-packages"
    remedy = "check the image's name; for an editable install, give the checkout as a folder"
    return SystemFailureError(Problem(message, remedy, file=image))


def _ambiguous(sites: list[str], image: str) -> SystemFailureError:
    listed = ", ".join(f"/{site}" for site in sites)
    message = f"has several vLLMs, and its PATH selects none of them: {listed}"
    remedy = "put the right environment on the image's PATH, or give its site-packages as a folder"
    return SystemFailureError(Problem(message, remedy, file=image))
