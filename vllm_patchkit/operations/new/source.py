"""The options of `new` that say where the change comes from, and the choice among the sources."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from vllm_patchkit.authoring.change import Change
from vllm_patchkit.authoring.convert import change_from_script
from vllm_patchkit.authoring.diff_paths import PathOptions
from vllm_patchkit.authoring.from_diff import change_from_diff, change_from_pr
from vllm_patchkit.authoring.from_edits import change_from_edits
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Progress, StrPath
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.files import package_of
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Directory, Tree
from vllm_patchkit.targets import open_target


@dataclass(frozen=True)
class Source:
    """The source of a new patch, which is one of the first four fields, and its options."""

    diff: StrPath | None
    pull_request: int | str | None
    edits: bool
    script: StrPath | None
    base: StrPath | None
    work: StrPath | None
    paths: PathOptions
    progress: Progress
    no_sandbox: bool = False

    @property
    def folder(self) -> Path | None:
        """The folder of diffs, if that is the source."""
        if self.diff and os.path.isdir(self.diff):
            return Path(self.diff)
        return None

    def validate(self) -> None:
        """Raises UsageError unless there is exactly one source, and it takes these options."""
        given = [
            self.diff is not None,
            self.pull_request is not None,
            bool(self.edits),
            self.script is not None,
        ]
        if given.count(True) != 1:
            remedy = "give one of --from-diff, --from-pr, --from-edits and --from-script"
            raise UsageError(Problem("a new patch needs exactly one source", remedy))
        if self.no_sandbox and self.script is None:
            raise UsageError(Problem("--no-sandbox is only for --from-script", "leave it out"))
        if self.folder and self.base:
            remedy = "give that vLLM to --target, and then carry the patches over with `port`"
            raise UsageError(Problem("a folder of diffs takes no --base", remedy))
        if self.script is not None and self.base:
            raise UsageError(Problem("--base has no effect with --from-script", "leave it out"))
        for_a_diff = {"--root": self.paths.root, "--strip": self.paths.strip, "--work": self.work}
        for flag, value in for_a_diff.items():
            if value is not None and (self.edits or self.script is not None):
                message = f"{flag} has no effect without --from-diff or --from-pr"
                raise UsageError(Problem(message, "leave it out"))

    def paths_for(self, identity: Identity) -> PathOptions:
        """The path options, with the target's own server first among the packages."""
        packages = dict.fromkeys([identity.package, *self.paths.packages])
        return self.paths._replace(packages=list(packages))

    def read(self, tree: Tree, identity: Identity) -> Change:
        """The change that this source makes to the target `tree`."""
        paths = self.paths_for(identity)
        if self.edits:
            return change_from_edits(
                tree,
                paths.packages,
                paths.exclude,
                base=os.fspath(self.base) if self.base else None,
                arch=identity.arch,
                progress=self.progress,
            )
        baseline = Baseline(tree)
        if self.script is not None:
            script = Path(self.script)
            root = tree.root if isinstance(tree, Directory) else None
            return change_from_script(
                script, baseline, root, paths.packages, paths.exclude, sandbox=not self.no_sandbox
            )
        with ExitStack() as cleanup:
            bases = self._bases_of_diff(identity, cleanup)
            if self.diff is not None:
                return change_from_diff(os.fspath(self.diff), baseline, paths, bases)
            return change_from_pr(str(self.pull_request), baseline, paths, bases)

    def warnings(self, changes: Sequence[Change]) -> list[str]:
        """A warning for each option that was given, but had no effect on these changes."""
        is_diff = not self.edits and self.script is None
        changed = {package_of(path) for change in changes for path in change.files}
        warnings = []
        if self.base and not self.edits and not any(change.merged for change in changes):
            warnings.append("--base has no effect without --from-edits, or a diff to merge")
        if is_diff and self.paths.packages and changed.isdisjoint(self.paths.packages):
            warnings.append("--package has no effect: the diff changes no such package")
        return warnings

    def _bases_of_diff(self, identity: Identity, cleanup: ExitStack) -> Iterator[Tree]:
        """The target that --base names, opened only when a diff needs it."""
        if self.base:
            name = os.fspath(self.base)
            opened = open_target(name, identity.arch, self.progress, servers=[identity.package])
            yield Baseline(cleanup.enter_context(opened).tree)
