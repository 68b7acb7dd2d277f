"""Turns a file's source into its summary: what it defines, and the references to check."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import pairwise

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.compiling import size_fault
from vllm_patchkit.edits.python.source import parsed
from vllm_patchkit.planner.linkcheck.definitions import (
    call_of,
    last_name,
    modifiers_of,
    split_dotted,
)
from vllm_patchkit.planner.linkcheck.early_uses import early_uses
from vllm_patchkit.planner.linkcheck.feature_tests import FeatureTests
from vllm_patchkit.planner.linkcheck.import_time import import_time_of, imports_at_import_time
from vllm_patchkit.planner.linkcheck.summary import (
    THIS_FILE,
    Base,
    ImportTime,
    Module,
    Position,
    Receiver,
    Reference,
    ReferenceKind,
    Signature,
    Symbol,
    top_package,
)
from vllm_patchkit.planner.linkcheck.walker import SUPER_CALL, Scope, ScopeKind, Use, Walker

_FILES_KEPT = 1024  # `verify` makes many checks, which read the same files
_ALWAYS_DEFINED = (
    set(dir(builtins))
    # Python sets these in a module or in a class.
    | {"__file__", "__path__", "__cached__", "__builtins__", "__annotations__", "__annotate__"}
    | {"__class__", "__module__", "__qualname__"}
    # These are builtins on another platform or version, or once `site` is imported.
    | {"WindowsError", "PythonFinalizationError"}
    | {"copyright", "credits", "exit", "help", "license", "quit"}
) - {"_"}  # a builtin only at the interactive prompt
# A change to `sys.modules` or to a module in it, or any use of `sys.meta_path`.
_ALTERS_IMPORTS = rb"\.modules(?:\[.*\](?: *=[^=]|[.,)])|\.setdefault|\.update)|\.meta_path"
# What follows a table's name where entries are added: `.update`, `[key] =`, `+=` and the like.
_ADDS_ENTRIES = rb"(?:\.(?:update|add|append|extend|setdefault)\b|\[.*\] *=[^=]| *[|+]=)"
_TOP_LEVEL_DEFINITION = re.compile(rb"\n(?:@|class |def )")
# A `def`, with the lines below it that are indented further, close its brackets, or hold no code.
_FUNCTION = re.compile(
    rb"\n([ \t]*)(?:async )?def .*(?:\n(?:\1[ \t)].*|[ \t]*#.*|[ \t\r]*(?=\n)))*+"
)


@lru_cache(maxsize=_FILES_KEPT)
def read_import_time(path: str, source: bytes, packages: frozenset[str]) -> ImportTime:
    """What the file does at import time. It does nothing if it cannot be parsed."""
    file = parsed(path, source)
    if file is None:
        return ImportTime([], {})
    return import_time_of(path, file.tree, packages)


@lru_cache(maxsize=_FILES_KEPT)
def read_imports(path: str, source: bytes, packages: frozenset[str]) -> list[Symbol]:
    """The imports among the steps of `read_import_time`, found more quickly.

    It parses only up to the last import, and without the functions. If that much does not parse,
    as when a string reaches the left margin, the whole file is parsed after all.
    """
    tree = None
    if not size_fault(source):
        short = _FUNCTION.sub(rb"\n\1def _(): ...", _up_to_last_import(source))
        tree = nodes.try_parse(_up_to_last_import(short).decode(errors="replace"))
    if tree is None and (file := parsed(path, source)):
        tree = file.tree
    imports = imports_at_import_time(path, tree) if tree else []
    return [symbol for symbol in imports if top_package(symbol.module) in packages]


def _up_to_last_import(source: bytes) -> bytes:
    """The source, less the top-level definitions and all else after the last word `import`."""
    if definition := _TOP_LEVEL_DEFINITION.search(source, max(source.rfind(b"import"), 0)):
        return source[: definition.start()]
    return source


@lru_cache(maxsize=_FILES_KEPT)
def summarise(
    path: str, source: bytes, packages: frozenset[str], is_changed: bool
) -> Module | None:
    """The summary of a file, or None if it cannot be parsed.

    References that lead out of `packages` are left out, since they cannot be checked. The order of
    the statements is looked at only in a changed file.
    """
    file = parsed(path, source)
    if file is None:
        return None
    tree = file.tree
    walker = Walker(path)
    walker.walk(tree)

    module = Module(path)
    module.names = walker.module_scope.names
    module.typing_only = tuple(walker.module_scope.typing_only)
    module.declared_names = tuple(walker.declared_names)
    module.star_imports = walker.star_imports
    tested = {attribute for _, attribute in walker.tested_attributes}
    module.dynamic_attributes = tuple(walker.set_attributes | tested)
    openers = [scope.node for scope in walker.scopes]
    module.class_names = tuple(node.name for node in openers if isinstance(node, ast.ClassDef))
    module.alters_imports = "__path__" in module.names or _alters_imports(source)
    module.writes_globals = walker.writes_globals or _writes_globals(tree, source)
    if "__getattr__" in module.names:
        module.lazy_names = _lazy_names(tree, source)
    for summary, node in walker.classes.items():
        summary.bases = [_base(base, module) for base in node.bases]
        summary.modifiers = [_base(modifier, module) for modifier in modifiers_of(node)]

    references = list(_references(walker))
    if is_changed:
        module.import_time = import_time_of(path, tree, packages)
        references += _early_references(walker, module)
    tests = FeatureTests(file, walker, packages)
    for reference, position in references:
        if _stays_within(reference, packages) and not tests.covers(reference, position):
            line = position.line
            module.references[reference] = min(line, module.references.get(reference, line))
    return module


def _base(node: ast.expr, module: Module) -> Base | None:
    """The summary of a base, a decorator or a metaclass; None if it is not a dotted name."""
    if isinstance(node, ast.Subscript):  # as in `Generic[T]`
        node = node.value
    root, attributes = split_dotted(node)
    if not isinstance(root, ast.Name):
        return None
    binding = module.names.get(root.id)
    if isinstance(binding, Symbol):
        return Base(binding, attributes)
    return Base(Symbol(THIS_FILE, root.id), attributes)


# References


def _stays_within(reference: Reference, packages: Collection[str]) -> bool:
    root = reference.root
    if isinstance(root, Signature) or root.module == THIS_FILE:
        return True
    return top_package(root.module) in packages


def _references(walker: Walker) -> Iterator[tuple[Reference, Position]]:
    """Each import and use of a name that runs and can be checked, with its place."""
    for symbol, position in walker.imports:
        yield Reference(ReferenceKind.IMPORT, symbol), position

    reads = list(walker.reads)
    for update in walker.updates:
        scope = update.context.scope
        if scope.kind is not ScopeKind.FUNCTION or update.name in scope.declared:
            reads.append(update)
        elif update.context.runs and scope.find(update.name) is not scope:
            # `x += 1` makes `x` local to the function, and nothing there gives it a value.
            yield (
                Reference(ReferenceKind.UNBOUND_LOCAL, Symbol(THIS_FILE, update.name)),
                update.position,
            )

    for use in reads:
        if use.context.runs and (reference := _reference(use, walker)):
            yield reference, use.position


def _early_references(walker: Walker, module: Module) -> Iterator[tuple[Reference, Position]]:
    """Each use at import time of a name that is bound only further down, with its place."""
    if module.writes_globals:
        return
    for name, use in early_uses(walker, module.import_time.bound_at):
        if name in _ALWAYS_DEFINED:
            continue
        reference = Reference(ReferenceKind.EARLY, Symbol(THIS_FILE, name))
        if name != use.name:
            reference = reference._replace(attributes=(use.name,))
        yield reference, use.position


def _has_dynamic_attribute(use: Use, walker: Walker) -> bool:
    """Whether the file sets one of a use's attributes on any object, or tests it on this one."""
    if not walker.set_attributes.isdisjoint(use.attributes):
        return True
    return not walker.tested_attributes.isdisjoint(pairwise([use.name, *use.attributes]))


