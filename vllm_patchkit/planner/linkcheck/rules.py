"""The rules of the link check, and the message with which each reports a fault.

To add a rule, write a function here that returns its `Fault`, and call it from one of two places:

- `file_faults`, if the rule is about a changed file as a whole;
- `ReferenceChecker`, if it is about one use of a name. Such a rule runs on the old tree too, and
  only the faults that are new are reported.

The rule about import cycles spans many files, so it is in cycles.py, and only its message is here.

A rule that needs a new fact about a file has it collected in walker.py and kept in summary.py.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from vllm_patchkit.edits.python.abridging import error_after_change
from vllm_patchkit.edits.python.compiling import compile_error, size_fault
from vllm_patchkit.planner.linkcheck.cycles import Cycle
from vllm_patchkit.planner.linkcheck.resolver import (
    ClassResolver,
    FoundClass,
    FoundModule,
    Missing,
    Resolver,
    Value,
)
from vllm_patchkit.planner.linkcheck.sources import Sources
from vllm_patchkit.planner.linkcheck.summary import (
    Call,
    Module,
    Receiver,
    Reference,
    ReferenceKind,
    Signature,
    module_name,
)

_MISSING_REMEDY = "correct the name, or keep or add it: the patch may need another file's change"


class Fault(NamedTuple):
    """What a rule found wrong, and how to correct it.

    `keys` name each thing that is wrong without saying where, so that an old fault is still
    recognised after its code has moved. `names` are what a patch must allow in order to waive it.
    With `unless_supplied`, it is a fault only if nothing in the tree gives that class the name.
    """

    keys: frozenset[str]
    message: str
    remedy: str
    names: tuple[str, ...] = ()
    unless_supplied: FoundClass | None = None
    absent_module: str | None = None  # a module of this dotted name would mend it


class FileFault(NamedTuple):
    """A fault in a file as a whole, with its line if it has one."""

    fault: Fault
    line: int | None


def file_faults(path: str, source: bytes, before: Sources) -> Iterator[FileFault]:
    """The faults that the changed file at `path` has with this source, and did not have before."""
    if too_large := size_fault(source):
        message = f"is too large for the link check: it {too_large}"
        yield FileFault(Fault(frozenset(), message, "split the file", (module_name(path),)), None)
        return
    old_source = before.read(path) or b""
    error = error_after_change(old_source, source)
    if error is None:
        return
    if size_fault(old_source) or not compile_error(old_source):
        line = getattr(error, "lineno", None) or None
        yield FileFault(_does_not_compile(source, error), line)


class ReferenceChecker:
    """Follows references in one tree, and applies the rules that fit what they lead to.

    A member that a class lacks may be set on instances or supplied by a subclass. So its fault is
    certain only if `was_removed(owner, name, via_super)` says that the change took it away.
    """

    def __init__(
        self, sources: Sources, was_removed: Callable[[FoundClass, str, bool], bool] | None = None
    ) -> None:
        self._resolver = Resolver(sources)
        self.classes = ClassResolver(self._resolver)
        self._was_removed = was_removed

    def consulted_paths(self) -> list[str]:
        """The files that the last call of `fault` led through, the latest first."""
        return list(reversed(self._resolver.consulted))

    def fault(self, reference: Reference, module: Module) -> Fault | None:
        """What is wrong with a reference in the file `module`, if anything is for certain."""
        self._resolver.consulted.clear()
        root = reference.root
        if reference.kind is ReferenceKind.UNBOUND_LOCAL:
            return _unbound_local(root.name)
        if reference.kind is ReferenceKind.EARLY:
            return _early_use(reference)
        if isinstance(root, Signature):
            return self._use_fault(reference, root)
        value = self._resolver.follow(root, module)
        if not isinstance(value, Missing):
            return self._use_fault(reference, value)
        if reference.kind is ReferenceKind.FREE:
            return _undefined_name(reference, module)
        if reference.kind is ReferenceKind.IMPORT:
            return _missing_from_module(value)
        return None  # the broken import is reported, and not each use of its name as well

    def _use_fault(self, reference: Reference, value: Value) -> Fault | None:
        """The fault in a reference's attributes or call, where its root stands for `value`."""
        attributes = list(reference.attributes)
        while attributes and isinstance(value, FoundModule):
            value = self._resolver.attribute(value, attributes.pop(0))
        if isinstance(value, Missing):
            return _missing_from_module(value)
        if isinstance(value, FoundClass):
            if attributes:
                return self._member_fault(reference, value, attributes)
            return self._constructor_fault(reference, value)
        if isinstance(value, Signature) and reference.call and not attributes:
            return _wrong_arguments(value, reference, passes_receiver=False)
        return None

    def _missing_member_fault(
        self, reference: Reference, owner: FoundClass, missing: Missing
    ) -> Fault | None:
        """The fault in a use of a member that neither a class nor its bases have."""
        via_super = reference.kind is ReferenceKind.SUPER
        if self._was_removed and self._was_removed(owner, missing.name, via_super):
            return _removed_member(missing)
        if reference.kind in (ReferenceKind.SELF, ReferenceKind.CLS):
            return _missing_member(owner, missing.name)
        return None

    def _constructor_fault(self, reference: Reference, owner: FoundClass) -> Fault | None:
        """The fault in `Class(...)`. `cls(...)` passes, because it may build a subclass."""
        if not reference.call or reference.kind not in (ReferenceKind.BOUND, ReferenceKind.FREE):
            return None
        signature = self.classes.constructor(owner)
        if signature is None:
            return None
        return _wrong_arguments(signature, reference, passes_receiver=True)

    def _member_fault(
        self, reference: Reference, owner: FoundClass, attributes: list[str]
    ) -> Fault | None:
        """The fault in a use of `attributes` on a class, or on its `self`, `cls` or `super()`."""
        name, *further_attributes = attributes
        via_super = reference.kind is ReferenceKind.SUPER
        member = self.classes.member(owner, name, via_super)
        if isinstance(member, Missing):
            return self._missing_member_fault(reference, owner, member)
        if member is None or reference.call is None or further_attributes:
            return None
        if member.is_abstract and reference.kind in (ReferenceKind.SELF, ReferenceKind.CLS):
            return None  # an override will run, and it may take other arguments

        if member.receiver is Receiver.INSTANCE:
            passes_receiver = reference.kind in (ReferenceKind.SELF, ReferenceKind.SUPER)
        else:
            passes_receiver = member.receiver is Receiver.CLASS
        if via_super and member.name == "__init__":
            member = member._replace(name="super().__init__")
        return _wrong_arguments(member, reference, passes_receiver)


