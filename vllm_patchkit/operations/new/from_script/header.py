"""What the head of a script says: its summary, its reason and its links."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass

from vllm_patchkit.download.addresses import public
from vllm_patchkit.operations.new.from_script.masking import masked

_LONGEST_SUMMARY = 120
_VLLM = "vllm-project/vllm"
# Comments that are not about the patch.
_BOILERPLATE = re.compile(
    r"#!|#\s*(SPDX-|Copyright\b|shellcheck\b|-\*-|coding[:=]|noqa\b|ruff:|vim:|SBATCH\b|[-=#*]{4,}$)"
)
_LICENCE = re.compile(r"Licensed under|Permission is hereby|licenses/LICENSE|Unless required by")
# Lines that may stand above a header.
_PREAMBLE = re.compile(r"$|set\s+[-+]|shopt\s|from __future__ ")
_DOCSTRING = re.compile(r"""[rR]?("{3}|'{3})(.*?)\1""", re.DOTALL)
_LINK = re.compile(
    r"(?P<url>https?://[^\s<>\"'`)\]]*[^\s<>\"'`)\].,;:])"
    r"|(?:(?P<repository>\b[\w-]+/[\w.-]+)(?=#|\s+(?:PR|pull request|issue)\b)|\bvllm(?:/vllm)?)"
    r"\s*(?:(?:(?P<kind>PR|pull request|issue)\s*#?|#)(?P<number>\d+)\b"
    r"|commit\s+(?P<commit>[0-9a-f]{7,40})\b)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    """The parts of a header. A script without one has none of them."""

    summary: str | None
    why: str | None
    links: tuple[str, ...]


def read_header(script: bytes) -> Header:
    """Reads the comments and the docstring that stand before a script's first command."""
    text = masked(_header_text(script.decode(errors="replace")))
    if not text:
        return Header(None, None, ())
    links = dict.fromkeys(_address(match) for match in _LINK.finditer(text))
    for link in list(links):
        if "/pull/" in link:
            links.pop(link.replace("/pull/", "/issues/"), None)
    return Header(_summary(text), text, tuple(links))


def _header_text(script: str) -> str:
    lines = script.split("\n")
    comments = []
    docstring = ""
    for index, line in enumerate(lines):
        if line.startswith("#"):
            if not _BOILERPLATE.match(line):
                comments.append(line.lstrip("#").rstrip())
        elif _PREAMBLE.match(line.strip()):
            comments.append("")
        else:
            if found := _DOCSTRING.match("\n".join(lines[index:])):
                docstring = found[2]
            break
    text = textwrap.dedent("\n".join(comments)) + "\n\n" + docstring.strip()
    paragraphs = [part.strip("\n") for part in text.split("\n\n") if not _LICENCE.search(part)]
    return "\n\n".join(filter(None, paragraphs)).strip()


def _summary(text: str) -> str:
    """The first sentence, on one line."""
    paragraph = " ".join(text.partition("\n\n")[0].split())
    sentence = re.split(r"(?<!\be\.g)(?<!\bi\.e)\.(?:\s|$)", paragraph)[0] or paragraph
    if len(sentence) <= _LONGEST_SUMMARY:
        return sentence
    return sentence[:_LONGEST_SUMMARY].rsplit(" ", 1)[0] + " ..."


def _address(link: re.Match[str]) -> str:
    """The address of a link, or of a mention such as `vLLM PR #123` or `owner/name#123`."""
    if link["url"]:
        return public(link["url"])
    repository = f"https://github.com/{link['repository'] or _VLLM}"
    if link["commit"]:
        return f"{repository}/commit/{link['commit']}"
    # GitHub leads from an issue's address to the pull request of that number.
    is_pull = (link["kind"] or "").lower() in ("pr", "pull request")
    return f"{repository}/{'pull' if is_pull else 'issues'}/{link['number']}"
