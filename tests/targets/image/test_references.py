import pytest

from vllm_patchkit.runtime.errors import UsageError
from vllm_patchkit.targets.image.registry_image import parse_reference

HUB = "registry-1.docker.io"
PIN = "sha256:" + "ab" * 32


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
