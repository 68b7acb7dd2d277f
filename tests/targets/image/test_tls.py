"""A real registry whose certificate comes from a private authority.

patchkit speaks plain HTTP to `localhost`, so these tests give loopback other names.
"""

import os
import select
import shutil
import socket
import subprocess
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from tests.support.system import needs
from tests.targets.image.registries import LAYER, blob_path, read, running_registry
from vllm_patchkit.download.client import Client, download
from vllm_patchkit.runtime.errors import SystemFailureError

pytestmark = needs("docker-registry", "openssl")


def openssl(folder, words):
    subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for name in ("ca", "other"):
        usage = "-addext keyUsage=keyCertSign"
        openssl(folder, f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {usage}")
    names = "-addext subjectAltName=DNS:registry.test -addext basicConstraints=CA:FALSE"
    signed = "-CA ca.pem -CAkey ca.key"
    openssl(folder, f"{new} -subj /CN=site -keyout site.key -out site.pem {signed} {names}")
    openssl(folder, "x509 -in ca.pem -outform DER -out ca.der")
    (folder / "hashed").mkdir()
    shutil.copy(folder / "ca.pem", folder / "hashed")
    openssl(folder, "rehash hashed")
    return folder


@pytest.fixture(scope="module")
def port(tmp_path_factory, keys):
    folder = tmp_path_factory.mktemp("tls")
    with running_registry(folder) as plain:
        plain.push("one", LAYER)
    with running_registry(folder, tls=(keys / "site.pem", keys / "site.key")) as running:
        yield int(running.host.partition(":")[2])


@pytest.fixture(autouse=True)
def every_name_is_loopback(monkeypatch, keys):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(keys)


def image(port, host="registry.test"):
    return f"docker://{host}:{port}/team/vllm:one"


@pytest.mark.parametrize(
    "variables",
    [
        {"SSL_CERT_FILE": "ca.pem"},
        {"SSL_CERT_DIR": "absent:hashed"},
        {"REQUESTS_CA_BUNDLE": "ca.pem"},
        {"SSL_CERT_FILE": "ca.pem", "REQUESTS_CA_BUNDLE": "other.pem"},
        {"SSL_CERT_FILE": "other.pem", "SSL_CERT_DIR": "hashed"},
        {"SSL_CERT_FILE": "absent", "REQUESTS_CA_BUNDLE": "ca.pem"},
    ],
)
def test_a_private_authority_is_trusted(port, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert read(image(port)) == "right"


def test_every_other_download_trusts_it_too(port, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    url = f"https://registry.test:{port}{blob_path(LAYER)}"
    assert download(url, 1 << 20) == LAYER
    with Client(certificates="other.pem") as client:
        assert client.get(url, 1 << 20).body == LAYER


@pytest.mark.parametrize(
    ("file", "host", "message"),
    [
        ("", "registry.test", r"not trusted \(unable to get.*point SSL_CERT_FILE at"),
        ("other.pem", "registry.test", r"not trusted \(unable to get.*point SSL_CERT_FILE at"),
        ("absent", "registry.test", "correct SSL_CERT_FILE: absent cannot be read"),
        ("ca.der", "registry.test", "correct SSL_CERT_FILE: ca.der holds no certificate in PEM"),
        ("ca.pem", "alias.test", "mismatch.*a name that its certificate has"),
    ],
)
def test_a_refused_certificate_names_the_cause(port, monkeypatch, file, host, message):
    monkeypatch.setenv("SSL_CERT_FILE", file)
    with pytest.raises(SystemFailureError, match=f"(?s){message}"):
        read(image(port, host))


def test_a_server_without_tls_is_not_put_down_to_its_certificate(registry):
    with pytest.raises(SystemFailureError, match=r"(?s)TLS failed.*speaks https"):
        read(image(registry.host.partition(":")[2]))


def test_it_is_trusted_through_a_proxy(port, monkeypatch):
    class Tunnel(StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().split()[1].decode())
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", port)) as registry:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other_end = {registry: self.connection, self.connection: registry}
                while True:
                    [ready, *_], _, _ = select.select(list(other_end), [], [])
                    if not (data := ready.recv(1 << 16)):
                        return
                    other_end[ready].sendall(data)

    asked = []
    with ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
        try:
            assert read(image(port)) == "right"
        finally:
            proxy.shutdown()
    assert set(asked) == {f"registry.test:{port}"}
