"""What the installed distributions say of themselves: their versions and their RECORD files."""

from __future__ import annotations

import binascii

from vllm_patchkit.runtime.files import GUARD_FILES, File, hash_file, package_of
from vllm_patchkit.runtime.trees import Tree

_SUFFIX = ".dist-info/"


def dist_infos(tree: Tree, project: str) -> dict[str, str]:
    """The project's dist-info folders, each with the version in its name."""
    found = {}
    for name in tree.names(""):
        if name.endswith(_SUFFIX) and project_of(name) == canonical(project):
            found[name.removesuffix("/")] = name.removesuffix(_SUFFIX).rpartition("-")[2]
    return found


def project_of(name: str) -> str | None:
    """The project whose dist-info folder has this name, in its canonical spelling; else None."""
    stem, suffix, rest = name.partition(".dist-info")
    if not suffix or rest not in ("", "/"):
        return None
    return canonical(stem.rpartition("-")[0])


def record_rows(tree: Tree, dist_info: str) -> list[list[str]]:
    """The path, checksum and size in each row of one dist-info folder's RECORD."""
    file = tree.read(f"{dist_info.removesuffix('/')}/RECORD")
    lines = file.data.decode(errors="surrogateescape").splitlines() if file else []
    return [row for row in map(_fields, lines) if len(row) == 3]


def record_checksum(sha256: bytes) -> str:
    """A SHA-256 as a row of RECORD spells it."""
    encoded = binascii.b2a_base64(sha256, newline=False).decode().rstrip("=")
    return "sha256=" + encoded.replace("+", "-").replace("/", "_")


class Record:
    """What the installer's RECORD files say was shipped. Each is read when it is first needed."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._texts: dict[str, list[str]] = {}  # by package, the RECORD files that list it
        self._all_texts: list[str] | None = None

    def covers(self, path: str) -> bool:
        """Whether some RECORD lists the package that `path` is in."""
        return bool(self._records_of(path))

    def shipped(self, path: str) -> str | None:
        """The file's SHA-256 as it was installed, or None if no RECORD has one."""
        return next(iter(_hashes(self._records_of(path), path)), None)

    def all_shipped(self, path: str) -> list[str]:
        """The file's SHA-256 in each distribution that ships it. This reads every RECORD."""
        if self._all_texts is None:
            self._all_texts = self._read(self._folders(), "\n")
        return _hashes(self._all_texts, path)

    def listed(self, folder: str) -> list[str]:
        """The paths that were installed below `folder`."""
        prefix = f"{folder}/"
        return [name for text in self._records_of(prefix) for name, _ in _rows(text, prefix)]

    def agrees(self, path: str, file: File | None) -> bool:
        """Whether `file` is what was installed at `path`. An absent, unlisted file agrees too."""
        if not self.covers(path):
            return False
        found = hash_file(file)
        # Where two wheels ship one path, the file is that of whichever was installed last.
        return found == self.shipped(path) or found in self.all_shipped(path)

    def shows_change(self, path: str, file: File | None) -> bool:
        """Whether someone has changed the file since its install. Without a RECORD, none shows."""
        return self.covers(path) and not self.agrees(path, file)

    def _records_of(self, path: str) -> list[str]:
        """The text of each RECORD that lists the package that `path` is in."""
        if path in GUARD_FILES:  # no RECORD lists them, and a search would read every one
            return []
        package = package_of(path)
        if package not in self._texts:
            row_start = f"\n{package}/" if "/" in path else f"\n{package},"
            folders = self._folders()
            # An image has hundreds of distributions, and most are named after their package.
            likely = [name for name in folders if canonical(name).startswith(canonical(package))]
            self._texts[package] = self._read(likely, row_start) or self._read(folders, row_start)
        return self._texts[package]

    def _folders(self) -> list[str]:
        return [name for name in self._tree.names("") if name.endswith(_SUFFIX)]

    def _read(self, folders: list[str], row_start: str) -> list[str]:
        """The RECORD files of these folders that hold `row_start`, each after a newline."""
        texts = []
        for folder in folders:
            if file := self._tree.read(f"{folder}RECORD"):
                texts.append("\n" + file.data.decode(errors="surrogateescape"))
        return [text for text in texts if row_start in text]


def _hashes(texts: list[str], path: str) -> list[str]:
    """The SHA-256 that each of these RECORD files gives the path."""
    rows = [row for text in texts for row in _rows(text, path)]
    encoded = [value for name, value in rows if name == path and value.startswith("sha256=")]
    return list(filter(None, (_as_hex(value.removeprefix("sha256=")) for value in encoded)))


def _rows(text: str, prefix: str) -> list[tuple[str, str]]:
    """The path and the checksum in each row whose path starts with `prefix`.

    vLLM's RECORD has thousands of rows and most runs ask for a few, so only those are parsed.
    """
    rows = []
    quoted_prefix = '"' + prefix.replace('"', '""')
    for spelling in (prefix, quoted_prefix):
        for rest in text.split(f"\n{spelling}")[1:]:
            fields = _fields(spelling + rest.partition("\n")[0])
            rows.append((fields[0], fields[1] if len(fields) > 1 else ""))
    return rows


def _fields(line: str) -> list[str]:
    """The fields of one line of CSV."""
    if '"' not in line:
        return line.removesuffix("\r").split(",")
    import csv  # late, since few rows have quotes

    return next(csv.reader([line]))


def canonical(name: str) -> str:
    """A project's name as a dist-info folder spells it."""
    return name.lower().replace("-", "_").replace(".", "_")


def _as_hex(encoded: str) -> str | None:
    """A hash from RECORD's URL-safe, unpadded base64; None if it is not that."""
    try:
        return binascii.a2b_base64(encoded.replace("-", "+").replace("_", "/") + "==").hex()
    except ValueError:
        return None
