"""Layers that are cut, tokens that expire on the way, and rate limits."""

import json
from base64 import b64encode
from dataclasses import replace

import pytest

from tests.support.servers import Answer
from tests.support.system import needs
from tests.targets.image.registries import LAYER, blob_path, read
from vllm_patchkit.runtime.errors import SystemFailureError
from vllm_patchkit.targets import open_target

pytestmark = [needs("docker-registry"), pytest.mark.usefixtures("no_waits")]
BLOB = blob_path(LAYER)
AUTH = b64encode(b"me:s3cret").decode()


@pytest.fixture(autouse=True)
def pushed(registry):
    registry.push("one", LAYER)


@pytest.fixture
def log_in(proxy, docker_config):
    return lambda: docker_config.write_text(json.dumps({"auths": {proxy.host: {"auth": AUTH}}}))


def cut(answer, at):
    return lambda request: replace(answer(request), cut_at=at)


def part(start, end=None, data=LAYER):
    end = end or len(data)
    return Answer(data[start:end], 206, {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"})


def start_of(request):
    return int((request.headers["Range"] or "bytes=0-")[6:-1])


def ranges(server, path=BLOB):
    return [headers["Range"] for asked, headers in server.requests if asked == path]


def test_a_layer_that_is_cut_four_times_at_three_quarters(proxy):
    def three_quarters(request):
        answer = proxy.forward(request)
        return replace(answer, cut_at=len(answer.body) * 3 // 4)

    proxy.serve(BLOB, *[three_quarters] * 4, proxy.forward)
    assert read(proxy.name("one")) == "right"
    assert ranges(proxy) == [None, "bytes=7680-", "bytes=9600-", "bytes=10080-", "bytes=10200-"]


def test_a_layer_resumes_however_often_and_its_progress_only_grows(proxy):
    busy, slice_ = Answer(status=503), cut(proxy.forward, 1000)
    proxy.serve(BLOB, *[busy, busy, busy, slice_] * 2, slice_)
    reports = []
    with open_target(proxy.name("one"), progress=lambda *report: reports.append(report)):
        pass
    sizes = [(done, total) for name, done, total in reports if BLOB.endswith(name)]
    assert sizes == [(done, len(LAYER)) for done in (*range(1000, 11000, 1000), len(LAYER))]


@pytest.mark.parametrize(
    "then",
    [
        [Answer(LAYER)],
        [Answer(LAYER, cut_at=at) for at in (1000, 4000, 5000, 6000, 7000, 8000, None)],
        [Answer(status=416), Answer(LAYER)],
        [part(1024)],
        [part(5000), Answer(LAYER)],
        [Answer(LAYER[3000:], 206), Answer(LAYER)],
        [lambda request: part(start_of(request), min(start_of(request) + 1000, len(LAYER)))],
    ],
    ids=["ignored", "ignored and cut", "refused", "earlier", "later", "unnamed", "short parts"],
)
def test_a_server_that_does_not_send_the_range_asked_for(proxy, then):
    proxy.serve(BLOB, Answer(LAYER, cut_at=3000), *then)
    assert read(proxy.name("one")) == "right"


@pytest.mark.parametrize("then", [Answer(LAYER, cut_at=3000), replace(part(3000), cut_at=0)])
def test_a_layer_that_gets_no_further_is_given_up(proxy, then):
    proxy.serve(BLOB, Answer(LAYER, cut_at=3000), then)
    with pytest.raises(SystemFailureError, match=r"cut short.*no further than byte 3000 of 10240"):
        read(proxy.name("one"))
    assert proxy.fetches(LAYER) == 5


def test_the_pieces_are_verified_together(proxy):
    proxy.serve(BLOB, Answer(LAYER, cut_at=100), part(100, data=LAYER.replace(b"right", b"wrong")))
    with pytest.raises(SystemFailureError, match="does not match that digest"):
        read(proxy.name("one"))


def expire_tokens_in_the_layer(proxy, layer_answer, status=401):
    """As on nvcr.io, an expired token is sent to another realm, which refuses all callers here."""
    valid = set()

    def issue(_):
        token = f"t0ken{len(proxy.requests)}"
        valid.add(f"Bearer {token}")
        return Answer(json.dumps({"token": token}).encode())

    def guard(request):
        token = request.headers["Authorization"]
        if token is None:
            return Answer(status=401, headers={"WWW-Authenticate": f'Bearer realm="{first}"'})
        if token not in valid:
            return Answer(status=status, headers={"WWW-Authenticate": f'Bearer realm="{other}"'})
        if request.path != BLOB:
            return proxy.forward(request)
        valid.clear()
        return layer_answer(request)

    first, other = proxy.serve("/token", issue), proxy.serve("/other", Answer(status=401))
    proxy.default = guard


def token_requests(proxy):
    asked = [(path.partition("?")[0], headers) for path, headers in proxy.requests]
    return [(path, headers["Authorization"]) for path, headers in asked if "/v2/" not in path]


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("login", [None, f"Basic {AUTH}"])
def test_an_expired_token_is_dropped_and_its_realm_is_not_asked(proxy, log_in, login, status):
    if login:
        log_in()
    expire_tokens_in_the_layer(proxy, cut(proxy.forward, 2000), status)
    assert read(proxy.name("one")) == "right"
    assert token_requests(proxy) == [("/token", login)] * 6


def test_storage_gets_the_range_and_never_the_token(proxy, server, log_in):
    log_in()
    rest = cut(lambda request: part(start_of(request)), 4000)
    location = server.serve("/blob", Answer(LAYER, cut_at=4000), rest)
    expire_tokens_in_the_layer(proxy, lambda _: Answer(status=307, headers={"Location": location}))
    assert read(proxy.name("one")) == "right"
    assert ranges(server, "/blob") == [None, "bytes=4000-", "bytes=8000-"]
    assert not any(headers["Authorization"] for _, headers in server.requests)


def test_a_public_image_is_read_although_the_stored_login_is_refused(proxy, log_in):
    log_in()
    expire_tokens_in_the_layer(proxy, proxy.forward)
    proxy.answers["/token"].insert(0, Answer(status=401))
    assert read(proxy.name("one")) == "right"
    assert token_requests(proxy) == [("/token", f"Basic {AUTH}"), ("/token", None)]


@pytest.mark.parametrize("headers", [{}, {"Retry-After": 3600}])
@pytest.mark.parametrize("place", ["registry", "token service"])
def test_a_rate_limit_advises_a_login_only_to_those_without_one(proxy, log_in, place, headers):
    def advice():
        with pytest.raises(SystemFailureError, match=r"429.*rate limit") as caught:
            read(proxy.name("one"))
        assert "network" not in str(caught.value)
        return str(caught.value)

    limited = Answer(status=429, headers=headers)
    expire_tokens_in_the_layer(proxy, lambda _: limited)
    if place == "token service":
        proxy.serve("/token", limited)
    assert f"docker login {proxy.host}" in advice()
    log_in()
    assert "the login in" in advice()
    assert "docker login" not in advice()
    proxy.default = limited
    assert "for this machine" in advice()


def test_a_rate_limit_of_the_storage_is_not_put_down_to_the_login(proxy, server):
    location = server.serve("/blob", Answer(status=429))
    proxy.serve(BLOB, Answer(status=307, headers={"Location": location}))
    with pytest.raises(SystemFailureError, match=r"(?s)storage answered 429.*next: run again"):
        read(proxy.name("one"))
