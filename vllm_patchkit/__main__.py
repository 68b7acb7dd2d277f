"""The entry point of the command `vllm-patchkit`, and of `python -m vllm_patchkit`."""

import gc
from typing import NoReturn


def main() -> NoReturn:
    """Runs the command."""
    # Imports and parsing make many objects and no garbage, so this comes before both.
    gc.set_threshold(100_000)
    from vllm_patchkit import cli

    cli.main()


if __name__ == "__main__":
    main()
