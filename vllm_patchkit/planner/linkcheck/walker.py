"""One pass over a file's syntax tree, which collects its scopes and each use of a name."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from enum import StrEnum, auto
from typing import Any, NamedTuple

from vllm_patchkit.planner.linkcheck.definitions import (
    Function,
    class_of,
    last_name,
    receiver_of,
    signature_of,
    split_dotted,
)
from vllm_patchkit.planner.linkcheck.summary import Binding, Class, Link, Receiver

SUPER_CALL = "super()"  # stands for the name in `super().method`

_CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
# Nodes that hold no name, and so are not worth a visit.
_LEAVES = (ast.Constant, ast.expr_context, ast.operator, ast.cmpop, ast.boolop, ast.unaryop)

_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class ScopeKind(StrEnum):
    """What opened a scope. A lambda counts as a function."""

    MODULE = auto()
    CLASS = auto()
    FUNCTION = auto()
    COMPREHENSION = auto()


class Scope:
    """The names that one scope binds. The order of its statements plays no part."""

    def __init__(self, kind: ScopeKind, parent: Scope | None = None) -> None:
        self.kind = kind
        self.parent = parent
        self.module_scope: Scope = parent.module_scope if parent else self
        self.names: dict[str, Binding] = {}
        self.typing_only: set[str] = set()  # the names bound under `if TYPE_CHECKING:`
        self.declared: dict[str, ast.Global | ast.Nonlocal] = {}
        self.owner: Class | None = None  # set in a top-level class's body and in its methods
        # A method's `self` or `cls`. It is in `names` only if the method assigns to it.
        self.receiver_name: str | None = None
        self.receiver = Receiver.NOTHING

    def bind(self, name: str, binding: Binding = None) -> None:
        """Binds a name. One that is bound to two different things becomes unknown."""
        if name in self.names and self.names[name] != binding:
            binding = None
        self.names[name] = binding

    def find(self, name: str) -> Scope | None:
        """The scope whose binding `name` means when it is used here, by Python's rules."""
        scope: Scope | None = self
        while scope:
            # A class's names are hidden from the scopes inside it.
            if scope is self or scope.kind is not ScopeKind.CLASS:
                if isinstance(scope.declared.get(name), ast.Global):
                    scope = self.module_scope
                if name in scope.names or name == scope.receiver_name:
                    return scope
            scope = scope.parent
        return None

    def move_declared_names(self) -> None:
        """Moves the bindings of `global` and `nonlocal` names to the scopes that they belong to."""
        if self.kind is ScopeKind.MODULE:
            return
        for name, declaration in self.declared.items():
            if name not in self.names:
                continue
            del self.names[name]
            scope = self.module_scope
            if isinstance(declaration, ast.Nonlocal):
                scope = self.find(name) or self.module_scope
            scope.bind(name)


class Context(NamedTuple):
    """What surrounds a node."""

    scope: Scope
    caught: frozenset[str] = frozenset()  # the exceptions that `try` or `suppress` would catch
    runs: bool = True  # false under `if TYPE_CHECKING:`


class Use(NamedTuple):
    """A use of a name, in the form `name.attributes(call)`."""

    context: Context
    name: str
    line: int
    attributes: tuple[str, ...] = ()
    call: ast.Call | None = None


class Import(NamedTuple):
    """An import that must succeed: it runs, and nothing catches its failure."""

    link: Link
    line: int


