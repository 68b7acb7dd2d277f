"""Reads a summary, a reason and links from the header of a script or the messages of a diff."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from email.errors import HeaderParseError
from email.header import decode_header, make_header

from vllm_patchkit.authoring.change import Description
from vllm_patchkit.authoring.masking import MASK, masked
from vllm_patchkit.download.addresses import without_login_and_query
from vllm_patchkit.edits.diff.parser import text_around_files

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

# The first line of a commit, as `git format-patch` or `git log -p` writes it.
_COMMIT_START = re.compile(
    r"^(?:From [0-9a-f]{40,64} .*|commit [0-9a-f]{7,64}(?: \(.*)?)$", re.MULTILINE
)
_BINARY_DATA = re.compile(r"^(?:literal|delta) \d+\n(?:.+\n)*", re.MULTILINE)
# What git and diff write around a message: the fields of a mail, sign-offs, a diffstat, the line
# that announces a file, and git's own version.
_GIT_LINE = re.compile(
    r"^(?: *(?:From|To|Cc|Author|Commit|Signed-off-by|Co-authored-by): .*(?:\n .*)?<\S*@\S*>"
    r"|(?:Date|AuthorDate|CommitDate|Message-Id|MIME-Version|Content-[\w-]+): .*"
    r"|---| \S.* \| +(?:\d+ ?[-+]*|Bin.*)| \d+ files? changed.*"
    r"| (?:create mode|delete mode|mode change) \d.*| (?:rename|copy) .* => .*"
    r"|(?-i:diff -|Index: ).*|={20,}|-- ?|\d+\.\d+\.\d+\S*(?: \(.*\))?)\n",
    re.IGNORECASE | re.MULTILINE,
)
_MERGED_SUBJECT = re.compile(r"\s*.*\(#(\d+)\)$", re.MULTILINE)
_SUBJECT = re.compile(r"^Subject: *(.*(?:\n[ \t].*)*)", re.MULTILINE)


def script_header(script: bytes, secrets: Iterable[str] = ()) -> Description:
    """Reads the comments and the docstring that stand before a script's first command."""
    return _header_of(_leading_comments(script.decode(errors="replace")), secrets)


def diff_header(diff: bytes, *, is_of_vllm: bool) -> Description:
    """Reads the text that stands before and between a diff's files, such as commit messages."""
    text = text_around_files(diff).decode(errors="replace").replace("\r\n", "\n")
    commits = _COMMIT_START.split(_BINARY_DATA.sub("", text))
    return messages_header(commits, is_of_vllm=is_of_vllm)


def messages_header(commits: Iterable[str], *, is_of_vllm: bool) -> Description:
    """Reads the messages of some commits.

    GitHub ends a merged commit's subject with its pull request's number, but not its repository.
    So that number is a link only if the change `is_of_vllm`.
    """
    messages = [_message_in(f"{commit}\n") for commit in commits]
    header = _header_of("\n\n".join(messages))
    if is_of_vllm:
        numbers = [found[1] for message in messages if (found := _MERGED_SUBJECT.match(message))]
        pulls = [f"https://github.com/{_VLLM}/pull/{number}" for number in numbers]
        header = replace(header, upstream=(*pulls, *header.upstream))
    if header.why == header.summary:  # A subject alone gives no reason, so the user is asked.
        return replace(header, why=None)
    return header


def _header_of(prose: str, secrets: Iterable[str] = ()) -> Description:
    """The parts of a text, which loses its licence and its secrets."""
    paragraphs = [part.strip("\n") for part in prose.split("\n\n") if not _LICENCE.search(part)]
    text = masked("\n\n".join(filter(None, paragraphs)).strip(), secrets)
    if not text:
        return Description()
    links = dict.fromkeys(_address(match) for match in _LINK.finditer(text))
    for link in list(links):
        if MASK in link:
            del links[link]
        elif "/pull/" in link:
            links.pop(link.replace("/pull/", "/issues/"), None)
    return Description(_summary(text), text, upstream=tuple(links))


def _leading_comments(script: str) -> str:
    """The text of the comments and the docstring before the script's first command."""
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
    return textwrap.dedent("\n".join(comments)) + "\n\n" + docstring.strip()


def _message_in(text: str) -> str:
    """The text without what git adds to a message, and without the `#` of comments."""
    text = _SUBJECT.sub(_subject_as_paragraph, _GIT_LINE.sub("", text))
    lines = []
    for line in text.split("\n"):
        if not _BOILERPLATE.match(line) and not line.startswith("```"):
            lines.append(re.sub(r"^#+( |$)", "", line).rstrip())
    return textwrap.dedent("\n".join(lines))


def _subject_as_paragraph(field: re.Match[str]) -> str:
    """A mail's subject on one line, decoded and without its `[PATCH 1/2]`."""
    subject = " ".join(field[1].split())
    with suppress(HeaderParseError, LookupError, ValueError):
        subject = str(make_header(decode_header(subject)))
    return re.sub(r"^\[[^\]]*\bPATCH\b[^\]]*\] *", "", subject) + "\n"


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
        return without_login_and_query(link["url"])
    repository = f"https://github.com/{link['repository'] or _VLLM}"
    if link["commit"]:
        return f"{repository}/commit/{link['commit']}"
    if (link["kind"] or "").lower() in ("pr", "pull request"):
        return f"{repository}/pull/{link['number']}"
    # GitHub leads from an issue's address to the pull request of that number.
    return f"{repository}/issues/{link['number']}"
