"""A file system on which flock fails, as on Lustre without its mount option."""

import pytest

from tests.support.catalogs import replace
from tests.support.cli import COMMAND, arguments_for
from tests.support.forking import run_under_strace
from tests.support.system import needs

pytestmark = needs("strace")


@pytest.mark.parametrize(
    ("error", "shadow"),
    [("ENOSYS", False), ("ENOSYS", True), ("EOPNOTSUPP", False), ("ENOLCK", False)],
)
def test_the_message_names_flock(site, catalog, tmp_path, error, shadow):
    catalog.patch("x", replace("x = 1", "x = 2"))
    site.install({"vllm/a.py": "x = 1\n"})
    command = [COMMAND, *arguments_for("apply", site, catalog, "x")]
    if shadow:
        command += ["--shadow", tmp_path / "shadow"]
    strace = ["-o", tmp_path / "trace", "-e", "flock", "-e", f"inject=flock:error={error}"]
    process = run_under_strace(strace, command)
    said = (process.stdout + process.stderr).decode()
    assert process.returncode == 4
    assert "flock does not work on this file system" in said
    assert "Lustre needs the mount option" in said
    assert site.read("vllm/a.py") == "x = 1\n"
    if error != "ENOLCK":  # which may pass, so that another run may hold the lock's file
        assert not (site.root / ".vllm-patchkit").exists()
