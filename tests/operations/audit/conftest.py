import time

import pytest

from tests.operations.audit.fake_slurm import FakeSlurm
from tests.operations.audit.jobs import Job
from tests.support.catalogs import replace


@pytest.fixture
def job(catalog, tmp_path):
    """A job whose manifest gives vLLM 9 the patch `x`. The patch `y` is there to be chosen."""
    catalog.patch(
        "x", replace("x = 1", "x = 2"), fixed_when=[{"file": "vllm/a.py", "text": "mended"}]
    )
    catalog.patch("y", {"file": "vllm/a.py", "append": "y = 2"})
    catalog.manifest("m", ["x"], versions=">=9")
    return Job(tmp_path, catalog)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    made = FakeSlurm(tmp_path / "slurm")
    monkeypatch.setenv("PATH", str(made.folder), prepend=":")
    return made


@pytest.fixture
def pauses(monkeypatch):
    """A list of what happens during each pause of a wait. One pause more fails the test."""
    events = []

    class Clock:
        now = 0.0
        time = staticmethod(time.time)
        monotonic = staticmethod(lambda: Clock.now)

        @staticmethod
        def sleep(seconds):
            assert events, "the wait should have ended"
            Clock.now += seconds
            try:
                events.pop(0)()
            except pytest.skip.Exception:  # --quick leaves a test out when it starts a process
                events.clear()
                raise

    monkeypatch.setattr("vllm_patchkit.operations.audit.waiting.time", Clock)
    yield events
    assert not events, "the wait ended early"
