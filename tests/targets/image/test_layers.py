"""What a stack of layers shows, and which of them are fetched for it."""

import gzip
import tarfile
from contextlib import ExitStack
from functools import partial

import pytest

from tests.support.system import needs
from tests.targets.image.large import peak_megabytes, push_large_layer
from tests.targets.image.registries import (
    SITE,
    Special,
    hard_link,
    installed,
    layer,
    symlink,
    under,
)
from vllm_patchkit.model.options import silent
from vllm_patchkit.runtime.errors import ConflictError, SystemFailureError
from vllm_patchkit.targets import open_target
from vllm_patchkit.targets.image import open_image, unpacking

pytestmark = needs("docker-registry")
BASE = layer({"etc/os-release": "base", f"{SITE}/six.py": "six"})
VENV = "opt/dynamo/venv/lib/python3.12/site-packages"
UV = "root/.cache/uv/archive-v0/abc"


@pytest.fixture
def tree_of(registry, proxy):
    def opened(*layers, **options):
        registry.push("layers", *layers, **options)
        return stack.enter_context(open_image(proxy.name("layers"), None, silent)).tree

    with ExitStack() as stack:
        yield opened


def version(tree):
    return next(name for name in tree.names("") if name.startswith("vllm-"))[5:10]


@pytest.mark.parametrize("compression", ["tar", "gzip", "zstd"])
def test_whiteouts_and_opaque_folders(tree_of, compression):
    files = {f"vllm/{name}.py": "old" for name in ("a", "b", "gone/c", "opaque/d", "again/e")}
    marks = [".wh.b.py", ".wh.gone", "opaque/.wh..wh..opq", ".wh.again", "again/g.py"]
    top = {"a.py": "new", "opaque/f.py": "new", **dict.fromkeys(marks, "")}
    tree = tree_of(layer(installed(files)), layer(under(f"./{SITE}/vllm", top), compression))
    assert tree.names("vllm") == ["__init__.py", "_version.py", "a.py", "again/", "opaque/"]
    assert (tree.names("vllm/opaque"), tree.names("vllm/again")) == (["f.py"], ["g.py"])
    assert tree.read("vllm/a.py").data == b"new"
    assert not any(tree.read(path) for path in files if path != "vllm/a.py")


def test_layers_below_the_record_are_not_fetched(tree_of, proxy):
    tree = tree_of(BASE, layer(installed()), layer({f"{SITE}/stray": symlink("/usr/share/x")}))
    assert tree.names("") == ["stray", "vllm-9.0.0.dist-info/", "vllm/"]
    absent = (".vllm-patchkit/state.json", "vllm/no/such.py", "vllm-9.0.0.dist-info/WHEEL")
    assert not any(map(tree.read, absent))
    assert tree.names("vllm/no") == []
    assert proxy.fetches(BASE) == 0


def test_other_packages_are_sought_as_far_as_their_layer(tree_of, proxy):
    other = layer(installed({"flashinfer/a.py": "a"}, "flashinfer_python", "0.6.12"))
    tree = tree_of(BASE, other, layer(installed()))
    assert proxy.fetches(other) == 0
    tree.expect(["flashinfer"], ["flashinfer-python"])
    assert "flashinfer_python-0.6.12.dist-info/" in tree.names("")
    assert (tree.read("flashinfer/a.py").data, tree.read("flashinfer/b.py")) == (b"a", None)
    assert proxy.fetches(BASE) == 0
    assert tree.read("six.py").data == b"six"


@pytest.mark.parametrize(
    "wanted", [{"packages": ["flashinfer"]}, {"projects": ["flashinfer-python"]}]
)
def test_open_target_reads_down_to_what_its_caller_names(registry, proxy, wanted):
    other = layer(installed({"flashinfer/a.py": "a"}, "flashinfer_python", "0.6.12"))
    registry.push("layers", BASE, other, layer(installed()))
    with open_target(proxy.name("layers")) as target:
        assert "flashinfer/" not in target.tree.names("")
    with open_target(proxy.name("layers"), **wanted) as target:
        assert {"flashinfer/", "flashinfer_python-0.6.12.dist-info/"} <= set(target.tree.names(""))
    assert proxy.fetches(BASE) == 0


