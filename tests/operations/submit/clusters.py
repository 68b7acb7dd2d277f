"""srtctl's folder on a login node, with images that are venvs."""

import os
import sys

import yaml

from tests.runtime.venvs import SERVER, A, Venv
from tests.support.catalogs import replace
from tests.support.cli import CHECKOUT, patchkit, run
from tests.support.network import needs_network
from tests.support.sites import Site
from vllm_patchkit import Options, submit, verify

STAND_IN_FOR_SRTCTL = f"""#!/bin/sh
PYTHONPATH={CHECKOUT} exec {sys.executable} -m tests.operations.submit.srtctl "$@"
"""


class Cluster:
    """The image `main` is vLLM 9, which gets the patch x. vLLM 8 gets y."""

    def __init__(self, folder, catalog):
        self.folder = folder
        self.catalog = catalog
        self.home = Site(folder / "srt-slurm")
        self.configs = self.home.root / "configs"
        self.configs.mkdir()
        self.aliases = {}
        self.main = self.image("main")
        catalog.patch("x", replace("x = 1", "x = 2"))
        catalog.patch("y", replace("x = 1", "x = 3"))
        catalog.manifest("nine", ["x"], versions=">=9")
        catalog.manifest("eight", ["y"], versions="==8")
        self.recipe()

    def image(self, alias, version="9.0.0"):
        """A venv with that vLLM, under an alias."""
        venv = Venv(self.folder / f"image{len(self.aliases)}")
        venv.site.install({A: "x = 1\n"}, version)
        self.alias(alias, venv.folder)
        return venv

    def alias(self, name, target):
        self.aliases[name] = os.fspath(target)
        self.home.write("srtslurm.yaml", yaml.dump({"containers": self.aliases}))

    def recipe(self, container="main", file="job.yaml", **keys):
        recipe = {"model": {"container": container}, **keys}
        self.home.write(file, yaml.dump(recipe, sort_keys=False))

    def own_script(self, text="true\n", name="deps.sh", **keys):
        needs_network()  # the bundle will carry libcst
        self.home.write(f"configs/{name}", text)
        self.recipe(setup_script=name.removeprefix("patches/"), **keys)

    def options(self, **options):
        return Options(catalogs=[self.catalog], builtin_catalog=False, **options)

    def plan(self, recipe="job.yaml", allow_unreadable=False, pythons=(), srtctl=(), **options):
        keywords = {"dry_run": True, "allow_unreadable": allow_unreadable, "pythons": pythons}
        return submit(recipe, self.options(**options), srtctl_options=srtctl, **keywords)

    def verify(self, recipe="job.yaml", setup_script=None, strict=False, **options):
        return verify([recipe], self.options(**options), setup_script=setup_script, strict=strict)

    def patchkit(self, command, *words, **options):
        return patchkit(
            command, "--no-builtin-catalog", "--catalog", self.catalog, *words, **options
        )

    def start(self, bundle, image, server=SERVER, **variables):
        """Runs the bundle and the server in an image, with /logs mounted."""
        line = 'bash "$0" && python3 -B "$1"'
        program = self.folder / "serve.py"
        program.write_text(server)
        logs = self.folder / "logs"
        logs.mkdir(exist_ok=True)
        environment = {**image.path, "TMPDIR": str(self.folder), **variables}
        return run(
            *with_mounts({"/logs": logs}), "bash", "-c", line, bundle, program, env=environment
        )


def with_mounts(mounts):
    """The words that run a command with these folders or files mounted at those paths."""
    words = ["bwrap"]
    for name in set(os.listdir("/")) - {"logs", "configs"}:
        if os.path.islink(f"/{name}"):
            words += ["--symlink", os.readlink(f"/{name}"), f"/{name}"]
        elif name != "etc" or "/etc/rc" not in mounts:
            words += ["--dev-bind-try", f"/{name}", f"/{name}"]
    for place, source in mounts.items():
        words += ["--bind", os.fspath(source), place]
    return words


def selected(result):
    """For each report of a submission or a verification, the ids of its selected patches."""
    return [[patch.id for patch in report.patches if patch.selected] for report in result.results]
