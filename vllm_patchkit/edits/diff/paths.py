"""The file names in a diff: how they are spelt, and which installed file each one means.

The names alone decide, so a checkout and an installed wheel get the same answer.
"""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from vllm_patchkit.edits.diff.values import ONLY_NAMED, FileDiff, MalformedError, Move
from vllm_patchkit.runtime import globs
from vllm_patchkit.runtime.files import path_fault

LONGEST_PATH = 4096
# FlashInfer installs these folders of its repository here, beside the libraries that it vendors.
FLASHINFER_DATA = "flashinfer/data"
_FLASHINFER_SOURCES = ("csrc/", "include/")
_FLASHINFER_VENDORED = ("cutlass/", "spdlog/", "cccl/")

_QUOTED = rb'"((?:[^"\\]|\\.)*+)"'
_ESCAPE = rb'\\(?:[0-3][0-7]{2}|[abfnrtv"\\])'  # these mean to Python what they mean to git
_TIMESTAMP = rb" (\d{4}-\d\d-\d\d \d\d:\d\d|[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d)"
_GIT_PREFIXES = frozenset("abciow12")  # a/ and b/, and those of diff.mnemonicPrefix
_MOST_SPLITS_TRIED = 16

_SITE_PACKAGES = r"(?:^|/)(?:site|dist)-packages/"
# What people call the two folders that they compare.
_USUAL_ROOT = (
    r"^(?:(?:[ab]|old|new|orig|original|before|after|patched|modified)/|vllm[-.][^/]*/(?=vllm/))"
)
# Any other folder is taken for a package, so that one that is not installed stops the run.
_REPOSITORY_FOLDERS = (
    r"\..*|tests?|docs?|benchmarks?|examples?|tools|scripts|requirements|docker|ci|assets"
    r"|cmake|rust|licenses"
)
_REPOSITORY_SCRIPTS = r"(setup|conftest|noxfile|use_existing_torch|collect_env|build_\w+)\.py"
# The files that are not installed, but decide what a build or an image holds. Any file at the top
# that is not known to be prose or a tool's settings counts, as CMakeLists.txt and setup.py do.
_BUILD_INPUTS = (
    r"(csrc|rust|cmake|docker)/.*"
    r"|requirements/(?!.*(test|docs|lint|dev)).*"
    r"|tools/(install_|build_|ep_kernels/).*"
    r"|[^./][^/]*"
)
_NEVER_RUN = (
    r".*\.(md|rst)|[A-Z_]+|(LICENSE|NOTICE)[^/]*|(mkdocs|codecov)\.ya?ml"
    r"|(conftest|noxfile|collect_env)\.py|(mypy|pytest|tox)\.ini"
)
# What Python, editors and `patch` leave in a folder.
_LEFTOVERS = r"__pycache__|\.git|\.DS_Store|\.vllm-patchkit|.*(\.pyc|\.orig|\.rej|\.bak|\.swp|~)"


# Names as git and diff write them


def unquote(raw: bytes) -> str:
    """A name as text, without the quotes and C escapes that git gives an unusual one."""
    if quoted := re.fullmatch(_QUOTED, raw):
        raw = re.sub(_ESCAPE, _unescape, quoted[1])
    return raw.decode(errors="surrogateescape")


def _unescape(escape: re.Match[bytes]) -> bytes:
    """The byte for one backslash escape: three octal digits, or one character."""
    return escape[0].decode("unicode_escape").encode("latin-1")


def read_name_line(line: bytes) -> tuple[str | None, bool]:
    """The name in a `---` or `+++` line (None for /dev/null), and whether its date is the epoch."""
    raw, tab, date = line[len(b"--- ") :].partition(b"\t")
    if not tab and (timestamp := re.search(_TIMESTAMP, raw)):
        date = raw[timestamp.start() :]
        raw = raw[: timestamp.start()]
    name = unquote(raw.strip(b" "))
    is_epoch = _is_epoch(date.strip())
    if name == "/dev/null":
        return None, is_epoch
    return name, is_epoch


def _is_epoch(date: bytes) -> bool:
    """Whether the date is the start of 1970 in UTC, in whichever time zone it is written."""
    try:
        moment = datetime.fromisoformat(re.sub(rb" (?=[-+])", b"", date).decode())
    except ValueError:
        return date == b"Thu Jan  1 00:00:00 1970"
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() == 0


