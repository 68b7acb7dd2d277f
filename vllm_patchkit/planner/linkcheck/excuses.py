"""What the version probes around a reference excuse. A probe excuses only what it is about.

Where a probe has succeeded, the code may use what the probe asked for. Where it has failed, the
code is a fallback, which never runs on a tree that has what the probe asked for.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.resolver import FoundModule, Missing, Resolver
from vllm_patchkit.planner.linkcheck.summary import Link, Probe, ProbeKind, Reference, Signature

_OWN_OBJECT = frozenset(["self", "cls"])
_COUNTS = frozenset(["len", "co_argcount"])


def excuses_missing_import(reference: Reference, missing: Missing, resolver: Resolver) -> bool:
    """Whether a probe excuses a module, or a name in a module, that is missing."""
    owner = FoundModule(missing.owner)

    def module_has(name: str) -> bool:
        return not isinstance(resolver.attribute(owner, name), Missing)

    for probe in reference.probes:
        if probe.kind is ProbeKind.MODULE and _excuses_module(probe, missing, resolver):
            return True
        if _is_about(probe, missing.owner) and _excuses_attribute(probe, missing.name, module_has):
            return True
    return False


def excuses_missing_member(
    reference: Reference, missing: Missing, class_has: Callable[[str], bool]
) -> bool:
    """Whether a probe excuses a member that a class lacks."""
    spellings = _OWN_OBJECT | {missing.owner, reference.root.name}
    for probe in reference.probes:
        if probe.names & spellings and _excuses_attribute(probe, missing.name, class_has):
            return True
    return False


def excuses_undefined_name(reference: Reference) -> bool:
    """Whether the use stands under `if "name" in globals():`, or the like."""
    for probe in reference.probes:
        looks_at_scope = not probe.names.isdisjoint(["globals", "dir", "vars"])
        if looks_at_scope and probe.found and reference.root.name in probe.strings:
            return True
    return False


class ProbedParameters(NamedTuple):
    """What the probes around a call say about the signature that it must fit."""

    absent: set[str]  # the parameters that were asked for, and that this signature lacks
    is_for_another_version: bool  # it is a fallback, or the probe counts the parameters


def probed_parameters(reference: Reference, signature: Signature) -> ProbedParameters:
    """What the probes around a call have asked about the parameters of what it calls."""
    spellings = {signature.name, reference.names()[-1]}
    parameters = {*signature.positional, *signature.keywords}
    absent: set[str] = set()
    is_for_another_version = False
    for probe in reference.probes:
        # `hasattr(Config, "field")` is an attribute's probe, but asks about a parameter too.
        if probe.kind is ProbeKind.MODULE or not probe.names & spellings:
            continue
        if probe.found:
            absent |= probe.strings - parameters - spellings
        elif probe.strings & parameters:
            is_for_another_version = True
        if probe.names & _COUNTS and not probe.strings:
            is_for_another_version = True
    return ProbedParameters(absent, is_for_another_version)


def _is_about(probe: Probe, module: str) -> bool:
    """Whether the probe names the module."""
    return module in probe.strings or module.rpartition(".")[2] in probe.names


def _excuses_attribute(probe: Probe, name: str, owner_has: Callable[[str], bool]) -> bool:
    if probe.kind is not ProbeKind.ATTRIBUTE:
        return False
    if probe.found:
        return name in probe.strings
    return any(owner_has(each) for each in probe.strings if each.isidentifier())


def _excuses_module(probe: Probe, missing: Missing, resolver: Resolver) -> bool:
    """Whether the probe asks for what is missing, or guards a fallback that never runs here."""
    if not probe.found:
        return bool(probe.strings) and all(_exists(each, resolver) for each in probe.strings)
    wanted = missing.owner
    if missing.name:
        wanted += f".{missing.name}"
    for probed in probe.strings:
        if probed.startswith(".") and wanted.endswith(probed):
            return True  # as in `find_spec(".new", __package__)`
        if f"{probed}.".startswith(f"{wanted}."):
            return True
        # A probe of a package above says something only if that package is missing too.
        is_above = wanted.startswith(f"{probed}.")
        if is_above and isinstance(resolver.follow_absolute(Link(probed)), Missing):
            return True
    return False


def _exists(dotted_name: str, resolver: Resolver) -> bool:
    """Whether the tree has this module, or this name in a module."""
    if not all(part.isidentifier() for part in dotted_name.split(".")):
        return False
    if isinstance(resolver.follow_absolute(Link(dotted_name)), FoundModule):
        return True
    module, _, name = dotted_name.rpartition(".")
    owner = resolver.follow_absolute(Link(module))
    if not isinstance(owner, FoundModule):
        return False
    return not isinstance(resolver.attribute(owner, name), Missing)
