"""The one planner: baseline + patches -> states and new bytes. It writes nothing."""

from vllm_patchkit.planner.planner import Plan, Rules, make_plan

__all__ = ["Plan", "Rules", "make_plan"]
