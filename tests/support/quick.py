"""The option --quick, as a pytest plugin: a cross-section of the tests that needs no network.

A new test finds its place by itself. Under --quick:

- a test that is marked `slow`, or with `needs(...)`, is deselected;
- a test is skipped when it asks a helper for a download;
- a parametrized test that starts processes runs one case, and the others are skipped.

PYTEST_DONT_REWRITE: the helpers import this module before pytest loads it as a plugin.
"""

import pytest

# Slow although they need nothing. This list does what the mark `slow` does, by a part of the id.
_SLOW = ("test_any_history.py", "test_rival_selections")


class _Run:
    """What this process knows of the run."""

    is_quick = False
    test_has_started_a_process = False


_run = _Run()
_functions_with_a_case_done = set()


def leave_out(reason):
    """Skips the current test or module, under --quick alone."""
    if _run.is_quick:
        pytest.skip(f"--quick: {reason}", allow_module_level=True)


def note_process():
    """Records that the current test starts a process, which is where the time goes."""
    _run.test_has_started_a_process = True


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a quick, offline cross-section")


def pytest_configure(config):
    _run.is_quick = config.getoption("--quick")


def pytest_collection_modifyitems(config, items):
    if not _run.is_quick:
        return
    kept, deselected = [], []
    for item in items:
        if _is_slow(item) or item.get_closest_marker("needs"):
            deselected.append(item)
        else:
            kept.append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = kept


def _is_slow(item):
    return item.get_closest_marker("slow") or any(part in item.nodeid for part in _SLOW)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    _run.test_has_started_a_process = False
    if _function_of(item) in _functions_with_a_case_done:
        leave_out("another case of this test has run")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield  # raises if the test fails or is skipped, and then the next case runs
    if _run.test_has_started_a_process:
        _functions_with_a_case_done.add(_function_of(item))
    return result


def _function_of(item):
    """The test's id without its parameters."""
    return item.nodeid.partition("[")[0]
