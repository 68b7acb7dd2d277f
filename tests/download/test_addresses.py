"""Which addresses count as secure, and how one is shown. Nothing here is fetched."""

import pytest

from vllm_patchkit.download.addresses import is_secure, public


@pytest.mark.parametrize(
    "url",
    [
        "https://files.example/a.py",
        "http://localhost/a.py",
        "http://me:secret@127.0.0.1:8000/a.py",
        "http://[::1]:8000?to=me@files.example",
    ],
)
def test_https_and_this_machine_are_secure(url):
    assert is_secure(url)


@pytest.mark.parametrize(
    "url",
    [
        "http://files.example/a.py",
        "http://localhost@files.example/a.py",
        "http://files.example?from=me@localhost",
        "http://files.example#me@localhost",
        "http://files.example\\@localhost/a.py",
        "ftp://localhost/a.py",
    ],
)
def test_plain_http_to_another_host_is_not_secure(url):
    assert not is_secure(url)


@pytest.mark.parametrize(
    "token", ["aB3dE5gH7jK9mN1p", "qWeRtYuIoPaSdFgH", "ab-0f8fad5b-d9cb-469f-a165-70867728950e"]
)
def test_a_token_in_a_path_is_not_shown(token):
    url = f"https://me:pw@index.example/{token}/simple/vllm/?key=1"
    assert public(url) == "https://index.example/***/simple/vllm/"


@pytest.mark.parametrize(
    "path", ["a1" * 20, "device_communicators/a.py", "SmolLM2-135M-Instruct", f"sha256:{'a1' * 32}"]
)
def test_an_ordinary_path_is_shown(path):
    assert public(f"https://files.example/{path}") == f"https://files.example/{path}"
