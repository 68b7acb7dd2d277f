"""The overlay: an edit that replaces a whole file, or makes a new one."""

from __future__ import annotations

from collections.abc import Callable

from vllm_patchkit.model.patches import Overlay
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, digest, package_of
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Tree, folders_above, walk

# Gives an overlay's bytes. The caller decides whether that may mean a download.
OverlaySource = Callable[[Overlay], bytes]

# Two files are much the same if this share of their lines is common to both.
_SAME_FILE_SHARE = 0.5
_FEWEST_LINES_TO_COMPARE = 2


def require_place(tree: Tree, path: str) -> None:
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


def check_replacing(edit: Overlay, original: File, record: Record, *, is_pinned: bool) -> None:
    """Refuses to replace a file whose content would be lost without anyone having said so.

    `is_pinned` says that the catalog gives the overlay to this very build, and so to this file as
    it was shipped.
    """
    sha256 = digest(original.data)
    if sha256 in edit.base_sha256:
        return
    if edit.creates:
        message = "exists already with other text, but the overlay says that it creates the file"
        remedy = "upstream may have its own version now, so compare the two"
    elif record.shows_change(edit.file, original):
        message = "differs from RECORD, so someone has changed it, and the overlay would undo that"
        remedy = "put that change into the overlay, or drop the script that makes it"
    elif is_pinned:
        return
    else:
        message = "the overlay does not say which file it replaces, so it may undo upstream's work"
        remedy = "compare the two"
    remedy += f'; if the overlay is meant to replace it, add base_sha256 = "{sha256}"'
    raise ConflictError(Problem(message, remedy, file=edit.file))


def check_creating(edit: Overlay, data: bytes, tree: Tree, *, is_pinned: bool) -> str | None:
    """Refuses an overlay of an absent file, unless it is meant to make one that can be loaded.

    A pinned overlay was written for a build that lacks the file, so it gets only a warning.
    """
    package = f"{edit.file.removesuffix('.py')}/__init__.py"
    if edit.file.endswith(".py") and tree.read(package):
        message = f"would never be loaded: it has become the package {package}"
        remedy = "make the patch again for that package"
        raise ConflictError(Problem(message, remedy, file=edit.file))
    if edit.creates:
        return None
    message = "does not exist in this target"
    remedy = "if upstream has renamed it, make the overlay again for that file"
    if moved_to := _new_place(edit.file, data, tree):
        message += f": it seems to have moved to {moved_to}"
        remedy = "make the overlay again for that file"
    elif meant := _misspelt(edit.file, data, tree):
        message += f": it seems to be meant for {meant}"
        remedy = "correct the path"
    elif is_pinned:
        return f"{edit.file} is a new file; if that is meant, add to its [[edit]]: creates = true"
    remedy += "; if this is a new one, add creates = true"
    raise ConflictError(Problem(message, remedy, file=edit.file))


def pin_warning(edit: Overlay, data: bytes) -> str | None:
    """The warning for a downloaded overlay that has no sha256; None for any other."""
    if edit.sha256 or edit.payload is not None:
        return None
    return f'{edit.file} is pinned by commit alone; add to its [[edit]]: sha256 = "{digest(data)}"'


def _new_place(path: str, data: bytes, tree: Tree) -> str | None:
    """The package's one other file of the same name whose text is much the same, if it has one."""
    name = path.rpartition("/")[2]
    others = [other for other in walk(tree, package_of(path)) if other.endswith(f"/{name}")]
    alike = _much_the_same(others, data, tree)
    return alike[0] if len(alike) == 1 else None


def _misspelt(path: str, data: bytes, tree: Tree) -> str | None:
    """A file of the same folder with nearly this name, and much the same text."""
    from difflib import get_close_matches

    if path.endswith(".json"):  # a new tuned config is a near copy of another, in name and text
        return None
    folder, _, name = path.rpartition("/")
    names = get_close_matches(name, list(tree.names(folder)), cutoff=0.85)
    others = [f"{folder}/{each}".lstrip("/") for each in names if not each.endswith("/")]
    return next(iter(_much_the_same(others, data, tree)), None)


def _much_the_same(paths: list[str], data: bytes, tree: Tree) -> list[str]:
    """Those of the files whose text is much the same as `data`."""
    lines = _code_lines(data)
    if len(lines) < _FEWEST_LINES_TO_COMPARE:
        return []
    alike = []
    for path in paths:
        if file := tree.read(path):
            theirs = _code_lines(file.data)
            if 2 * len(lines & theirs) >= _SAME_FILE_SHARE * (len(lines) + len(theirs)):
                alike.append(path)
    return alike


def _code_lines(data: bytes) -> set[bytes]:
    """A file's distinct lines, less comments (a licence is the same everywhere) and punctuation."""
    lines = (line.strip() for line in data.splitlines())
    return {line for line in lines if len(line) > 2 and not line.startswith((b"#", b"//"))}
