"""The user's script, with the files beside it that it names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from vllm_patchkit.catalog.user_script import read_script

SCRIPT_SUFFIXES = (".sh", ".bash", ".py")
_DIFF_SUFFIXES = (".diff", ".patch")
_LARGEST_NEIGHBOUR = 1 << 20
_IN_CONFIGS = re.compile(r"(?<![\w./})])/configs/((?:[\w.-]+/)*[\w.-]+\.(?:sh|py|diff|patch))\b")
# A word that may be a folder's name. In `import x` or `x.y` it is code.
_FOLDER_NAME = re.compile(r"(?<![\w.])(?<!import )(?<!from )\w+(?:(?=\.py\b)|(?![\w.(]))")


@dataclass(frozen=True)
class Script:
    """A script. `texts` has its text first, and then those of the scripts and diffs it names."""

    path: Path
    configs: Path  # the folder that is /configs in the container
    texts: Mapping[Path, bytes]

    @classmethod
    def read(cls, path: Path) -> Script:
        """Reads the script and its named neighbours. Raises UsageError if it cannot be read."""
        text = read_script(path)
        path = path.resolve()
        configs = _configs_folder(path, text)
        texts = {path: text}
        while True:
            so_far = b"\n".join(texts.values())
            named = _named_files(configs, path, so_far)
            found = {file: file.read_bytes() for file in named if file not in texts}
            if not found:
                return cls(path, configs, texts)
            texts.update(found)

    @property
    def text(self) -> bytes:
        """The script's own text."""
        return self.texts[self.path]

    @property
    def all_text(self) -> bytes:
        """The texts of the script and of its named neighbours, joined."""
        return b"\n".join(self.texts.values())

    @property
    def configs_files(self) -> list[Path]:
        """The scripts and diffs that the code names by a path in /configs, relative to that."""
        code = "\n".join(line for _place, line in self.code_lines())
        return [Path(name) for name in dict.fromkeys(_IN_CONFIGS.findall(code))]

    def code_of(self, path: Path) -> str:
        """One script's code, without comments, and with continued lines joined."""
        text = re.sub(r"(?m)^\s*#.*", "", self.texts[path].decode(errors="replace"))
        return text.replace("\\\n", " ")

    @property
    def code(self) -> str:
        """The code of all the scripts."""
        return "\n".join(self.code_of(path) for path in self.texts if not is_diff(path))

    def named_among(self, packages: Iterable[str]) -> list[str]:
        """The packages that the script may reach by a path, and so without an import."""
        lines = [line for _place, line in self.code_lines()]
        lines += re.findall(r"(?m)^(?:\+\+\+|---) .*", self.all_text.decode(errors="replace"))
        text = "\n".join(lines)
        words = set(_FOLDER_NAME.findall(text))
        glob_prefixes = tuple(re.findall(r"/(\w+)\*", text))
        return [name for name in packages if name in words or name.startswith(glob_prefixes)]

    def code_lines(self) -> Iterator[tuple[str, str]]:
        """Each line of the scripts that is no comment, with its place, such as `fix.sh:3`."""
        for path, text in self.texts.items():
            if is_diff(path):
                continue
            for number, line in enumerate(text.decode(errors="replace").split("\n"), 1):
                if not line.lstrip().startswith("#"):
                    yield f"{path.name}:{number}", line.strip()


def is_diff(path: Path) -> bool:
    """Whether the name is that of a diff."""
    return path.suffix in _DIFF_SUFFIXES


def is_small_file(path: Path) -> bool:
    """Whether this is a file that can be read, and is small enough to be a script or a diff."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    return path.stat().st_size <= _LARGEST_NEIGHBOUR


def _configs_folder(script: Path, text: bytes) -> Path:
    """The folder that is `/configs` in the container: one of that name, or the script's own."""
    named = _IN_CONFIGS.findall(text.decode(errors="replace"))
    for folder in script.parents:
        if folder.name == "configs":
            is_in_patches = script.is_relative_to(folder / "patches")
            if is_in_patches or any((folder / name).exists() for name in named):
                return folder
    return script.parent


def _named_files(folder: Path, script: Path, text: bytes) -> Iterator[Path]:
    """The scripts and diffs that the text names, in this folder and those that it names."""
    for entry in sorted(folder.iterdir()):
        if os.path.isdir(entry) and not entry.is_symlink():
            is_on_the_way = entry in script.parents or _has_word(text, entry.name)
            if is_on_the_way and os.access(entry, os.R_OK | os.X_OK):
                yield from _named_files(entry, script, text)
        elif entry.suffix in (*SCRIPT_SUFFIXES, *_DIFF_SUFFIXES) and is_small_file(entry):
            spellings = [entry.name, f"import {entry.stem}", f"from {entry.stem}"]
            if entry.suffix != ".py":  # `*.py` mostly means the target's files
                spellings.append(f"*{entry.suffix}")
            if any(_has_word(text, spelling) for spelling in spellings):
                yield entry


def _has_word(text: bytes, word: str) -> bool:
    return bool(re.search(rb"(?<![\w.])%b(?![\w-])" % re.escape(os.fsencode(word)), text))
