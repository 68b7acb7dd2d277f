"""A real registry on loopback, images to push to it, and a proxy that can spoil its answers."""

import gzip
import hashlib
import io
import json
import socket
import subprocess
import tarfile
import time
from contextlib import contextmanager
from typing import NamedTuple

import requests
import zstandard

from tests.support.servers import Answer, StandIn
from tests.support.sites import as_bytes, record_row, version_file
from vllm_patchkit.targets import open_target

SITE = "usr/local/lib/python3.12/dist-packages"
OCI = {
    "index": "application/vnd.oci.image.index.v1+json",
    "manifest": "application/vnd.oci.image.manifest.v1+json",
    "config": "application/vnd.oci.image.config.v1+json",
    "layer": "application/vnd.oci.image.layer.v1.tar",
}
DOCKER = {
    "index": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "layer": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}
COMPRESSORS = {
    "tar": bytes,
    "gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "zstd": lambda data: zstandard.compress(data[:700]) + zstandard.compress(data[700:]),
}


class Special(NamedTuple):
    type: bytes
    target: str = ""


def symlink(target):
    return Special(tarfile.SYMTYPE, target)


def hard_link(target):
    return Special(tarfile.LNKTYPE, target)


def layer(entries, compression="gzip"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for path, content in entries.items():
            info, data = tarfile.TarInfo(path), b""
            if isinstance(content, Special):
                info.type, info.linkname = content
            else:
                data = as_bytes(content)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return COMPRESSORS[compression](stream.getvalue())


def under(folder, entries):
    return {f"{folder}/{path}": content for path, content in entries.items()}


def installed(files=(), project="vllm", version="9.0.0", site=SITE):
    files = dict(files)
    if project == "vllm":
        files |= {"vllm/__init__.py": "", "vllm/_version.py": version_file(version, None)}
    record = "".join(record_row(path, as_bytes(data)) for path, data in files.items())
    return under(site, {**files, f"{project}-{version}.dist-info/RECORD": record})


LAYER = layer(installed({"vllm/a.py": "right"}), "tar")


def read(name, arch=None):
    with open_target(name, arch) as target:
        return target.tree.read("vllm/a.py").data.decode()


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry:
    """Every image is in the repository `team/vllm`."""

    def __init__(self, port, login=None):
        self.host = f"127.0.0.1:{port}"
        self.base = f"http://{self.host}/v2/team/vllm"
        self.login = login

    def name(self, tag):
        return f"docker://{self.host}/team/vllm:{tag}"

    def upload(self, body, name, size, media_type):
        location = requests.post(f"{self.base}/blobs/uploads/", auth=self.login).headers["Location"]
        requests.put(f"{location}&digest={name}", body, auth=self.login).raise_for_status()
        return {"mediaType": media_type, "digest": name, "size": size}

    def push(self, tag, *layers, arch="amd64", env=(), labels=None, types=OCI, user="", steps=()):
        """The lowest layer first. Gives the entry for an index."""
        platform = {"architecture": arch, "os": "linux"}
        settings = {"Env": list(env), "Labels": labels, "User": user}
        history = [{"created_by": step} for step in steps]
        config = json.dumps({**platform, "config": settings, "history": history}).encode()
        body = {
            "config": self._blob(config, types["config"]),
            "layers": [self._blob(each, types["layer"]) for each in layers],
        }
        return {**self._document(tag, body, types["manifest"]), "platform": platform}

    def push_index(self, tag, *entries, types=OCI):
        return self._document(tag, {"manifests": entries}, types["index"])

    def _blob(self, data, media_type):
        if isinstance(data, dict):
            return data
        return self.upload(data, digest(data), len(data), media_type)

    def _document(self, tag, body, media_type):
        data = json.dumps({"schemaVersion": 2, "mediaType": media_type, **body}).encode()
        url, headers = f"{self.base}/manifests/{tag}", {"Content-Type": media_type}
        requests.put(url, data, headers=headers, auth=self.login).raise_for_status()
        return {"mediaType": media_type, "digest": digest(data), "size": len(data)}


@contextmanager
def running_registry(folder, login=None, tls=None):
    """`tls` is a certificate and its key. Two registries in one folder share their images."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
        "http": {"addr": f"127.0.0.1:{port}"},
        **({"auth": _htpasswd(folder, *login)} if login else {}),
    }
    if tls:
        config["http"]["tls"] = {"certificate": str(tls[0]), "key": str(tls[1])}
    (folder / "config.yml").write_text(json.dumps(config))
    command = ["docker-registry", "serve", folder / "config.yml"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as it:
        try:
            _wait_for(port, it)
            yield Registry(port, login)
        finally:
            it.kill()


def _htpasswd(folder, user, password):
    """bcrypt comes from the system's crypt(3), which Perl reaches and Python 3.13 does not."""
    command = ["perl", "-e", "print crypt($ARGV[0], $ARGV[1])", password, "$2y$04$" + "." * 22]
    (folder / "htpasswd").write_text(f"{user}:{subprocess.check_output(command, text=True)}\n")
    return {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}


def _wait_for(port, process):
    while True:
        assert process.poll() is None, "docker-registry did not start"
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.02)


class Proxy(StandIn):
    """Paths that were not given to `serve` go to `default`, which asks the real registry."""

    def __init__(self, registry):
        super().__init__()
        self.registry, self.default = registry, self.forward
        self.answers = _Answers(self)
        self.host = self.url.removeprefix("http://")

    def name(self, tag):
        return f"docker://{self.host}/team/vllm:{tag}"

    def forward(self, request):
        url = f"http://{self.registry.host}{request.path}"
        reply = requests.get(url, headers={n: request.headers[n] for n in ("Accept", "Range")})
        kept = ("Content-Type", "Content-Range", "Docker-Content-Digest")
        headers = {name: reply.headers[name] for name in kept if name in reply.headers}
        return Answer(reply.content, reply.status_code, headers)

    def fetches(self, blob):
        return sum(path == blob_path(blob) for path, _ in self.requests)


def blob_path(blob):
    return f"/v2/team/vllm/blobs/{digest(blob)}"


class _Answers(dict):
    def __init__(self, proxy):
        self.proxy = proxy

    def get(self, path, _):
        return super().get(path, [self.proxy.default])
