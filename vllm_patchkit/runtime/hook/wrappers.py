"""Refuses a wrapper whose text shows that its server would get past the shadow and the guard.

Both reach the server by PYTHONPATH. This reads the scripts on the command line and those that they
source or `exec`, and runs none.
"""

from __future__ import annotations

import os
import re
from glob import escape, glob

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.pythons import which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_DROPS_PYTHONPATH = r"""(?x) (?<![\w-]) (?:
    PYTHONPATH=(\S*) | (?:unset|env\ -u)\ PYTHONPATH\b | env\ -i\b | python[\d.]*\ -[A-Za-z]*[EI]\b
)"""
_TESTS_PYTHONPATH = r"\[ +(! +)?(-[nzv] +)?x?\$?\{?PYTHONPATH\b"
_IN_A_VENV = r"([\w./~+-]+)/bin\b"
_ACTIVATED = r"([^\s;&|]+)/bin/activate\b|(?:conda|mamba) activate +(?!base\b)([^\s;&|]+)"
_SOURCED = r"(?m)(?:^|[\s;&|])(?:source|\.|exec(?: +(?:ba)?sh)?) +([^\s;&|]+)"
_ASSIGNED_OR_USED = r"\b(\w+)=([^\s;]*)|\$\{?\w+\}?"
_OWN_FOLDER = r"\$\((?:cd \$\()?dirname \$\{?(?:0|BASH_SOURCE(?:\[0])?)\}?\)(?: *&& *pwd\))?"
_KEEP_IT = "keep that variable, as in PYTHONPATH=$PYTHONPATH:FOLDER"
_LARGEST_SCRIPT = 1 << 20
_LONGEST_VALUE = 4096


def refuse_lost_shadow(words: Sequence[str], shadow: str) -> None:
    """Refuses a wrapper that drops PYTHONPATH."""
    if dropping := _dropping(shell_text(words), shadow):
        message = f"{words[0]} has `{dropping}`, so it would not use the shadow on PYTHONPATH"
        raise SystemFailureError(Problem(message, _KEEP_IT))


def refuse_lost_guard(words: Sequence[str], root: str, server: str) -> None:
    """Refuses a wrapper that drops PYTHONPATH, and names a venv that may have another server."""
    text = shell_text(words)
    dropping = _dropping(text, None)
    if not dropping:
        return
    reason = f"and `{dropping}` keeps the guard on PYTHONPATH out of it"
    for venv in re.findall(_IN_A_VENV, text):
        for copy in glob(f"{escape(os.path.expanduser(venv))}/lib/python3*/*-packages/{server}"):
            if os.path.realpath(copy) != os.path.realpath(os.path.join(root, server)):
                message = f"{words[0]} names {venv}, which is not patched, {reason}"
                raise SystemFailureError(Problem(message, f"patch it with --target, or {_KEEP_IT}"))
    for venv in map("".join, re.findall(_ACTIVATED, text)):
        is_found = os.path.isdir(os.path.join(os.path.expanduser(venv), "bin"))
        if not is_found and os.path.basename(venv) not in root.split("/"):
            message = f"{words[0]} activates {venv}, which may not be the patched one, {reason}"
            raise SystemFailureError(Problem(message, _KEEP_IT))


def shell_text(words: Sequence[str]) -> str:
    """The command line and the text of its shell scripts, with the variables that can be told."""
    variables = {**os.environ, "PWD": os.getcwd()}
    variables.pop("PYTHONPATH", None)  # the checks look for its name
    texts = [_expanded(" ".join(words), variables)]
    scripts = [which(words[0]) or words[0], *words[1:], *re.findall(_SOURCED, texts[0])]
    for script in scripts:  # it grows
        if not (os.path.isfile(script) and os.access(script, os.R_OK)):
            continue
        with open(script, "rb") as stream:
            text = os.fsdecode(stream.read(_LARGEST_SCRIPT))
        if script.endswith((".sh", ".env")) or re.match(r"#!.*\b(ba|da|z)?sh\b", text):
            text = re.sub(r"""(?m)(^|\s)#.*|["']""", "", text)
            folder = os.path.dirname(os.path.abspath(script))
            texts.append(_expanded(folder.join(re.split(_OWN_FOLDER, text)), variables))
            sourced = [os.path.expanduser(each) for each in re.findall(_SOURCED, texts[-1])]
            scripts += sorted(set(map(os.path.abspath, sourced)) - set(scripts))
    return "\n".join(texts)


def _expanded(text: str, variables: dict[str, str]) -> str:
    """The text with the value of each known variable. Its assignments are added to `variables`."""

    def value_of(match: re.Match[str]) -> str:
        return variables.get(match[0].strip("${}"), match[0])

    def expand(match: re.Match[str]) -> str:
        if not match[1]:
            return value_of(match)
        if match[1] == "PYTHONPATH":  # a message quotes it, so it stays as it was written
            return match[0]
        variables[match[1]] = re.sub(r"\$\{?\w+\}?", value_of, match[2])[:_LONGEST_VALUE]
        return f"{match[1]}={variables[match[1]]}"

    return re.sub(_ASSIGNED_OR_USED, expand, text)


def _dropping(text: str, shadow: str | None) -> str | None:
    """The first words that take away PYTHONPATH's value, and do not name the shadow instead."""
    # As in `if [ -z "$PYTHONPATH" ]`, where one branch sets it and the other adds to it.
    is_tested = re.search(_TESTS_PYTHONPATH, text)
    for match in re.finditer(_DROPS_PYTHONPATH, text):
        value = match[1] or ""
        is_kept = "PYTHONPATH" in value or (shadow and shadow in value) or (is_tested and value)
        if not is_kept:
            return match[0]
    return None
