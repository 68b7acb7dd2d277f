"""The state of a catalog's one patch on a target, by the public API alone.

Another release's Python can run this file: `python verdicts.py TARGET CATALOG...`.
"""

import sys

import vllm_patchkit as patchkit

PATCH_ID = "case"


def options(target, catalog):
    """Options that select the catalog's patch alone. The link check has no say in `fixed`."""
    return patchkit.Options(
        target=target,
        catalogs=[catalog],
        builtin_catalog=False,
        patches=[PATCH_ID],
        link_check=False,
    )


def verdict(target, catalog):
    """The state that `status` gives, or "invalid" if it refuses the catalog."""
    try:
        [result] = patchkit.status(options(target, catalog)).patches
    except patchkit.UsageError:
        return "invalid"
    return result.state.value


if __name__ == "__main__":
    for folder in sys.argv[2:]:
        print(verdict(sys.argv[1], folder))
