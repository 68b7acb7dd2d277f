"""The check that a call fits the signature of what it calls."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_patchkit.planner.linkcheck.findings import Fault
from vllm_patchkit.planner.linkcheck.summary import Call, Signature


def call_fault(signature: Signature, call: Call, implicit: int) -> Fault | None:
    """`implicit` is 1 where Python passes `self` or `cls`."""
    keys, phrases = set(), []
    for phrase, names in _misfits(signature, call, implicit):
        if names:
            keys |= {f"{signature.name} {phrase} {name}" for name in names}
            phrases.append(f"{phrase} " + ", ".join(f"`{name}`" for name in names))
    given, most = call.positional, len(signature.positional) - implicit
    if given > most and not signature.any_positional:
        keys.add(f"{signature.name} is given too many")
        phrases.append(f"is given {given} by position but takes at most {max(most, 0)}")
    if not keys:
        return None
    remedy = f"make the call and `{signature.name}` agree: the patch may need another file's change"
    return Fault(frozenset(keys), f"`{signature.name}` " + ", and ".join(phrases), remedy)


def _misfits(signature: Signature, call: Call, implicit: int) -> Iterator[tuple[str, list[str]]]:
    filled = signature.positional[: call.positional + implicit]
    named = [name for name in call.keywords if name in signature.keywords]
    if not signature.any_keyword:
        yield "takes no keyword", [name for name in call.keywords if name not in named]
    yield "is given two values for", [name for name in named if name in filled]
    maybe = signature.positional if call.unpacks_positional else ()
    maybe += signature.keywords if call.unpacks_keywords else ()
    yield (
        "is not given",
        [name for name in signature.required if name not in (*filled, *named, *maybe)],
    )


def accepts_all_calls_of(new: Signature, old: Signature) -> bool:
    count = len(old.positional)
    return (
        new.positional[:count] == old.positional
        and set(old.keywords) <= set(new.keywords)
        and set(new.required) <= set(old.required)
        and new.any_positional >= old.any_positional
        and new.any_keyword >= old.any_keyword
        and new.receiver == old.receiver
    )
