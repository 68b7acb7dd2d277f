"""Which addresses count as secure. Nothing here is fetched."""

import pytest

from vllm_patchkit.download.addresses import is_secure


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
