"""The modules of one tree, each found and read when it is first needed."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from vllm_patchkit.planner.linkcheck.summarise import summarise
from vllm_patchkit.planner.linkcheck.summary import Module, module_name
from vllm_patchkit.planner.linkcheck.syntax import parse
from vllm_patchkit.runtime.errors import ConflictError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.runtime.trees import Tree

IMPORTABLE = (".py", ".so", ".pyd", ".pyc")
_DEEPEST_FOLDER = 24  # a link to a parent folder has no bottom


class Sources:
    """With `other`, the files that did not change are taken from there."""

    def __init__(self, tree: Tree, changed: Collection[str], other: Sources | None = None) -> None:
        self.changed = changed
        self.packages: set[str] = other.packages if other else _packages(changed)
        self._tree = tree
        self._other = other
        self._modules: dict[str, Module | None] = {}
        self._listings: dict[str, dict[str, str]] = {}
        self._recorded: dict[str, str] | None = None

    def read(self, path: str) -> bytes | None:
        try:
            file = self._tree.read(path)
        except ConflictError:
            return None
        return None if file is None else file.data

    def module(self, path: str, source: bytes | None = None) -> Module | None:
        """None if it is absent, or is not source that this Python can parse."""
        if self._other and path not in self.changed:
            return self._other.module(path, source)
        if path not in self._modules:
            if source is None and path.endswith(".py"):
                source = self.read(path)
            tree = None if source is None else parse(source)
            summary = (
                summarise(path, source, tree, self.packages)
                if tree and source is not None
                else None
            )
            self._modules[path] = summary
        return self._modules[path]

    def locate(self, name: str) -> str | None:
        """The module's file; for a namespace package, its folder with `/` at the end."""
        folder, _, stem = name.replace(".", "/").rpartition("/")
        listing = self._listing(folder)
        package = listing.get(f"{stem}/")
        initialiser = package and self._listing(package[:-1]).get("__init__")
        return initialiser or listing.get(stem) or package

    def was_shipped(self, name: str) -> bool:
        """Whether RECORD has the module. A tree may have been copied without its binaries."""
        if self._recorded is None:
            folders = [each for each in self._tree.names("") if each.endswith(".dist-info/")]
            ours = [each for each in folders if each.lower().startswith(tuple(self.packages))]
            text = b"\n".join(self.read(f"{each}RECORD") or b"" for each in ours)
            paths = (row.partition(",")[0] for row in text.decode(errors="replace").splitlines())
            self._recorded = {module_name(p): p for p in paths if p.endswith(IMPORTABLE)}
        return name in self._recorded and self._recorded[name] not in self.changed

    def python_files(self) -> Iterator[str]:
        pending = sorted(self.packages)
        while pending:
            for path in self._listing(pending.pop()).values():
                if path.endswith(".py"):
                    yield path
                elif path.endswith("/") and path.count("/") < _DEEPEST_FOLDER:
                    pending.append(path[:-1])

    def _listing(self, folder: str) -> dict[str, str]:
        """Paths by the name that imports them. An extension hides source of the same name."""
        if folder not in self._listings:
            entries = self._listings[folder] = {}
            for name in sorted(self._tree.names(folder), key=lambda n: n.endswith((".so", ".pyd"))):
                stem, _, suffix = name.partition(".")
                is_binary = name.endswith((".so", ".pyd")) or (
                    suffix == "pyc" and stem not in entries
                )
                if suffix == "py" or is_binary or (stem.endswith("/") and stem != "__pycache__/"):
                    entries[stem] = f"{folder}/{name}" if folder else name
        return self._listings[folder]


def _packages(changed: Collection[str]) -> set[str]:
    return {"vllm", *(module_name(path).partition(".")[0] for path in changed)} - {""}