def test_a_listed_file_that_a_reinstall_left_in_a_lower_layer(tree_of, proxy):
    files = installed({"vllm/same/a.py": "same"})
    lower = layer({f"{SITE}/vllm/same/a.py": files.pop(f"{SITE}/vllm/same/a.py")})
    tree = tree_of(BASE, lower, layer(files))
    assert "same/" in tree.names("vllm")
    assert tree.read("vllm/same/a.py").data == b"same"
    assert proxy.fetches(BASE) == 0


def test_links(tree_of, proxy):
    cache = layer(under(UV, {"a.py": "a", "folder/b.py": "b", "gone.py": "kept"}))
    links = {
        "absolute.py": symlink(f"/{UV}/a.py"),
        "relative.py": symlink("../" * 20 + f"{UV}/a.py"),
        "folder": symlink(f"/{UV}/folder"),
        "hard.py": hard_link(f"{UV}/gone.py"),
    }
    cleaned = layer({f"{UV}/.wh.gone.py": ""})
    tree = tree_of(BASE, cache, layer(installed() | under(f"{SITE}/vllm", links)), cleaned)
    paths = ("absolute.py", "relative.py", "folder/b.py", "hard.py")
    assert [tree.read(f"vllm/{path}").data for path in paths] == [b"a", b"a", b"b", b"kept"]
    assert "folder/" in tree.names("vllm")
    assert proxy.fetches(BASE) == 0


@pytest.mark.parametrize(
    ("entry", "kind"),
    [
        (symlink("odd"), "a link to nothing"),
        (symlink("/etc/passwd"), "a link to nothing"),
        (hard_link("../../etc/passwd"), "a link to nothing"),
        (Special(tarfile.DIRTYPE), "a folder"),
        (Special(tarfile.FIFOTYPE), "a FIFO"),
    ],
)
def test_what_is_not_a_file(tree_of, entry, kind):
    tree = tree_of(BASE, layer(installed() | {f"{SITE}/vllm/odd": entry}))
    with pytest.raises(ConflictError, match=kind):
        tree.read("vllm/odd")


def test_hostile_paths_go_nowhere(tree_of, tmp_path):
    paths = ["../" * 30 + f"{tmp_path}/a.py", f"{tmp_path}/b.py", "out/c.py", "\udcff.py"]
    hostile = {"out": symlink(str(tmp_path)), **dict.fromkeys(paths, "x")}
    tree = tree_of(layer(installed() | hostile | {f"../{SITE}/vllm/d.py": "x"}))
    assert tree.names("vllm") == ["__init__.py", "_version.py"]
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_binaries_cost_one_more_download_once(tree_of, proxy):
    binaries = {f"vllm/{n}.so": bytes([n]) * 2_000_001 for n in range(3)}
    blob = layer(installed(binaries))
    for _ in range(2):
        tree = tree_of(blob)
        assert {path: tree.read(path).data for path in binaries} == binaries
    assert proxy.fetches(blob) == 2


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_ENTRIES"])
def test_limits(tree_of, monkeypatch, limit):
    monkeypatch.setattr(unpacking, limit, 2)
    with pytest.raises(SystemFailureError, match="the limit"):
        tree_of(layer(installed()))


def test_a_huge_header_is_refused(tree_of):
    with pytest.raises(SystemFailureError, match="header over the limit"):
        tree_of(layer({"a" * 2_000_000: ""}))


@pytest.mark.parametrize("size", [1, 511, 512])
def test_a_layer_may_end_without_padding(tree_of, size):
    blob = layer(installed() | {f"{SITE}/vllm/z.py": "z" * size}, "tar").rstrip(b"\0")
    assert tree_of(blob).read("vllm/z.py").data == b"z" * size


def test_a_layer_that_is_no_archive(tree_of):
    with pytest.raises(SystemFailureError, match="not a tar, gzip or zstd"):
        tree_of(b"\x1f\x8b" + b"noise" * 500)


def test_the_environment_on_path_wins_from_a_lower_layer(tree_of, proxy):
    python = {"opt/dynamo/venv/bin/python3": symlink("/usr/bin/python3")}
    venv = layer(installed(version="2.0.0", site=VENV) | python)
    tree = tree_of(BASE, venv, layer(installed()), env=["PATH=/opt/dynamo/venv/bin:/usr/bin"])
    assert (version(tree), proxy.fetches(BASE)) == ("2.0.0", 0)


