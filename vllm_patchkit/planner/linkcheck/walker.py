"""One pass over a file's syntax tree, which collects its scopes and each use of a name."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from enum import StrEnum, auto
from typing import Any, NamedTuple

from vllm_patchkit.planner.linkcheck.definitions import (
    Function,
    bound_name,
    caught_in,
    class_of,
    imports_of,
    last_name,
    receiver_of,
    signature_of,
    split_dotted,
    start_of,
    type_checking_branches,
)
from vllm_patchkit.planner.linkcheck.summary import (
    ANY_NAME,
    Binding,
    Class,
    Position,
    Receiver,
    Symbol,
)

SUPER_CALL = "super()"  # stands for the name in `super().method`

_CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
# Functions that set a member by its name. `vars` gives the table to do it with.
_SETTERS = {
    "setattr",
    "__setattr__",
    "vars",
    "add_module",
    "register_module",
    "register_buffer",
    "register_parameter",
}
_REFLECTION = {"hasattr", "getattr", "setattr", "exec", "vars", "locals"}
_WRITES_TO_DICT = {("__dict__",), ("__dict__", "update"), ("__dict__", "setdefault")}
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

    def __init__(
        self, kind: ScopeKind, parent: Scope | None = None, node: ast.AST | None = None
    ) -> None:
        self.kind = kind
        self.parent = parent
        self.node = node
        is_deferred = kind is ScopeKind.FUNCTION or isinstance(node, ast.GeneratorExp)
        self.runs_at_import: bool = not is_deferred and (parent is None or parent.runs_at_import)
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
    node: ast.stmt | ast.expr
    attributes: tuple[str, ...] = ()
    call: ast.Call | None = None

    @property
    def position(self) -> Position:
        return start_of(self.node)


class Import(NamedTuple):
    """An import that must succeed: it runs, and nothing catches its failure."""

    symbol: Symbol
    position: Position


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
        self.set_attributes: set[str] = set()  # on any object
        self.tested_attributes: set[tuple[str, str]] = set()  # each after its object's last name
        self.choices: list[ast.IfExp | ast.BoolOp] = []
        self.declared_names: set[str] = set()  # in a `global` or `nonlocal` statement
        self.type_parameters: set[str] = set()
        self.writes_globals = False  # through `exec`, or `vars()` or `locals()` at the top level
        self.scopes = [self.module_scope]
        self._path = path
        # This holds for Python 3.14 too, so that a finding does not depend on the running Python.
        self._evaluates_annotations = True
        self._pending: list[tuple[ast.AST, Context]] = []

    def walk(self, tree: ast.Module) -> None:
        """Visits every node of the file."""
        self._push(tree.body, Context(self.module_scope))
        while self._pending:
            node, context = self._pending.pop()
            visit = _VISITORS.get(type(node), Walker._visit_children)
            visit(self, node, context)
        for scope in self.scopes:
            scope.move_declared_names()

    def _push(self, nodes: Sequence[ast.AST | None], context: Context) -> None:
        """Has these nodes visited next, in their order."""
        for node in reversed(nodes):
            if node is not None and not isinstance(node, ast.Constant):
                self._pending.append((node, context))

    def _open_scope(self, kind: ScopeKind, node: ast.AST, context: Context) -> Scope:
        scope = Scope(kind, context.scope, node)
        self.scopes.append(scope)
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
            self.reads.append(Use(context, node.id, node))
        elif isinstance(node.ctx, ast.Store):
            self._bind(node.id, context)
        else:
            self.updates.append(Use(context, node.id, node))

    def _visit_attribute(self, node: ast.Attribute, context: Context) -> None:
        if isinstance(node.ctx, ast.Load):
            self._read_dotted(node, context, call=None)
        else:
            self.set_attributes.add(node.attr)
            if node.attr in ("__dict__", "__class__"):
                _note_computed_members(last_name(node.value), context.scope)
            self._push([node.value], context)

    def _visit_call(self, node: ast.Call, context: Context) -> None:
        self._read_dotted(node.func, context, call=node)
        self._push(node.args + [keyword.value for keyword in node.keywords], context)
        function = last_name(node.func)
        if function in _SETTERS:
            self._note_setter(node, context)
        if isinstance(node.func, ast.Name) and function in _REFLECTION:
            self._note_reflection(function, node, context)

    def _note_reflection(self, function: str, node: ast.Call, context: Context) -> None:
        """Notes the attributes or the globals that a call of a builtin tests or sets."""
        at_top_level = context.scope is self.module_scope
        match node.args:
            case [owner, ast.Constant(attribute), *_] if function in ("hasattr", "getattr"):
                self.tested_attributes.add((last_name(owner), str(attribute)))
            case [_, ast.Constant(attribute), *_] if function == "setattr":
                self.set_attributes.add(str(attribute))
        if function == "exec" or (at_top_level and function in ("vars", "locals")):
            self.writes_globals = True

    def _note_setter(self, node: ast.Call, context: Context) -> None:
        """Notes if a call gives `self` or `cls` a member whose name the source does not spell."""
        operands = list(node.args)
        if isinstance(node.func, ast.Attribute) and last_name(node.func.value) != "object":
            operands.insert(0, node.func.value)
        match operands:
            case [_, ast.Constant(), *_]:
                return
            case [ast.Name(receiver), *_]:
                _note_computed_members(receiver, context.scope)
            case [ast.Call(ast.Name("super")), *_]:
                _note_computed_members("self", context.scope)

    def _read_dotted(self, node: ast.expr, context: Context, call: ast.Call | None) -> None:
        """Notes `a.b.c` or `super().b.c` as one use. Any other start is visited by itself."""
        root, attributes = split_dotted(node)
        if isinstance(root, ast.Name):
            self.reads.append(Use(context, root.id, node, attributes, call))
            if attributes in _WRITES_TO_DICT:
                _note_computed_members(root.id, context.scope)
        elif isinstance(root, ast.Call) and last_name(root) == "super" and not root.args:
            self.reads.append(Use(context, SUPER_CALL, node, attributes, call))
        else:
            self._push([root], context)

    # Assignments

    def _visit_augmented_assignment(self, node: ast.AugAssign, context: Context) -> None:
        if isinstance(node.target, ast.Name):
            self.updates.append(Use(context, node.target.id, node))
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

    def _visit_capture(self, node: ast.ExceptHandler | ast.pattern, context: Context) -> None:
        if name := bound_name(node):
            self._bind(name, context)
        self._visit_children(node, context)

    def _visit_declaration(self, node: ast.Global | ast.Nonlocal, context: Context) -> None:
        for name in node.names:
            context.scope.declared[name] = node
            self.declared_names.add(name)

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
        scope = self._open_scope(ScopeKind.COMPREHENSION, node, context)
        self._push(parts, context._replace(scope=scope))

    def _visit_function(self, node: Function, context: Context) -> None:
        self._bind(node.name, context, signature_of(node))
        self._note_type_parameters(node)
        self._push(node.decorator_list, context)
        if self._evaluates_annotations:
            annotations = [parameter.annotation for parameter in _parameters(node.args)]
            self._push([node.returns, *annotations], context)
        scope = self._open_function(node, node.body, context)

        positional = node.args.posonlyargs + node.args.args
        if context.scope.kind is ScopeKind.CLASS and positional:
            scope.receiver = receiver_of(node)
            if scope.receiver is not Receiver.NOTHING:
                if _may_be_own_class(positional[0].annotation, context.scope.owner):
                    scope.owner = context.scope.owner
                scope.receiver_name = positional[0].arg
                del scope.names[scope.receiver_name]

    def _visit_lambda(self, node: ast.Lambda, context: Context) -> None:
        self._open_function(node, [node.body], context)

    def _open_function(
        self, node: Function | ast.Lambda, body: Sequence[ast.AST], context: Context
    ) -> Scope:
        """Opens a function's scope with its parameters, and pushes its defaults and its body."""
        scope = self._open_scope(ScopeKind.FUNCTION, node, context)
        arguments = node.args
        scope.names = dict.fromkeys(parameter.arg for parameter in _parameters(arguments))
        self._push([*arguments.defaults, *arguments.kw_defaults], context)
        # The body runs later, when a `try` around the definition catches nothing any more.
        self._push(body, Context(scope, runs=context.runs))
        return scope

    def _visit_class(self, node: ast.ClassDef, context: Context) -> None:
        scope = self._open_scope(ScopeKind.CLASS, node, context)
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
        if branches := type_checking_branches(node):
            self._push(branches.for_type_checkers, context._replace(runs=False))
            self._push([node.test, *branches.at_run_time], context)
        else:
            self._push(node.body, context)
            self._push([node.test, *node.orelse], context)

    def _visit_choice(self, node: ast.IfExp | ast.BoolOp, context: Context) -> None:
        self.choices.append(node)
        self._visit_children(node, context)

    def _visit_try(self, node: ast.Try | ast.TryStar, context: Context) -> None:
        self._push(node.body, context._replace(caught=context.caught | caught_in(node)))
        self._push([*node.handlers, *node.orelse, *node.finalbody], context)

    def _visit_with(self, node: ast.With, context: Context) -> None:
        self._push(node.body, context._replace(caught=context.caught | caught_in(node)))
        self._push(node.items, context)

    # Imports

    def _visit_import(self, node: ast.Import | ast.ImportFrom, context: Context) -> None:
        must_succeed = context.runs and context.caught.isdisjoint(_CATCH_IMPORT_ERRORS)
        parts = imports_of(node, self._path)
        for alias, (symbol, name, binding) in zip(node.names, parts, strict=True):
            if symbol == Symbol("__future__", "annotations"):
                self._evaluates_annotations = False
            if name != ANY_NAME:
                self._bind(name, context, binding)
            elif context.runs:
                self.star_imports.append(symbol.module)
            if must_succeed:
                self.imports.append(Import(symbol, start_of(alias)))


