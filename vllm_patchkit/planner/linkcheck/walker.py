"""One pass over a syntax tree, which collects its scopes and each use of a name."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from vllm_patchkit.planner.linkcheck import definitions
from vllm_patchkit.planner.linkcheck.definitions import Function, last_word
from vllm_patchkit.planner.linkcheck.scopes import Scope
from vllm_patchkit.planner.linkcheck.summary import Binding, Class, Link, Module

_CATCH_IMPORTS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_LEAVES = (ast.Constant, ast.expr_context, ast.operator, ast.cmpop, ast.boolop, ast.unaryop)


class Place(NamedTuple):
    scope: Scope
    caught: frozenset[str] = frozenset()
    runs: bool = True  # false under `if TYPE_CHECKING:`


# The place, the name, its attributes, the call, the line.
Use = tuple[Place, str, tuple[str, ...], ast.Call | None, int]


class Walker:
    """Keeps its own stack, so that depth is no limit."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.scopes = [Scope("module")]
        self.uses: list[Use] = []
        self.updates: list[tuple[Place, ast.Name]] = []  # `x += 1` and `del x`
        self.imports: list[tuple[Link, int]] = []
        self.classes: list[tuple[Class, ast.ClassDef]] = []
        self.assigned: set[str] = set()
        self.type_parameters: set[str] = set()
        self._evaluates_annotations = True
        self._pending: list[tuple[Any, Place]] = []

    def walk(self, tree: ast.Module) -> None:
        pending = self._pending
        self._push(tree.body, Place(self.scopes[0]))
        while pending:
            node, place = pending.pop()
            _VISITORS.get(type(node), Walker._children)(self, node, place)
        for scope in self.scopes:
            scope.hand_over_declared()

    def _push(self, nodes: list[Any], place: Place) -> None:
        self._pending += [(node, place) for node in reversed(nodes) if node is not None]

    def _children(self, node: ast.AST, place: Place) -> None:
        for field in node._fields:
            value = getattr(node, field, None)
            if isinstance(value, list):
                self._pending += [(each, place) for each in value if isinstance(each, ast.AST)]
            elif isinstance(value, ast.AST) and not isinstance(value, _LEAVES):
                self._pending.append((value, place))

    def _nothing(self, node: ast.AST, place: Place) -> None:
        pass

    def _open(self, kind: str, place: Place) -> Scope:
        self.scopes.append(Scope(kind, place.scope))
        return self.scopes[-1]

    def _bind(self, name: str, place: Place, binding: Binding = None) -> None:
        if place.runs or place.scope.kind == "class":
            place.scope.bind(name, binding if place.runs else None)
        else:
            place.scope.typing_only.add(name)

    def _name(self, node: ast.Name, place: Place) -> None:
        if type(node.ctx) is ast.Load:
            self.uses.append((place, node.id, (), None, node.lineno))
        elif type(node.ctx) is ast.Store:
            self._bind(node.id, place)
        else:
            self.updates.append((place, node))

    def _attribute(self, node: ast.Attribute, place: Place) -> None:
        if type(node.ctx) is ast.Load:
            self._dotted(node, place, None)
        else:
            self.assigned.add(node.attr)
            self._pending.append((node.value, place))

    def _dotted(self, node: ast.expr, place: Place, call: ast.Call | None) -> None:
        root, attributes = split_dotted(node)
        if isinstance(root, ast.Name):
            self.uses.append((place, root.id, attributes, call, node.lineno))
        elif isinstance(root, ast.Call) and last_word(root) == "super" and not root.args:
            self.uses.append((place, "super()", attributes, call, node.lineno))
        else:
            self._pending.append((root, place))

    def _call(self, node: ast.Call, place: Place) -> None:
        self._dotted(node.func, place, node)
        self._push([*node.args, *(each.value for each in node.keywords)], place)
        name = getattr(node.func, "id", "")
        if name in ("hasattr", "getattr", "setattr") and len(node.args) > 1:
            if isinstance(node.args[1], ast.Constant):
                self.assigned.add(str(node.args[1].value))
        elif name == "exec" or (name in ("vars", "locals") and not place.scope.parent):
            self.module.writes_globals = True

    def _augmented(self, node: ast.AugAssign, place: Place) -> None:
        if isinstance(node.target, ast.Name):
            self.updates.append((place, node.target))
            self._push([node.value], place)
        else:
            self._children(node, place)

    def _annotated(self, node: ast.AnnAssign, place: Place) -> None:
        evaluated = self._evaluates_annotations and place.scope.kind != "function"
        self._push([node.target, node.value, node.annotation if evaluated else None], place)

    def _walrus(self, node: ast.NamedExpr, place: Place) -> None:
        self._bind(node.target.id, place._replace(scope=place.scope.outside_comprehensions()))
        self._push([node.value], place)

    def _capture(self, node: ast.AST, place: Place) -> None:
        if name := getattr(node, "name", None) or getattr(node, "rest", None):
            self._bind(name, place)
        self._children(node, place)

    def _declare(self, node: ast.Global | ast.Nonlocal, place: Place) -> None:
        place.scope.declared.update(dict.fromkeys(node.names, type(node).__name__.lower()))

    def _type_alias(self, node: Any, place: Place) -> None:
        self._bind(node.name.id, place)

    def _comprehension(self, node: Any, place: Place) -> None:
        first, *others = node.generators
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        inner = place._replace(scope=self._open("comprehension", place))
        self._push([first.iter], place)
        self._push([first.target, *first.ifs, *others, *results], inner)

    def _function(self, node: Function, place: Place) -> None:
        self._bind(node.name, place, definitions.signature_of(node))
        self.type_parameters.update(each.name for each in getattr(node, "type_params", ()))
        self._push(node.decorator_list, place)
        if self._evaluates_annotations:
            self._push([node.returns, *(p.annotation for p in _parameters(node.args))], place)
        scope = self._body(node.args, node.body, place)
        first = [*node.args.posonlyargs, *node.args.args][:1]
        if place.scope.kind == "class" and first and (receiver := definitions.receiver_of(node)):
            scope.owner, scope.receiver = place.scope.owner, (first[0].arg, receiver)
            del scope.names[first[0].arg]

    def _lambda(self, node: ast.Lambda, place: Place) -> None:
        self._body(node.args, [node.body], place)

    def _body(self, arguments: ast.arguments, body: list[Any], place: Place) -> Scope:
        scope = self._open("function", place)
        scope.names = dict.fromkeys(each.arg for each in _parameters(arguments))
        self._push([*arguments.defaults, *arguments.kw_defaults], place)
        self._push(body, Place(scope, runs=place.runs))
        return scope

    def _class(self, node: ast.ClassDef, place: Place) -> None:
        scope = self._open("class", place)
        if place.scope.kind == "module":
            scope.owner = definitions.class_of(node)
            scope.owner.members = scope.names
            self.classes.append((scope.owner, node))
        self._bind(node.name, place, scope.owner)
        self.type_parameters.update(each.name for each in getattr(node, "type_params", ()))
        self._push([*node.decorator_list, *node.bases, *node.keywords], place)
        self._push(node.body, place._replace(scope=scope))

    def _if(self, node: ast.If, place: Place) -> None:
        negated = isinstance(node.test, ast.UnaryOp) and isinstance(node.test.op, ast.Not)
        typing = last_word(getattr(node.test, "operand", node.test)) == "TYPE_CHECKING"
        first, second = (node.orelse, node.body) if negated else (node.body, node.orelse)
        self._push(first, place._replace(runs=False) if typing else place)
        self._push([node.test, *second], place)

    def _try(self, node: ast.Try, place: Place) -> None:
        caught = [name for handler in node.handlers for name in _caught_by(handler)]
        self._push(node.body, place._replace(caught=place.caught.union(caught)))
        self._push([*node.handlers, *node.orelse, *node.finalbody], place)

    def _with(self, node: ast.With, place: Place) -> None:
        calls = [each.context_expr for each in node.items]
        quiet = [c for c in calls if isinstance(c, ast.Call) and last_word(c) == "suppress"]
        caught = [last_word(argument) for call in quiet for argument in call.args]
        self._push(node.body, place._replace(caught=place.caught.union(caught)))
        self._push(node.items, place)

    def _import(self, node: ast.Import, place: Place) -> None:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            self._bind(alias.asname or top, place, Link(alias.name if alias.asname else top))
            self._require(Link(alias.name), alias.lineno, place)

    def _import_from(self, node: ast.ImportFrom, place: Place) -> None:
        package = self.module.path.split("/")[: -node.level] if node.level else []
        source = ".".join(filter(None, [*package, node.module]))
        if node.level and not package:
            source = "." * node.level + source
        for alias in node.names:
            if source == "__future__" and alias.name == "annotations":
                self._evaluates_annotations = False
            if alias.name != "*":
                self._bind(alias.asname or alias.name, place, Link(source, alias.name))
            elif place.runs:
                self.module.stars.append(source)
            self._require(Link(source, alias.name.strip("*")), alias.lineno, place)

    def _require(self, link: Link, line: int, place: Place) -> None:
        if place.runs and place.caught.isdisjoint(_CATCH_IMPORTS):
            self.imports.append((link, line))


