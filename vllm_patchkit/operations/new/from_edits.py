"""--from-edits: the installed files that differ from RECORD."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache

from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Progress
from vllm_patchkit.operations.new.change import Change, is_leftover, listed
from vllm_patchkit.runtime.errors import ConflictError, PatchkitError, Problem
from vllm_patchkit.runtime.files import File, digest_of
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.store.formats import BASELINES, read_state
from vllm_patchkit.runtime.trees import Layered, Tree, walk
from vllm_patchkit.targets import open_target

_GIVE_BASE = "name an unedited copy of this very build with --base TARGET"


def from_edits(
    tree: Tree, identity: Identity, packages: Iterable[str], base: str | None, progress: Progress
) -> Change:
    record, notes = Record(tree), list[str]()
    files = {p: tree.read(p) for package in packages for p in _edited(tree, record, package, notes)}
    if not files:
        raise ConflictError(Problem("no installed file differs from RECORD", "edit one first"))
    stored = read_state(tree)["files"]
    if ids := sorted({i for path in files.keys() & stored.keys() for i in stored[path]["patches"]}):
        notes.append(f"it includes what patchkit has applied here: {listed(ids)}")
    with ExitStack() as cleanup:
        name = base or f"pypi:{identity.version}"
        release = cache(lambda: _open(name, identity.arch, progress, cleanup))
        originals = {path: _original(path, tree, record, name, release) for path in files}
    return Change(Layered(tree, originals), files, f"Edits of {listed(sorted(files))}", notes=notes)


def _edited(tree: Tree, record: Record, package: str, notes: list[str]) -> list[str]:
    if not record.covers(f"{package}/"):
        remedy = "in a checkout, pipe `git diff` into --from-diff -"
        raise ConflictError(Problem("no RECORD says what was installed", remedy, file=package))
    present = set(walk(tree, package))
    recorded = {path for path in record.listed(package) if path.startswith(f"{package}/")}
    kept = {path for path in present if path in recorded or not is_leftover(path)}
    # Images drop binaries to save space, and that is nobody's fix.
    gone = sorted(path for path in recorded - present if not path.endswith(".pyc"))
    if dropped := [path for path in gone if not path.endswith(".py")]:
        notes.append(f"missing, but not Python, so not taken for edits: {listed(dropped)}")
    changed = [path for path in sorted(kept) if not record.agrees(path, tree.read(path))]
    return changed + [path for path in gone if path.endswith(".py")]


def _open(name: str, arch: str, progress: Progress, cleanup: ExitStack) -> Tree:
    try:
        return Baseline(cleanup.enter_context(open_target(name, arch, progress)).tree)
    except PatchkitError as error:
        why = Problem(f"the originals were to come from {name}", _GIVE_BASE)
        raise type(error)(*error.problems, why) from error


def _original(
    path: str, tree: Tree, record: Record, name: str, release: Callable[[], Tree]
) -> File | None:
    shipped = record.shipped(path)
    if shipped is None:
        return None
    original = tree.read(f"{BASELINES}/{shipped}") or release().read(path)
    if original is None or digest_of(original) != shipped:
        message = f"in {name} is not the file that was installed here"
        raise ConflictError(Problem(message, _GIVE_BASE, file=path))
    return (tree.read(path) or original).with_data(original.data)
