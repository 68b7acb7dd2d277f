"""What a script and those that it runs say about themselves, for the keys of patch.toml."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from vllm_patchkit.authoring.change import Description
from vllm_patchkit.authoring.convert.script import Script, is_diff
from vllm_patchkit.authoring.header import script_header
from vllm_patchkit.authoring.masking import MASK

_SOURCE_FILE = re.compile(r"\w+\.(?:py|cuh?|h)\b")
_ERROR_TEXT = re.compile(r"\b[A-Z]\w*(?:Error|Exception): ([^\n`]+)")
# What differs from one log to the next, or ends the quotation.
_NO_PART_OF_A_SYMPTOM = re.compile(rf"\b\d+\b|\.\.\.|\.(?:\s|$)|\"|<.*?>|{MASK}")
_FEWEST_WORDS = 3


def description_of(
    script: Script, changed: Collection[str], secrets: Mapping[str, str]
) -> Description:
    """The scripts' headers, joined. A mere wrapper takes the summary of the only other one.

    A script that is about other files than the `changed` ones has done nothing on this target.
    """
    changed_names = {PurePosixPath(path).name for path in changed}
    own_names = {path.name for path in script.texts}
    headers = []
    edits_itself = False
    for path, text in script.texts.items():
        if is_diff(path):
            continue
        named = set(_SOURCE_FILE.findall(script.code_of(path))) - own_names
        if path == script.path:
            edits_itself = bool(named & changed_names)
        if path == script.path or not named or named & changed_names:
            headers.append(script_header(text, secrets))
    summary = headers[0].summary
    headers = [header for header in headers if header.why]
    if len(headers) == 1 and not edits_itself:
        summary = headers[0].summary
    why = "\n\n".join(header.why or "" for header in headers)
    links = [link for header in headers for link in header.upstream]
    return Description(summary, why, None, links, _symptoms(why))


def _symptoms(why: str) -> list[str]:
    """The longest fixed part of each error's text that is quoted."""
    found = []
    for text in _ERROR_TEXT.findall(why):
        longest = max(_NO_PART_OF_A_SYMPTOM.split(text), key=len).strip(" .,:;")
        if len(longest.split()) >= _FEWEST_WORDS:
            found.append(longest)
    return found
