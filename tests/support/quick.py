"""The option --quick, as a pytest plugin: a cross-section of the tests that needs no network.

A new test finds its place by itself. Under --quick:

- a test that is marked `slow`, or with `needs(...)`, is deselected;
- a test is skipped when it asks a helper for a download;
- of the tests that start processes, each file runs its first few, and one case of each.

PYTEST_DONT_REWRITE: the helpers import this module before pytest loads it as a plugin.
"""

from collections import defaultdict

import pytest

# Starting processes is where the time goes. This many tests of each file may do it.
_TESTS_WITH_PROCESSES = 2

# Left out by a part of their ids. Unlike those marked `slow`, CI runs these on every Python.
_SLOW = (
    "test_a_very_large_file",
    "test_against_ast.py",
    "test_any_change_of_lines",
    "test_any_history.py",
    "test_rival_selections",
)


class _Run:
    """What this process knows of the run."""

    def __init__(self):
        self.is_quick = False
        self.test = None
        self.test_has_started_a_process = False
        # For each file, the names of the functions that have started a process and passed.
        self.done = defaultdict(set)


_run = _Run()


def leave_out(reason):
    """Skips the current test or module, under --quick alone."""
    if _run.is_quick:
        pytest.skip(f"--quick: {reason}", allow_module_level=True)


def before_a_process():
    """Call this before starting a process. Under --quick, it skips a test that is one too many."""
    if _run.test is None:
        return
    done = _run.done[_run.test.path]
    if _function_of(_run.test) in done:
        leave_out("another case of this test has run")
    if len(done) >= _TESTS_WITH_PROCESSES:
        leave_out("enough tests of this file have started processes")
    _run.test_has_started_a_process = True


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a quick, offline cross-section")


def pytest_configure(config):
    _run.is_quick = config.getoption("--quick")


def pytest_collection_modifyitems(config, items):
    if not _run.is_quick:
        return
    kept = []
    deselected = []
    for item in items:
        if _is_slow(item) or item.get_closest_marker("needs"):
            deselected.append(item)
        else:
            kept.append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = kept


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    _run.test = item
    _run.test_has_started_a_process = False


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield  # raises if the test fails or is skipped, and then its next case runs
    if _run.test_has_started_a_process:
        _run.done[item.path].add(_function_of(item))
    return result


def _is_slow(item):
    return item.get_closest_marker("slow") or any(part in item.nodeid for part in _SLOW)


def _function_of(item):
    """The test's name without its parameters."""
    return item.name.partition("[")[0]
