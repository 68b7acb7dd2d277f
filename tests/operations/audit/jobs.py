"""A job's containers, which really patch and load a small vLLM, and the logs of srtctl."""

import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, suppress
from pathlib import Path
from unittest import mock

from tests.support import quick
from tests.support.sites import Site
from vllm_patchkit import Options, PatchkitError, apply, audit, make_bundle
from vllm_patchkit.cli.commands.audit import audit_lines

A = "vllm/a.py"
SOURCE = "x = 1\n"
IMPORT = "import site, sys; site.addsitedir(sys.argv[1]); import vllm"
# The step of a container that runs the script, on srtctl's main and on its older branch.
SCRIPT_STEPS = {
    "main": 'echo "Running setup script: $0 (fallback $0.other)" && if [ -f "$0" ]; then bash "$0";'
    ' else echo "WARNING: $0 or $0.other not found"; fi',
    "older": 'echo "Running setup script: $0" && if [ -f "$0" ]; then bash "$0";'
    ' else echo "WARNING: $0 not found"; fi',
}
SCRIPT_STARTS = "Running setup script: /configs/p.sh (fallback /configs/patches/p.sh)\n"


class Job:
    """Slurm's job 77, with its output folder."""

    def __init__(self, folder, catalog):
        self.folder = folder
        self.catalog = catalog
        self.logs = folder / "77/logs"
        self.receipts = self.logs / "patchkit"
        self.steps = 0

    def container(self, log=None, source=SOURCE, version="9.0.0", **slurm):
        """The next step, with a root of its own. Without a version, it has no vLLM."""
        self.steps += 1
        site = Site(self.folder / f"root{self.steps}")
        if version:
            site.install({A: source}, version)
        ids = {"job_id": "77", "step_id": str(self.steps), "procid": "0", **slurm}
        variables = {f"SLURM_{name.upper()}": value for name, value in ids.items() if value}
        return Container(self, site, variables, log)

    def outside_slurm(self):
        return self.container(job_id=None, step_id=None, procid=None)

    def options(self, **options):
        return Options(catalogs=[self.catalog], builtin_catalog=False, **options)

    def bundle(self, name, *containers, guard=True, **options):
        """A frozen bundle for the builds of these containers."""
        path = self.folder / name
        targets = [container.site for container in containers]
        options = self.options(**options)
        make_bundle(path, options, targets=targets, receipts=self.receipts, guard=guard)
        return path

    def write(self, log, content):
        self.logs.mkdir(parents=True, exist_ok=True)
        with (self.logs / log).open("ab") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)

    def sweep(self, *messages):
        """Adds to the sweep log."""
        for message in messages:
            self.write("sweep_77.log", f"2026-08-21 10:00:00 [INFO] {message}\n")

    def start(self, *workers, frontend=False):
        """The whole sweep log of a start. Each worker is a mode and a node."""
        self.sweep("Sweep Orchestrator", "Starting backend workers")
        self.sweep(*(f"Starting {mode} worker 0 on {node}" for mode, node in workers))
        self.sweep(f"Started {len(set(workers))} worker processes", "Starting frontend layer")
        if frontend:
            self.sweep("Starting nginx on node1", "Starting dynamo frontend 0 on node1")

    def audit(self, *expect, **options):
        return audit(self.logs, *expect, **options)

    def audit_patching(self, *expect, **options):
        return self.audit(*expect, loaded=False, **options)

    def rewrite_receipts(self, change):
        for path in self.receipts.iterdir():
            receipt = json.loads(path.read_text())
            change(receipt)
            path.write_text(json.dumps(receipt))


class Container:
    """One task. Each of its actions returns it."""

    def __init__(self, job, site, variables, log):
        self.job = job
        self.site = site
        self.variables = variables
        self.log = job.logs / log if log else Path(os.devnull)

    def output(self):
        self.log.parent.mkdir(parents=True, exist_ok=True)
        return self.log.open("a")

    def patch(self, guard=True, shadow=None, allow_no_vllm=False, host=None, **options):
        """Runs `apply` as the setup script. It may fail."""
        system = os.uname()
        system = os.uname_result((system.sysname, host or system.nodename, *system[2:]))
        with (
            self.output() as output,
            redirect_stderr(output),
            mock.patch.dict(os.environ, self.variables),
            mock.patch("os.uname", return_value=system),
            suppress(PatchkitError),
        ):
            print(SCRIPT_STARTS, end="", file=output, flush=True)
            apply(
                self.job.options(target=self.site, **options),
                receipts=self.job.receipts,
                shadow=shadow,
                guard=guard,
                allow_no_vllm=allow_no_vllm,
            )
        return self

    def run_script(self, script, branch="main", trace=False):
        """Runs a setup script as srtctl does."""
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        command = ["bash", "-xc" if trace else "-c", SCRIPT_STEPS[branch], script]
        return self._run(command, PATH=path, PYTHONPATH=str(self.site.root))

    def load(self):
        """Runs a server in a Python that has this root as its site-packages."""
        server = self.job.folder / "serve.py"
        server.write_text(IMPORT)
        return self._run([sys.executable, "-ISB", server, self.site.root])

    def probe(self):
        return self._run([sys.executable, "-ISB", "-c", IMPORT, self.site.root])

    def next_step(self, **slurm):
        """A task of the next step, in this container."""
        task = self.job.container(**slurm)
        task.site = self.site
        return task

    def reinstall(self):
        self.site.install({A: SOURCE})
        return self

    def _run(self, command, **variables):
        quick.before_a_process()
        environment = {**os.environ, **self.variables, **variables}
        with self.output() as output:
            subprocess.run(command, stdout=output, stderr=output, env=environment, timeout=300)
        return self


def verdicts(result):
    return [receipt.verdict for receipt in result.receipts]


def text(result):
    return "\n".join(audit_lines(result))


def passes(result, *phrases):
    """Asserts that the audit passed, and that its last line has these phrases."""
    assert result.passed, text(result)
    for phrase in phrases:
        assert phrase in text(result).splitlines()[-1]
    return result


def fails(result, *phrases):
    """Asserts that the audit failed, and that its output has these phrases."""
    assert not result.passed, text(result)
    for phrase in phrases:
        assert phrase in text(result)
    return result
