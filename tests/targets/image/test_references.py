"""An image's name, as a registry target reads it and as a manifest matches it."""

import itertools
import re

import pytest

from tests.support.cli import patchkit
from vllm_patchkit.runtime.errors import UsageError
from vllm_patchkit.runtime.images import commit_in_tag, same_image
from vllm_patchkit.targets.image.registry_image import parse_reference

HUB = "registry-1.docker.io"
PIN = "sha256:" + "ab" * 32
TAG = "m3-7a67223"
REGISTRIES = [
    "",
    "#",
    "docker.io/",
    "nvcr.io#",
    "mirror#",
    "mirror:5000/",
    "Mirror.Example.org./",
    "localhost/",
    "127.0.0.1:5000/",
    "[::1]/",
    "[::1]:5000/",
    "[2001:db8::1]:5000#",
]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("ubuntu", (HUB, "library/ubuntu", "latest", None)),
        ("docker.io/vllm/vllm-openai:v0.24.0", (HUB, "vllm/vllm-openai", "v0.24.0", None)),
        ("me@vllm/vllm-openai:v1", (HUB, "vllm/vllm-openai", "v1", None)),
        ("$oauthtoken@nvcr.io#nvidia/vllm:25.09", ("nvcr.io", "nvidia/vllm", "25.09", None)),
        ("localhost:5000/vllm", ("localhost:5000", "vllm", "latest", None)),
        ("[::1]:5000/vllm:a", ("[::1]:5000", "vllm", "a", None)),
        (f"vllm@{PIN}", (HUB, "library/vllm", "latest", PIN)),
        (f"ghcr.io/a/b:c@{PIN}", ("ghcr.io", "a/b", "c", PIN)),
        (f"{HUB}#a/b:{PIN}", (HUB, "a/b", "latest", PIN)),
    ],
)
def test_spellings(text, parts):
    found = parse_reference(f"docker://{text}")
    assert (found.host, found.repository, found.tag, found.digest) == parts


def test_the_name_has_no_user():
    assert parse_reference("docker://me@nvcr.io#a/b:c").name == "nvcr.io#a/b:c"


@pytest.mark.parametrize("text", ["", "Vllm", "a/../b", "a:b?c", "a@sha256:12", "me:secret@h.io/a"])
def test_what_is_no_reference(text):
    with pytest.raises(UsageError, match="not an image reference") as caught:
        parse_reference(f"docker://{text}")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "text", ["a:", "a@", "@a", "me@you@a", "a/b@c", " a", "a\n", "docker://a", "my_host.io/a"]
)
def test_an_empty_or_stray_part_is_refused(text):
    with pytest.raises(UsageError, match="not an image reference"):
        parse_reference(f"docker://{text}")


@pytest.mark.parametrize("registry", REGISTRIES)
def test_a_manifest_sees_the_repository_and_tag_that_a_registry_target_does(registry):
    users = ["", "me@", "$oauthtoken@"]
    repositories = ["vllm", "my.vllm", "library/vllm", "vllm/vllm-openai", "a/b.c/d__e"]
    tags = ["", ":5000", f":{TAG}"]
    digests = ["", f"@{PIN}", f":{PIN}", "@sha512:" + "cd" * 64]
    for user, repository, tag, digest in itertools.product(users, repositories, tags, digests):
        text = f"docker://{user}{registry}{repository}{tag}{digest}"
        found = parse_reference(text)
        for spelling in (text, text.removeprefix("docker://"), found.name):
            # A digest alone says nothing about the tag.
            has_tag = bool(tag) or not digest
            assert same_image(spelling, f"{found.repository}:{found.tag}") == has_tag, spelling
            assert not same_image(spelling, f"{found.repository}:other"), spelling
            assert not same_image(spelling, f"other/{found.repository}:{found.tag}"), spelling
            assert commit_in_tag(spelling) == commit_in_tag(f"a:{found.tag}"), spelling
            if digest:
                assert same_image(spelling, f"other@{found.digest}"), spelling


@pytest.mark.parametrize("host", ["nvcr.io", "localhost:5000", "[::1]:5000"])
@pytest.mark.parametrize("digest", ["", f"@{PIN}", "@sha512:" + "cd" * 64])
def test_a_sqsh_file_is_the_image_that_it_is_named_after(host, digest):
    image = f"{host}/vllm/vllm-openai:{TAG}{digest}"
    file = "/data/" + re.sub("[/:@]", "+", image) + ".sqsh"
    assert same_image(file, image)
    assert same_image(file, f"vllm/vllm-openai:{TAG}")


@pytest.mark.parametrize("prefix", ["[::1]:5000/", "docker://me@[::1]:5000#", "mirror.org./"])
def test_the_image_option_selects_the_manifest(site, catalog, prefix):
    catalog.manifest("plain", images=[f"vllm/vllm-openai:{TAG}"])
    apply = ["apply", "--target", site, "--catalog", catalog, "--json", "--image"]
    report = patchkit(*apply, f"{prefix}vllm/vllm-openai:{TAG}").exits(0).json
    assert (report["manifest"], report["matched_by"]) == ("plain", "image")
    patchkit(*apply, f"{prefix}vllm/vllm-openai:other").exits(3)