def _reference(use: Use, walker: Walker) -> Reference | None:
    """The reference for a use, without the parts whose failure the code handles."""
    start = _reference_to_name(use, walker)
    if start is None:
        return None
    caught = use.context.caught
    if "AttributeError" in caught or _has_dynamic_attribute(use, walker):
        if start.kind is ReferenceKind.FREE:
            return start  # the name itself must still be defined
        return None
    call = None
    if use.call and "TypeError" not in caught:
        call = call_of(use.call)
    return Reference(start.kind, start.root, use.attributes, call)


def _reference_to_name(use: Use, walker: Walker) -> Reference | None:
    """A reference to the first name of a use, or None if there is nothing to check."""
    scope = use.context.scope
    if use.name == SUPER_CALL:
        if scope.owner is None or scope.receiver is not Receiver.INSTANCE:
            return None
        return Reference(ReferenceKind.SUPER, Symbol(THIS_FILE, scope.owner.name))
    if binding_scope := scope.find(use.name):
        if not use.attributes and not use.call:
            return None  # the name is defined, and no more is asked of it
        return _reference_to_bound_name(use.name, binding_scope)
    if use.name in _ALWAYS_DEFINED or use.name in walker.type_parameters:
        return None
    if "NameError" in use.context.caught:
        return None
    return Reference(ReferenceKind.FREE, Symbol(THIS_FILE, use.name))


