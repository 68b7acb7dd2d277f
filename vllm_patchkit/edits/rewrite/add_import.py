"""The action `add_import`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import takewhile

from vllm_patchkit.edits.rewrite import nodes, statements
from vllm_patchkit.edits.rewrite.insert import at_end_of_file
from vllm_patchkit.edits.rewrite.pattern import parse_pattern
from vllm_patchkit.edits.rewrite.refusal import RefusalError
from vllm_patchkit.edits.rewrite.source import Source, Splice
from vllm_patchkit.edits.rewrite.standing import Survey, single
from vllm_patchkit.model.patches import Rewrite

Import = ast.Import | ast.ImportFrom


def parse_import(code: str) -> Import:
    pattern = parse_pattern(code)
    match pattern.statements:
        case [ast.Import() | ast.ImportFrom() as statement] if not pattern.captures:
            return statement
    remedy = "write `import a` or `from a import b`, one to an edit, without captures"
    raise RefusalError("is not one import statement", remedy)


def _absolute(statement: Import, file: str) -> Import:
    if not isinstance(statement, ast.ImportFrom) or not statement.level:
        return statement
    parts = [*file.split("/")[: -statement.level], *filter(None, [statement.module])]
    return ast.ImportFrom(".".join(parts), statement.names, 0)


def _binding(statement: Import, alias: ast.alias) -> tuple[str, str]:
    """The name that an import binds, and the dotted path of what it is bound to."""
    if isinstance(statement, ast.ImportFrom):
        return alias.asname or alias.name, f"{statement.module}.{alias.name}"
    root = alias.name.partition(".")[0]
    return (alias.asname, alias.name) if alias.asname else (root, root)


def _effect(statement: Import, alias: ast.alias) -> tuple[str, str]:
    """As `_binding`, but `import a.b` differs from `import a`: it loads more."""
    name, target = _binding(statement, alias)
    return name, alias.name if isinstance(statement, ast.Import) else target


def _bindings(statement: ast.stmt, file: str) -> Iterator[tuple[str, str | None]]:
    if isinstance(statement, Import):
        yield from (_binding(_absolute(statement, file), alias) for alias in statement.names)
    elif isinstance(statement, nodes.Definition):
        yield statement.name, None
    else:
        targets = [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
        targets += [item.optional_vars for item in getattr(statement, "items", ())]
        for node in nodes.descendants([*targets, getattr(statement, "name", None)]):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id, None


def survey(edit: Rewrite, source: Source, neighbours: Sequence[Rewrite]) -> Survey:
    new = parse_import(edit.code)
    imports = (_absolute(node, edit.file) for node in source.tree.body if isinstance(node, Import))
    there = {_effect(node, alias) for node in imports for alias in node.names}
    missing = copy(new)
    missing.names = [
        alias for alias in new.names if _effect(_absolute(new, edit.file), alias) not in there
    ]
    _refuse_rebinding(source, missing, edit.file)
    text = parse_pattern(edit.code).text if missing.names == new.names else ast.unparse(missing)
    return single(not missing.names, lambda: _add(source, new, text))


def _refuse_rebinding(source: Source, new: Import, file: str) -> None:
    wanted = {name: target for name, target in _bindings(new, file) if name != "*"}
    for statement in nodes.own_statements(source.tree) if wanted else ():
        for name, target in _bindings(statement, file):
            if wanted.get(name, target) != target:
                message = f"the name `{name}` is already bound to something else"
                raise source.refusal(statement, message, "import it under another name, with `as`")


def _is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _predecessor(module: ast.Module, new: Import) -> ast.stmt | None:
    """The last of the first run of imports; failing that, of the docstring and `__future__`."""
    head = module.body[: ast.get_docstring(module, clean=False) is not None]
    head += takewhile(_is_future, module.body[len(head) :])
    if not _is_future(new):
        rest = module.body[len(head) :]
        dunders = list(takewhile(_is_metadata, rest))
        if run := list(takewhile(lambda node: isinstance(node, Import), rest[len(dunders) :])):
            return run[-1]
    return head[-1] if head else None


def _is_metadata(node: ast.stmt) -> bool:
    """Such as `__version__ = "1"`, which may stand above the imports and cannot use them."""
    return isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)


def _add(source: Source, new: Import, text: str) -> list[Splice]:
    after = _predecessor(source.tree, new)
    text = text.replace("\n", source.newline(source.end(after) if after else 0))
    if after:
        return statements.insert_after(source, after, lambda _: text, not isinstance(after, Import))
    if source.tree.body:
        return statements.insert_before(source, source.tree.body[0], lambda _: text)
    return [at_end_of_file(source, text)]
