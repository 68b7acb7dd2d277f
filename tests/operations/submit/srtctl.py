"""A stand-in for srtctl, which starts its containers under Slurm in the shape that srtctl does.

A container is bwrap, with a fresh copy of its image. FAULT names what goes wrong in the job.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from tests.operations.submit.clusters import with_mounts

SCRIPT = (
    'echo "Running setup script: /configs/{0}" && if [ -f /configs/{0} ]; then bash /configs/{0}; '
    'else echo "WARNING: /configs/{0} not found"; fi'
)
REINSTALL = "echo 'x = 1' > $(echo {}/lib/*/site-packages)/vllm/a.py"
# A folder stands in for the index that srtctl adds. The setup script is not told of it.
DYNAMO = "PIP_FIND_LINKS={index} pip install ai-dynamo-runtime=={version} ai-dynamo=={version}"


def submit():
    parser = argparse.ArgumentParser()
    for name in ("command", "-f", "--setup-script"):
        parser.add_argument(name)
    given = parser.parse_args()
    job = shlex.join([sys.executable, "-m", __spec__.name, "job", given.f, given.setup_script])
    sbatch = ["sbatch", "--parsable", "--ntasks=3", "--output=slurm-%j.out", "--wrap", job]
    print(f"Job {subprocess.check_output(sbatch, text=True).strip()} submitted!")


def run_job(recipe_file, script):
    job, fault = os.environ["SLURM_JOB_ID"], os.environ["FAULT"]
    if fault == "dies at launch":
        sys.exit(3)
    logs = Path(f"outputs/{job}/logs").absolute()
    logs.mkdir(parents=True)
    recipe = yaml.safe_load(Path(recipe_file).read_text())
    aliases = yaml.safe_load(Path(os.environ["SRTSLURM_CONFIG"]).read_text())["containers"]
    if fault == "missing script":
        script = f"lost-{script}"

    def say(message):
        with (logs / f"sweep_{job}.log").open("a") as stream:
            print(f"2026-08-21 10:00:00 [INFO] {message}", file=stream)

    def start(log, alias, server, install="true"):
        image, root = aliases[alias], logs.parent / log
        shutil.copytree(image, root, symlinks=True)
        bind = "--bind" if os.environ.get("ENROOT_ROOTFS_WRITABLE") == "y" else "--ro-bind"
        container = with_mounts({"/configs": Path("configs").absolute(), "/logs": logs})
        container += ["--unshare-net", "--unsetenv", "PIP_FIND_LINKS"]
        steps = [f"export PATH={image}/bin:/usr/bin:/bin", SCRIPT.format(script)]
        if "dynamo" in recipe:
            steps.append(DYNAMO.format(index=os.environ["PIP_FIND_LINKS"], **recipe["dynamo"]))
        steps += [install, server]
        srun = ["srun", "--overlap", "--ntasks=1", f"--output={logs}/localhost_{log}.out"]
        command = [*srun, *container, bind, root, image, "bash", "-c", " && ".join(steps)]
        return subprocess.Popen(command)

    say("Sweep Orchestrator")
    steps = []
    for mode, role in recipe["roles"].items():
        say(f"Starting {mode} worker 0 on localhost")
        alias = role.get("container", recipe["model"]["container"])
        install = "true"
        if mode == "decode" and fault == "replaced package":
            install = REINSTALL.format(aliases[alias])
        if mode != "decode" or fault != "absent worker":
            steps.append(start(f"{mode}_w0", alias, "vllm serve", install))
    say("Started 2 worker processes")
    say("Starting dynamo frontend 0 on localhost")
    steps.append(start("frontend_0", recipe["frontend"]["container_image"], "echo routes"))
    for step in steps:
        step.wait()
    (logs / "done").touch()
    time.sleep(int(os.environ.get("BENCHMARK_SECONDS", "0")))


if __name__ == "__main__":
    if sys.argv[1] == "job":
        run_job(*sys.argv[2:])
    else:
        submit()