@pytest.mark.parametrize("upper_site", [SITE, "later"])
def test_the_first_folder_on_pythonpath_wins_from_a_lower_layer(tree_of, proxy, upper_site):
    checkout = layer(installed(version="2.0.0", site="src"))
    tree = tree_of(
        BASE, checkout, layer(installed(site=upper_site)), env=["PYTHONPATH=/src:/later"]
    )
    assert (version(tree), proxy.fetches(BASE)) == ("2.0.0", 0)


def test_a_pythonpath_without_vllm_changes_nothing(tree_of):
    tree = tree_of(BASE, layer(installed() | {"src/tool.py": ""}), env=["PYTHONPATH=/src:/absent"])
    assert version(tree) == "9.0.0"


def test_the_vllm_command_names_its_python(tree_of):
    script = {"usr/local/bin/vllm": "#!/opt/dynamo/venv/bin/python\n", "usr/bin/python3": ""}
    both = installed() | installed(version="2.0.0", site=VENV)
    assert version(tree_of(layer(both | script))) == "2.0.0"


USER_SITE = "root/.local/lib/python3.12/site-packages"
PYTHON = {"usr/bin/python3.12": "", "usr/bin/python3": symlink("python3.12")}
ME = {"etc/passwd": "me:x:2000:2000::/home/me:/bin/sh\n"}


def venv(system_packages):
    return {
        "opt/v/bin/python3": symlink("/usr/bin/python3"),
        "opt/v/pyvenv.cfg": f"include-system-site-packages = {system_packages}\n",
        "usr/local/bin/vllm": "#!/opt/v/bin/python3\n",
    }


@pytest.mark.parametrize(
    ("site", "files", "options", "wins"),
    [
        (USER_SITE, {}, {}, True),
        (USER_SITE, {"usr/local/bin/vllm": "#!/usr/bin/python3\n"}, {}, True),
        (USER_SITE, {"usr/local/bin/vllm": "#!/usr/bin/python3 -sP\n"}, {}, False),
        (USER_SITE, {}, {"env": ["PYTHONNOUSERSITE=1", "PATH=/root/.local/bin:/usr/bin"]}, False),
        (USER_SITE, {}, {"env": ["HOME=/home/me"]}, False),
        (USER_SITE, ME, {"user": "2000:2000"}, False),
        (USER_SITE.replace("root", "home/me"), ME, {"user": "me"}, True),
        (USER_SITE.replace("3.12", "3.11"), {}, {}, False),
        (USER_SITE.replace("root/.local", "base"), {}, {"env": ["PYTHONUSERBASE=/base"]}, True),
        (USER_SITE, venv("true"), {}, True),
        (USER_SITE, venv("true") | installed(site="opt/v/lib/python3.12/site-packages"), {}, False),
    ],
)
def test_the_users_site_wins_where_python_would_load_it(tree_of, site, files, options, wins):
    users = layer(installed(version="2.0.0", site=site))
    tree = tree_of(layer(PYTHON | files), layer(installed()), users, **options)
    assert version(tree) == ("2.0.0" if wins else "9.0.0")


@pytest.mark.parametrize(
    "hint",
    [
        {"steps": ["RUN pip install --user vllm"]},
        {"steps": ["COPY /root/.local /root/.local # buildkit"]},
        {"env": ["PATH=/usr/bin:/root/.local/bin"]},
    ],
)
def test_the_users_site_wins_from_a_lower_layer(tree_of, hint):
    users = layer(installed(version="2.0.0", site=USER_SITE))
    assert version(tree_of(layer(PYTHON), users, layer(installed()), **hint)) == "2.0.0"


def test_several_that_path_does_not_tell_apart(tree_of):
    conda = "opt/conda/lib/python3.12/site-packages"
    with pytest.raises(SystemFailureError, match=f"several vLLMs.*/{conda}, /{VENV}"):
        tree_of(layer(installed(site=VENV)), layer(installed(site=conda)))


def test_a_cache_is_not_an_installation(tree_of):
    with pytest.raises(SystemFailureError, match="has no vLLM"):
        tree_of(BASE, layer(installed(site=UV) | installed(site=f"{UV}/{SITE}")))


def test_a_2_gib_layer_is_read_in_200_mb(registry, tmp_path):
    opener = partial(gzip.open, mode="wb", compresslevel=1)
    push_large_layer(registry, tmp_path, opener, bytes(1 << 20), 1000)
    assert peak_megabytes(registry.name("large")) < 200
