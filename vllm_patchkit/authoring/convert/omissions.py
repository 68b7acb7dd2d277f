"""What a script does or knows that its patch does not, for patch.toml and for the report."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from vllm_patchkit.authoring.change import listed
from vllm_patchkit.authoring.convert.capturing import ScriptWrites
from vllm_patchkit.authoring.convert.machine_scripts import machine_scripts
from vllm_patchkit.authoring.convert.running import ScriptRun
from vllm_patchkit.authoring.convert.script import Script
from vllm_patchkit.authoring.masking import masked_addresses
from vllm_patchkit.runtime.files import File

_LONGEST_ITEM = 200
_NOT_IN_COPY = "It names files of the target that the copy lacks, so any change of those is missing"
_SYSTEM_FOLDERS = "etc|opt|var|root|home|srv|mnt|logs|usr|proc|sys|[\\w-]*workspace"

# What a run cannot show is searched for in the scripts' lines. What a pattern matches is quoted, so
# none may match a variable's value.
_SEARCHES = {
    "Its checks of a version or a build are not made. A manifest says where the patch belongs": (
        r"__version__|__commit_id__|_version\.py|\b[vV]ersion\(|version_info|\bpip3? (show|list)"
        r"|\b(\w+_)?(VERSION|COMMIT)\b|--version\b|\bvllm-[\d*]\S*dist-info|\.version\b"
    ),
    "Its checks of the machine are not made. The patch has what the script did on this one": (
        r"\buname\b|\b(nvidia|rocm|amd)-smi\b|\brocminfo\b|\bplatform\.(machine|system)\("
        r"|(\bcommand -v|(?<![\w,] )which|\bif which) [\w-]+|\bwhich\("
        r"|\bdpkg(-query)? -|\b(ldd|lsb_release|numactl) -"
    ),
    "Its tests of whether a file is there are not made": (
        r"(\[|\btest) +(! +)?-[defrsx]\b|\.(exists|is_?file|is_?dir)\("
    ),
    "It makes folders or sets modes. Only new files and their execute bit are kept": (
        r"\b(mkdir|makedirs|chmod|chown)\b"
    ),
    "It reads variables. The patch has what the script did with their values at the time": (
        r"""(?<=\$\{)[A-Z_][A-Z0-9_]*(?=:?[-+?=])|\b(environ(\.get\(|\[)|getenv\()(["']\w+["'])?"""
    ),
    "It starts jobs in the background, which the patch does not": r"(?<![&>])&$|\b(nohup|Popen)\b",
    "The variables that it exports are not set": r"^export\s+\w+|\bputenv\(",
    "It names paths outside site-packages, and no change there is captured": (
        rf"(?<![\w./}})])/(?!\S*-packages|usr/bin/env)({_SYSTEM_FOLDERS})(/|\b)"
        r"|\$\{?HOME\b|(?<![\w.])~/|\bPath\.home\("
    ),
    "These downloads are not made again": r"\burl(open|retrieve)\(|\brequests\.get\(|\bgit clone\b"
    r"|\b(hf|huggingface-cli) download\b",
}

# By kind of event, what it means for the patch.
_EVENTS = {
    "absent": "It looked for packages that the target lacks, so any edit of those is missing",
    "not found": "It called programs that this machine lacks, so what rests on them may be missing",
    "left running": "It left work running, which was stopped, so later edits are missing",
    "failed": "Commands failed at these lines and the script went on, so their work may be missing",
    "crash": "Python stopped with these errors and the script went on, so edits may be missing",
    "used": "It was given stand-ins for these values, which cannot be had on this machine",
    "partial": "These modules were imported with stand-ins, so a check of them proves less",
    "lent": "The target lacks these packages, so the script was given patchkit's own",
}


@dataclass(frozen=True)
class Omission:
    """One kind of thing that was not carried over: a sentence about it, and the cases."""

    sentence: str
    items: Sequence[str]

    def note(self) -> str:
        """One line for the report."""
        return f"{self.sentence}: {listed([f'`{_shown(item)}`' for item in self.items])}"

    def comment(self) -> list[str]:
        """The lines for patch.toml, with every case."""
        return [f"- {self.sentence}:", *(f"    {_shown(item)}" for item in self.items)]


def omissions_of_run(run: ScriptRun, captured: ScriptWrites) -> list[Omission]:
    """What the run has shown to be missing from the patch. Some may have no items."""
    downloads = [masked_addresses(address) for address in run.names("download")]
    return [
        *(Omission(sentence, run.names(kind)) for kind, sentence in _EVENTS.items()),
        Omission("It downloaded these. The patch holds what reached site-packages", downloads),
        Omission("Its changes outside the packages are not captured", captured.outside),
        Omission("These folders are not made, or not given its mode", captured.folders),
        Omission("Backups and markers are left out", captured.leftovers),
    ]


def omissions_in_text(
    script: Script, files: Mapping[str, File | None], unseen: Sequence[str]
) -> list[Omission]:
    """What the script's lines show to be missing from the patch. Some may have no items.

    `files` are those that it has changed, and `unseen` the target's that the copy never had.
    """
    # A line that stands in a changed file is text that the script writes, and not its own code.
    written = b"\n".join(file.data for file in files.values() if file)
    lines = [(place, line) for place, line in script.code_lines() if not _is_in(line, written)]
    run_in_the_job = tuple(f"{path.name}:" for path in machine_scripts(script))
    lines = [(place, line) for place, line in lines if not place.startswith(run_in_the_job)]
    omissions = []
    for sentence, pattern in _SEARCHES.items():
        found = [f"{place}: {hit[0]}" for place, line in lines if (hit := re.search(pattern, line))]
        omissions.append(Omission(sentence, found))
    omissions.append(Omission(_NOT_IN_COPY, _named_in([line for _place, line in lines], unseen)))
    return omissions


def _named_in(lines: Sequence[str], names: Sequence[str]) -> list[str]:
    """The file names that the lines spell out, or match with a glob such as `*.pth`."""
    words = set(re.findall(r"[\w.*+-]+", "\n".join(lines)))
    patterns = [word for word in words if word.strip("*.")]  # A bare `*` may mean any folder's.
    return [name for name in names if any(fnmatchcase(name, each) for each in patterns)]


def _is_in(line: str, written: bytes) -> bool:
    """Whether the line, as it is or as the content of a string, is part of the written text."""
    code = re.sub(r"""^[+ ]*["']|(\\n)?["'],?$""", "", line).strip()
    return code.encode() in written


def _shown(item: str) -> str:
    """The item, cut short if it is long."""
    if len(item) > _LONGEST_ITEM:
        return item[:_LONGEST_ITEM] + " ..."
    return item
