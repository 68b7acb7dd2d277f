"""The authorities that curl accepts are accepted, whichever Python runs."""

import ssl
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.support.cli import run
from tests.support.system import READ_ONLY, needs

pytestmark = needs("openssl")
FETCH = """
import sys
from vllm_patchkit.download.client import download
from vllm_patchkit.runtime.errors import SystemFailureError
try:
    print(download(sys.argv[1], 100).decode())
except SystemFailureError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """A command that downloads from a server whose authority a plain `openssl req -x509` made."""
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "store").mkdir()
    (tmp_path / "file").write_text("right")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for words in (
        "-subj /CN=ca -keyout ca.key -out store/ca-certificates.crt",
        "-subj /CN=site -keyout site.key -out site.pem -addext subjectAltName=IP:127.0.0.1 "
        "-addext basicConstraints=CA:FALSE -CA store/ca-certificates.crt -CAkey ca.key",
    ):
        subprocess.run(f"{new} {words}".split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "site.pem", tmp_path / "site.key")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield [sys.executable, "-c", FETCH, f"https://127.0.0.1:{server.server_port}/file"]
        server.shutdown()


def test_an_authority_without_key_usage_is_trusted_once_it_is_named(fetch, tmp_path):
    run(*fetch).exits(1).says("not trusted")
    named = {"SSL_CERT_FILE": str(tmp_path / "store/ca-certificates.crt")}
    run(*fetch, env=named).exits(0).says("right")


@needs("bwrap")
def test_an_authority_in_the_systems_store_is_trusted(fetch, tmp_path):
    with_store = [*READ_ONLY, "--ro-bind", tmp_path / "store", "/etc/ssl/certs"]
    run(*with_store, *fetch).exits(0).says("right")
