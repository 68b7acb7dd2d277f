import sys
from base64 import b64encode

import pytest

from tests.support.cli import run
from tests.support.servers import Answer, StandIn
from tests.targets.wheel.hosting import SOURCE, Index, filename, make_wheel, read
from vllm_patchkit.download.cache import cache_folder
from vllm_patchkit.runtime.errors import SystemFailureError, UsageError
from vllm_patchkit.targets.wheel import settings
from vllm_patchkit.targets.wheel.settings import default_index

WHEEL = make_wheel()
LOGIN = "Basic " + b64encode(b"me:s3cret/").decode()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def with_login(url):
    return url.replace("://", "://me:s3cret%2F@")


@pytest.mark.parametrize(
    "variable",
    [
        *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX"),
        *("UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    ],
)
def test_each_variable(server, monkeypatch, variable):
    monkeypatch.setenv(variable, Index(server).add(WHEEL).url)
    assert read() == SOURCE


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("XDG_CONFIG_DIRS/pip/pip.conf", "[global]\nindex-url = {}"),
        ("XDG_CONFIG_HOME/pip/pip.conf", "[install]\nindex_url = {}"),
        ("HOME/.pip/pip.conf", "[download]\nextra-index-url =\n  {}"),
        ("named.conf", "[global]\nindex-url = {}"),
        ("XDG_CONFIG_HOME/uv/uv.toml", 'index-url = "{}"'),
        ("uv.toml", '[[index]]\nurl = "{}"\ndefault = true'),
        ("pyproject.toml", '[tool.uv.pip]\nindex-url = "{}"'),
    ],
)
def test_each_file(server, monkeypatch, tmp_path, path, text):
    monkeypatch.setenv("PIP_CONFIG_FILE", "named.conf")
    monkeypatch.delenv("UV_NO_CONFIG")
    url = Index(server).add(WHEEL).url
    write(tmp_path / path, text.format(url))
    assert url in [source.address.url for source in settings.index_settings().sources]


def test_the_file_that_wins_is_the_one_that_wins_in_pip(monkeypatch, tmp_path):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    for number, folder in enumerate(["XDG_CONFIG_DIRS/pip", "HOME/.pip", "XDG_CONFIG_HOME/pip"]):
        url = f"http://127.0.0.1:9/{number}"
        write(tmp_path / folder / "pip.conf", f"[global]\nindex-url = {url}")
    [source] = settings.index_settings().sources
    listed = run(sys.executable, "-m", "pip", "config", "list")
    listed.exits(0).says(f"global.index-url='{source.address.url}'")


def test_local_folders(monkeypatch, tmp_path):
    write(tmp_path / "links" / filename(), WHEEL)
    write(tmp_path / "files" / filename("8.0"), make_wheel(b"8"))
    link = f'<a href="../../files/{filename("8.0")}">{filename("8.0")}</a>'
    write(tmp_path / "simple/vllm/index.html", link)
    monkeypatch.setenv("PIP_FIND_LINKS", "absent links")
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "simple").as_uri())
    assert (read(), read("8.0")) == (SOURCE, b"8")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(SystemFailureError, match="no wheel of vLLM"):
        read("8.0")


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX"])
def test_the_default_never_stands_in_for_an_index_that_fails(server, monkeypatch, variable):
    default = Index(server, "/default").add(WHEEL)
    monkeypatch.setattr(settings, "default_index", lambda: default.url)
    assert read() == SOURCE
    server.serve("/own/vllm/", Answer(status=401))
    monkeypatch.setenv(variable, with_login(f"{server.url}/own"))
    with pytest.raises(SystemFailureError, match="access is denied") as caught:
        read()
    assert "s3cret" not in str(caught.value)


def test_an_extra_index_without_vllm_is_passed_over(index, server, monkeypatch):
    index.add(WHEEL)
    server.serve("/bucket/vllm/", Answer(b"<Error><Code>AccessDenied</Code></Error>", 403))
    monkeypatch.setenv("UV_INDEX", f"{server.url}/empty torch={server.url}/bucket")
    assert read() == SOURCE


