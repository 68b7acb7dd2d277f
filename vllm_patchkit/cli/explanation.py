"""What `explain` found, as lines for a terminal."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_patchkit.operations.explain import Cause, Explanation
from vllm_patchkit.operations.explain.searching import QUOTE_MARK
from vllm_patchkit.runtime.text import counted, escape_controls, one_line, styled


def explanation_lines(explanation: Explanation) -> Iterator[str]:
    yield from (f"note: {escape_controls(note)}" for note in explanation.notes)
    for cause in explanation.patches:
        yield from _cause_lines(cause)
        yield ""
    if explanation.patches:
        causes = counted(len(explanation.patches), "likely cause")
        yield f"vllm-patchkit: {causes} in {counted(explanation.searched, 'log')}"


def _cause_lines(cause: Cause) -> Iterator[str]:
    yield f"likely cause: {styled(cause.id, 'bold')}  {one_line(cause.summary)}"
    yield from _hit_lines(cause)
    if cause.why:
        yield f"  why       {one_line(cause.why)}"
    yield from (f"  upstream  {one_line(link)}" for link in cause.upstream)
    commands = cause.commands
    yield f"  check     {escape_controls(commands.status)}"
    yield f"  apply     {escape_controls(commands.apply)}"
    if commands.apply_without_manifest != commands.apply:
        yield f"  or, if no manifest matches: {escape_controls(commands.apply_without_manifest)}"


def _hit_lines(cause: Cause) -> Iterator[str]:
    more = f"; the first {len(cause.hits)}" if cause.count > len(cause.hits) else ""
    yield f"  {counted(cause.count, 'hit')} in {counted(cause.file_count, 'log')}{more}:"
    for hit in cause.hits:
        yield f"    {_printable(hit.file)}:{hit.line}"
        yield f"      {styled(QUOTE_MARK, 'dim')} {_printable(hit.excerpt.expandtabs(1))}"


def _printable(text: str) -> str:
    """The text with all unprintable characters spelt out, changes of writing direction too."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