def _note_computed_members(name: str, scope: Scope) -> None:
    """Notes that a class gets members with computed names, if `name` is its `self` or `cls`."""
    method = scope.find(name)
    if method and method.owner and method.receiver_name == name:
        method.owner.sets_computed_members = True


def _may_be_own_class(annotation: ast.expr | None, owner: Class | None) -> bool:
    """Whether `self` has this class. A mixin may say that it has another, with `self: Other`."""
    if annotation is None or owner is None:
        return True
    return not {owner.name, "Self"}.isdisjoint(re.findall(r"\w+", ast.unparse(annotation)))


def _parameters(arguments: ast.arguments) -> list[ast.arg]:
    """All of a function's parameters."""
    return [each for each in ast.iter_child_nodes(arguments) if isinstance(each, ast.arg)]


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
    ast.MatchMapping: Walker._visit_capture,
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
    ast.IfExp: Walker._visit_choice,
    ast.BoolOp: Walker._visit_choice,
    ast.Try: Walker._visit_try,
    ast.TryStar: Walker._visit_try,
    ast.With: Walker._visit_with,
    ast.Import: Walker._visit_import,
    ast.ImportFrom: Walker._visit_import,
}
if hasattr(ast, "TypeAlias"):  # new in Python 3.12
    _VISITORS[ast.TypeAlias] = Walker._visit_type_alias