def split_dotted(node: ast.expr) -> tuple[ast.expr, tuple[str, ...]]:
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return node, tuple(reversed(attributes))


def _parameters(given: ast.arguments) -> list[ast.arg]:
    every = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [each for each in every if each]


def _caught_by(handler: ast.ExceptHandler) -> Iterable[str]:
    if handler.type is None:
        return ["BaseException"]
    return map(last_word, getattr(handler.type, "elts", [handler.type]))


_VISITORS: dict[type | None, Callable[[Walker, Any, Place], None]] = {
    kind: visitor
    for visitor, kinds in (
        (Walker._nothing, [ast.Constant]),
        (Walker._name, [ast.Name]),
        (Walker._attribute, [ast.Attribute]),
        (Walker._call, [ast.Call]),
        (Walker._augmented, [ast.AugAssign]),
        (Walker._annotated, [ast.AnnAssign]),
        (Walker._walrus, [ast.NamedExpr]),
        (Walker._capture, [ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping]),
        (Walker._declare, [ast.Global, ast.Nonlocal]),
        (Walker._type_alias, [getattr(ast, "TypeAlias", None)]),
        (Walker._comprehension, [ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp]),
        (Walker._function, [ast.FunctionDef, ast.AsyncFunctionDef]),
        (Walker._lambda, [ast.Lambda]),
        (Walker._class, [ast.ClassDef]),
        (Walker._if, [ast.If]),
        (Walker._try, [ast.Try, ast.TryStar]),
        (Walker._with, [ast.With]),
        (Walker._import, [ast.Import]),
        (Walker._import_from, [ast.ImportFrom]),
    )
    for kind in kinds
}
