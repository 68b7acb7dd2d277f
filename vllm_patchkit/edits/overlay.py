"""The overlay: an edit that replaces a whole file."""

from vllm_patchkit.model.patches import Overlay
from vllm_patchkit.runtime.files import digest


def pin_warning(edit: Overlay, data: bytes) -> str | None:
    if edit.sha256 or edit.payload is not None:
        return None
    return f'{edit.file} is pinned by commit alone; add to its [[edit]]: sha256 = "{digest(data)}"'
