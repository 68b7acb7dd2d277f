"""Keeps passwords and tokens out of what is stored in a catalog, which is mostly shared."""

from __future__ import annotations

import re

MASK = "REMOVED"
SECRET_NAME = (
    r"[A-Z0-9_]*(?:TOKEN|PASSWORD|PASSWD|SECRET|CREDENTIALS?|(?:API|ACCESS)_KEY|_PASS|_PAT)"
)

# Each has one group: the secret. A value with `$` or `{` in it is a variable's name, and stays.
_VALUE = r"[^\s\"'$`{}]"
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"://([^\s\"'$`{}/]+)@",
        rf"://[^\s\"'?]+\?((?=[\w.-]+=){_VALUE}+)(?![^\s\"'])",
        rf"\b{SECRET_NAME}(?:=|:-| = (?=[\"']))[\"']?({_VALUE}{{6,}})",
        rf"(?i:authorization|token|api-key): (?:(?i:bearer|token|basic) )?({_VALUE}{{8,}})",
        rf"(?:--password|--token|--api-key)[= ][\"']?({_VALUE}+)",
        rf"(?:--user|-u)[= ][\"']?[\w.@-]+:({_VALUE}+)",
        r"\b((?:gh[pousr]_|github_pat_|hf_|glpat-)[A-Za-z0-9]{20}\w*)",
    )
]


def masked(text: str) -> str:
    """The text with MASK in place of each login, query and token that it spells out."""
    for pattern in _SECRETS:
        text = pattern.sub(_mask_group, text)
    return text


def _mask_group(match: re.Match[str]) -> str:
    before = match.string[match.start() : match.start(1)]
    after = match.string[match.end(1) : match.end()]
    return before + MASK + after
