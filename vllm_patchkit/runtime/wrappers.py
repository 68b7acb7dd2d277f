"""Refuses a wrapper whose text shows that its server would get past the shadow and the guard.

Both reach the server by PYTHONPATH. This reads only the scripts on the command line, and runs none.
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
_IN_A_VENV = r"([\w./~+-]+)/bin/(?:activate|python|vllm)"
_KEEP_IT = "keep that variable, as in PYTHONPATH=$PYTHONPATH:FOLDER"
_LARGEST_SCRIPT = 1 << 20


def refuse_lost_shadow(words: Sequence[str], shadow: str) -> None:
    """Refuses a wrapper that drops PYTHONPATH."""
    if dropping := _dropping(shell_text(words), shadow):
        message = f"{words[0]} has `{dropping}`, so it would not use the shadow on PYTHONPATH"
        raise SystemFailureError(Problem(message, _KEEP_IT))


def refuse_lost_guard(words: Sequence[str], root: str, server: str) -> None:
    """Refuses a wrapper that drops PYTHONPATH, and names a venv with another copy of the server."""
    text = shell_text(words)
    dropping = _dropping(text, None)
    for venv in re.findall(_IN_A_VENV, text) if dropping else ():
        for copy in glob(f"{escape(os.path.expanduser(venv))}/lib/python3*/*-packages/{server}"):
            if os.path.realpath(copy) != os.path.realpath(os.path.join(root, server)):
                message = f"{words[0]} names {venv}, which is not patched, and `{dropping}` keeps "
                message += "the guard on PYTHONPATH out of it"
                raise SystemFailureError(Problem(message, f"patch it with --target, or {_KEEP_IT}"))


def shell_text(words: Sequence[str]) -> str:
    """The command line, and the text of each shell script on it, without comments."""
    texts = [" ".join(words)]
    for number, word in enumerate(words):
        location = (which(word) if number == 0 else None) or word
        if os.path.isfile(location) and os.access(location, os.R_OK):
            with open(location, "rb") as stream:
                text = os.fsdecode(stream.read(_LARGEST_SCRIPT))
            if word.endswith(".sh") or re.match(r"#!.*\b(ba|da|z)?sh\b", text):
                texts.append(re.sub(r"(?m)(^|\s)#.*", "", text))
    return "\n".join(texts)


def _dropping(text: str, shadow: str | None) -> str | None:
    """The first words that take away PYTHONPATH's value, and do not name the shadow instead."""
    for match in re.finditer(_DROPS_PYTHONPATH, text):
        value = match[1] or ""
        if "PYTHONPATH" not in value and not (shadow and shadow in value):
            return match[0]
    return None
