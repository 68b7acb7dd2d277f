"""The check that what is taken from a module or a class is there."""

from __future__ import annotations

from vllm_patchkit.planner.linkcheck.findings import Fault
from vllm_patchkit.planner.linkcheck.resolver import Missing

_REMEDY = "correct the name, or keep or add it: the patch may need another file's change"


def missing_import(missing: Missing) -> Fault:
    module, name = missing
    message = f"`{module}` has no `{name}`" if name else f"there is no module `{module}`"
    return Fault(frozenset([f"missing {module} {name}"]), message, _REMEDY)


def missing_member(missing: Missing) -> Fault:
    owner, name = missing
    return Fault(frozenset([f"removed {name}"]), f"`{owner}` no longer has `{name}`", _REMEDY)
