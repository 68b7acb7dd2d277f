"""Runs rewrites on the bytes of files, and checks each result."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from vllm_patchkit.edits.compiling import compile_error
from vllm_patchkit.edits.rewrite import expected, scope, state
from vllm_patchkit.edits.rewrite.actions import BaseAction
from vllm_patchkit.edits.rewrite.matching import search
from vllm_patchkit.edits.rewrite.pattern import parse_pattern
from vllm_patchkit.edits.rewrite.refusal import RefusalError
from vllm_patchkit.edits.rewrite.source import Source, Splice, load, load_cached
from vllm_patchkit.model.patches import Rewrite
from vllm_patchkit.runtime.errors import ConflictError, Problem

_MOST_BYTES_KEPT = 1 << 20  # of the files whose trees are kept, besides the one being edited
_MOST_UNSHARED_TREES = 3  # of one file, where each version is parsed whole


class Outcome(NamedTuple):
    """A file after a rewrite. If the result was there already, `data` is the given object."""

    data: bytes
    warnings: tuple[str, ...] = ()


class Rewriter:
    """Makes the rewrites of one plan, and parses each file for them only once.

    After an edit, only the changed statements are parsed and checked; `results_hold` then checks
    each file as a whole. With `check_each`, that is done after every edit. It is slower, but the
    edit that is at fault is the one that is refused.

    `share_tree(file, data, tree)` is called with a changed file's trees from before and after its
    edits, just before they are freed. It saves the caller a parse, and must not change the tree.
    """

    def __init__(
        self,
        *,
        check_each: bool = False,
        share_tree: Callable[[str, bytes, ast.Module], None] = lambda *_: None,
    ) -> None:
        self._check_each = check_each
        self._share_tree = share_tree
        # The versions of each file by their bytes. The file that was last used comes last.
        self._versions: dict[str, dict[bytes, Source]] = {}
        # For each file, the bytes before and after each edit.
        self._steps: dict[str, set[tuple[bytes, bytes]]] = {}
        # The results that have passed the check of the whole file.
        self._checked: set[bytes] = set()
        self._current: Source | None = None

    def apply(self, edit: Rewrite, data: bytes, neighbours: Sequence[Rewrite] = ()) -> Outcome:
        """The edited file. Raises ConflictError if the edit neither applies nor is there."""
        with _as_conflict(edit.file):
            source = self.source(edit.file, data)
            action = state.surveyed(edit, source, neighbours)
            if state.is_present(action):
                return Outcome(data)
            warnings = tuple(action.warnings())
            splices = _splices(action)
            lines = source.spliced(splices)
            edited = source.encode(lines)

            after = None if self._check_each else source.reparsed(splices, lines)
            if after is None:
                _require_compiles(edit, data, edited)
                after = self._load(edited)
                self._checked.add(edited)
            _require_as_expected(action, after)
            _require_no_anchors(state.surveyed(edit, after, neighbours))
            self._keep(edit.file, edited, after)
            self._steps.setdefault(edit.file, set()).add((data, edited))
            return Outcome(edited, warnings)

    def is_present(self, edit: Rewrite, data: bytes, neighbours: Sequence[Rewrite] = ()) -> bool:
        """True if the result is there, False if the edit applies; otherwise ConflictError."""
        with _as_conflict(edit.file):
            source = self.source(edit.file, data)
            return state.is_present(state.surveyed(edit, source, neighbours))

    def contains(self, data: bytes, file: str, find: str, inside: str | None) -> bool:
        """Whether the pattern matches. A missing scope holds nothing."""
        with _as_conflict(file):
            return bool(search(parse_pattern(find), scope.lookup(self.source(file, data), inside)))

    def results_hold(self, kept: Iterable[tuple[str, bytes]]) -> bool:
        """Whether the results that the plan has kept are right as whole files, and compile.

        `kept` has each file and its bytes after each such edit, in order. Of a series of edits,
        only the last result is checked. If one fails, make the plan again with `check_each`.
        This frees the trees, so call it last.
        """
        ends: dict[str, list[bytes]] = {}
        for file, data in kept:
            series = ends.setdefault(file, [])
            if series and (series[-1], data) in self._steps[file]:
                series.pop()
            series.append(data)
        for file in list(self._versions):
            self._evict(file, ends.get(file, []))
        return all(self._checked.issuperset(series) for series in ends.values())

    @property
    def compiled(self) -> frozenset[bytes]:
        """The results that have been compiled as whole files."""
        return frozenset(self._checked)

    def source(self, file: str, data: bytes) -> Source:
        """The parsed file with these bytes."""
        source = self._versions.get(file, {}).get(data)
        if source is None:
            self._make_room(file)
            source = self._load(data)
        self._keep(file, data, source)
        return source

    def _load(self, data: bytes) -> Source:
        return load(data)

    def _keep(self, file: str, data: bytes, source: Source) -> None:
        """Notes a version as the one that was used last."""
        versions = self._versions[file] = self._versions.pop(file, {})
        versions.pop(data, None)
        versions[data] = source
        if self._check_each and len(versions) > _MOST_UNSHARED_TREES:
            del versions[next(iter(versions))]
        if self._current and self._current is not source:
            self._current.release()
        self._current = source

    def _make_room(self, wanted: str) -> None:
        """Evicts the files that were used longest ago: a tree is far larger than its text."""
        sizes = {file: len(next(iter(versions))) for file, versions in self._versions.items()}
        sizes.pop(wanted, None)
        total = sum(sizes.values())
        for file, size in sizes.items():
            if total <= _MOST_BYTES_KEPT:
                break
            steps = self._steps.get(file, set())
            self._evict(file, {after for _, after in steps} - {before for before, _ in steps})
            total -= size

    def _evict(self, file: str, results: Iterable[bytes]) -> None:
        """Checks these results against a file's trees, and then frees the trees."""
        self._current = None
        versions = self._versions.pop(file)
        unchecked = [data for data in results if data in versions and data not in self._checked]
        agreeing = self._agreeing(file, versions, unchecked) if unchecked else []
        versions.clear()  # before the compiler builds a tree of its own
        self._checked.update(data for data in agreeing if compile_error(data) is None)

    def _agreeing(
        self, file: str, versions: dict[bytes, Source], results: list[bytes]
    ) -> list[bytes]:
        """The results that parse, as whole files, as the trees put together from their edits."""
        # Only a version that no edit has made was parsed whole, and has true line numbers.
        steps = self._steps[file]
        unedited = {before for before, _ in steps} - {after for _, after in steps}
        originals = {data: source for data, source in versions.items() if data in unedited}
        agreeing = []
        for data in results:
            if whole := _parsed_as(data, versions[data], originals.values()):
                agreeing.append(data)
                self._share_tree(file, data, whole.tree)
        for data, original in originals.items():
            self._share_tree(file, data, original.tree)
        return agreeing