# Syntax


def _does_not_compile(source: bytes, error: Exception) -> Fault:
    """The fault for a compiler's error. For newer syntax, it names the Python that is needed."""
    from vllm_patchkit.edits.python.newer_syntax import explain  # late, since most code compiles

    remedy = "correct the patch"
    if not isinstance(error, SyntaxError | ValueError):
        return Fault(frozenset(), "does not compile: it is nested too deeply", remedy)
    refusal = explain(source.decode(errors="replace"), error, remedy)
    if refusal.remedy != remedy:  # the syntax is right, but newer than this Python
        return Fault(frozenset(), refusal.message, refusal.remedy)
    return Fault(frozenset(), f"does not compile: {getattr(error, 'msg', error)}", remedy)


# Names


def _undefined_name(reference: Reference, module: Module) -> Fault:
    name = reference.root.name
    message = f"`{name}` is not defined"
    remedy = "define or import it, or correct its spelling"
    if name in module.typing_only:
        message = f"`{name}` is used at run time, but is defined only under TYPE_CHECKING"
        remedy = "import it at run time, or quote the annotation"
    return Fault(frozenset([f"undefined {name}"]), message, remedy, (name,))


def _unbound_local(name: str) -> Fault:
    message = f"`{name}` is updated or deleted in a function that never assigns it"
    remedy = "assign it, or declare it global"
    return Fault(frozenset([f"undefined {name}"]), message, remedy, (name,))


