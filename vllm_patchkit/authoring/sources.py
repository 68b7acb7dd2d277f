"""The sources of a new patch. Each is one class, whose fields are the options that it takes.

To add a source, write its class, list it in `_SOURCES`, and add its options to `SourceKeywords`.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypedDict

from vllm_patchkit.authoring.change import Change
from vllm_patchkit.authoring.convert import change_from_script
from vllm_patchkit.authoring.diff_paths import PathOptions, normalized_root
from vllm_patchkit.authoring.from_diff import change_from_diff, change_from_pr
from vllm_patchkit.authoring.from_edits import change_from_edits
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Progress, StrPath
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.files import package_of
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Directory, Tree
from vllm_patchkit.targets import open_target


class SourceKeywords(TypedDict, total=False):
    """The keywords of `new_patch` that name its source, and the options of all sources."""

    from_diff: StrPath | None
    from_pr: int | str | None
    from_edits: bool
    from_script: StrPath | None
    packages: Sequence[str]
    exclude: Sequence[str]
    base: StrPath | None
    root: str | None
    strip: int | None
    work: StrPath | None
    no_sandbox: bool


@dataclass(frozen=True, kw_only=True)
class ChangeSource(ABC):
    """Where the change of a new patch comes from."""

    packages: Sequence[str] = ()
    exclude: Sequence[str] = ()

    @abstractmethod
    def read(self, tree: Tree, identity: Identity, progress: Progress) -> Change:
        """The change that this source makes to the target `tree`."""

    def warnings(self, changes: Sequence[Change]) -> list[str]:
        """A warning for each option that was given, but had no effect on these changes."""
        return []

    def all_packages(self, identity: Identity) -> list[str]:
        """The packages that the change may be about, with the target's own server first."""
        return list(dict.fromkeys([identity.package, *self.packages]))


@dataclass(frozen=True, kw_only=True)
class FromEdits(ChangeSource):
    """The user's edits of the installed files. `base` is a TARGET that has their originals."""

    from_edits: bool
    base: StrPath | None = None

    def read(self, tree: Tree, identity: Identity, progress: Progress) -> Change:
        base = os.fspath(self.base) if self.base else None
        packages = self.all_packages(identity)
        return change_from_edits(
            tree, packages, self.exclude, base=base, arch=identity.arch, progress=progress
        )


@dataclass(frozen=True, kw_only=True)
class FromScript(ChangeSource):
    """An old patch script, which is run on a copy of the target."""

    from_script: StrPath
    no_sandbox: bool = False

    def read(self, tree: Tree, identity: Identity, progress: Progress) -> Change:
        root = tree.root if isinstance(tree, Directory) else None
        script, packages = Path(self.from_script), self.all_packages(identity)
        return change_from_script(
            script, Baseline(tree), root, packages, self.exclude, sandbox=not self.no_sandbox
        )


@dataclass(frozen=True, kw_only=True)
class DiffSource(ChangeSource):
    """A source that gives a diff. One made on `base` is merged, with its conflicts in `work`."""

    base: StrPath | None = None
    root: str | None = None
    strip: int | None = None
    work: StrPath | None = None

    def __post_init__(self) -> None:
        if self.strip is not None and self.strip < 0:
            raise UsageError(Problem(f"--strip {self.strip} is below 0", "count as for `patch -p`"))

    @abstractmethod
    def read_diff(self, baseline: Tree, paths: PathOptions, bases: Iterator[Tree]) -> Change:
        """The change that the diff makes. `bases` gives the code that it may have been made on."""

    def read(self, tree: Tree, identity: Identity, progress: Progress) -> Change:
        with ExitStack() as cleanup:
            bases = self._bases(identity, progress, cleanup)
            return self.read_diff(Baseline(tree), self.path_options(identity), bases)

    def path_options(self, identity: Identity) -> PathOptions:
        """How to read the diff's paths. Raises UsageError for a wrong --root."""
        root = None if self.root is None else normalized_root(self.root)
        return PathOptions(self.exclude, root, self.strip, self.all_packages(identity))

    def warnings(self, changes: Sequence[Change]) -> list[str]:
        warnings = []
        if self.base and not any(change.merged for change in changes):
            warnings.append("--base has no effect without --from-edits, or a diff to merge")
        changed = {package_of(path) for change in changes for path in change.files}
        if self.packages and changed.isdisjoint(self.packages):
            warnings.append("--package has no effect: the diff changes no such package")
        return warnings

    def _bases(self, identity: Identity, progress: Progress, cleanup: ExitStack) -> Iterator[Tree]:
        """The target that --base names, opened only when a diff needs it."""
        if self.base:
            name = os.fspath(self.base)
            opened = open_target(name, identity.arch, progress, servers=[identity.package])
            yield Baseline(cleanup.enter_context(opened).tree)


@dataclass(frozen=True, kw_only=True)
class FromDiff(DiffSource):
    """A diff in a file, or "-" for stdin. `from_folder.py` reads a folder of them."""

    from_diff: StrPath

    def read_diff(self, baseline: Tree, paths: PathOptions, bases: Iterator[Tree]) -> Change:
        return change_from_diff(os.fspath(self.from_diff), baseline, paths, bases)


@dataclass(frozen=True, kw_only=True)
class FromPullRequest(DiffSource):
    """A pull request on GitHub, by its link or by its number in vLLM's repository."""

    from_pr: int | str

    def read_diff(self, baseline: Tree, paths: PathOptions, bases: Iterator[Tree]) -> Change:
        return change_from_pr(str(self.from_pr), baseline, paths, bases)


_SOURCES: dict[str, type[ChangeSource]] = {
    "from_diff": FromDiff,
    "from_pr": FromPullRequest,
    "from_edits": FromEdits,
    "from_script": FromScript,
}


def source_from(keywords: SourceKeywords) -> ChangeSource:
    """The source that the keywords name. Raises UsageError for an option that it does not take."""
    if unknown := keywords.keys() - SourceKeywords.__annotations__.keys():
        raise TypeError(f"new_patch() got an unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {
        name: value for name, value in keywords.items() if value is not None and value is not False
    }
    chosen = [name for name in _SOURCES if name in given]
    if len(chosen) != 1:
        remedy = f"give one of {', '.join(map(_flag, _SOURCES))}"
        raise UsageError(Problem("a new patch needs exactly one source", remedy))
    source_class = _SOURCES[chosen[0]]
    if unused := given.keys() - {field.name for field in fields(source_class)}:
        message = f"{_flag(min(unused))} has no effect with {_flag(chosen[0])}"
        raise UsageError(Problem(message, "leave it out"))
    return source_class(**given)


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")
