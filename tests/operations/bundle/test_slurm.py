"""Eight tasks of a real Slurm run the hook and then a server, as srtctl starts them."""

from tests.support.cli import patchkit
from tests.support.sites import MNNVL, MSA, Site
from tests.support.slurm import in_a_cluster, needs_slurm
from tests.support.system import bare_python, needs

pytestmark = [needs_slurm, needs("micromamba")]

SERVER = f"""
import os, pathlib
root = pathlib.Path(os.environ["PYTHONPATH"])
assert "force_oneshot_support" in (root / "{MNNVL}").read_text()
assert ".contiguous()" in (root / "{MSA}").read_text()
print("serving on", os.uname().nodename)
"""


def srun(hook, tmp_path, root):
    """Each task gets a host name of its own. Gives the hosts whose server started."""
    (tmp_path / "server.py").write_text(SERVER)
    exports = f"PYTHONPATH={root} PATH={bare_python('3.12')}:$PATH TMPDIR={tmp_path}"
    steps = ["hostname node$SLURM_PROCID", f"export {exports}", f"bash {hook}", "python3 server.py"]
    job = ["srun", "-n", "8", "unshare", "--uts", "bash", "-c", " && ".join(steps)]
    receipts = {"PATCHKIT_RECEIPTS": str(tmp_path / "logs")}
    result = in_a_cluster(*job, env=receipts, cwd=tmp_path)
    lines = result.out.splitlines()
    return result, sorted(line.split()[-1] for line in lines if line.startswith("serving on"))


def test_eight_tasks_on_a_shared_root(headline_bundles, form, vllm_024, tmp_path):
    result, serving = srun(headline_bundles[form], tmp_path, vllm_024.root)
    assert len(serving) == 8, result.text
    assert result.exits(0).out.count("2 files changed") == 1
    patchkit("audit", tmp_path / "logs", "--no-loaded").exits(0).says("8 receipts from 8 hosts")


def test_a_root_each_and_then_one_that_has_drifted(headline_bundles, form, tmp_path):
    sites = [Site(tmp_path / f"root{n}").install_release("0.24.0") for n in range(8)]
    roots = f"{tmp_path}/root$SLURM_PROCID"
    result, serving = srun(headline_bundles[form], tmp_path, roots)
    assert len(serving) == result.exits(0).out.count("2 files changed") == 8
    patchkit("audit", tmp_path / "logs", "--no-loaded").exits(0)

    (tmp_path / "logs").rename(tmp_path / "first-logs")
    patchkit("revert", "--target", sites[5]).exits(0)
    sites[5].write(MSA, sites[5].read(MSA).replace("prefill_topk", "renamed"))
    result, serving = srun(headline_bundles[form], tmp_path, roots)
    assert (result.code, serving) == (1, [f"node{n}" for n in range(8) if n != 5])
    patchkit("audit", tmp_path / "logs", "--no-loaded").exits(1).says("failed on node5\n")
