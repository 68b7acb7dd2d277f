"""How thorough a run of the tests is. LONG_TESTS=1 asks for the long form."""

import os

LONG = os.environ.get("LONG_TESTS", "0") not in ("", "0")


def cases(usual, *, long):
    """How many random cases a test tries."""
    if LONG:
        return long
    return usual
