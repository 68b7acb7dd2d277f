"""vLLM 0.24.0 in each form gives the plan that `apply` carries out on a folder."""

import csv
import hashlib
import subprocess

import pytest

from tests.conftest import NOBODY_LISTENS
from tests.support.catalogs import replace
from tests.support.cli import patchkit
from tests.support.releases import release
from tests.support.sites import MNNVL, Site
from tests.support.system import needs
from tests.targets.image.registries import SITE, hard_link, layer, symlink, under

pytestmark = needs("docker-registry", "mksquashfs", "unsquashfs")
BASE = layer({"etc/os-release": "base"})
VENV = "opt/dynamo/venv"
UV = "opt/uv/cache/archive-v0/abc"


def verify(target, *options):
    [result] = (
        patchkit("verify", target, "--json", "--ignore-fixed", *options).exits(0).json["results"]
    )
    return {patch["id"]: patch["state"] for patch in result["patches"]}, result["planned"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("folder")).install_release("0.24.0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATCHKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PATCHKIT_GITHUB_RAW", NOBODY_LISTENS)
        states, planned = verify(site)
        applied = patchkit("apply", "--target", site, "--json", "--ignore-fixed").exits(0).json
    written = {path: (site.root / path).read_bytes() for path in applied["changed"]}
    assert planned == {path: hashlib.sha256(data).hexdigest() for path, data in written.items()}
    assert planned
    return states, planned


@pytest.fixture(scope="module")
def files():
    """With empty stand-ins for the large binaries, which RECORD lists."""
    root = release("0.24.0")
    [record] = root.glob("vllm-*.dist-info/RECORD")
    paths = [row[0] for row in csv.reader(record.read_text().splitlines())]
    return {path: (root / path).read_bytes() if (root / path).exists() else b"" for path in paths}


@pytest.mark.parametrize(
    "options", ["lzo -noD", "gzip -Xcompression-level 1", "zstd -Xcompression-level 1"]
)
def test_squashfs(expected, tmp_path, options):
    Site(tmp_path / "root" / SITE).install_release("0.24.0")
    command = ["mksquashfs", tmp_path / "root", tmp_path / "a.sqsh", "-quiet", "-no-progress"]
    subprocess.run([*command, "-comp", *options.split()], check=True)
    assert verify(tmp_path / "a.sqsh") == expected


def test_two_platforms_with_links_into_the_uv_cache(expected, files, registry, proxy):
    hard = {f"{SITE}/{path}": hard_link(f"{UV}/{path}") for path in files}
    stale = under(SITE, {"vllm/stale.py": "", MNNVL: "", "vllm-0.1.0.dist-info/RECORD": ""})
    marks = under(SITE, {"vllm/.wh..wh..opq": "", ".wh.vllm-0.1.0.dist-info": ""})
    cleaned = layer({"opt/uv/.wh.cache": ""})
    x86 = [BASE, layer(stale), layer(marks | under(UV, files) | hard), cleaned]
    soft = {f"{VENV}/lib/python3.12/site-packages/{p}": symlink(f"/{UV}/{p}") for p in files}
    arm = [BASE, layer(under(UV, files), "zstd"), layer(soft, "zstd")]
    registry.push_index(
        "release",
        registry.push("x86", *x86),
        registry.push("arm", *arm, arch="arm64", env=[f"PATH=/{VENV}/bin:/usr/bin"]),
    )
    for arch in ("x86_64", "aarch64"):
        assert verify(proxy.name("release"), "--arch", arch) == expected
    assert [proxy.fetches(blob) for blob in (*x86, *arm[1:])] == [0, 0, 1, 1, 1, 1]


def test_the_link_check_needs_no_lower_layer(files, registry, proxy, catalog):
    registry.push("plain", BASE, layer(under(SITE, files), "zstd"))
    catalog.patch("imports", {"file": MNNVL, "add_import": "from torch.nn import Linear"})
    catalog.patch("breaks", replace("logger = init_logger(__name__)", "", file=MNNVL))
    catalog.patch("removes", {"remove": ["vllm/scalar_type.py"]})
    states, _ = verify(proxy.name("plain"), "--catalog", catalog, "--patch", "imports")
    assert states == verify(release("0.24.0"), "--catalog", catalog, "--patch", "imports")[0]
    assert (states["imports"], states["breaks"]) == ("applies", "conflict")
    assert proxy.fetches(BASE) == 0
