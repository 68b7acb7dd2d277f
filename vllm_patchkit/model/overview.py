"""The summary of `verify` for each patch: its states by ranges of builds, and when it can go."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import InvalidVersion, Version

from vllm_patchkit.model.history import StateChange
from vllm_patchkit.model.results import JSON_FORMAT, Report, State
from vllm_patchkit.runtime.errors import PatchkitError


class Builds:
    """The targets of a run, each known by its index among the reports.

    `order` has the releases by version, and then the others as they were given. Only releases form
    ranges: a development build with a higher version may be older code.
    """

    def __init__(self, reports: Sequence[Report]) -> None:
        self.names = _short_names(reports)
        self.releases: dict[int, Version] = {}
        for index, report in enumerate(reports):
            if version := _release_of(report):
                self.releases[index] = version
        others = [index for index in range(len(reports)) if index not in self.releases]
        self.order = [*sorted(self.releases, key=self.releases.__getitem__), *others]

    def ranges(self, indexes: Collection[int]) -> list[list[int]]:
        """These builds in order, with consecutive releases grouped together."""
        ranges: list[list[int]] = []
        previous = None
        for index in self.order:
            if index in indexes:
                if index in self.releases and previous in indexes:
                    ranges[-1].append(index)
                else:
                    ranges.append([index])
            previous = index
        return ranges

    def in_words(self, indexes: Collection[int]) -> str:
        """These builds in a few words, such as "0.22.1, 0.24.0 to 0.30.0"."""
        parts = []
        for members in self.ranges(indexes):
            names = [self.names[index] for index in members]
            if len(names) > 2:
                parts.append(f"{names[0]} to {names[-1]}")
            else:
                parts += names
        return ", ".join(parts)

    def to_json(self, indexes: Collection[int]) -> list[dict[str, object]]:
        return [
            {"first": self.names[members[0]], "last": self.names[members[-1]], "results": members}
            for members in self.ranges(indexes)
        ]


@dataclass(frozen=True)
class PatchOverview:
    """The builds on which one patch has each state, is selected, and takes each variant.

    `can_go_from` is the release from which on it is always `fixed`, and not only in part.
    """

    id: str
    states: dict[State, list[int]]
    selected: list[int]
    variants: dict[str, list[int]]
    can_go_from: Version | None

    def to_json(self, builds: Builds) -> dict[str, object]:
        return {
            "id": self.id,
            "states": {state.value: builds.to_json(on) for state, on in self.states.items()},
            "selected": builds.to_json(self.selected),
            "variants": {name: builds.to_json(on) for name, on in self.variants.items()},
            "can_go_from": str(self.can_go_from) if self.can_go_from else None,
        }


def overviews(reports: Sequence[Report], builds: Builds) -> list[PatchOverview]:
    """An overview of each patch that a report has, by id."""
    # A target that failed before it was identified may be a release that still needs any patch.
    all_are_known = not any(report.error and report.target is None for report in reports)
    results = [{result.id: result for result in report.patches} for report in reports]
    found = []
    for name in sorted({name for by_id in results for name in by_id}):
        states = defaultdict(list)
        variants = defaultdict(list)
        selected = []
        for index in builds.order:
            result = results[index].get(name)
            if result is None:
                continue
            states[result.state].append(index)
            if result.selected:
                selected.append(index)
            if result.variant:
                variants[result.variant].append(index)
        can_go_from = None
        if all_are_known:
            fixed_on = states.get(State.FIXED, [])
            wholly = [index for index in fixed_on if not results[index][name].is_fixed_in_part]
            can_go_from = _fixed_from(wholly, builds)
        found.append(PatchOverview(name, dict(states), selected, dict(variants), can_go_from))
    return found


def _fixed_from(fixed_on: list[int], builds: Builds) -> Version | None:
    """The release from which on a patch is always fixed. None if fewer than two were verified."""
    versions = set(builds.releases.values())
    if len(versions) < 2:
        return None
    needed_in = {version for index, version in builds.releases.items() if index not in fixed_on}
    if not needed_in:
        return min(versions)
    later = [version for version in versions if version > max(needed_in)]
    return min(later, default=None)


def _release_of(report: Report) -> Version | None:
    """The target's version, if it is that of a release."""
    if report.target is None:
        return None
    try:
        version = Version(report.target.version or "")
    except InvalidVersion:
        return None
    return None if version.is_prerelease else version


def _short_names(reports: Sequence[Report]) -> list[str]:
    """Each target's release, or else its commit. A name that is not unique gets a number."""
    names = []
    for report in reports:
        build = report.target
        if build is None:
            names.append("")
        elif _release_of(report):
            names.append(build.version or "")
        else:
            names.append((build.commit or "")[:9] or build.version or "")
    counts = Counter(names)
    for index, name in enumerate(names):
        if not name or counts[name] > 1:
            names[index] = f"{name}#{index + 1}"
    return names


@dataclass(frozen=True)
class Verification:
    """A report for each target, in order. One that failed has an `error`.

    A range of commits has reports on its two ends, and a `history` by patch id.
    """

    results: tuple[Report, ...]
    history: Mapping[str, Sequence[StateChange]] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        return max((report.error.exit_code for report in self.results if report.error), default=0)

    def to_json(self) -> dict[str, object]:
        builds = Builds(self.results)
        patches = []
        for patch in overviews(self.results, builds):
            row = patch.to_json(builds)
            if patch.id in self.history:
                row["history"] = [change.to_json() for change in self.history[patch.id]]
            patches.append(row)
        document: dict[str, object] = {
            "format": JSON_FORMAT,
            "results": [report.to_json() for report in self.results],
            "builds": builds.names,
            "patches": patches,
        }
        errors = [report.error for report in self.results if report.error]
        if problems := [problem for error in errors for problem in error.problems]:
            document["error"] = {**PatchkitError(*problems).to_json(), "exit_code": self.exit_code}
        return document
