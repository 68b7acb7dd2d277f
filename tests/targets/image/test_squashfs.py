import os
import subprocess

import pytest

from tests.support.sites import Site
from tests.support.system import needs
from tests.targets.image.registries import SITE
from vllm_patchkit.runtime.errors import ConflictError, NoVllmError, SystemFailureError
from vllm_patchkit.runtime.trees import Directory, walk
from vllm_patchkit.targets.image import open_squashfs

pytestmark = needs("mksquashfs", "unsquashfs")


def squash(root):
    subprocess.run(["mksquashfs", root, f"{root}.sqsh", "-quiet", "-no-progress"], check=True)
    return f"{root}.sqsh"


def test_it_reads_as_the_folder_does_with_few_processes(tmp_path, monkeypatch):
    files = {f"vllm/{n % 40}/m{n}.py": f"x = {n}\n" for n in range(2000)}
    odd = {"vllm/a [1]*.py": "odd", "vllm/a -> b": "arrow", "vllm/_C.so": os.urandom(600_000)}
    site = Site(tmp_path / "root" / SITE).install(files | odd)
    (site.root / "vllm/c -> d").symlink_to("a -> b")
    (site.root / "vllm/_C.so").chmod(0o2750)
    image, started, run = squash(tmp_path / "root"), [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda *a, **k: started.append(a) or run(*a, **k))
    folder = Directory(str(site.root))
    with open_squashfs(image) as target:
        assert list(walk(target.tree, "")) == list(walk(folder, ""))
        assert all(target.tree.read(path) == folder.read(path) for path in walk(folder, ""))
    assert len(started) < 10


def test_labels_variables_and_links(tmp_path):
    site, root = Site(tmp_path / "root" / SITE).install({}), Site(tmp_path / "root")
    source = "docker://registry.example#vllm/vllm-openai:v9"
    root.write("usr/bin/python3.12", "")
    (root.root / "usr/bin/python3").symlink_to("python3.12")
    root.write(
        "etc/rc", f"# enroot-provenance: {source}\n# ai.vllm.image.tag vllm/vllm-openai:v9\n"
    )
    root.write("etc/environment", 'PATH=/usr/bin\nNAME="a b"\n')
    (site.root / "vllm/inside").symlink_to("/etc/environment")
    (site.root / "vllm/outside").symlink_to(root.root / "etc/rc")
    with open_squashfs(squash(root.root)) as target:
        assert target.container.labels == {
            "enroot-provenance": source,
            "ai.vllm.image.tag": "vllm/vllm-openai:v9",
        }
        assert target.hook_python() == "3.12"
        assert target.container.variables == {"PATH": "/usr/bin", "NAME": "a b"}
        assert target.tree.read("vllm/inside").data.startswith(b"PATH")
        with pytest.raises(ConflictError, match="a link to nothing"):
            target.tree.read("vllm/outside")


def test_an_image_without_vllm_names_its_python(tmp_path):
    root = Site(tmp_path / "root")
    root.write("etc/environment", "PATH=/opt/env/bin\n")
    root.write("opt/env/bin/python", "")
    root.write("opt/env/lib/python3.13/os.py", "")
    with pytest.raises(NoVllmError) as caught, open_squashfs(squash(root.root)):
        pass
    assert caught.value.python == "3.13"


def test_what_cannot_be_read(tmp_path, monkeypatch):
    def fails(message):
        with pytest.raises(SystemFailureError, match=message), open_squashfs(str(image)):
            pass

    image, mock = tmp_path / "a.sqsh", tmp_path / "unsquashfs"
    image.write_bytes(b"noise" * 1000)
    fails("a whole squashfs")
    monkeypatch.setenv("PATH", str(tmp_path))
    fails("unsquashfs is not on PATH")
    said = "Filesystem uses lzo compression, this is unsupported by this version"
    mock.write_text(f"#!/bin/sh\necho {said} >&2; exit 1\n")
    mock.chmod(0o755)
    fails("lacks lzo compression")