def _reference_to_bound_name(name: str, scope: Scope) -> Reference | None:
    """A reference to what `scope` binds `name` to, or None if that is not known."""
    if name not in scope.names:  # then it is the `self` or `cls` of a method
        if scope.owner is None:
            return None
        owner = Symbol(THIS_FILE, scope.owner.name)
        if scope.receiver is Receiver.CLASS:
            return Reference(ReferenceKind.CLS, owner)
        return Reference(ReferenceKind.SELF, owner)
    binding = scope.names[name]
    if binding is None:
        return None
    if isinstance(binding, Symbol):
        return Reference(ReferenceKind.BOUND, binding)
    if scope.kind is ScopeKind.MODULE:
        return Reference(ReferenceKind.BOUND, Symbol(THIS_FILE, name))
    if scope.kind is ScopeKind.FUNCTION and isinstance(binding, Signature):
        return Reference(ReferenceKind.BOUND, binding)
    return None


# Modules and names that are made at run time


def _alters_imports(source: bytes) -> bool:
    """Whether the file may make modules importable that have no file of their own."""
    return b"__path__." in source or re.search(_ALTERS_IMPORTS, source) is not None


def _writes_globals(tree: ast.Module, source: bytes) -> bool:
    """Whether the file may add globals through `sys.modules[__name__]` or `globals()`."""
    if b"modules[__name__]" in source:
        return True
    if b"globals()" not in source:
        return False
    calls = set()
    harmless: set[ast.AST] = set()
    for node in ast.walk(tree):
        if _is_globals_call(node):
            calls.add(node)
        harmless.update(_parts_that_add_no_global(node))
    return not calls <= harmless


def _is_globals_call(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name("globals")):
            return True
    return False


def _parts_that_add_no_global(node: ast.AST) -> list[ast.AST]:
    """The parts of `node` in which `globals()` is only read, or sets a name that exists."""
    match node:
        case ast.Subscript(value=table, ctx=ast.Load()):
            return [table]
        case ast.Attribute(value=table, attr="get" | "keys" | "values" | "items"):
            return [table]
        case ast.Compare(comparators=operands):
            return list(operands)
        case ast.If(test=ast.Compare(ops=[ast.In()], comparators=[table])):
            if _is_globals_call(table):  # `if name in globals():`
                return [part for statement in node.body for part in ast.walk(statement)]
        case ast.Call(args=arguments) if last_name(node) == "LazyLoader":
            return list(arguments)  # it replaces only the name that it is assigned to
    return []


def _lazy_names(tree: ast.Module, source: bytes) -> frozenset[str] | None:
    """The names that a module's `__getattr__` supplies, or None if that could be any name.

    They are known where the function only compares its argument with literals, as in `vllm.envs`.
    """
    functions = [
        statement
        for statement in tree.body
        if isinstance(statement, ast.FunctionDef) and statement.name == "__getattr__"
    ]
    if len(functions) != 1 or not functions[0].args.args:
        return None
    [function] = functions
    parameter = function.args.args[0].arg
    names: set[str] = set()
    pending = list(function.body)
    while pending:
        statement = pending.pop()
        if isinstance(statement, ast.If):
            accepted = _accepted_names(statement.test, parameter, tree, source)
            if accepted is None:
                return None
            names.update(accepted)
            pending += statement.orelse
        elif not isinstance(statement, ast.Raise | ast.Expr | ast.Import | ast.ImportFrom):
            return None
    return frozenset(names)


def _accepted_names(
    test: ast.expr, parameter: str, tree: ast.Module, source: bytes
) -> list[str] | None:
    """The names that pass `parameter == "x"` or `parameter in table`; None for any other test."""
    match test:
        case ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(value)]) if name == parameter:
            return [str(value)]
        case ast.Compare(ast.Name(name), [ast.In()], [table]) if name == parameter:
            if _is_globals_call(table):
                return []
            if isinstance(table, ast.Name):
                return _literal_entries(_fixed_table(table.id, tree, source))
            return _literal_entries(table)
    return None


def _fixed_table(name: str, tree: ast.Module, source: bytes) -> ast.expr | None:
    """The value of the global `name`, if it is assigned once and nothing is added to it."""
    if re.search(name.encode() + _ADDS_ENTRIES, source):
        return None
    values = []
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(target)]) | ast.AnnAssign(ast.Name(target)) if target == name:
                values.append(statement.value)
    if len(values) != 1:
        return None
    return values[0]


def _literal_entries(node: ast.expr | None) -> list[str] | None:
    """The keys of a dict, or the items of a list, tuple or set, if all of them are literals."""
    match node:
        case ast.Dict(keys=keys):
            entries = keys
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            entries = list(items)
        case _:
            return None
    literals = [str(entry.value) for entry in entries if isinstance(entry, ast.Constant)]
    if not literals or len(literals) < len(entries):
        return None  # an empty table is one that is filled later
    return literals
