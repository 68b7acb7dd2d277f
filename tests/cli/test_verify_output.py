"""How the result of `verify` looks on a terminal, and what its JSON says of the ranges."""

import re

from vllm_patchkit.cli.matrix import matrix_markdown, overview_lines
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.overview import Verification
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError


def result(name, state, version="", **keys):
    """A state that ends in `*` is that of a selected patch."""
    problems = ()
    if state.startswith("conflict"):
        message = f"`{'some_call(argument) + ' * 6}` is not found in {version}"
        excerpt = f"  12 | {'code ' * 30}"
        problem = Problem(message, "mend it " * 20, file="vllm/a.py", line=12, excerpt=excerpt)
        problems = (problem.changed(patch=name),)
    selected = state.endswith("*")
    return PatchResult(name, State(state.rstrip("*")), selected=selected, problems=problems, **keys)


def report(version, *patches, commit=None):
    target = Identity(version, commit, None, "x86_64")
    found = Report(f"pypi:{version}", target, patches=patches)
    if found.conflicts:
        found.error = ConflictError(*found.conflicts)
    return found


def of_one_patch(**states):
    """The states of the patch p, by versions that are written like v0_24."""
    versions = {name[1:].replace("_", "."): state for name, state in states.items()}
    return [report(version, result("p", state, version)) for version, state in versions.items()]


def text(reports, **options):
    lines = overview_lines(Verification(tuple(reports)), **options)
    return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(lines))


def ranges(reports):
    return Verification(tuple(reports)).to_json()["patches"][0]


def test_releases_form_ranges_by_version_and_other_builds_stand_alone():
    reports = of_one_patch(
        v10="fixed", v1="applies", v2="applies", v3="applies", v4="applies*", v9="fixed"
    )
    reports.append(report("11.dev1", result("p", "fixed", variant="abc1234"), commit="abc123456"))
    assert (
        "p      applies    1 to 3\n"
        "       applies*   4\n"
        "       fixed      9, 10, abc123456\n"
        "       variant    abc123456 (the one for abc1234)\n"
        "                  can go from 9\n"
    ) in text(reports)
    development = {"first": "abc123456", "last": "abc123456", "results": [6]}
    assert ranges(reports) == {
        "id": "p",
        "states": {
            "applies": [{"first": "1", "last": "4", "results": [1, 2, 3, 4]}],
            "fixed": [{"first": "9", "last": "10", "results": [5, 0]}, development],
        },
        "selected": [{"first": "4", "last": "4", "results": [4]}],
        "variants": {"abc1234": [development]},
        "can_go_from": "9",
    }
    assert "fixed (variant abc1234)" in "".join(matrix_markdown(Verification(tuple(reports))))


def test_a_range_never_spans_a_build_with_another_state_or_with_none():
    reports = of_one_patch(v1="fixed", v2="fixed", v3="applies", v4="fixed", v6="fixed", v7="fixed")
    reports.append(report("5"))
    assert "fixed      1, 2, 4, 6, 7\n" in text(reports)
    assert ranges(reports)["can_go_from"] == "6"


def test_two_builds_of_one_release_are_told_apart_and_both_count():
    reports = of_one_patch(v1="fixed", v2="fixed") + of_one_patch(v2="applies")
    assert "fixed      1, 2#2\n       applies    2#3\n" in text(reports)
    assert ranges(reports)["can_go_from"] is None


def test_no_patch_can_go_while_a_target_is_unread():
    unread = Report("pypi:3", error=SystemFailureError(Problem("timed out", "run again")))
    reports = [*of_one_patch(v1="applies", v2="fixed"), unread]
    assert "On #3, which is pypi:3\nerror: timed out" in text(reports)
    assert "can go" not in text(reports)
    assert ranges(reports)["can_go_from"] is None


def test_only_selected_conflicts_are_explained_unless_details_are_asked_for():
    reports = of_one_patch(v1="conflict", v2="conflict*", v3="conflict*", v4="conflict*")

    def explained(**options):
        return re.findall(r"found\s+in\s+(\d)", text(reports, **options))

    assert explained() == ["2", "3"]
    assert "p has other conflicts on 4, which --details shows" in text(reports)
    assert explained(details=True) == ["1", "2", "3", "4"]


def test_a_large_catalog_fits_a_terminal():
    reports = []
    for minor in range(20, 36):
        version = f"0.{minor}.0"
        patches = []
        for number in range(34):
            state = "applies" if minor < 25 else ("conflict", "fixed", "applies")[number % 3]
            if minor in (24, 25):
                state += "*"
            patches.append(result(f"patch-{number}-{'long-' * (number % 9)}name", state, version))
        reports.append(report(version, *patches))
        reports[-1].location = f"docker://{'registry/' * 12}vllm:{version}"
    for details in (False, True):
        assert max(map(len, text(reports, details=details).splitlines())) <= 100
    assert len(text(reports)) < 20_000


def test_a_selected_conflict_keeps_its_quoted_indents_and_points_to_port():
    problem = Problem("it expects `    x` where the file has `  x`", "mend it", patch="p")
    conflict = PatchResult("p", State.CONFLICT, selected=True, problems=(problem,))
    shown = text([report("1", conflict)])
    assert problem.message in shown and "vllm-patchkit port" in shown
    assert "vllm-patchkit port" not in text(of_one_patch(v1="conflict"))