def _early_use(reference: Reference) -> Fault:
    name = reference.root.name
    message = f"`{name}` is used at import time, before it is defined"
    if reference.attributes:
        [function] = reference.attributes
        message = f"`{function}` is called at import time, and needs `{name}` before it is defined"
    remedy = f"move this below the definition or the import of `{name}`"
    return Fault(frozenset([f"early {name}"]), message, remedy, (name,))


# Imports and members


def _missing_from_module(missing: Missing) -> Fault:
    keys = frozenset([f"missing {missing.owner} {missing.name}"])
    if missing.name:
        message = f"`{missing.owner}` has no `{missing.name}`"
        submodule = f"{missing.owner}.{missing.name}"
        return Fault(keys, message, _MISSING_REMEDY, (missing.name,), absent_module=submodule)
    message = f"there is no module `{missing.owner}`"
    return Fault(keys, message, _MISSING_REMEDY, (missing.owner,), absent_module=missing.owner)


def cycle_fault(cycle: Cycle) -> Fault:
    """The fault for an import cycle, with the chain of imports that leads to the failure."""
    chain = " -> ".join(f"{each.path}:{each.step.position.line}" for each in cycle.failure.chain)
    owner, name = cycle.failure.missing
    message = (
        f"importing `{cycle.imported}` here makes an import cycle,"
        f" and `import {cycle.entry}` fails:"
        f" {chain} needs `{name}` from `{owner}`, which is still being imported"
    )
    remedy = "move the import into the function that uses it"
    return Fault(frozenset(), message, remedy, (cycle.imported,))


def _removed_member(missing: Missing) -> Fault:
    message = f"`{missing.owner}` no longer has `{missing.name}`"
    return Fault(frozenset([f"removed {missing.name}"]), message, _MISSING_REMEDY, (missing.name,))


def _missing_member(owner: FoundClass, name: str) -> Fault:
    keys = frozenset([f"member {owner.summary.name} {name}"])
    message = f"`{owner.summary.name}` has no `{name}`, and nor have its bases or subclasses"
    return Fault(keys, message, _MISSING_REMEDY, (name,), unless_supplied=owner)


# Calls


def _wrong_arguments(
    signature: Signature, reference: Reference, passes_receiver: bool
) -> Fault | None:
    """The fault in a reference whose call does not fit the signature.

    `passes_receiver` says that Python fills the first parameter, with `self` or `cls`.
    """
    call = reference.call
    assert call
    receiver_count = 1 if passes_receiver else 0
    keys: set[str] = set()
    phrases = []
    names_to_waive = []
    for phrase, names in _mismatched_names(signature, call, receiver_count).items():
        if names:
            keys.update(f"{signature.name} {phrase} {name}" for name in names)
            quoted = ", ".join(f"`{name}`" for name in names)
            phrases.append(f"{phrase} {quoted}")
            names_to_waive += names

    given = call.positional_count
    most = len(signature.positional) - receiver_count
    if given > most and not signature.has_var_positional:
        keys.add(f"{signature.name} is given too many")
        phrases.append(f"is given {given} by position but takes at most {max(most, 0)}")
        names_to_waive.append(signature.name.removeprefix("super()."))
    if not keys:
        return None
    message = f"`{signature.name}` " + ", and ".join(phrases)
    remedy = f"make the call and `{signature.name}` agree: the patch may need another file's change"
    return Fault(frozenset(keys), message, remedy, tuple(dict.fromkeys(names_to_waive)))


def _mismatched_names(
    signature: Signature, call: Call, receiver_count: int
) -> dict[str, list[str]]:
    """The unknown keywords, the parameters given twice and those left out, each by its phrase."""
    by_position = signature.positional[: call.positional_count + receiver_count]
    by_keyword = [name for name in call.keywords if name in signature.keywords]
    unknown = []
    if not signature.has_var_keyword:
        unknown = [name for name in call.keywords if name not in signature.keywords]

    possibly_given = {*by_position, *by_keyword}
    if call.unpacks_positional:
        possibly_given.update(signature.positional)
    if call.unpacks_keywords:
        possibly_given.update(signature.keywords)
    return {
        "takes no keyword": unknown,
        "is given two values for": [name for name in by_keyword if name in by_position],
        "is not given": [name for name in signature.required if name not in possibly_given],
    }
