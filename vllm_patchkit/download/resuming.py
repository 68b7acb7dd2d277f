"""A large download that goes on from where it was cut, however often that happens."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager

from vllm_patchkit.download.client import Retries, Stream
from vllm_patchkit.download.failures import TransientError

RANGE_REFUSED = (400, 405, 416, 501)


def resumed_chunks(
    url: str, size: int, open_at: Callable[[int], AbstractContextManager[Stream]]
) -> Generator[bytes, None, None]:
    """The bytes of a file that should have `size` of them. The caller must check their hash.

    `open_at` requests the file from a position on. Past position 0, it gives an answer whose status
    is 200, 206 or in RANGE_REFUSED. Only attempts that bring no new bytes count towards the limit.
    """
    position = 0
    takes_ranges = True
    retries = Retries(url)
    while True:
        before = position
        asked = position if takes_ranges else 0
        try:
            with open_at(asked) as stream:
                start = _first_byte(stream)
                if start is None or start > position:
                    takes_ranges = False
                    raise TransientError("the server did not send the range that was asked for")
                for chunk in _without_first(position - start, stream.chunks):
                    position += len(chunk)
                    yield chunk
            is_whole_answer = stream.status == 200 and stream.length is not None
            if position >= size or is_whole_answer:
                return
            raise TransientError("the download was cut short")
        except TransientError as error:
            if position > before:
                if position == size:
                    return
                retries = Retries(url)
                continue
            if position:
                error.reason += f", and got no further than byte {position} of {size}"
            retries.wait_or_give_up(error)


def _first_byte(stream: Stream) -> int | None:
    """Where in the file the body starts, or None if the answer does not say."""
    if stream.status == 200:
        return 0
    sent = re.match(r"bytes (\d{1,18})-", stream.headers.get("content-range", ""))
    if stream.status == 206 and sent:
        return int(sent[1])
    return None


def _without_first(count: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The chunks, less their first `count` bytes."""
    for chunk in chunks:
        if count < len(chunk):
            yield chunk[count:]
        count = max(0, count - len(chunk))
