"""Small wheels that pip and uv really install, and venvs to install them into."""

import hashlib
import os
import zipfile
from pathlib import Path

import pip

from tests.support.cli import COMMAND, THIS_PYTHON
from tests.support.network import needs_network
from tests.support.releases import CACHE
from tests.support.sites import as_bytes, record_row
from vllm_patchkit.operations.bundle.libraries import libcst_files


class Wheelhouse:
    """A folder of wheels, which is the only place that pip's settings name."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        folder.mkdir()
        self._monkeypatch = monkeypatch
        self._users_settings = {
            k: v for k, v in os.environ.items() if k.startswith(("PIP_", "UV_"))
        }
        for name in self._users_settings:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
        monkeypatch.setenv("UV_NO_CONFIG", "1")

    def for_engine_bundles(self, pythons=(THIS_PYTHON,)):
        """Has the cache hold libcst's wheels, which come from the user's own index."""
        needs_network()
        self._monkeypatch.setenv("PATCHKIT_CACHE", str(CACHE / "libcst"))
        with self._monkeypatch.context() as as_the_user:
            for name in ("PIP_CONFIG_FILE", "PIP_NO_INDEX", "PIP_FIND_LINKS", "UV_NO_CONFIG"):
                as_the_user.delenv(name)
            for name, value in self._users_settings.items():
                as_the_user.setenv(name, value)
            libcst_files(pythons)
        return self

    def add(self, project, version, files=None, requires=(), tag="py3-none-any", fields=""):
        """A wheel. By default it has one module, which says its version."""
        name = project.replace("-", "_")
        files = dict(files or {f"{name}/__init__.py": f"version = '{version}'\nlimit = 1\n"})
        info = f"{name}-{version}.dist-info"
        files[f"{info}/METADATA"] = (
            f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{fields}"
            + "".join(f"Requires-Dist: {each}\n" for each in requires)
        )
        files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
        rows = [record_row(path, as_bytes(content)) for path, content in files.items()]
        files[f"{info}/RECORD"] = "".join(rows) + f"{info}/RECORD,,\n"
        path = self.folder / f"{name}-{version}-{tag}.whl"
        with zipfile.ZipFile(path, "w") as archive:
            for member, content in files.items():
                archive.writestr(zipfile.ZipInfo(member), content)
        return path


def address_of(wheel, url=None):
    """The entry of `install` for this very file."""
    return f"{url or wheel.as_uri()}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}"


def with_pip(venv):
    """Gives a venv the pip of the tests, which is quicker than ensurepip."""
    (venv.site.root / "pip").symlink_to(Path(pip.__file__).parent)
    venv.program("pip", f'#!/bin/sh\nexec {venv.python} -m pip "$@"\n')
    return venv


def with_uv(venv):
    """Gives a venv uv, and no pip."""
    (venv.folder / "bin/uv").symlink_to(COMMAND.with_name("uv"))
    return venv


def add_dynamo(wheels, version):
    """Two wheels in the shape of Dynamo's: they share a namespace, and require a third."""
    main = {"dynamo/vllm/__init__.py": "", "dynamo/vllm/main.py": "port = 1\n"}
    wheels.add("ai-dynamo", version, main, [f"ai-dynamo-runtime=={version}", "of-dynamo"])
    for arch in ("x86_64", "aarch64"):
        runtime = {"dynamo/runtime/__init__.py": f"arch = '{arch}'\n"}
        wheels.add("ai-dynamo-runtime", version, runtime, tag=f"cp310-abi3-manylinux_2_28_{arch}")
