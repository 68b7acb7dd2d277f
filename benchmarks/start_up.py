"""Whole processes that make the two headline edits on vLLM 0.24.0, as ratios to a plain script.

patchkit runs as it is deployed, with receipts and the guard. Last comes what the guard costs a
Python that never loads vLLM.

Run from the checkout, with GNU patch and the extra [bench]: python -m benchmarks.start_up
"""

import compileall
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections import defaultdict
from pathlib import Path

from tests.support.cli import CHECKOUT, COMMAND, patchkit
from tests.support.releases import release
from tests.support.sites import MNNVL, MSA, Site
from vllm_patchkit.runtime.files import GUARD_FILES

ROUNDS = 41
RIVALS = Path(__file__).with_name("rivals")


def contestants(site, folder):
    """Each one's command, and the exit code of its rerun."""
    python = "{}.{}".format(*sys.version_info)
    deployed = ["--ignore-fixed", "--receipts", folder / "tmp/receipts"]
    for name, words in {"frozen": ["--for", site], "engine": ["--python", python]}.items():
        patchkit("bundle", "-o", folder / name, *deployed, *words).exits(0)
    (folder / "diff").write_bytes(patchkit("diff", "--target", site, "--ignore-fixed").raw)
    return {
        "plain script": (["bash", RIVALS / "plain.sh"], 0),
        "GNU patch": (["patch", "-p1", "--forward", "-r-", "-i", folder / "diff"], 1),
        "ast-grep": (["ast-grep", "scan", "-r", RIVALS / "ast-grep.yml", "-U", MNNVL, MSA], 0),
        "libcst codemod": (["python3", RIVALS / "codemod.py", MNNVL, MSA], 0),
        "frozen bundle": (["bash", folder / "frozen"], 0),
        "`apply`, link check on": ([COMMAND, "apply", *deployed], 0),
        "engine bundle": (["bash", folder / "engine"], 0),
    }


def fresh_container(site, scratch):
    site.forget_state()
    for name in GUARD_FILES:
        (site.root / name).unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    for path in (MNNVL, MSA):
        site.write(path, (release("0.24.0") / path).read_bytes())


def milliseconds(command, code, site, scratch):
    env = {"PATH": f"{COMMAND.parent}:/usr/bin:/bin", "PYTHONPATH": site.root, "TMPDIR": scratch}
    start = time.perf_counter()
    process = subprocess.run(command, env=env, cwd=site, capture_output=True, input=b"")
    elapsed = time.perf_counter() - start
    assert process.returncode == code, process
    return elapsed * 1000


def idle_python(folder):
    """The milliseconds that `python -c pass` takes in a venv, without the guard and with it."""
    times = defaultdict(list)
    sites = {}
    for name, words in {"plain": ["--no-guard"], "guarded": []}.items():
        venv.create(folder / name, symlinks=True)
        sites[name] = Site(next(folder.glob(f"{name}/lib/*/site-packages")))
        patchkit("apply", "--target", sites[name].install_release("0.24.0"), *words).exits(0)
    for _ in range(10 * ROUNDS):
        for name, site in sites.items():
            times[name].append(
                milliseconds([folder / name / "bin/python", "-c", "pass"], 0, site, folder)
            )
    return statistics.median(times["plain"]), statistics.median(times["guarded"])


def main():
    compileall.compile_dir(CHECKOUT / "vllm_patchkit", quiet=1)  # as pip does when it installs
    times, results = defaultdict(list), set()
    with tempfile.TemporaryDirectory() as name:
        site, scratch = Site(Path(name, "site")).install_release("0.24.0"), Path(name, "tmp")
        commands = contestants(site, Path(name))
        for _ in range(ROUNDS):  # in turns, so that a busy moment hits all alike
            for tool, (command, rerun_code) in commands.items():
                fresh_container(site, scratch)
                times[tool, "first"].append(milliseconds(command, 0, site, scratch))
                times[tool, "rerun"].append(milliseconds(command, rerun_code, site, scratch))
                results.add((site.read(MNNVL), site.read(MSA)))
        plain, guarded = idle_python(Path(name))
    assert len(results) == 1, "the tools do not give the same bytes"
    median = {key: statistics.median(values) for key, values in times.items()}
    print("| | first run | rerun |\n|---|---|---|")
    for tool in commands:
        cells = (
            f"{median[tool, run] / median['plain script', run]:.2f} ({median[tool, run]:.0f} ms)"
            for run in ("first", "rerun")
        )
        print(f"| {tool} | {' | '.join(cells)} |")
    print(
        f"A Python that never loads vLLM: {guarded / plain:.2f} ({plain:.1f} ms without the guard)"
    )


if __name__ == "__main__":
    main()
