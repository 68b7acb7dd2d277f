"""Tells whether anything in a build still imports a module."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Iterator

from vllm_patchkit.edits.python.source import parsed
from vllm_patchkit.planner.linkcheck.sources import Sources
from vllm_patchkit.planner.linkcheck.summary import module_name
from vllm_patchkit.runtime.trees import Tree


def is_imported(tree: Tree, path: str, server: str) -> bool:
    """Whether another file of the module's package, or of the server, imports or names it.

    A read may cost a request, so the search starts with the nearest files.
    """
    module = module_name(path)
    stem = module.rpartition(".")[2].encode(errors="replace")
    sources = Sources(tree, [path, f"{server}/__init__.py"])
    others = [other for other in sources.python_files() if other != path]
    others.sort(key=lambda other: -len(posixpath.commonprefix([path, other]).split("/")))
    for other in others:
        data = sources.read(other) or b""
        if module_name(other).startswith(f"{module}."):
            return True  # to import a module is to run the `__init__.py` of its package
        if stem not in data:
            continue
        source = parsed(other, data)
        if source is None or module in _modules_named(source.tree, other):
            return True
    return False


def _modules_named(tree: ast.Module, path: str) -> Iterator[str]:
    """The modules that a file may load: by an import, or by a string as a registry has them."""
    folders = path.split("/")[:-1]
    package = ".".join(folders)
    pending: list[ast.AST] = [tree]
    for node in pending:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = folders[: len(folders) + 1 - node.level] if node.level else []
            origin = ".".join(filter(None, [*above, node.module]))
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            name = node.value.partition(":")[0]
            yield from (name, name.rpartition(".")[0], f"{package}.{name.lstrip('.')}")
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            pending += node.body if isinstance(node.test, ast.UnaryOp) else node.orelse
        else:
            pending += ast.iter_child_nodes(node)
