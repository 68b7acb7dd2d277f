"""Site-packages folders to patch: small made-up ones, and copies of real releases."""

import base64
import hashlib
import os
import shutil
import subprocess
import zipfile

from tests.support.releases import release
from vllm_patchkit.runtime.files import GUARD_FILES

STATE_FOLDER = ".vllm-patchkit"
MNNVL = "vllm/distributed/device_communicators/flashinfer_all_reduce.py"
MSA = "vllm/models/minimax_m3/nvidia/sparse_attention_msa.py"
MSA_KERNEL = "vllm/third_party/fmha_sm100/cute/src/sm100/prepare_k2q_csr.py"


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def record_row(path, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(data)}\n"


def version_file(version, commit):
    commit_id = f"'g{commit}'" if commit else "None"
    return f"__version__ = version = '{version}'\n__commit_id__ = commit_id = {commit_id}\n"


def _bytes_and_mode(path):
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read(), os.fstat(file.fileno()).st_mode


class Site:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)

    def __fspath__(self):
        return str(self.root)

    def install(self, files, version="9.0.0", commit=None, arch="x86_64", project="vllm"):
        """As pip does it: the files of the old RECORD go, and others stay."""
        for old in self.root.glob(f"{project}-*.dist-info"):
            for row in (old / "RECORD").read_text().splitlines():
                (self.root / row.split(",")[0]).unlink(missing_ok=True)
            shutil.rmtree(old)
        if project == "vllm":
            own = {"vllm/__init__.py": "", "vllm/_version.py": version_file(version, commit)}
            files = {**own, **files}
        for path, content in files.items():
            self.write(path, content)
        rows = "".join(record_row(path, as_bytes(content)) for path, content in files.items())
        self.write(f"{project}-{version}.dist-info/RECORD", rows)
        self.write(f"{project}-{version}.dist-info/WHEEL", f"Tag: cp38-abi3-linux_{arch}\n")
        return self

    def install_release(self, version):
        """Links to the cached release, as uv would; `write` never writes through a link."""
        source = f"{release(version)}/."
        if subprocess.run(["cp", "-al", source, self.root], capture_output=True).returncode:
            shutil.copytree(source, self.root, dirs_exist_ok=True)  # another file system
        return self

    def rebuild(self, version, commit, arch, files=()):
        """Turns a release into another build, with `files` as that build shipped them."""
        files = {"vllm/_version.py": version_file(version, commit), **dict(files)}
        [old] = self.root.glob("vllm-*.dist-info")
        rows = (old / "RECORD").read_text().splitlines(keepends=True)
        rows = [row for row in rows if row.split(",")[0] not in files]
        for path, content in files.items():
            self.write(path, content)
            rows.append(record_row(path, as_bytes(content)))
        folder = old.rename(self.root / f"vllm-{version}.dist-info").name
        self.write(f"{folder}/RECORD", "".join(rows))
        self.write(f"{folder}/WHEEL", f"Tag: cp38-abi3-linux_{arch}\n")
        return self

    def as_wheel(self, path):
        with zipfile.ZipFile(path, "w") as wheel:
            for file in sorted(self.root.rglob("*")):
                wheel.write(file, file.relative_to(self.root))
        return path

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.write_bytes(as_bytes(content))

    def read(self, path):
        return (self.root / path).read_bytes().decode()

    def forget_state(self):
        shutil.rmtree(self.root / STATE_FOLDER, ignore_errors=True)

    def snapshot(self, state=True):
        """Every folder, and every file's bytes and mode."""
        found = {}
        for folder, folders, files in os.walk(self.root):
            for name in (*folders, *files):
                path = os.path.join(folder, name)
                relative = path.removeprefix(f"{self.root}/")
                if state or not relative.startswith((STATE_FOLDER, *GUARD_FILES)):
                    found[relative] = _bytes_and_mode(path)
        return found

    def fingerprint(self):
        """Changes with any write, even one of the same bytes."""
        found = {}
        for folder, _, names in os.walk(self.root):
            for path in (folder, *(os.path.join(folder, name) for name in names)):
                status = os.lstat(path)
                found[path] = status.st_ino, status.st_mtime_ns, status.st_size
        return found
