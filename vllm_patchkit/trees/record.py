"""What the installed distributions say of themselves: their versions and their RECORD files."""

from __future__ import annotations

from binascii import Error as Base64Error
from binascii import a2b_base64

from vllm_patchkit.files import File, digest_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.trees.base import Tree

_SUFFIX = ".dist-info/"


def dist_infos(tree: Tree, project: str) -> dict[str, str]:
    """The project's dist-info folders, each with the version in its name."""
    found = {}
    for name in tree.names(""):
        distribution, _, version = name.removesuffix(_SUFFIX).rpartition("-")
        if name.endswith(_SUFFIX) and _canonical(distribution) == _canonical(project):
            found[name[:-1]] = version
    return found


class Record:
    """The witness of what upstream shipped. Each RECORD is read when it is first needed."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._owners: dict[str, list[bytes]] = {}

    def covers(self, path: str) -> bool:
        """Whether some RECORD lists the package that `path` is in."""
        return bool(self._records_of(path))

    def shipped(self, path: str) -> str | None:
        """The file's SHA-256 as it was installed, or None if no RECORD has one."""
        quoted = '"' + path.replace('"', '""') + '"'
        for record in self._records_of(path):
            for spelling in (path, quoted):
                key = f"\n{spelling},sha256=".encode(errors="surrogateescape")
                if (start := record.find(key)) >= 0:
                    return _hex(record[start + len(key) : record.find(b",", start + len(key))])
        return None

    def listed(self, folder: str) -> list[str]:
        """The paths that were installed in the package that holds `folder`."""
        import csv

        texts = (record.decode(errors="replace") for record in self._records_of(f"{folder}/"))
        return [row[0] for text in texts for row in csv.reader(text.splitlines()) if row]

    def agrees(self, path: str, file: File | None) -> bool:
        """Whether `file` is what was installed at `path`; absent and unlisted agree too."""
        return self.covers(path) and self.shipped(path) == digest_of(file)

    def _records_of(self, path: str) -> list[bytes]:
        package, slash, _ = path.partition("/")
        if package not in self._owners:
            folders = [name for name in self._tree.names("") if name.endswith(_SUFFIX)]
            # An image has hundreds of distributions, and most are named after their package.
            likely = [name for name in folders if _canonical(name).startswith(_canonical(package))]
            row = f"\n{package}{slash or ','}".encode(errors="surrogateescape")
            self._owners[package] = self._listing(row, likely) or self._listing(row, folders)
        return self._owners[package]

    def _listing(self, row: bytes, folders: list[str]) -> list[bytes]:
        files = (self._tree.read(f"{folder}RECORD") for folder in folders)
        records = (b"\n" + file.data for file in files if file)
        return [record for record in records if row in record]


def _canonical(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


def _hex(encoded: bytes) -> str | None:
    try:
        return a2b_base64(encoded.replace(b"-", b"+").replace(b"_", b"/") + b"==").hex()
    except Base64Error:
        return None
