"""Small wheels, and an index on loopback that serves them by range and counts the bytes."""

import hashlib
import io
import json
import random
import zipfile

from tests.support.servers import Answer
from vllm_patchkit.model.options import silent
from vllm_patchkit.targets.wheel.published import open_release

SOURCE = b"answer = 42\n"


def filename(version="9.0.0", arch="x86_64", build=""):
    return f"vllm-{version}{build and '-'}{build}-cp38-abi3-manylinux_2_28_{arch}.whl"


def noise(size):
    return random.Random(size).randbytes(size)


def make_wheel(source=SOURCE, files=None, binary=1 << 20):
    """The binary keeps the sources out of the tail."""
    members = {"vllm/a.py": source, **(files or {}), "vllm/_C.so": noise(binary)}
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for path, data in members.items():
            archive.writestr(zipfile.ZipInfo(path), data)
    return stream.getvalue()


def read(version="9.0.0", arch="x86_64", path="vllm/a.py", progress=silent):
    with open_release(version, arch, progress) as target:
        return target.tree.read(path).data


class Index:
    def __init__(self, server, root="/simple"):
        self.server, self.root = server, root
        self.url = server.url + root
        self.files, self.sent = [], 0

    def ranged(self, data, *, cut_at=None, **headers):
        def answer(request):
            first, _, last = request.headers["Range"].removeprefix("bytes=").partition("-")
            start = int(first) if first else max(0, len(data) - int(last))
            end = min(int(last) + 1, len(data)) if first else len(data)
            self.sent += end - start
            sent = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}", **headers}
            return Answer(data[start:end], 206, sent, cut_at)

        return answer

    def add(self, data, *answers, name=None, **keys):
        """Lists the wheel. `answers` stand in for a server that honours Range."""
        name = name or filename()
        path = f"{self.root}/files/{name}"
        hashes = {"sha256": hashlib.sha256(data).hexdigest()}
        self.files.append({"filename": name, "url": path, "hashes": hashes, **keys})
        self.server.serve(path, *(answers or [self.ranged(data)]))
        self.server.serve(f"{self.root}/vllm/", self.json_page)
        return self

    def json_page(self, _):
        page = {"meta": {"api-version": "1.0"}, "name": "vllm", "files": self.files}
        body = json.dumps(page).encode()
        self.sent += len(body)
        return Answer(body, headers={"Content-Type": "application/vnd.pypi.simple.v1+json"})

    @property
    def wheel_requests(self):
        return [headers for path, headers in self.server.requests if path.endswith(".whl")]
