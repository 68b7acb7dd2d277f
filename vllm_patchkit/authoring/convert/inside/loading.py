"""Loads a module of the copy as far as it runs on this machine.

Its statements run one by one. If one fails for want of torch or a GPU, the names that it would
have bound become stand-ins, and the next one runs. So a script finds the module's real constants,
functions and classes, and does not find a name that the file lacks.
"""

from __future__ import annotations
import __future__

import ast
import atexit
import sys
import traceback
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.machinery import SourceFileLoader
from types import ModuleType

from .channel import is_edited, log_event, settings  # noqa: TID252
from .stand_ins import StandIn, loading, made  # noqa: TID252


class StandInLoader(SourceFileLoader):
    """A loader of a module in which every name is a stand-in."""

    def exec_module(self, module: ModuleType) -> None:
        log_event("partial", module.__name__)
        vars(module)["__getattr__"] = lambda name: StandIn(f"{module.__name__}.{name}")


class TolerantLoader(SourceFileLoader):
    """A loader that reads the file as it is now, and stands in for what fails in it."""

    def exec_module(self, module: ModuleType) -> None:
        """Runs the module. Raises only what an edit of the script is to blame for."""
        count_before = len(made)
        loading.append(self.name)
        try:
            # vLLM logs to stdout what it misses here, and a script may be reading a path there.
            with redirect_stdout(sys.stderr):
                self._run(vars(module))
        finally:
            loading.pop()
        if not loading:
            # What the module has registered to run at exit is no more the script's than its import.
            atexit.register(loading.append, self.name)
        # Nearly every script imports vllm itself, and only to learn where it is.
        is_worth_reporting = "." in self.name or self.name in settings()["packages"]
        if not loading and is_worth_reporting and len(made) > count_before:
            log_event("partial", self.name)

    def _run(self, names: dict[str, object]) -> None:
        """Runs the module's statements one by one, in the namespace `names`."""
        try:
            tree = ast.parse(self.get_data(self.path), self.path)
        except SyntaxError:
            if is_edited(self.path):
                raise
            # It was written for a newer Python than ours.
            names["__getattr__"] = lambda name: StandIn(f"{self.name}.{name}")
            return
        names["__doc__"] = ast.get_docstring(tree, clean=False)
        flags = 0
        for statement in tree.body:
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
                continue  # Alone, any string would be taken for the docstring.
            try:
                alone = ast.Module([statement], [])
                code = compile(alone, self.path, "exec", flags, dont_inherit=True)
                flags |= code.co_flags & __future__.annotations.compiler_flag
                exec(code, names)
            except Exception as error:
                if _comes_from_an_edit(error):
                    raise
                for name in _bound_names(statement):
                    names[name] = self._stand_in(name, statement, names)

    def _stand_in(self, name: str, statement: ast.stmt, names: dict[str, object]) -> object:
        """The value for a name whose statement has failed."""
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if name in names and (is_import or name.startswith("__")):
            return names[name]
        return StandIn(f"{self.name}.{name}")


def _comes_from_an_edit(error: Exception) -> bool:
    """Whether the error arose in an edited file, and would arise in the container too."""
    if isinstance(error, SyntaxError):
        return is_edited(error.filename or "")
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    arose_in_edit = is_edited(frame.f_code.co_filename)
    if isinstance(error, ImportError):
        lacks_name = str(error).startswith("cannot import name") and "circular" not in str(error)
        return lacks_name and (arose_in_edit or is_edited(error.path or ""))
    # Once there is a stand-in, any error but a missing name may be due to that.
    return arose_in_edit and (isinstance(error, NameError) or not made)


def _bound_names(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds in its module."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _bound_names(child)
