"""Declarative, idempotent patches for pinned vLLM images.

The names in `__all__` are the public API (docs/commands.md). Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.9.0"

if TYPE_CHECKING:
    from vllm_patchkit.catalog import Catalog, load_catalog
    from vllm_patchkit.model.builds import Identity
    from vllm_patchkit.model.options import Options
    from vllm_patchkit.model.overview import Verification
    from vllm_patchkit.model.results import EditResult, PatchResult, Report, State
    from vllm_patchkit.operations.apply import apply
    from vllm_patchkit.operations.audit import Audit, Receipt, audit
    from vllm_patchkit.operations.bundle.make import Bundle, make_bundle
    from vllm_patchkit.operations.diff import diff
    from vllm_patchkit.operations.explain import Explanation, explain
    from vllm_patchkit.operations.lock import Lock, check_lock, lock
    from vllm_patchkit.operations.new import new_patch
    from vllm_patchkit.operations.pin import pin
    from vllm_patchkit.operations.port import Port, PortedPatch, continue_port, port
    from vllm_patchkit.operations.report import disclose
    from vllm_patchkit.operations.revert import revert
    from vllm_patchkit.operations.status import status
    from vllm_patchkit.operations.submit import Submission, submit
    from vllm_patchkit.operations.submit.following import AuditedJob
    from vllm_patchkit.operations.verify import verify
    from vllm_patchkit.runtime.errors import (
        ConflictError,
        NoManifestError,
        PatchkitError,
        Problem,
        SystemFailureError,
        UsageError,
    )

__all__ = [
    "Audit",
    "AuditedJob",
    "Bundle",
    "Catalog",
    "ConflictError",
    "EditResult",
    "Explanation",
    "Identity",
    "Lock",
    "NoManifestError",
    "Options",
    "PatchResult",
    "PatchkitError",
    "Port",
    "PortedPatch",
    "Problem",
    "Receipt",
    "Report",
    "State",
    "Submission",
    "SystemFailureError",
    "UsageError",
    "Verification",
    "apply",
    "audit",
    "check_lock",
    "continue_port",
    "diff",
    "disclose",
    "explain",
    "load_catalog",
    "lock",
    "make_bundle",
    "new_patch",
    "pin",
    "port",
    "revert",
    "status",
    "submit",
    "verify",
]

# The module that defines each public name.
_MODULES = {
    "Audit": "operations.audit",
    "AuditedJob": "operations.submit.following",
    "Bundle": "operations.bundle.make",
    "Catalog": "catalog",
    "ConflictError": "runtime.errors",
    "EditResult": "model.results",
    "Explanation": "operations.explain",
    "Identity": "model.builds",
    "Lock": "operations.lock",
    "NoManifestError": "runtime.errors",
    "Options": "model.options",
    "PatchResult": "model.results",
    "PatchkitError": "runtime.errors",
    "Port": "operations.port",
    "PortedPatch": "operations.port",
    "Problem": "runtime.errors",
    "Receipt": "operations.audit",
    "Report": "model.results",
    "State": "model.results",
    "Submission": "operations.submit",
    "SystemFailureError": "runtime.errors",
    "UsageError": "runtime.errors",
    "Verification": "model.overview",
    "apply": "operations.apply",
    "audit": "operations.audit",
    "check_lock": "operations.lock",
    "continue_port": "operations.port",
    "diff": "operations.diff",
    "disclose": "operations.report",
    "explain": "operations.explain",
    "load_catalog": "catalog",
    "lock": "operations.lock",
    "make_bundle": "operations.bundle.make",
    "new_patch": "operations.new",
    "pin": "operations.pin",
    "port": "operations.port",
    "revert": "operations.revert",
    "status": "operations.status",
    "submit": "operations.submit",
    "verify": "operations.verify",
}


def __getattr__(name: str) -> object:
    """Imports a public name on first use, so that `apply` does not load the other commands."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
