"""A pytest plugin: a test skips where its needs are missing, and --fail-on-skip forbids that."""

import gc
import shutil
import sys

import pytest

from tests.support.system import first_missing

# So common that tests use them without `needs`.
EVERYDAY_PROGRAMS = ("diff", "git")


def pytest_addoption(parser):
    parser.addoption("--serve", action="store_true", help="also run vLLM's own server, with torch")
    parser.addoption("--fail-on-skip", action="store_true", help="count a skipped test as failed")


def pytest_configure(config):
    if config.getoption("--fail-on-skip"):
        config.pluginmanager.register(FailOnSkip())


def pytest_collection_modifyitems(config, items):
    """Deselects the tests that are not for this run. They are no skips: .ci/run runs them too."""
    config.hook.pytest_deselected(items=[item for item in items if not _is_wanted(item, config)])
    items[:] = [item for item in items if _is_wanted(item, config)]
    # The longest test starts first, so that no worker is left alone with it at the end.
    items.sort(key=lambda item: item.get_closest_marker("serve") is None)


def _is_wanted(item, config):
    if item.get_closest_marker("serve") and not config.getoption("--serve"):
        return False
    return all(sys.version_info >= mark.args for mark in item.iter_markers("from_python"))


def pytest_collection_finish():
    """As the command does: syntax trees are many objects and no garbage."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        missing = first_missing(mark.args)
        if missing:
            pytest.skip(f"needs {missing}")
    return (yield from _skipping_without_everyday_programs())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skipping_without_everyday_programs())


def _skipping_without_everyday_programs():
    """The body of a hook wrapper, which turns the failure to start such a program into a skip."""
    try:
        return (yield)
    except FileNotFoundError as error:
        if error.filename in EVERYDAY_PROGRAMS and not shutil.which(error.filename):
            pytest.skip(f"needs {error.filename}")
        raise


class FailOnSkip:
    """Turns each skip into a failure: a test's, and that of a whole module as it is collected."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        report = yield
        return _failed_if_skipped(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self):
        report = yield
        return _failed_if_skipped(report)


def _failed_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        _file, _line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"--fail-on-skip: {reason}"
    return report
