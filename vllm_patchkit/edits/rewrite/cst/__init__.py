"""Makes edits on libcst's nodes, and prints them. Start at `draft`.

libcst takes long to import, so only a run that has an edit to make imports this folder.
"""

import dataclasses
from functools import cache
from types import CodeType
from typing import Any


def _import_libcst() -> None:
    """Imports libcst, and compiles each of its dataclasses' methods only once.

    `dataclasses` runs `exec` on the text of each method, and a third of libcst's 1,000 texts are
    repeats. They would take a tenth of a whole `apply`. The classes come out the same.
    """

    @cache
    def compiled(text: str) -> CodeType:
        return compile(text, "<string>", "exec", dont_inherit=True)

    def exec_compiled(code: str | CodeType, *args: Any, **kwargs: Any) -> None:
        if isinstance(code, str):
            code = compiled(code)
        exec(code, *args, **kwargs)

    vars(dataclasses)["exec"] = exec_compiled
    try:
        import libcst  # noqa: F401
    finally:
        vars(dataclasses).pop("exec", None)


_import_libcst()