class _OneOff(Rewriter):
    """The rewriter of a single call. It shares a cache, since callers ask about the same files."""

    def __init__(self) -> None:
        super().__init__(check_each=True)

    def _load(self, data: bytes) -> Source:
        return load_cached(data)


def apply(edit: Rewrite, source: bytes, neighbours: Sequence[Rewrite] = ()) -> bytes:
    """The edited file, or `source` itself if the result is there. Raises ConflictError."""
    return _OneOff().apply(edit, source, neighbours).data


def is_present(edit: Rewrite, source: bytes, neighbours: Sequence[Rewrite] = ()) -> bool:
    """True if the result is there, False if the edit applies; otherwise ConflictError."""
    return _OneOff().is_present(edit, source, neighbours)


def contains(source: bytes, file: str, find: str, inside: str | None) -> bool:
    """Whether the pattern matches. A missing scope holds nothing."""
    return _OneOff().contains(source, file, find, inside)


def draft(edit: Rewrite, source: bytes, neighbours: Sequence[Rewrite] = ()) -> bytes | None:
    """What `apply` would write, without its costly checks; None unless the edit applies."""
    with _as_conflict(edit.file):
        parsed = load_cached(source)
        action = state.surveyed(edit, parsed, neighbours)
        if len(action.anchors) != edit.count:
            return None
        return parsed.encode(parsed.spliced(_splices(action)))


@contextmanager
def _as_conflict(file: str) -> Iterator[None]:
    """Turns the engine's refusals into conflicts in that file."""
    try:
        yield
    except RefusalError as e:
        problem = Problem(e.message, e.remedy, file=file, line=e.line, excerpt=e.excerpt)
        raise ConflictError(problem) from None
    except (RecursionError, MemoryError):
        message = "the file is nested too deeply for Python to parse"
        raise ConflictError(Problem(message, "use a diff or an overlay", file=file)) from None


def _splices(action: BaseAction) -> list[Splice]:
    # Imported late, so that a run with no edit to make does not load libcst.
    from vllm_patchkit.edits.rewrite.cst.draft import splices_of

    return splices_of(action.source, action.edit)


def _parsed_as(data: bytes, source: Source, originals: Iterable[Source]) -> Source | None:
    """The file parsed whole, or None if that differs from the tree that edits made in `source`.

    Functions whose text is unchanged since one of the `originals` need no comparing.
    """
    try:
        whole = load(data)
        twins: dict[ast.AST, ast.AST] = {}
        for original in originals:
            twins |= expected.twin_functions(whole, original)
        return whole if expected.agrees(source.tree, whole.tree, twins) else None
    except (RefusalError, RecursionError, MemoryError):
        return None


def _require_compiles(edit: Rewrite, data: bytes, edited: bytes) -> None:
    error = compile_error(edited)
    if error is None:
        return
    if earlier := compile_error(data):
        raise _compile_refusal(earlier, "the file does not compile", "reinstall the package")
    remedy = f"correct `{edit.action}` or `find`"
    raise _compile_refusal(error, "the edited file would not compile", remedy)


def _compile_refusal(error: Exception, message: str, remedy: str) -> RefusalError:
    line = getattr(error, "lineno", None)
    text = getattr(error, "text", None)
    excerpt = f"{line:4} | {text.rstrip()[:160]}" if line and text else None
    return RefusalError(f"{message}: {getattr(error, 'msg', error)}", remedy, line, excerpt)


def _require_as_expected(action: BaseAction, after: Source) -> None:
    """Refuses new text that does not parse as the old tree with just this change."""
    expectation = expected.Expectation(action.source)
    action.expect(expectation)
    if not expected.agrees(expectation.tree(), after.tree):
        lines = state.lines_of(action.source, action.anchors)
        message = "the edited code would not mean what the edit says"
        remedy = "write out the code in place of the captures, or use a diff"
        raise RefusalError(message, remedy, lines[0], action.source.excerpt(lines))


def _require_no_anchors(again: BaseAction) -> None:
    """Refuses an edit that has anchors in its own result."""
    if lines := state.lines_of(again.source, again.anchors):
        message = "the edit would apply a second time: `find` still matches after it"
        remedy = "write a longer `find`, which the edited code does not match"
        raise RefusalError(message, remedy, lines[0], again.source.excerpt(lines))
