"""Where logins are stored, in the forms that people give those files."""

import json
from base64 import b64encode

import pytest

from tests.support.system import needs
from tests.targets.image.registries import read
from vllm_patchkit.runtime.errors import SystemFailureError
from vllm_patchkit.targets.image.logins import DOCKER_HUB, Login, stored_logins

HOST = "registry.example"
ENROOT = "config/enroot/.credentials"
LINE = f"machine {HOST} login me password s3cret"
with_registry = needs("docker-registry", "perl")


def base64(text):
    return b64encode(text.encode()).decode()


def auths(entries):
    return json.dumps({"auths": {key: {"auth": base64(login)} for key, login in entries.items()}})


@pytest.fixture
def write(tmp_path):
    def written(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return written


def found(host=HOST, repository="team/vllm"):
    """Each login as `user:password`, and each problem as its text."""
    return [
        each.secret.decode() if isinstance(each, Login) else str(each)
        for each in stored_logins(host, repository)
    ]


@with_registry
@pytest.mark.parametrize(
    ("name", "variables"),
    [
        (ENROOT, {}),
        ("mine/.credentials", {"ENROOT_CONFIG_PATH": "{}/mine"}),
        (".config/enroot/.credentials", {"XDG_CONFIG_HOME": "", "HOME": "{}"}),
        ("run/containers/auth.json", {}),
        ("config/containers/auth.json", {}),
        ("mine.json", {"REGISTRY_AUTH_FILE": "{}/mine.json"}),
        ("DOCKER_AUTH_CONFIG", {}),
    ],
)
def test_each_place_opens_a_private_image(private, write, tmp_path, monkeypatch, name, variables):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value.format(tmp_path))
    if name == "DOCKER_AUTH_CONFIG":
        monkeypatch.setenv(name, auths({private.host: "me:s3cret"}))
    elif name.endswith(".json"):
        write(name, auths({private.host: "me:s3cret"}))
    else:
        write(name, "machine 127.0.0.1 login me password s3cret\n")
    assert read(private.name("one")) == "right"
    cached = [path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert not any(b"s3cret" in data or base64("me:s3cret").encode() in data for data in cached)


@with_registry
def test_a_stale_or_broken_place_does_not_hide_a_good_one(private, write, monkeypatch):
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", '{"auths": "s3cret')
    write("config.json", auths({private.host: "me:wr0ng"}))
    write(ENROOT, "\nmachine 127.0.0.1 login me password $(echo s3cret)\n")
    with pytest.raises(SystemFailureError) as caught:
        read(private.name("one"))
    refusal, broken, shell = map(str, caught.value.problems)
    assert "with the stored login in" in refusal
    assert "DOCKER_AUTH_CONFIG:1: is not valid JSON" in broken
    assert ".credentials:2: the password is a shell substitution" in shell
    assert not any(secret in str(caught.value) for secret in ("s3cret", "wr0ng"))
    write("run/containers/auth.json", auths({private.host: "me:s3cret"}))
    assert read(private.name("one")) == "right"


@pytest.mark.parametrize(
    "content",
    [
        LINE,
        f"\ufeff{LINE}\r\n",
        f"# one\r{LINE}\r",
        f"# Jos\xe9's machine {HOST}\n{LINE}\n".encode("latin-1"),
        f"#{LINE}x\n\n  {LINE}  # until May\n".replace(" ", "\t"),
        LINE.replace(" ", "\xa0"),
        f"machine {HOST}\n  # the team's\n  password s3cret\n  login me\n",
        f"{LINE}\n# machine other\n  login other\n  password other\n",
        f"{LINE}\ndefault login other password other\n",
        f"machine other login AWS password $(aws ecr get-login --machine {HOST})\n{LINE}",
        f"macdef init\n{LINE}x\n\n{LINE}",
        f'machine https://{HOST.upper()}/ login "me" password "s3cret"',
        LINE.replace("s3cret", "$TOKEN # from the profile"),
        LINE.replace("s3cret", "${HALF}ret\r\n"),
    ],
)
def test_enroots_file_as_people_write_it(write, monkeypatch, content):
    monkeypatch.setenv("TOKEN", "s3cret")
    monkeypatch.setenv("HALF", "s3c")
    write(ENROOT, content)
    assert found() == ["me:s3cret"]


@pytest.mark.parametrize("password", ["#a", "a$TOKEN", r'{"a":"b\u0020c"}', "it's", "login"])
def test_only_a_password_that_starts_with_a_dollar_is_special(write, monkeypatch, password):
    monkeypatch.setenv("oauthtoken", "expanded")
    write(ENROOT, f"machine {HOST} login $oauthtoken password {password}\n")
    assert found() == [f"$oauthtoken:{password}"]


@pytest.mark.parametrize(
    "password", ["$(touch {})", "$HOME`touch {}`", "$HOME; touch {}", "${{A:-$(touch {})}}"]
)
def test_nothing_in_enroots_file_is_run(write, tmp_path, password):
    write(ENROOT, LINE.replace("s3cret", password.format(tmp_path / "ran")))
    [problem] = found()
    assert "never runs" in problem
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (ENROOT, LINE.replace("s3cret", "$s3cret"), "empty or not exported"),
        (ENROOT, LINE.replace("password", "pasword"), "lacks a login or a password"),
        (ENROOT, f"machine {HOST} login me\ndefault login me password s3cret", "lacks a login"),
        (ENROOT, LINE.encode("utf-16"), "save it as UTF-8"),
        ("config.json", '{\n"auths": {"s3cret",}}', "config.json:2: is not valid JSON"),
        ("config.json", '["s3cret"]', "Docker's configuration"),
        ("config.json", auths({HOST: "s3cret"}), "not USER:PASSWORD in base64"),
        ("config.json", json.dumps({"auths": {HOST: {"auth": "me:s3cret"}}}), "in base64"),
        ("config.json", json.dumps({"auths": {HOST: {"identitytoken": "s3cret"}}}), "identity"),
        ("config.json/s", "", "cannot be read: Is a directory"),
    ],
)
def test_a_place_that_gives_no_login_names_the_cause(write, name, content, cause):
    write(name, content)
    [problem] = found()
    assert cause in problem
    assert "s3cret" not in problem