class Walker:
    """Walks the file at `path`, and leaves what it finds in its public attributes.

    It keeps its own stack, so that deep nesting cannot exceed Python's recursion limit. Each
    `_visit_` method notes what its node means, and pushes the parts that are still to be visited.
    """

    def __init__(self, path: str) -> None:
        self.module_scope = Scope(ScopeKind.MODULE)
        self.reads: list[Use] = []
        self.updates: list[Use] = []  # `x += 1` and `del x`
        self.imports: list[Import] = []
        self.star_imports: list[str] = []
        self.classes: dict[Class, ast.ClassDef] = {}  # those at the top level
        self.dynamic_attributes: set[str] = set()  # those that are set or probed, on any object
        self.type_parameters: set[str] = set()
        self.writes_globals = False  # through `exec`, or `vars()` or `locals()` at the top level
        self._path = path
        self._scopes = [self.module_scope]
        self._evaluates_annotations = True
        self._pending: list[tuple[ast.AST, Context]] = []

    def walk(self, tree: ast.Module) -> None:
        """Visits every node of the file."""
        self._push(tree.body, Context(self.module_scope))
        while self._pending:
            node, context = self._pending.pop()
            visit = _VISITORS.get(type(node), Walker._visit_children)
            visit(self, node, context)
        for scope in self._scopes:
            scope.move_declared_names()

    def _push(self, nodes: Sequence[ast.AST | None], context: Context) -> None:
        """Has these nodes visited next, in their order."""
        for node in reversed(nodes):
            if node is not None and not isinstance(node, ast.Constant):
                self._pending.append((node, context))

    def _open_scope(self, kind: ScopeKind, context: Context) -> Scope:
        scope = Scope(kind, context.scope)
        self._scopes.append(scope)
        return scope

    def _bind(self, name: str, context: Context, binding: Binding = None) -> None:
        if context.runs:
            context.scope.bind(name, binding)
        elif context.scope.kind is ScopeKind.CLASS:
            context.scope.bind(name)  # a member declared for type checkers is set elsewhere
        else:
            context.scope.typing_only.add(name)

    def _visit_children(self, node: ast.AST, context: Context) -> None:
        for field in node._fields:
            value = getattr(node, field, None)
            if isinstance(value, list):
                for item in value:
                    if isinstance(item, ast.AST) and not isinstance(item, ast.Constant):
                        self._pending.append((item, context))
            elif isinstance(value, ast.AST) and not isinstance(value, _LEAVES):
                self._pending.append((value, context))

    # Names and calls

    def _visit_name(self, node: ast.Name, context: Context) -> None:
        if isinstance(node.ctx, ast.Load):
            self.reads.append(Use(context, node.id, node.lineno))
        elif isinstance(node.ctx, ast.Store):
            self._bind(node.id, context)
        else:
            self.updates.append(Use(context, node.id, node.lineno))

    def _visit_attribute(self, node: ast.Attribute, context: Context) -> None:
        if isinstance(node.ctx, ast.Load):
            self._read_dotted(node, context, call=None)
        else:
            self.dynamic_attributes.add(node.attr)
            self._push([node.value], context)

    def _visit_call(self, node: ast.Call, context: Context) -> None:
        self._read_dotted(node.func, context, call=node)
        self._push(node.args + [keyword.value for keyword in node.keywords], context)
        if not isinstance(node.func, ast.Name):
            return
        function = node.func.id
        at_top_level = context.scope is self.module_scope
        if function in ("hasattr", "getattr", "setattr"):
            match node.args:
                case [_, ast.Constant(attribute), *_]:
                    self.dynamic_attributes.add(str(attribute))
        elif function == "exec" or (at_top_level and function in ("vars", "locals")):
            self.writes_globals = True

    def _read_dotted(self, node: ast.expr, context: Context, call: ast.Call | None) -> None:
        """Notes `a.b.c` or `super().b.c` as one use. Any other start is visited by itself."""
        root, attributes = split_dotted(node)
        if isinstance(root, ast.Name):
            self.reads.append(Use(context, root.id, node.lineno, attributes, call))
        elif isinstance(root, ast.Call) and last_name(root) == "super" and not root.args:
            self.reads.append(Use(context, SUPER_CALL, node.lineno, attributes, call))
        else:
            self._push([root], context)

    # Assignments

    def _visit_augmented_assignment(self, node: ast.AugAssign, context: Context) -> None:
        if isinstance(node.target, ast.Name):
            self.updates.append(Use(context, node.target.id, node.target.lineno))
            self._push([node.value], context)
        else:
            self._visit_children(node, context)

    def _visit_annotated_assignment(self, node: ast.AnnAssign, context: Context) -> None:
        parts = [node.target, node.value]
        # Python never evaluates the annotation of a function's local variable.
        if self._evaluates_annotations and context.scope.kind is not ScopeKind.FUNCTION:
            parts.append(node.annotation)
        self._push(parts, context)

    def _visit_walrus(self, node: ast.NamedExpr, context: Context) -> None:
        scope = context.scope
        while scope.kind is ScopeKind.COMPREHENSION and scope.parent:
            scope = scope.parent  # `:=` binds outside the comprehension
        self._bind(node.target.id, context._replace(scope=scope))
        self._push([node.value], context)

    def _visit_capture(
        self, node: ast.ExceptHandler | ast.MatchAs | ast.MatchStar, context: Context
    ) -> None:
        if node.name:
            self._bind(node.name, context)
        self._visit_children(node, context)

    def _visit_mapping_pattern(self, node: ast.MatchMapping, context: Context) -> None:
        if node.rest:
            self._bind(node.rest, context)
        self._visit_children(node, context)

    def _visit_declaration(self, node: ast.Global | ast.Nonlocal, context: Context) -> None:
        for name in node.names:
            context.scope.declared[name] = node

    def _visit_type_alias(self, node: Any, context: Context) -> None:
        self._bind(node.name.id, context)  # its value is not evaluated until it is asked for

    # New scopes

    def _visit_comprehension(self, node: _Comprehension, context: Context) -> None:
        first, *others = node.generators
        self._push([first.iter], context)  # the one part that is evaluated outside
        parts = [first.target, *first.ifs, *others]
        if isinstance(node, ast.DictComp):
            parts += [node.key, node.value]
        else:
            parts.append(node.elt)
        scope = self._open_scope(ScopeKind.COMPREHENSION, context)
        self._push(parts, context._replace(scope=scope))

    def _visit_function(self, node: Function, context: Context) -> None:
        self._bind(node.name, context, signature_of(node))
        self._note_type_parameters(node)
        self._push(node.decorator_list, context)
        if self._evaluates_annotations:
            annotations = [parameter.annotation for parameter in _parameters(node.args)]
            self._push([node.returns, *annotations], context)
        scope = self._open_function(node.args, node.body, context)

        positional = node.args.posonlyargs + node.args.args
        if context.scope.kind is ScopeKind.CLASS and positional:
            scope.receiver = receiver_of(node)
            if scope.receiver is not Receiver.NOTHING:
                scope.owner = context.scope.owner
                scope.receiver_name = positional[0].arg
                del scope.names[scope.receiver_name]

    def _visit_lambda(self, node: ast.Lambda, context: Context) -> None:
        self._open_function(node.args, [node.body], context)

    def _open_function(
        self, arguments: ast.arguments, body: Sequence[ast.AST], context: Context
    ) -> Scope:
        """Opens a function's scope with its parameters, and pushes its defaults and its body."""
        scope = self._open_scope(ScopeKind.FUNCTION, context)
        scope.names = dict.fromkeys(parameter.arg for parameter in _parameters(arguments))
        self._push([*arguments.defaults, *arguments.kw_defaults], context)
        # The body runs later, when a `try` around the definition catches nothing any more.
        self._push(body, Context(scope, runs=context.runs))
        return scope

    def _visit_class(self, node: ast.ClassDef, context: Context) -> None:
        scope = self._open_scope(ScopeKind.CLASS, context)
        if context.scope is self.module_scope:
            scope.owner = class_of(node)
            scope.owner.members = scope.names  # one dict, which fills as the body is visited
            self.classes[scope.owner] = node
        self._bind(node.name, context, scope.owner)
        self._note_type_parameters(node)
        self._push([*node.decorator_list, *node.bases, *node.keywords], context)
        self._push(node.body, context._replace(scope=scope))

    def _note_type_parameters(self, node: Function | ast.ClassDef) -> None:
        for parameter in getattr(node, "type_params", ()):  # new in Python 3.12
            self.type_parameters.add(parameter.name)

    # Blocks that change the context

    def _visit_if(self, node: ast.If, context: Context) -> None:
        condition = node.test
        if_true, if_false = node.body, node.orelse
        if isinstance(condition, ast.UnaryOp):
            if isinstance(condition.op, ast.Not):
                if_true, if_false = if_false, if_true
            condition = condition.operand
        if last_name(condition) == "TYPE_CHECKING":
            self._push(if_true, context._replace(runs=False))
        else:
            self._push(if_true, context)
        self._push([node.test, *if_false], context)

    def _visit_try(self, node: ast.Try | ast.TryStar, context: Context) -> None:
        caught = set(context.caught)
        for handler in node.handlers:
            caught.update(_caught_by(handler))
        self._push(node.body, context._replace(caught=frozenset(caught)))
        self._push([*node.handlers, *node.orelse, *node.finalbody], context)

    def _visit_with(self, node: ast.With, context: Context) -> None:
        caught = set(context.caught)
        for item in node.items:
            manager = item.context_expr
            if isinstance(manager, ast.Call) and last_name(manager) == "suppress":
                caught.update(last_name(argument) for argument in manager.args)
        self._push(node.body, context._replace(caught=frozenset(caught)))
        self._push(node.items, context)

    # Imports

    def _visit_import(self, node: ast.Import, context: Context) -> None:
        for alias in node.names:
            if alias.asname:
                self._bind(alias.asname, context, Link(alias.name))
            else:
                package = alias.name.partition(".")[0]  # `import a.b` binds `a`
                self._bind(package, context, Link(package))
            self._note_import(Link(alias.name), alias.lineno, context)

    def _visit_import_from(self, node: ast.ImportFrom, context: Context) -> None:
        module = _imported_module(node, self._path)
        for alias in node.names:
            if module == "__future__" and alias.name == "annotations":
                self._evaluates_annotations = False
            if alias.name == "*":
                link = Link(module)
                if context.runs:
                    self.star_imports.append(module)
            else:
                link = Link(module, alias.name)
                self._bind(alias.asname or alias.name, context, link)
            self._note_import(link, alias.lineno, context)

    def _note_import(self, link: Link, line: int, context: Context) -> None:
        if context.runs and context.caught.isdisjoint(_CATCH_IMPORT_ERRORS):
            self.imports.append(Import(link, line))


