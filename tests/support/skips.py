"""A pytest plugin: a test skips where its needs are missing, and --fail-on-skip forbids that."""

import shutil
import sys

import pytest

from tests.support.system import first_missing

# So common that tests use them without `needs`.
EVERYDAY_PROGRAMS = ("diff", "git")


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count a skipped test as failed")


def pytest_configure(config):
    if config.getoption("--fail-on-skip"):
        config.pluginmanager.register(FailOnSkip())


def pytest_collection_modifyitems(config, items):
    """Deselects the tests of newer syntax. They are no skips: .ci/run runs them on their Python."""
    too_new = [
        item
        for item in items
        if any(sys.version_info < mark.args for mark in item.iter_markers("from_python"))
    ]
    config.hook.pytest_deselected(items=too_new)
    items[:] = [item for item in items if item not in too_new]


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
