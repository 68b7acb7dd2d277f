"""--from-script: runs the user's script on a throw-away copy, and sees what it changed."""

from vllm_patchkit.operations.new.rehearsal.capture import from_script

__all__ = ["from_script"]
