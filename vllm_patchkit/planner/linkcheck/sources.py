"""The modules of one tree, each found and summarised when it is first needed."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from vllm_patchkit.planner.linkcheck.summarise import summarise
from vllm_patchkit.planner.linkcheck.summary import Module, module_name, top_package
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree

_EXTENSION_SUFFIXES = (".so", ".pyd")
IMPORTABLE_SUFFIXES = (".py", ".pyc", *_EXTENSION_SUFFIXES)
_DEEPEST_FOLDER = 24  # a link to a parent folder would never end


class Sources:
    """The modules of the tree before or after a change. `changed` are the paths that differ.

    With the other tree's as `share_with`, each unchanged file is summarised once for both.
    """

    def __init__(
        self,
        tree: Tree,
        changed: Collection[str],
        share_with: Sources | None = None,
    ) -> None:
        self.changed = changed
        self.packages = frozenset(checked_packages(changed))
        self._tree = tree
        self._share_with = share_with
        self._record = Record(tree)
        self._modules: dict[str, Module | None] = {}  # by path
        self._listings: dict[str, dict[str, str]] = {}  # by folder
        self._shipped: dict[str, dict[str, str]] = {}  # by folder

    def read(self, path: str) -> bytes | None:
        """The file's bytes, or None if it is absent or is not a regular file."""
        try:
            file = self._tree.read(path)
        except ConflictError:
            return None
        if file is None:
            return None
        return file.data

    def module(self, path: str, source: bytes | None = None) -> Module | None:
        """The file's summary, or None if it is absent, too large, or not source that parses.

        A caller that has read the file passes `source`, to save reading it again.
        """
        if self._share_with and path not in self.changed:
            return self._share_with.module(path, source)
        if path not in self._modules:
            if source is None and path.endswith(".py"):
                source = self.read(path)
            if source is None:
                self._modules[path] = None
            else:
                is_changed = path in self.changed
                self._modules[path] = summarise(path, source, self.packages, is_changed)
        return self._modules[path]

    def changed_modules(self) -> Iterator[Module]:
        """The summaries of the changed Python files that this tree has."""
        for path in self.changed:
            if module := self.module(path):
                yield module

    def locate(self, name: str) -> str | None:
        """The path of the module `name`. A namespace package's is its folder, ending in `/`."""
        folder, _, stem = name.replace(".", "/").rpartition("/")
        listing = self._listing(folder)
        package = listing.get(f"{stem}/")
        if package and (init_file := self._listing(package.removesuffix("/")).get("__init__")):
            return init_file
        return listing.get(stem) or package

    def was_shipped(self, name: str) -> bool:
        """Whether RECORD lists the module `name`, in a file that the change does not touch.

        Such a module counts as present, since a tree may have been copied without its binaries.
        """
        folder = name.rpartition(".")[0].replace(".", "/")
        if folder not in self._shipped:
            self._shipped[folder] = self._recorded_modules(folder)
        path = self._shipped[folder].get(name)
        return path is not None and path not in self.changed

    def python_files(self) -> Iterator[str]:
        """The path of every Python file in the checked packages."""
        folders = sorted(self.packages)
        while folders:
            for path in self._listing(folders.pop()).values():
                if path.endswith(".py"):
                    yield path
                elif path.endswith("/") and path.count("/") < _DEEPEST_FOLDER:
                    folders.append(path.removesuffix("/"))

    def _recorded_modules(self, folder: str) -> dict[str, str]:
        """The paths that RECORD lists below a folder, by the name of their module."""
        try:
            paths = self._record.listed(folder)
        except ConflictError:  # RECORD is not a regular file
            return {}
        return {module_name(path): path for path in paths if path.endswith(IMPORTABLE_SUFFIXES)}

    def _listing(self, folder: str) -> dict[str, str]:
        """The importable paths in a folder, by their stem. A subfolder's stem ends in `/`."""
        if folder in self._listings:
            return self._listings[folder]
        listing: dict[str, str] = {}
        # Extensions come last, because one hides the source file of the same name.
        for name in sorted(self._tree.names(folder), key=_is_extension):
            stem, _, suffix = name.partition(".")
            is_subfolder = stem.endswith("/") and stem != "__pycache__/"
            is_only_bytecode = suffix == "pyc" and stem not in listing
            if suffix == "py" or _is_extension(name) or is_only_bytecode or is_subfolder:
                listing[stem] = f"{folder}/{name}" if folder else name
        self._listings[folder] = listing
        return listing


def _is_extension(name: str) -> bool:
    return name.endswith(_EXTENSION_SUFFIXES)


def checked_packages(changed: Collection[str]) -> set[str]:
    """The top-level packages that names are followed into: vLLM, and each that is changed."""
    packages = {"vllm"}
    for path in changed:
        if package := top_package(module_name(path)):
            packages.add(package)
    return packages