def split_names(both: bytes, separator: bytes = b" ") -> tuple[str, str] | None:
    """The two names in a line such as `a/x.py b/x.py`, or None if they cannot be told apart.

    Names may hold the separator. The split then goes where both end in the same file name.
    """
    if quoted := re.fullmatch(b"(?P<old>%b)%b(?P<new>.+)" % (_QUOTED, separator), both):
        return unquote(quoted["old"]), unquote(quoted["new"])
    words = both.split(separator)
    cuts_from_the_middle = sorted(range(1, len(words)), key=lambda cut: abs(2 * cut - len(words)))
    for cut in cuts_from_the_middle[:_MOST_SPLITS_TRIED]:
        old = separator.join(words[:cut])
        new = separator.join(words[cut:])
        if len(words) == 2 or old.split(b"/")[-1] == new.split(b"/")[-1]:
            return unquote(old), unquote(new)
    return None


def strip_git_prefixes(old: str, new: str) -> tuple[str, str]:
    """The names of a `diff --git` line without `a/` and `b/`, which `--no-prefix` leaves out."""
    old_top, _, old_rest = old.partition("/")
    new_top, _, new_rest = new.partition("/")
    if old_top != new_top and {old_top, new_top} <= _GIT_PREFIXES:
        return old_rest, new_rest
    return old, new


# Roots: what stands before a path, such as `a/`, `old/` or the way to site-packages


def _stripped(entries: list[FileDiff], root: str | None, strip: int | None) -> list[FileDiff]:
    """The entries, with paths that start at `root`, or at the top of the repository."""
    if strip is None and root and all(entry.had_prefixes for entry in entries):
        strip = 1  # After git's `a/`, a folder called `new` is a real folder.
    if strip is None:
        return _strip_roots(entries)
    return [_strip_entry(entry, strip) for entry in entries]


def _strip_roots(entries: list[FileDiff]) -> list[FileDiff]:
    """The entries, with paths that start at the top of the repository or of site-packages."""
    tidied = [entry._replace(old=_tidy(entry.old), new=_tidy(entry.new)) for entry in entries]
    roots = _compared_folders(tidied)
    return [
        _with_names(entry, _strip_root(entry.old, roots), _strip_root(entry.new, roots))
        for entry in tidied
    ]


def _strip_entry(entry: FileDiff, count: int) -> FileDiff:
    """The entry without the first names of its paths, as `patch -p` counts them."""
    prefix = "a/" if entry.had_prefixes else ""

    def stripped(name: str | None) -> str | None:
        if name is None:
            return None
        parts = re.sub("/+", "/", prefix + name).split("/")
        if len(parts) <= count:
            message = f"the path {name!r} has no name left after strip = {count}"
            raise MalformedError(message, entry.line, "give a smaller strip")
        return _tidy("/".join(parts[count:]))

    if entry.unsupported == ONLY_NAMED:
        with suppress(MalformedError):
            return entry._replace(new=stripped(entry.new))
        return entry
    # Like patch, it goes by one name if the other is too short, as in `diff x.py /full/path/x.py`.
    usable = [name for name in entry.names if (prefix + name).count("/") >= count]
    if len(usable) == 1 and entry.old and entry.new and not entry.move:
        entry = entry._replace(old=usable[0], new=usable[0])
    return _with_names(entry, stripped(entry.old), stripped(entry.new))


def _with_names(entry: FileDiff, old: str | None, new: str | None) -> FileDiff:
    """The entry with these names. An edit of a file gets the same name on both sides."""
    # A path with `..` is kept, so that it is refused later.
    if old and new and not entry.move and ".." not in f"{old}/{new}".split("/"):
        old = new = _choose_name(old, new)
    return entry._replace(old=old, new=new)


def _tidy(name: str | None) -> str | None:
    """The name without `./` and doubled slashes."""
    if name is None:
        return None
    path = "/".join(part for part in name.split("/") if part not in ("", "."))
    if name.startswith("/"):
        return "/" + path
    return path


def _compared_folders(entries: list[FileDiff]) -> dict[str, str]:
    """The folders that the diff compares, such as `old/` and `new/`, each with its replacement."""
    children: dict[tuple[str, str], set[str]] = {}
    for entry in entries:
        if entry.old and entry.new and entry.old != entry.new and not entry.move:
            old_root, new_root, shared = _split_shared_end(entry.old, entry.new)
            if shared:
                children.setdefault((old_root, new_root), set()).add(shared[0])
    replacements = {}
    for (old_root, new_root), names in children.items():
        for root in (old_root, new_root):
            if root:
                replacements[root] = _root_replacement(old_root, new_root, names)
    return replacements


