"""Declarative, idempotent patches for pinned vLLM images.

The names in `__all__` are the public API (docs/api.md). Every submodule is private.
"""

__version__ = "0.5.0"

# Not imported from typing, which is slow to import for code on the hook's path.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.api import apply, diff, revert, status
    from vllm_patchkit.authoring.creating import new_patch
    from vllm_patchkit.bundle.making import Bundle, make_bundle
    from vllm_patchkit.catalog import Catalog, load_catalog
    from vllm_patchkit.errors import (
        ConflictError,
        NoManifestError,
        PatchkitError,
        Problem,
        SystemFailureError,
        UsageError,
    )
    from vllm_patchkit.explaining import Explanation, explain
    from vllm_patchkit.maintenance.disclosing import disclose
    from vllm_patchkit.maintenance.pinning import pin
    from vllm_patchkit.maintenance.verifying import verify
    from vllm_patchkit.model import Identity, State
    from vllm_patchkit.options import Options
    from vllm_patchkit.receipts.auditing import Audit, Receipt, audit
    from vllm_patchkit.results import PatchResult, Report, Verification

__all__ = [
    "Audit",
    "Bundle",
    "Catalog",
    "ConflictError",
    "Explanation",
    "Identity",
    "NoManifestError",
    "Options",
    "PatchResult",
    "PatchkitError",
    "Problem",
    "Receipt",
    "Report",
    "State",
    "SystemFailureError",
    "UsageError",
    "Verification",
    "apply",
    "audit",
    "diff",
    "disclose",
    "explain",
    "load_catalog",
    "make_bundle",
    "new_patch",
    "pin",
    "revert",
    "status",
    "verify",
]

_HOMES = (
    *("errors", "model", "options", "results", "catalog", "api", "receipts.auditing"),
    *("bundle.making", "maintenance.verifying", "maintenance.pinning", "maintenance.disclosing"),
    *("authoring.creating", "explaining"),
)


def __getattr__(name: str) -> object:
    """Imports on first use, so that importing one submodule does not import them all."""
    from importlib import import_module

    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"{__name__}.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
