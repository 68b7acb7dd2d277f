"""The check that a name is defined."""

from __future__ import annotations

from vllm_patchkit.planner.linkcheck.findings import Fault
from vllm_patchkit.planner.linkcheck.summary import Module


def undefined_name(name: str, module: Module) -> Fault:
    keys = frozenset([f"undefined {name}"])
    if name in module.typing_only:
        message = f"`{name}` is used at run time, but is defined only under TYPE_CHECKING"
        return Fault(keys, message, "import it at run time, or quote the annotation")
    return Fault(keys, f"`{name}` is not defined", "define or import it, or correct its spelling")


def unbound_local(name: str) -> Fault:
    message = f"`{name}` is updated or deleted in a function that never assigns it"
    return Fault(frozenset([f"undefined {name}"]), message, "assign it, or declare it global")