def _split_shared_end(old: str, new: str) -> tuple[str, str, list[str]]:
    """Splits `old/vllm/x.py` and `new/vllm/x.py` into `old/`, `new/` and ["vllm", "x.py"]."""
    old_parts = old.split("/")
    new_parts = new.split("/")
    shared = []
    while old_parts and new_parts and old_parts[-1] == new_parts[-1]:
        shared.append(old_parts.pop())
        new_parts.pop()
    old_root = "".join(f"{part}/" for part in old_parts)
    new_root = "".join(f"{part}/" for part in new_parts)
    return old_root, new_root, shared[::-1]


def _root_replacement(old_root: str, new_root: str, children: set[str]) -> str:
    """What takes the place of two compared folders, given the names directly inside them.

    Mostly that is nothing. But `vllm.orig/` against `vllm/` compares the package itself, so
    `vllm/` stays, unless those folders hold the package in turn.
    """
    shorter, longer = sorted((old_root, new_root), key=len)
    shorter_name = shorter.removesuffix("/")
    if "vllm" in children or shorter_name in children:
        return ""
    if _is_backup(longer.removesuffix("/"), of=shorter_name):
        return shorter
    for root in (new_root, old_root):
        if root.startswith("vllm/") or re.search(f"{_SITE_PACKAGES}.", root):
            return root
    return ""


def _is_backup(name: str, of: str) -> bool:
    """Whether `name` is the other name with an ending such as `.orig`, `~` or `_old`."""
    if not of or not name.startswith(of):
        return False
    return name.removeprefix(of).startswith((".", "~", "-", "_"))


def _strip_root(name: str | None, roots: dict[str, str]) -> str | None:
    """The name with its root replaced as `roots` says, and without the way to site-packages."""
    if name is None or ".." in name.split("/"):
        return name
    if not re.search(_SITE_PACKAGES, name):
        folders = [name[: slash.end()] for slash in re.finditer("/", name)]
        known = [folder for folder in folders if folder in roots]
        if known:
            root = max(known, key=len)
            name = roots[root] + name.removeprefix(root)
        else:
            name = re.sub(_USUAL_ROOT, "", name)
    return re.split(_SITE_PACKAGES, name)[-1]


def _choose_name(old: str, new: str) -> str:
    """The name of the real file, where the other name is that of a copy made for the diff."""
    if _is_backup(new, of=old):
        return old
    if new.startswith("/") and not old.startswith("/"):
        return old
    if old.startswith("vllm/") and not new.startswith("vllm/"):
        return old
    return new


# Which files are installed


class DiffScope(NamedTuple):
    """The files of a diff, sorted by what becomes of them."""

    installed: list[FileDiff]  # the changes to make, with paths within site-packages
    build_inputs: list[str]  # the paths that take effect only in a rebuild, such as csrc/
    only_named: list[str]  # the paths whose change the diff reports, but does not hold
    left_out: list[str]  # the paths that are excluded, or are no part of an installation


def find_scope(
    entries: list[FileDiff], exclude: tuple[str, ...], root: str | None, strip: int | None
) -> DiffScope:
    """Sorts a parsed diff's files. Raises MalformedError for a path that no patch may name."""
    for entry in entries:
        if any(len(name) > LONGEST_PATH for name in entry.names):
            raise MalformedError(f"has a path of more than {LONGEST_PATH} characters", entry.line)
    scope = DiffScope(installed=[], build_inputs=[], only_named=[], left_out=[])
    entries = _stripped(entries, root, strip)
    from_flashinfer = root == FLASHINFER_DATA or (root is None and _is_from_flashinfer(entries))
    for entry in entries:
        folder = _folder_of(entry.name, root, from_flashinfer)
        if entry.unsupported == ONLY_NAMED:
            _add_only_named(scope, entry.name, exclude, folder)
            continue
        _check_paths(entry)
        if folder:
            _add_under_root(scope, entry, exclude, folder)
        else:
            _add_to_scope(scope, entry, exclude)
    return scope


def _folder_of(name: str, root: str | None, from_flashinfer: bool) -> str | None:
    """The installed folder that a path starts from. None if it starts at a repository's top."""
    if from_flashinfer:
        if name.startswith(_FLASHINFER_SOURCES):
            return FLASHINFER_DATA
        if not name.startswith(_FLASHINFER_VENDORED):
            return None
    if root == ".":
        return None
    return root


def _is_from_flashinfer(entries: list[FileDiff]) -> bool:
    """Whether the paths show FlashInfer's repository. With csrc/ alone, it may be vLLM's."""
    names = [name for entry in entries for name in entry.names]
    if any(name.startswith("vllm/") for name in names):
        return False
    return any(name.startswith(("flashinfer/", "include/flashinfer/")) for name in names)


