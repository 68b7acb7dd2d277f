"""Reading a target's identity, and comparing images."""

import sys

import pytest

from tests.support.cli import run
from tests.support.sites import Site
from vllm_patchkit.runtime.images import same_image
from vllm_patchkit.runtime.provenance import enroot_labels
from vllm_patchkit.runtime.trees import Directory
from vllm_patchkit.targets.identity import Container, Fact, identify

IMAGE, DIGEST = "vllm/vllm-openai:m3-x86_64-13.0.1-7a67223", "ab" * 32
MACHINE = Fact("s390x", "this machine")


def identity_of(site, **said):
    return identify(Directory(str(site.root)), Container(MACHINE, **said))


@pytest.mark.parametrize(
    ("version", "commit"),
    [
        ("0.26.1rc1.dev255+g5e35a6f4f", "5e35a6f4f"),
        ("0.1.dev19262+gb6bbf29dd.d20260727", "b6bbf29dd"),
        ("0.11.1rc8.dev14+gaa384b3c0.cu130", "aa384b3c0"),
        ("0.22.1rc1.dev259+g23d65ff98.pr42893", "23d65ff98"),
        ("0.10.2rc2+cu129", None),
        ("0.10.2+d20260727", None),
    ],
)
def test_the_commit_comes_from_the_version_where_it_is_not_given(site, version, commit):
    found = identity_of(site.install({}, version))
    assert (found.version, found.commit) == (version, commit)
    (site.root / "vllm/_version.py").unlink()
    found = identity_of(site)
    assert (found.version, found.commit) == (version, commit)


def test_the_architecture_is_the_wheels_and_then_the_machines(site, tmp_path):
    assert identity_of(site.install({}, arch="aarch64")).arch == "aarch64"
    found = identity_of(Site(tmp_path / "checkout"))
    assert (found.version, found.arch, found.sources) == (None, "s390x", {"arch": "this machine"})


def test_a_containers_word_is_a_hint(site):
    site.install({}, commit="7a672233e")
    rc = f"# enroot-provenance: docker://registry-1.docker.io#{IMAGE}\n# ai.vllm.image.tag a/b:c\n"
    found = identity_of(site, labels=enroot_labels(rc))
    assert same_image(found.image, IMAGE)
    assert found.image_is_hint
    assert identity_of(site, labels=enroot_labels(rc.partition("\n")[2])).image == "a/b:c"


@pytest.mark.parametrize(
    "variables",
    [
        {"VLLM_IMAGE_TAG": "local/vllm-openai:dev", "VLLM_BUILD_COMMIT": "unknown"},
        {"VLLM_IMAGE_TAG": "a/b:c", "VLLM_BUILD_COMMIT": "f" * 40},
        {"VLLM_IMAGE_TAG": IMAGE},
    ],
)
def test_a_default_or_contradicted_hint_is_dropped(site, variables):
    assert identity_of(site.install({}, commit="abcdef123"), variables=variables).image is None


@pytest.mark.parametrize(
    "spelling",
    [
        f" {IMAGE} ",
        f"docker.io/{IMAGE}",
        f"mirror.example.org:5000/{IMAGE}",
        f"mirror:5000/{IMAGE}",
        f"localhost/{IMAGE}",
        f"{IMAGE}@sha256:{DIGEST}",
        f"docker://{IMAGE}",
        f"docker://me@{IMAGE}",
        f"docker://me@registry-1.docker.io#{IMAGE}",
        f"docker://$oauthtoken@nvcr.io#{IMAGE}",
        f"nvcr.io#{IMAGE}",
        "/data/squash/vllm_vllm-openai_m3-x86_64-13.0.1-7a67223.sqsh",
        "vllm+vllm-openai+m3-x86_64-13.0.1-7a67223.sqsh",
        "./docker.io_vllm_vllm-openai_m3-x86_64-13.0.1-7a67223.sqsh",
        "docker___my.host_5000_vllm_vllm-openai_m3-x86_64-13.0.1-7a67223.sqsh",
        f"vllm_vllm-openai_m3-x86_64-13.0.1-7a67223_sha256_{DIGEST}.sqsh",
    ],
)
def test_one_image_has_many_spellings(spelling):
    assert same_image(spelling, IMAGE)
    assert same_image(IMAGE, spelling)
    assert not same_image(spelling, IMAGE + "-b")
    assert not same_image(spelling, IMAGE.replace("vllm/", "other/"))


def test_digests_decide_where_both_sides_have_one():
    assert same_image(f"docker://r.io#a/b:sha256:{DIGEST}", f"a/b:v1@sha256:{DIGEST}")
    assert not same_image(f"a/b:v1@sha256:{'0' * 64}", f"a/b:v1@sha256:{DIGEST}")
    assert not same_image(f"a/b@sha256:{DIGEST}", "a/b")
    assert same_image("docker.io/library/b:latest", "b")


@pytest.mark.parametrize("broken", ["a/b:", "a/b:latest@sha256:", "a/b:latest@sha256:12"])
def test_an_empty_tag_or_a_cut_digest_is_not_overlooked(broken):
    assert not same_image(broken, "a/b:latest")


def test_a_files_digest_counts_after_a_repository_that_looks_like_a_host():
    assert same_image(f"my.image_sha256_{DIGEST}.sqsh", f"my.image@sha256:{DIGEST}")


def test_identifying_loads_no_other_kind_of_target():
    # Python's own start-up may load some of these, so only what the import adds is printed.
    code = (
        "import sys; before = set(sys.modules); import vllm_patchkit.targets.identity;"
        "print(*set(sys.modules) - before)"
    )
    loaded = set(run(sys.executable, "-c", code).exits(0).out.split())
    assert "vllm_patchkit.targets.identity" in loaded
    assert not loaded & {"requests", "yaml", "zstandard", "zipfile"}
    assert not loaded & {"vllm_patchkit.targets.image", "vllm_patchkit.targets.wheel"}
