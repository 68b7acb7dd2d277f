"""The overlay: an edit that replaces a whole file, or makes a new one."""

from __future__ import annotations

from collections.abc import Callable

from vllm_patchkit.model.patches import Overlay
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, digest
from vllm_patchkit.runtime.trees import Tree, folders_above

# Gives an overlay's bytes. The caller decides whether that may mean a download.
OverlaySource = Callable[[Overlay], bytes]


def apply(edit: Overlay, tree: Tree, fetch: OverlaySource) -> File:
    """The file as the overlay leaves it. Nothing is fetched if its hash shows that it is there."""
    file = tree.read(edit.file)
    if file and digest(file.data) == edit.sha256:
        return file
    _require_place(tree, edit.file)
    if file is None:
        return File(fetch(edit))
    return file.with_data(fetch(edit))


def pin_warning(edit: Overlay, data: bytes) -> str | None:
    """The warning for a downloaded overlay that has no sha256; None for any other."""
    if edit.sha256 or edit.payload is not None:
        return None
    return f'{edit.file} is pinned by commit alone; add to its [[edit]]: sha256 = "{digest(data)}"'


def _require_place(tree: Tree, path: str) -> None:
    """Refuses a path in a package that is not installed, or below something that is no folder."""
    package, slash, _ = path.partition("/")
    # A file made there would pass for a patch, and do nothing.
    if slash and f"{package}/" not in tree.names(""):
        message = f"belongs to the package {package}, which is not installed in this target"
        raise ConflictError(Problem(message, "install it, or correct the path", file=path))
    for folder, parent, name in folders_above(path):
        if name in tree.names(parent):
            message = f"cannot be created: {folder} is a file, not a folder"
            raise ConflictError(Problem(message, "correct the path", file=path))
