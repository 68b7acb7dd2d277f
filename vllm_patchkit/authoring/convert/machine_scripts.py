"""Finds the scripts that only the job can run, since they are about its machine and not Python."""

from __future__ import annotations

import re
from pathlib import Path

from vllm_patchkit.authoring.convert.inside.programs import SYSTEM_INSTALLERS
from vllm_patchkit.authoring.convert.script import Script, is_diff

_SYSTEM_INSTALL = rf"\b(?:{'|'.join(SYSTEM_INSTALLERS)}) [^;&|\n]*?\b(?:install|add)\b([^;&|\n]*)"
_MODEL_DOWNLOAD = r"\b(hf|huggingface-cli) download\b"
# With one of these, the install commands of a run here would not be all that the script does.
_BEYOND_INSTALLS = r"/etc/|/opt/|\b(dpkg|uname|lsb_release|add-apt-repository|curl|wget) +[^\s\\]"
_MAY_EDIT = r"python|\b(pip3?|uv|patch|source)\b|-packages\b|vllm|\.(py|cuh?|sh)\b"


def machine_scripts(script: Script) -> list[Path]:
    """The shell scripts that set up a repository of apt's or fetch a model, and edit no package."""
    found = []
    for path in script.texts:
        code = script.code_of(path)
        sets_up_apt = re.search(_SYSTEM_INSTALL, code) and re.search(
            _BEYOND_INSTALLS, re.sub(_SYSTEM_INSTALL, "", code)
        )
        if not (sets_up_apt or re.search(_MODEL_DOWNLOAD, code)):
            continue
        is_sourced = re.search(rf"(?m)(^\s*\.|\bsource) .*{re.escape(path.name)}", script.code)
        if path.suffix == ".sh" and not is_sourced and not re.search(_MAY_EDIT, code):
            found.append(path)
    return found


def system_packages(script: Script) -> set[str]:
    """The words after `apt-get install` and its like. Most programs are named as their package."""
    run_here = [path for path in script.texts if path not in machine_scripts(script)]
    code = "\n".join(script.code_of(path) for path in run_here if not is_diff(path))
    commands = re.findall(_SYSTEM_INSTALL, code)
    return set(re.findall(r"(?<!\S)\w[\w.+-]*", " ".join(commands)))