@pytest.mark.parametrize("place", ["address", "netrc", "uv"])
def test_a_login(server, monkeypatch, tmp_path, place):
    url = Index(server).add(WHEEL).url
    monkeypatch.setenv("UV_DEFAULT_INDEX", with_login(url) if place == "address" else f"own={url}")
    if place == "netrc":
        write(tmp_path / "HOME/.netrc", "machine 127.0.0.1 login me password s3cret/").chmod(0o600)
    if place == "uv":
        monkeypatch.setenv("UV_INDEX_OWN_USERNAME", "me")
        monkeypatch.setenv("UV_INDEX_OWN_PASSWORD", "s3cret/")
    assert read() == SOURCE
    assert {headers["Authorization"] for _, headers in server.requests} == {LOGIN}
    assert not any(b"s3cret" in path.read_bytes() for path in cache_folder().glob("wheels/*/*"))


def test_a_login_stays_with_its_server(index, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", with_login(index.url))
    with StandIn() as other:
        index.add(WHEEL, url=other.serve("/file", index.ranged(WHEEL)))
        assert read() == SOURCE
    assert not any("Authorization" in headers for _, headers in other.requests)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PIP_INDEX_URL", "http://me:s3cret/@127.0.0.1/simple"),
        ("PIP_INDEX_URL", "me:s3cret@127.0.0.1/simple"),
        ("PIP_CERT", "absent.pem"),
        ("PIP_CONFIG_FILE", "broken"),
        ("UV_CONFIG_FILE", "broken"),
    ],
)
def test_a_bad_setting_stops_the_run_and_shows_no_password(monkeypatch, tmp_path, variable, value):
    write(tmp_path / "broken", "index-url http://me:s3cret@127.0.0.1")
    monkeypatch.setenv(variable, value)
    with pytest.raises(UsageError) as caught:
        read()
    assert "s3cret" not in str(caught.value)


def test_pip_is_given_the_index_of_uv_only_where_it_has_none(monkeypatch):
    assert settings.uv_index_for_pip() == {}
    url = with_login("http://127.0.0.1:9/simple")
    monkeypatch.setenv("UV_DEFAULT_INDEX", url)
    assert settings.uv_index_for_pip() == {"PIP_INDEX_URL": url}
    monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1:9/own")
    assert settings.uv_index_for_pip() == {}


def test_the_default_index_is_the_one_in_pips_help(tmp_path):
    help_text = run(sys.executable, "-m", "pip", "download", "--help", env={"COLUMNS": "500"})
    write(tmp_path / "pip.py", "raise SystemExit(1)")
    help_text.exits(0).says(f"(default {default_index()})")


def test_without_pip_there_is_no_default_index(monkeypatch, tmp_path):
    default_index.cache_clear()  # another test may have looked it up
    write(tmp_path / "broken/pip.py", "raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"))
    with pytest.raises(SystemFailureError, match="set PIP_INDEX_URL"):
        default_index()


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX"])
def test_the_default_is_not_looked_up_beside_an_index(server, monkeypatch, variable):
    monkeypatch.setattr(settings, "default_index", lambda: pytest.fail("it was looked up"))
    monkeypatch.setenv(variable, Index(server).add(WHEEL).url)
    assert read() == SOURCE


@pytest.mark.parametrize("word", ["y", "Yes", "t", "TRUE", "on", "1"])
def test_pips_words_for_true(monkeypatch, word):
    monkeypatch.setenv("PIP_NO_INDEX", word)
    assert settings.index_settings().sources == []


@pytest.mark.parametrize("word", ["n", "No", "f", "FALSE", "off", "0", ""])
def test_pips_words_for_false(monkeypatch, word):
    monkeypatch.setenv("PIP_NO_INDEX", word)
    assert [source.kind for source in settings.index_settings().sources] == ["index"]
