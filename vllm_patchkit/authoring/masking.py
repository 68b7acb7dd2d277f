"""Keeps passwords and tokens out of what is stored in a catalog, which is mostly shared."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from itertools import groupby

MASK = "REMOVED"
SECRET_NAME = (
    r"(?i:\w*(?:token|password|passwd|secret|credentials?|creds?|apikey)"
    r"|(?:\w+_)?(?:key|pass|pat|auth)|\w+_pwd)"
)
_SHORTEST_SECRET = 6
# A long run of letters and digits, as a key has. One of hex digits alone is a commit or a hash.
_LIKE_A_KEY = re.compile(r"\b(?![0-9a-f]+\b)(?=\w*?\d)\w*?[A-Za-z0-9]{16}")

# Each has one group: the secret. A value with `$` or `{` in it is a variable's name, and stays.
_VALUE = r"[^\s\"'$`{}]"
_ASSIGNMENT = re.compile(rf"\b({SECRET_NAME})(?:=|:-)[\"']?({_VALUE}+?)(?=[\s\"';}}]|$)")
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"://([^\s\"'$`{}/]+)@",
        rf"://[^\s\"'?]+\?((?=[\w.-]+=){_VALUE}+)(?![^\s\"'])",
        rf"\b{SECRET_NAME}(?:=|:-| = (?=[\"']))[\"']?({_VALUE}{{6,}})",
        rf"(?i:authorization|token|api-key): (?:(?i:bearer|token|basic) )?({_VALUE}{{8,}})",
        rf"(?:--password|--token|--api-key|\b(?:login|sshpass)\b.* -p)[= ][\"']?({_VALUE}+)",
        rf"\becho [\"']?({_VALUE}+)[\"']? *\|.*--password-stdin",
        rf"(?:--user|-u)[= ][\"']?[\w.@-]+:({_VALUE}+)",
        r"\b((?:gh[pousr]_|github_pat_|hf_|glpat-|nvapi-)[A-Za-z0-9]{20}[\w-]*)",
    )
]

_ADDRESS = re.compile(
    r"(?<=://)(?:(?P<login>[^/\s]+)@)?(?P<host>[^/\s?#]+)(?P<path>[^\s?#]*)(?:\?(?P<query>[^\s#]+))?"
)
_INDEX_ADDRESS = re.compile(r"://\S*/simple\b")
# Many private indexes take a token as a part of the path. These hosts do not.
_OPEN_HOSTS = ("github.com", "raw.githubusercontent.com", "huggingface.co", "wheels.vllm.ai")
_PLAIN_FOLDER = re.compile(r"|simple|whl|wheels|nightly|cpu|(cu|rocm|torch|v)?\d[\d.]{0,5}")
_FILE_NAME = re.compile(r".+\.[a-z]{1,5}(@.+)?")


def secret_variables(script: str) -> dict[str, str]:
    """The name of each secret-looking variable, ours or the script's, by its value."""
    pairs = [pair for pair in os.environ.items() if re.fullmatch(SECRET_NAME, pair[0])]
    for name, value in _ASSIGNMENT.findall(script):
        # Unless it is exported or expanded, it may be a keyword argument in Python code.
        if re.search(rf"(\bexport\s(.*\s)?|\$\{{?){name}\b", script):
            pairs.append((name, value))
    pairs.sort(key=lambda pair: -len(pair[1]))  # One value may be a part of another.
    return {value: name for name, value in pairs if len(value) >= _SHORTEST_SECRET}


def key_like_variables(script: str) -> dict[str, str]:
    """The name of each variable that the script expands and whose value looks like a key."""
    pairs = [*os.environ.items(), *re.findall(r"\b(\w+)=[\"']?([\w./:+=-]+)", script)]
    expanded = set(re.findall(r"\$\{?(\w+)", script))
    return {
        value: name
        for name, value in pairs
        if name in expanded and "/" not in value and _LIKE_A_KEY.search(value)
    }


def masked(text: str, secrets: Iterable[str] = ()) -> str:
    """Prose with MASK in place of `secrets`, and of each login, query and token that it has."""
    for secret in secrets:
        text = text.replace(secret, MASK)
    text = _INDEX_ADDRESS.sub(lambda address: masked_addresses(address[0]), text)
    for pattern in _SECRETS:
        text = pattern.sub(_mask_group, text)
    return text


def masked_addresses(text: str, mask: Callable[[str], str] = lambda _secret: MASK) -> str:
    """The text with a mask for each part of an address that is not known to be harmless."""

    def masked_address(address: re.Match[str]) -> str:
        login, host, path, query = address.groups()
        start = f"{mask(login)}@{host}" if login else host
        if host not in _OPEN_HOSTS:
            path = _masked_path(path, mask)
        return start + path + (f"?{mask(query)}" if query else "")

    return _ADDRESS.sub(masked_address, text)


def _masked_path(path: str, mask: Callable[[str], str]) -> str:
    """The path with one mask for each run of folders that might hold a token."""
    folders = path.split("/")
    file_name = [folders.pop()] if _FILE_NAME.fullmatch(folders[-1]) else []
    kept: list[str] = []
    for is_plain, run in groupby(folders, lambda name: bool(_PLAIN_FOLDER.fullmatch(name))):
        if is_plain:
            kept += run
        else:
            kept.append(mask("/".join(run)))
    return "/".join(kept + file_name)


def _mask_group(match: re.Match[str]) -> str:
    before = match.string[match.start() : match.start(1)]
    after = match.string[match.end(1) : match.end()]
    return before + MASK + after
