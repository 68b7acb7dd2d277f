"""The link check: what a change would break, found without running it. See docs/link-check.md."""

from vllm_patchkit.planner.linkcheck.findings import Finding
from vllm_patchkit.planner.linkcheck.introduced import link_check

__all__ = ["Finding", "link_check"]