@pytest.mark.parametrize(
    "content",
    [
        auths({HOST: "me:s3cret\n"}),
        auths({f"https://{HOST}/v1/": "me:s3cret"}).encode("utf-8-sig"),
        auths({f"{HOST}/v2/": "me:s3cret"}).encode("utf-16"),
    ],
)
def test_json_as_people_write_it(write, content):
    write("run/containers/auth.json", content)
    assert found() == ["me:s3cret"]


def test_a_login_is_for_its_own_registry_and_namespace(write):
    others = [f"{HOST}.test", f"a.{HOST}", f"{HOST}:5000", "auth.docker.io", "authn.nvidia.com"]
    write(ENROOT, "".join(f"machine {host} login no password no\n" for host in others))
    others += ["", f"{HOST}/tea", f"{HOST}/other", f"{HOST}/team/vllm/more"]
    mine = {HOST: "a:host", f"{HOST}/team/vllm": "a:image", f"{HOST}/team": "a:team"}
    write("run/containers/auth.json", auths(dict.fromkeys(others, "no:no") | mine))
    assert found() == ["a:image", "a:team", "a:host"]


@pytest.mark.parametrize(
    ("machine", "host"),
    [
        ("registry-1.docker.io", DOCKER_HUB),
        ("auth.docker.io", DOCKER_HUB),
        ("docker.io", DOCKER_HUB),
        ("authn.nvidia.com", "nvcr.io"),
        (HOST, f"{HOST}:5005"),
        (f"{HOST}:5005", f"{HOST}:5005"),
    ],
)
def test_the_names_that_enroots_users_give_a_registry(write, machine, host):
    write(ENROOT, LINE.replace(HOST, machine))
    assert found(host) == ["me:s3cret"]