def _add_only_named(
    scope: DiffScope, name: str, exclude: tuple[str, ...], root: str | None
) -> None:
    """Lists a name that the diff gives without its text. It may be a file's or a folder's."""
    if root:
        is_excluded = _is_excluded(name, exclude) or _is_excluded(f"{root}/{name}", exclude)
        could_run = True
    else:
        is_excluded = _is_excluded(name, exclude)
        # A bare name without a suffix, such as `tests`, is taken for a folder.
        is_folder = "/" not in name and "." not in name[1:] and not name.isupper()
        path = f"{name}/file" if is_folder else name
        could_run = bool(_installed_path(path)) or _is_build_input(path)
    if could_run and not is_excluded and not re.fullmatch(_LEFTOVERS, name.rpartition("/")[2]):
        scope.only_named.append(name)
    else:
        scope.left_out.append(name)


def _add_under_root(scope: DiffScope, entry: FileDiff, exclude: tuple[str, ...], root: str) -> None:
    """Lists an entry whose paths start within a package, where every file is an installed one."""
    old, new = (name and f"{root}/{name}" for name in (entry.old, entry.new))
    rooted = entry._replace(old=old, new=new)
    names = (*entry.names, *rooted.names)
    if any(_is_excluded(name, exclude) or "/__pycache__/" in name for name in names):
        scope.left_out.extend(entry.names)
    else:
        scope.installed.append(rooted)


def _check_paths(entry: FileDiff) -> None:
    """Raises MalformedError for a path that is absolute, leaves site-packages, or the like."""
    for name in entry.names:
        if fault := path_fault(name) or path_fault(_strip_source_folder(name)):
            remedy = "make the diff with paths like vllm/..., or give it `strip` and `root`"
            raise MalformedError(f"the path {name!r} {fault}", entry.line, remedy)


def _add_to_scope(scope: DiffScope, entry: FileDiff, exclude: tuple[str, ...]) -> None:
    """Lists the entry where it belongs. A move may be partly installed and partly left out."""
    changed_names = entry.names
    if entry.move is Move.COPY:  # Its source is only read.
        changed_names = (entry.name,)
    if any(_is_excluded(name, exclude) for name in changed_names):
        scope.left_out.extend(changed_names)
        return
    for name in changed_names:
        if _is_build_input(name):
            scope.build_inputs.append(name)
        elif not _installed_path(name):
            scope.left_out.append(name)
    if installed := _installed_part(entry):
        scope.installed.append(installed)


def _is_build_input(name: str) -> bool:
    """Whether a repository's file is not installed, but could change what runs after a rebuild."""
    path = _strip_source_folder(name)
    if _installed_path(name) or re.fullmatch(_NEVER_RUN, path):
        return False
    return bool(re.fullmatch(_BUILD_INPUTS, path))


def _is_excluded(name: str, exclude: tuple[str, ...]) -> bool:
    """Whether a glob matches the name, as it is in the repository or as it is installed."""
    spellings = {name, _strip_source_folder(name)}
    return any(globs.matches(pattern, path) for pattern in exclude for path in spellings)


def _installed_part(entry: FileDiff) -> FileDiff | None:
    """What the entry does within site-packages, or None if it does nothing there."""
    old = _installed_path(entry.old)
    new = _installed_path(entry.new)
    if entry.move and new and not old:
        return entry._replace(old=new, new=new, move=Move.FROM_OUTSIDE)
    if entry.move is Move.RENAME and old and not new:
        return entry._replace(old=old, new=None, move=Move.TO_OUTSIDE)
    if new or (old and not entry.move):
        return entry._replace(old=old, new=new)
    return None


def _installed_path(name: str | None) -> str | None:
    """A repository file's path within site-packages, or None if it is not installed."""
    if name is None or name.startswith("csrc/") or "/__pycache__/" in name:
        return None
    path = _strip_source_folder(name)
    top, slash, _ = path.partition("/")
    if slash:
        is_installed = not re.fullmatch(_REPOSITORY_FOLDERS, top)
    else:
        is_installed = top.endswith((".py", ".pth")) and not re.fullmatch(_REPOSITORY_SCRIPTS, top)
    if is_installed:
        return path
    return None


def _strip_source_folder(name: str) -> str:
    """The name without the `python/` or `src/` in which a repository may keep its packages."""
    return name.removeprefix("python/").removeprefix("src/")
