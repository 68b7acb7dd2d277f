"""A failed download names its true cause, and no password."""

import gzip
import os

import pytest

from tests.conftest import NOBODY_LISTENS
from tests.support.servers import Answer
from vllm_patchkit.download import client
from vllm_patchkit.runtime.errors import SystemFailureError

DEAD = NOBODY_LISTENS.removeprefix("http://")


@pytest.fixture(autouse=True)
def no_waits_or_proxies(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WAIT", 0)
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def message_for(url):
    with pytest.raises(SystemFailureError) as caught:
        client.download(url, 1 << 20)
    assert "s3cret" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("login", ["http://", "http://me:s3cret@", "http://me:s3cret%40@"])
def test_a_dead_proxy(server, monkeypatch, scheme, login):
    monkeypatch.setenv(f"{scheme}_proxy", login + DEAD)
    message = message_for(server.url.replace("http", scheme))
    assert f"the proxy {DEAD} cannot be reached (Connection refused)" in message
    assert f"correct or unset {scheme}_proxy" in message


@pytest.mark.parametrize("login", ["http://me:s3cret/@", "http://me:s3cret#@", "me:s3cret@"])
def test_a_proxy_that_is_badly_written(server, monkeypatch, login):
    monkeypatch.setenv("HTTP_PROXY", login + DEAD)
    message = message_for(server.url)
    assert f"the proxy {DEAD}" in message
    assert "HTTP_PROXY" in message


@pytest.mark.parametrize(
    ("scheme", "status", "cause"),
    [
        ("http", 407, "asks for a login (407)"),
        ("https", 407, "asks for a login (407)"),
        ("https", 403, f"answered 403 when asked for {DEAD}"),
        ("https", 503, f"answered 503 when asked for {DEAD} (4 attempts)"),
    ],
    ids=["http-407", "https-407", "https-403", "https-503"],  # DEAD differs between workers
)
def test_a_proxy_that_refuses(server, monkeypatch, scheme, status, cause):
    handler = server.RequestHandlerClass
    monkeypatch.setattr(handler, "do_CONNECT", handler.do_GET, raising=False)
    for path in (DEAD, f"http://{DEAD}/"):
        server.serve(path, Answer(status=status))
    monkeypatch.setenv("ALL_PROXY", server.url.replace("//", "//me:s3cret@"))
    proxy = server.url.removeprefix("http://")
    assert f"the proxy {proxy} {cause}" in message_for(f"{scheme}://{DEAD}/")


def test_the_host_of_a_redirect_is_named(server):
    url = server.serve("/a", Answer(status=307, headers={"Location": f"http://{DEAD}/?s3cret"}))
    assert f"the connection to {DEAD} failed (Connection refused)" in message_for(url)


def test_a_rate_limit_is_not_put_down_to_the_network(server):
    assert "limits how often" in message_for(server.serve("/a", Answer(status=429)))


def test_a_compressed_body_is_still_decoded(server):
    url = server.serve("/a", Answer(gzip.compress(b"plain"), headers={"Content-Encoding": "gzip"}))
    assert client.download(url, 100) == b"plain"
