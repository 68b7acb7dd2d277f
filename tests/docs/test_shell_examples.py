"""Runs the docs' commands on real vLLM 0.24.0. srtctl, the server and the hosts are stand-ins."""

import json
import subprocess

import pytest

from tests.docs.pages import examples
from tests.operations.submit.clusters import with_mounts
from tests.support.cli import CHECKOUT, COMMAND, patchkit, run
from tests.support.clones import Repository
from tests.support.github import PULL, pull_request
from tests.support.releases import CACHE, release, wheel
from tests.support.sites import MNNVL, Site
from tests.support.system import bare_python, needs
from tests.targets.image.registries import SITE, layer, running_registry, under

pytestmark = needs("docker-registry", "mksquashfs", "micromamba", "bwrap", root=True)

# These set up, test or measure the project itself.
NOT_RUN = ("pip install", "scripts/", "python -m benchmarks")
EXAMPLES = {
    name: text
    for name, block in examples("sh").items()
    if (text := "".join(line for line in block.splitlines(True) if not line.startswith(NOT_RUN)))
}
SRTCTL = """#!/bin/sh
for word; do [ "$last" = --setup-script ] && script=$word; last=$word; done
export SLURM_JOB_ID=1 SLURM_JOB_NUM_NODES=1 SLURM_NODEID=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2
for task in 0 1; do
    export SLURM_PROCID=$task
    $CONTAINER sh -c 'bash "configs/$0" && python3 serve.py' "$script" || exit
done
mkdir -p outputs/1 && ln -s ../../logs outputs/1/logs
echo "Job 1 submitted!"
"""
SYMPTOM = "The buffer size in the given workspace is insufficient for the given problem size"
COMMIT = "c" * 40


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """0.24.0 in a registry, for both architectures, and as a .sqsh."""
    folder, root = tmp_path_factory.mktemp("images"), release("0.24.0")
    files = {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}
    Site(folder / "root" / SITE).install_release("0.24.0")
    squash = [
        "mksquashfs",
        folder / "root",
        folder / "image.sqsh",
        "-comp",
        "lzo",
        "-noD",
        "-quiet",
    ]
    subprocess.run(squash, check=True, capture_output=True)
    with running_registry(folder) as registry:
        blob = layer(under(SITE, files), "tar")
        platforms = [registry.push(arch, blob, arch=arch) for arch in ("amd64", "arm64")]
        registry.push_index("v0.24.0", *platforms)
        yield f"{registry.host}/team/vllm", folder / "image.sqsh"


@pytest.fixture(scope="module")
def small_wheel(tmp_path_factory):
    """The bytes of a wheel of 0.24.0, less its large binaries."""
    path = tmp_path_factory.mktemp("wheel") / "v.whl"
    return Site(release("0.24.0")).as_wheel(path).read_bytes()


@pytest.fixture
def workplace(tmp_path, vllm_024, images, small_wheel, server, monkeypatch):
    """A working directory with all that the examples name."""
    home, fix = Site(tmp_path / "home"), patchkit("diff", "--target", vllm_024).raw
    home.write("fix.diff", fix)
    home.write("fix.sh", (CHECKOUT / "benchmarks/rivals/plain.sh").read_bytes())
    home.write("configs/install-deps.sh", "true\n")
    # The guard is set off by the start of the import, and the rest would need torch.
    load = f"site.addsitedir('{vllm_024.root}'); u.module_from_spec(u.find_spec('vllm'))"
    home.write("serve.py", f"import importlib.util as u, site; {load}")
    home.write("recipe.yaml", f"model: {{container: {vllm_024.root}}}\n")
    home.write("logs/worker.out", f"RuntimeError: {SYMPTOM}\n")
    for name, text in {"srtctl": SRTCTL, "vllm": "#!/bin/sh\necho serving\n"}.items():
        home.write(f"bin/{name}", text)
        (home.root / "bin" / name).chmod(0o755)
    (home.root / "vllm+vllm-openai+v0.24.0.sqsh").symlink_to(images[1])
    patchkit("bundle", "-o", home.root / "patchkit.sh", "--for", vllm_024).exits(0)

    clone, source = Repository.create(tmp_path / "clone"), (vllm_024.root / MNNVL).read_text()
    old_commit = clone.commit("Start", {MNNVL: source})
    fixing_commit = clone.commit("Fix", {MNNVL: f"{source}\nIS_FIXED = True\n"})

    server.serve(PULL, pull_request(fix))
    built = {"filename": wheel("0.24.0").name, "platform_tag": "linux_x86_64", "path": "v.whl"}
    server.serve(f"/{COMMIT}/vllm/metadata.json", json.dumps([built]).encode())
    server.serve(f"/{COMMIT}/vllm/v.whl", small_wheel)
    variables = {
        "PATH": f"{home.root}/bin:{bare_python('3.12')}:{COMMAND.parent}:/usr/bin:/bin",
        "PYTHONPATH": vllm_024.root,
        "TMPDIR": tmp_path,
        "LOG_DIR": home.root / "logs",
        "CONTAINERS": 2,
        "CONTAINER": " ".join(with_mounts({"/logs": home.root / "logs"})),
        "MODEL": "m",
        "COMMIT": COMMIT,
        "CLONE": clone.root,
        "OLD_COMMIT": old_commit,
        "FIX": fixing_commit,
        "IMAGE": f"{images[0]}:v0.24.0",
        "PATCHKIT_CACHE": CACHE / "libcst",
        **dict.fromkeys(["PATCHKIT_GITHUB_API", "PATCHKIT_WHEELS_URL"], server.url),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    return home.root


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_commands_succeed(name, workplace, images):
    script = EXAMPLES[name].replace("docker://vllm/vllm-openai", f"docker://{images[0]}")
    assert script.count("docker://") == script.count(images[0]) + script.count("docker://$IMAGE")
    run("bash", "-euo", "pipefail", "-c", script, cwd=workplace).exits(0)