def _imported_module(node: ast.ImportFrom, path: str) -> str:
    """The absolute name of the module that a `from` import in the file at `path` names."""
    module = node.module or ""
    if not node.level:
        return module
    package = path.split("/")[: -node.level]
    if not package:
        return "." * node.level + module  # it leads above the top package, so it stays relative
    return ".".join(part for part in [*package, module] if part)


def _parameters(arguments: ast.arguments) -> list[ast.arg]:
    """All of a function's parameters, in their order."""
    parameters = arguments.posonlyargs + arguments.args
    if arguments.vararg:
        parameters.append(arguments.vararg)
    parameters += arguments.kwonlyargs
    if arguments.kwarg:
        parameters.append(arguments.kwarg)
    return parameters


def _caught_by(handler: ast.ExceptHandler) -> list[str]:
    """The names of the exceptions that an `except` clause lists."""
    if handler.type is None:
        return ["BaseException"]
    if isinstance(handler.type, ast.Tuple | ast.List | ast.Set):
        return [last_name(exception) for exception in handler.type.elts]
    return [last_name(handler.type)]


# Any other kind of node only has its children visited.
_VISITORS: dict[type, Callable[[Walker, Any, Context], None]] = {
    ast.Name: Walker._visit_name,
    ast.Attribute: Walker._visit_attribute,
    ast.Call: Walker._visit_call,
    ast.AugAssign: Walker._visit_augmented_assignment,
    ast.AnnAssign: Walker._visit_annotated_assignment,
    ast.NamedExpr: Walker._visit_walrus,
    ast.ExceptHandler: Walker._visit_capture,
    ast.MatchAs: Walker._visit_capture,
    ast.MatchStar: Walker._visit_capture,
    ast.MatchMapping: Walker._visit_mapping_pattern,
    ast.Global: Walker._visit_declaration,
    ast.Nonlocal: Walker._visit_declaration,
    ast.ListComp: Walker._visit_comprehension,
    ast.SetComp: Walker._visit_comprehension,
    ast.DictComp: Walker._visit_comprehension,
    ast.GeneratorExp: Walker._visit_comprehension,
    ast.FunctionDef: Walker._visit_function,
    ast.AsyncFunctionDef: Walker._visit_function,
    ast.Lambda: Walker._visit_lambda,
    ast.ClassDef: Walker._visit_class,
    ast.If: Walker._visit_if,
    ast.Try: Walker._visit_try,
    ast.TryStar: Walker._visit_try,
    ast.With: Walker._visit_with,
    ast.Import: Walker._visit_import,
    ast.ImportFrom: Walker._visit_import_from,
}
if hasattr(ast, "TypeAlias"):  # new in Python 3.12
    _VISITORS[ast.TypeAlias] = Walker._visit_type_alias
