"""Platforms, logins, faults on the way, and the cache."""

import json
import os
from base64 import b64encode

import pytest

from tests.support.servers import Answer
from tests.support.system import needs
from tests.targets.image.registries import (
    DOCKER,
    LAYER,
    OCI,
    blob_path,
    installed,
    layer,
    read,
)
from vllm_patchkit.model.options import silent
from vllm_patchkit.runtime.errors import SystemFailureError, UsageError
from vllm_patchkit.targets.identity import this_machine
from vllm_patchkit.targets.image import open_image

pytestmark = [needs("docker-registry", "perl"), pytest.mark.usefixtures("no_waits")]
TAG = "/v2/team/vllm/manifests/one"
AUTH = b64encode(b"me:s3cret").decode()


@pytest.fixture(autouse=True)
def pushed(registry):
    return registry.push("one", LAYER, env=["A=b=c"], labels={"d": "e"})


def cached_files(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_what_the_image_says_of_itself(registry):
    with open_image(f"docker://me@{registry.host}#team/vllm:one", None, silent) as target:
        assert target.image.value == f"{registry.host}#team/vllm:one"
        assert target.container.machine.value == "x86_64"
        assert (target.container.variables, target.container.labels) == ({"A": "b=c"}, {"d": "e"})


@pytest.mark.parametrize("types", [OCI, DOCKER])
def test_platforms(registry, types):
    entries = [
        registry.push("part", layer(installed({"vllm/a.py": name})), arch=arch, types=types)
        for arch, name in (("arm64", "aarch64"), ("amd64", "x86_64"))
    ]
    attestation = {**entries[1], "platform": {"os": "unknown", "architecture": "unknown"}}
    registry.push_index("both", attestation, *entries, types=types)
    registry.push_index("arm", attestation, entries[0], types=types)
    assert read(registry.name("both"), "aarch64") == read(registry.name("arm")) == "aarch64"
    assert read(registry.name("both")) == this_machine().value
    with pytest.raises(UsageError, match="s390x; it has: aarch64, x86_64"):
        read(registry.name("both"), "s390x")
    with pytest.raises(UsageError, match="aarch64; it has: x86_64"):
        read(registry.name("part"), "aarch64")


def test_a_missing_tag(registry):
    with pytest.raises(SystemFailureError, match="has no tag absent in team/vllm"):
        read(registry.name("absent"))


def test_stored_logins(private, docker_config):
    with pytest.raises(SystemFailureError, match=r"(?s)without a login.*docker login"):
        read(private.name("one"))
    wrong = {"username": "me", "password": "wr0ng"}
    docker_config.write_text(json.dumps({"auths": {private.host: wrong}}))
    with pytest.raises(SystemFailureError, match="with the stored login") as caught:
        read(private.name("one"))
    assert "wr0ng" not in str(caught.value)
    docker_config.write_text(json.dumps({"auths": {f"http://{private.host}/v2/": {"auth": AUTH}}}))
    assert read(private.name("one")) == "right"


@pytest.mark.parametrize("key", ["credsStore", "credHelpers"])
def test_credential_helpers(private, docker_config, tmp_path, monkeypatch, key):
    value = "mock" if key == "credsStore" else {private.host: "mock"}
    docker_config.write_text(json.dumps({key: value}))
    with pytest.raises(SystemFailureError, match=r"docker-credential-mock.*not on PATH"):
        read(private.name("one"))
    helper, answer = tmp_path / "docker-credential-mock", '{"Username":"me","Secret":"s3cret"}'
    helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {private.host}' ] && echo '{answer}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert read(private.name("one")) == "right"


def test_a_helpers_identity_token_is_not_sent_as_a_password(
    proxy, docker_config, tmp_path, monkeypatch
):
    docker_config.write_text(json.dumps({"credsStore": "mock"}))
    helper = tmp_path / "docker-credential-mock"
    helper.write_text("""#!/bin/sh\necho '{"Username":"<token>","Secret":"s3cret"}'\n""")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    proxy.serve(TAG, Answer(status=401, headers={"WWW-Authenticate": "Basic"}))
    with pytest.raises(SystemFailureError, match=r"docker-credential-mock.*identity token"):
        read(proxy.name("one"))
    assert {headers["Authorization"] for _, headers in proxy.requests} == {None}


def require_tokens(proxy, then):
    """Each token is good for one request."""
    valid = []

    def issue(_):
        valid.append(f"Bearer t0ken{len(proxy.requests)}")
        return Answer(json.dumps({"token": valid[-1].split()[1]}).encode())

    def guard(request):
        if request.headers["Authorization"] not in valid:
            return Answer(status=401, headers={"WWW-Authenticate": challenge})
        valid.clear()
        return then(request)

    challenge = f'Bearer realm="{proxy.serve("/token", issue)}",service="test"'
    proxy.default = guard


def test_tokens_expire_and_stay_with_the_registry(proxy, server, tmp_path):
    redirect = Answer(status=307, headers={"Location": server.serve("/blob", LAYER) + "?sig=1"})
    require_tokens(proxy, lambda r: redirect if r.path == blob_path(LAYER) else proxy.forward(r))
    assert read(proxy.name("one")) == "right"
    assert [headers["Authorization"] for _, headers in server.requests] == [None]
    assert not any(b"t0ken" in path.read_bytes() for path in cached_files(tmp_path))


def test_the_login_goes_to_the_token_service(proxy, docker_config):
    docker_config.write_text(json.dumps({"auths": {proxy.host: {"auth": AUTH}}}))
    require_tokens(proxy, proxy.forward)
    read(proxy.name("one"))
    path, headers = proxy.requests[1]
    assert path == "/token?scope=repository%3Ateam%2Fvllm%3Apull&service=test"
    assert headers["Authorization"] == f"Basic {AUTH}"


def test_a_challenge_from_storage_is_not_answered(proxy, server):
    challenge = {"WWW-Authenticate": f'Bearer realm="{server.url}/token"'}
    location = server.serve("/blob", Answer(status=401, headers=challenge)) + "?sig=s3cret"
    proxy.serve(blob_path(LAYER), Answer(status=307, headers={"Location": location}))
    with pytest.raises(SystemFailureError, match="storage answered 401") as caught:
        read(proxy.name("one"))
    assert len(server.requests) == 1
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "fault", [Answer(status=429, headers={"Retry-After": 0}), Answer(LAYER, cut_at=3000)]
)
def test_a_passing_fault_is_tried_again(proxy, fault):
    proxy.serve(blob_path(LAYER), fault, proxy.forward)
    assert read(proxy.name("one")) == "right"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Answer(status=429, headers={"Retry-After": 3600}), "429.*wait"),
        (Answer(LAYER, cut_at=9000), "cut short"),
        (Answer(LAYER.replace(b"right", b"wrong")), "does not match that digest"),
        (Answer(LAYER + b"more"), "does not match that digest"),
        (Answer(b"<html>"), "does not match that digest"),
    ],
)
def test_a_lasting_fault_is_an_error_and_is_not_cached(proxy, tmp_path, fault, message):
    proxy.serve(blob_path(LAYER), fault)
    with pytest.raises(SystemFailureError, match=message):
        read(proxy.name("one"))
    assert len(cached_files(tmp_path)) == 1  # the configuration
    proxy.answers.clear()
    assert read(proxy.name("one")) == "right"


