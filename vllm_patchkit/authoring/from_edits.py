"""--from-edits: the installed files that differ from RECORD."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from packaging.utils import canonicalize_name

from vllm_patchkit.authoring.change import (
    Change,
    ChangeSource,
    apply_exclude,
    is_excluded,
    is_leftover,
    listed,
)
from vllm_patchkit.authoring.other_edits import edits_outside
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Progress, StrPath
from vllm_patchkit.runtime.errors import ConflictError, PatchkitError, Problem
from vllm_patchkit.runtime.files import File, hash_file, package_of
from vllm_patchkit.runtime.record import Record, project_of, record_rows
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.store.formats import BASELINES
from vllm_patchkit.runtime.trees import Layered, Tree, walk
from vllm_patchkit.targets import open_target
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.wheel.published import open_release

_GIVE_BASE = "name an unedited copy of this very build with --base TARGET"


class _Differences(NamedTuple):
    """The paths at which a package differs from RECORD."""

    changed: list[str]  # edited or new
    missing: list[str]
    leftovers: list[str]  # new, and named like a backup or a marker


class _Release(NamedTuple):
    """A version of a project on the user's index."""

    project: str
    version: str

    def __str__(self) -> str:
        if self.project == "vllm":
            return f"pypi:{self.version}"
        return f"the wheel of {self.project} {self.version}"


@dataclass(frozen=True, kw_only=True)
class FromEdits(ChangeSource):
    """The changes that were made to the packages since they were installed.

    `base` names a target with the original files. Without it, they come from the released wheels.
    The change starts from the originals, and has no summary: `on_applied.py` goes on from there.
    """

    from_edits: bool
    amend: bool = False
    base: StrPath | None = None

    def read(self, tree: Tree, identity: Identity, progress: Progress) -> Change:
        baseline = Baseline(tree, allow_edited=True)
        record = baseline.record
        packages = self.all_packages(identity)
        edited = []
        notes = []
        for package in packages:
            changed, missing, leftovers = _compare_with_record(tree, record, package)
            if leftovers:
                notes.append(f"new, but named like backups, so left out: {listed(leftovers)}")
            edited += changed
            edited += [path for path in missing if path.endswith(".py")]
            # Images drop binaries to save space, so a missing one is not an edit.
            if dropped := [path for path in missing if not path.endswith(".py")]:
                notes.append(f"missing, but not Python, so not taken for edits: {listed(dropped)}")
        others = edits_outside(tree, packages)
        _refuse_other_edits([path for path in others if not is_excluded(path, self.exclude)])
        if not edited:
            raise ConflictError(Problem("no installed file differs from RECORD", "edit one first"))
        paths, exclusion_notes = apply_exclude(edited + others, self.exclude)
        notes += exclusion_notes
        paths = [path for path in paths if not _is_only_patched(baseline, path)]
        base = os.fspath(self.base) if self.base else None
        return Change(
            before=Layered(baseline, _originals(baseline, paths, base, identity.arch, progress)),
            files={path: tree.read(path) for path in paths},
            summary="",
            notes=tuple(notes),
        )


def _refuse_other_edits(paths: list[str]) -> None:
    """Raises ConflictError for edits of other packages, which may be the user's or the image's."""
    problems = []
    for package in dict.fromkeys(map(package_of, paths)):
        files = [path for path in paths if package_of(path) == package]
        message = f"has edits too: {listed(files)}"
        if files == [package]:  # a single module
            remedy = f"leave it out with --exclude {package}, and write that edit by hand"
        else:
            remedy = (
                f"take them with --package {package}, or leave them with --exclude '{package}/**'"
            )
        problems.append(Problem(message, remedy, file=package))
    if problems:
        raise ConflictError(*problems)


def _compare_with_record(tree: Tree, record: Record, package: str) -> _Differences:
    """The files of the package that differ from RECORD. Bytecode does not count."""
    if not record.covers(f"{package}/"):
        remedy = "in a checkout, pipe `git diff` into --from-diff -"
        raise ConflictError(Problem("no RECORD says what was installed", remedy, file=package))
    present = set(walk(tree, package))
    recorded = {path for path in record.listed(package) if path.startswith(f"{package}/")}
    changed = []
    leftovers = []
    for path in sorted(present):
        if path not in recorded and is_leftover(path):
            if not path.endswith(".pyc"):
                leftovers.append(path)
        elif not record.agrees(path, tree.read(path)):
            changed.append(path)
    missing = [path for path in sorted(recorded - present) if not path.endswith(".pyc")]
    return _Differences(changed, missing, leftovers)


def _is_only_patched(baseline: Baseline, path: str) -> bool:
    """Whether patchkit alone has changed the file since it was installed."""
    return path not in baseline.edited and baseline.record.agrees(path, baseline.read(path))


def _originals(
    baseline: Baseline, paths: list[str], base: str | None, arch: str, progress: Progress
) -> dict[str, File | None]:
    """Each file as it was installed, from the stored baseline or else a base; None if it is new."""
    tree, record = baseline.current, baseline.record
    originals: dict[str, File | None] = {}
    # A base may need the network, so it is opened only when a file is wanted from it.
    bases: dict[str | _Release, Tree] = {}
    with ExitStack() as cleanup:
        for path in paths:
            shipped_hash = record.shipped(path)
            if shipped_hash is None:
                originals[path] = None
                continue
            original = tree.read(f"{BASELINES}/{shipped_hash}")
            name = base or _release_with(tree, path)
            if original is None:
                if name not in bases:
                    bases[name] = cleanup.enter_context(_open_base(name, arch, progress, paths))
                original = bases[name].read(path)
            if original is None or hash_file(original) != shipped_hash:
                message = f"in {name} is not the file that was installed here"
                raise ConflictError(Problem(message, _GIVE_BASE, file=path))
            # RECORD says nothing of modes, so the installed file's is taken for the original's.
            installed = baseline.read(path) or original
            originals[path] = installed.with_data(original.data)
    return originals


def _release_with(tree: Tree, path: str) -> _Release:
    """The installed release whose RECORD lists the file."""
    folders = [name for name in tree.names("") if project_of(name)]
    for folder in sorted(folders, key=lambda name: not name.startswith(package_of(path))):
        if any(listed == path for listed, _, _ in record_rows(tree, folder)):
            project, _, version = folder.removesuffix(".dist-info/").rpartition("-")
            return _Release(canonicalize_name(project), version)
    raise ConflictError(Problem("no RECORD says where it came from", _GIVE_BASE, file=path))


@contextmanager
def _open_base(
    base: str | _Release, arch: str, progress: Progress, paths: list[str]
) -> Iterator[Tree]:
    """The unpatched files of a base. An error in opening it also says why it was wanted."""
    with ExitStack() as cleanup:
        try:
            if isinstance(base, _Release):
                opened: AbstractContextManager[Target] = open_release(
                    base.version, arch, progress, base.project
                )
            else:
                servers = list(dict.fromkeys(["vllm", *map(package_of, paths)]))
                opened = open_target(base, arch, progress, servers=servers)
            baseline = Baseline(cleanup.enter_context(opened).tree)
        except PatchkitError as error:
            why = Problem(f"the originals were to come from {base}", _GIVE_BASE)
            raise type(error)(*error.problems, why) from error
        yield baseline