def test_manifests_are_verified(proxy, pushed, tmp_path):
    proxy.default = lambda _: Answer(b"{}", headers={"Docker-Content-Digest": pushed["digest"]})
    for tag in ("one", f"one@{pushed['digest']}"):
        with pytest.raises(SystemFailureError, match="does not match that digest"):
            read(proxy.name(tag))
    assert not cached_files(tmp_path)


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"config": {"digest": "../a", "size": 1}}'])
def test_what_is_no_manifest(proxy, body):
    proxy.serve(TAG, body)
    with pytest.raises(SystemFailureError, match="no valid OCI or Docker"):
        read(proxy.name("one"))


def test_a_second_run_fetches_only_the_tag_which_may_have_moved(registry, proxy):
    read(proxy.name("one"))
    proxy.requests.clear()
    read(proxy.name("one"))
    assert [path for path, _ in proxy.requests] == [TAG]
    registry.push("one", layer(installed({"vllm/a.py": "moved"})))
    assert read(proxy.name("one")) == "moved"


def test_all_that_is_cached_of_an_image_is_for_this_user_alone(registry, tmp_path):
    registry.push("binary", layer(installed({"vllm/a.so": bytes(100_000)})))
    with open_image(registry.name("binary"), None, silent) as target:
        assert target.tree.read("vllm/a.so")
    assert [path.stat().st_mode & 0o777 for path in cached_files(tmp_path)] == [0o600] * 3


def test_a_damaged_or_unwritable_cache_only_costs_time(registry, tmp_path, monkeypatch):
    read(registry.name("one"))
    for path in cached_files(tmp_path):
        path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert read(registry.name("one")) == "right"
    monkeypatch.setenv("PATCHKIT_CACHE", str(cached_files(tmp_path)[0]))
    assert read(registry.name("one")) == "right"


def test_the_fingerprint_follows_the_layers_and_not_the_tag(registry):
    def fingerprint(tag, content):
        registry.push(tag, layer(installed({"vllm/a.py": content}), "tar"))
        with open_image(registry.name(tag), None, silent) as target:
            return target.fingerprint

    assert fingerprint("moving", "a") == fingerprint("other", "a") != fingerprint("moving", "b")
