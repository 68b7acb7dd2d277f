"""Summarises single syntax nodes: a `def`, a `class`, a call, a dotted name or a block's head."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.summary import (
    Call,
    Class,
    Field,
    Position,
    Receiver,
    Signature,
    Symbol,
    top_package,
)

Function = ast.FunctionDef | ast.AsyncFunctionDef

# Decorators that leave a function's parameters as they are.
_KEEP_THE_SIGNATURE = {
    "abstractmethod",
    "asynccontextmanager",
    "cache",
    "classmethod",
    "contextmanager",
    "deprecated",
    "final",
    "inference_mode",
    "instrument",  # vLLM's tracing
    "lru_cache",
    "no_grad",
    "override",
    "staticmethod",
}
# Class decorators after which the constructor is still known.
_KEEP_THE_CONSTRUCTOR = {"dataclass", "final", "total_ordering", "runtime_checkable"}
# Methods that Python makes static or class methods without a decorator.
_IMPLICIT_RECEIVERS = {
    "__new__": Receiver.NOTHING,
    "__init_subclass__": Receiver.CLASS,
    "__class_getitem__": Receiver.CLASS,
}
_NOT_A_LITERAL = ...
_UNPACKED = "**"


def last_name(node: ast.AST | None) -> str:
    """`c` for `c`, `a.b.c`, `a.b.c(...)` and `a.b.c[...]`. It is empty for anything else."""
    if isinstance(node, ast.Call):
        node = node.func
    elif isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.Name):
        return node.id
    return ""


def split_dotted(node: ast.expr) -> tuple[ast.expr, tuple[str, ...]]:
    """The expression `a` and the names ("b", "c"), for `a.b.c`."""
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return node, tuple(reversed(attributes))


def start_of(node: ast.stmt | ast.expr | ast.alias) -> Position:
    """Where a node starts. For a definition, that is after its decorators."""
    return Position(node.lineno, node.col_offset)


def end_of(node: ast.stmt | ast.expr) -> Position:
    """The place just after a node."""
    return Position(node.end_lineno or node.lineno, node.end_col_offset or 0)


def _imported_module(node: ast.ImportFrom, path: str) -> str:
    """The absolute name of the module that a `from` import in the file at `path` names."""
    module = node.module or ""
    if not node.level:
        return module
    package = path.split("/")[: -node.level]
    if not package:
        return "." * node.level + module  # it leads above the top package, so it stays relative
    return ".".join(part for part in [*package, module] if part)


def imports_of(statement: ast.AST, path: str) -> Iterator[tuple[Symbol, str, Symbol]]:
    """For each part of an import: what it imports, the name that it binds, and to what."""
    if isinstance(statement, ast.Import):
        for alias in statement.names:
            if alias.asname:
                yield Symbol(alias.name), alias.asname, Symbol(alias.name)
            else:
                package = top_package(alias.name)
                yield Symbol(alias.name), package, Symbol(package)
    elif isinstance(statement, ast.ImportFrom):
        module = _imported_module(statement, path)
        for alias in statement.names:
            symbol = Symbol(module, alias.name.removeprefix("*"))
            yield symbol, alias.asname or alias.name, symbol


def bound_name(node: ast.AST) -> str | None:
    """The name that this very node binds, if any."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    if isinstance(node, ast.NamedExpr):
        return node.target.id
    if isinstance(node, ast.alias):
        return node.asname or top_package(node.name)  # a star import gives ANY_NAME
    if isinstance(node, Function | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar):
        return node.name
    if isinstance(node, ast.MatchMapping):
        return node.rest
    return None


class Branches(NamedTuple):
    """The two blocks of an `if TYPE_CHECKING:`."""

    for_type_checkers: list[ast.stmt]
    at_run_time: list[ast.stmt]


def type_checking_branches(node: ast.If) -> Branches | None:
    """The blocks of `if TYPE_CHECKING:` or `if not TYPE_CHECKING:`; None for any other `if`."""
    match node.test:
        case ast.UnaryOp(ast.Not(), operand) if last_name(operand) == "TYPE_CHECKING":
            return Branches(for_type_checkers=node.orelse, at_run_time=node.body)
        case test if last_name(test) == "TYPE_CHECKING":
            return Branches(for_type_checkers=node.body, at_run_time=node.orelse)
    return None


def caught_in(node: ast.Try | ast.TryStar | ast.With) -> frozenset[str]:
    """The names of the exceptions that are caught in the body of a `try` or a `with suppress`."""
    caught: set[str] = set()
    if isinstance(node, ast.With):
        for item in node.items:
            manager = item.context_expr
            if isinstance(manager, ast.Call) and last_name(manager) == "suppress":
                caught.update(last_name(argument) for argument in manager.args)
    else:
        for handler in node.handlers:
            caught.update(_caught_by(handler))
    return frozenset(caught)


def _caught_by(handler: ast.ExceptHandler) -> list[str]:
    """The names of the exceptions that an `except` clause lists."""
    if handler.type is None:
        return ["BaseException"]
    if isinstance(handler.type, ast.Tuple | ast.List | ast.Set):
        return [last_name(exception) for exception in handler.type.elts]
    return [last_name(handler.type)]


def call_of(node: ast.Call) -> Call:
    """The summary of a call's arguments."""
    positional = [argument for argument in node.args if not isinstance(argument, ast.Starred)]
    keywords = tuple(keyword.arg for keyword in node.keywords if keyword.arg)
    return Call(
        positional_count=len(positional),
        keywords=keywords,
        unpacks_positional=len(positional) < len(node.args),
        unpacks_keywords=len(keywords) < len(node.keywords),
    )


def signature_of(node: Function) -> Signature | None:
    """The function's signature, or None if a decorator may have changed it."""
    if not _decorator_names(node) <= _KEEP_THE_SIGNATURE:
        return None
    parameters = node.args
    positional = [each.arg for each in parameters.posonlyargs + parameters.args]
    required = positional[: len(positional) - len(parameters.defaults)]
    for parameter, default in zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True):
        if default is None:
            required.append(parameter.arg)
    return Signature(
        name=node.name,
        positional=tuple(positional),
        keywords=tuple(each.arg for each in parameters.args + parameters.kwonlyargs),
        required=tuple(required),
        has_var_positional=parameters.vararg is not None,
        has_var_keyword=parameters.kwarg is not None,
        receiver=receiver_of(node),
        is_abstract=_is_abstract(node),
    )


def receiver_of(node: Function) -> Receiver:
    """What Python would pass as the first argument, if this function is a method."""
    decorators = _decorator_names(node)
    if "staticmethod" in decorators:
        return Receiver.NOTHING
    if "classmethod" in decorators:
        return Receiver.CLASS
    return _IMPLICIT_RECEIVERS.get(node.name, Receiver.INSTANCE)


def _is_abstract(node: Function) -> bool:
    """Whether it is an `abstractmethod`, or begins by raising NotImplementedError."""
    if "abstractmethod" in _decorator_names(node):
        return True
    for statement in node.body:
        if isinstance(statement, ast.Raise):
            return last_name(statement.exc) == "NotImplementedError"
        if not isinstance(statement, ast.Expr):  # a docstring or a log call may come first
            return False
    return False


def _decorator_names(node: Function | ast.ClassDef) -> set[str]:
    return {last_name(decorator) for decorator in node.decorator_list}


def class_of(node: ast.ClassDef) -> Class:
    """The summary of a class, still without its bases and members."""
    known_decorators = _decorator_names(node) <= _KEEP_THE_CONSTRUCTOR
    known_metaclass = all(last_name(keyword.value) == "ABCMeta" for keyword in node.keywords)
    is_plain = known_decorators and known_metaclass

    decorator = _dataclass_decorator(node)
    is_named_tuple = any(last_name(base) == "NamedTuple" for base in node.bases)
    if decorator is None and not is_named_tuple:
        return Class(node.name, is_plain, fields=None)

    options = _keyword_values(decorator)
    if "init" in options or "config" in options or _NOT_A_LITERAL in options.values():
        is_plain = False
    if any(isinstance(statement, ast.If | ast.Try) for statement in node.body):
        is_plain = False  # some fields may be conditional
    return Class(node.name, is_plain, _fields(node, keyword_only=bool(options.get("kw_only"))))


def modifiers_of(node: ast.ClassDef) -> list[ast.expr]:
    """A class's decorators and metaclass, but for those that are known to add no member."""
    modifiers = []
    for decorator in node.decorator_list:
        if last_name(decorator) in _KEEP_THE_CONSTRUCTOR:
            continue
        if isinstance(decorator, ast.Call):
            decorator = decorator.func
        modifiers.append(decorator)
    for keyword in node.keywords:
        if keyword.arg == "metaclass" and last_name(keyword.value) != "ABCMeta":
            modifiers.append(keyword.value)
    return modifiers


def _dataclass_decorator(node: ast.ClassDef) -> ast.expr | None:
    for decorator in node.decorator_list:
        if last_name(decorator) == "dataclass":
            return decorator
    return None


def _keyword_values(node: ast.expr | None) -> dict[str, object]:
    """The keyword arguments of a call, with their values where those are literals."""
    if not isinstance(node, ast.Call):
        return {}
    values: dict[str, object] = {}
    for keyword in node.keywords:
        name = keyword.arg or _UNPACKED
        if isinstance(keyword.value, ast.Constant):
            values[name] = keyword.value.value
        else:
            values[name] = _NOT_A_LITERAL
    return values


def _fields(node: ast.ClassDef, keyword_only: bool) -> tuple[Field, ...]:
    """The fields that a dataclass or a NamedTuple declares in its own body."""
    fields = []
    for statement in node.body:
        if not isinstance(statement, ast.AnnAssign) or not isinstance(statement.target, ast.Name):
            continue
        if last_name(statement.annotation) == "KW_ONLY":
            keyword_only = True
        else:
            fields.append(_field(statement.target.id, statement, keyword_only))
    return tuple(fields)


def _field(name: str, node: ast.AnnAssign, keyword_only: bool) -> Field:
    """The field of `name: type`, `name: type = default` or `name: type = field(...)`."""
    if isinstance(node.value, ast.Call) and last_name(node.value) == "field":
        options = _keyword_values(node.value)
        has_default = "default" in options or "default_factory" in options or _UNPACKED in options
    else:
        options = {}
        has_default = node.value is not None
    return Field(
        name=name,
        required=not has_default,
        keyword_only=options.get("kw_only", keyword_only) is True,
        in_constructor=bool(options.get("init", True)) and not _is_class_var(node.annotation),
    )


def _is_class_var(annotation: ast.expr) -> bool:
    if isinstance(annotation, ast.Constant):  # a quoted annotation
        return "ClassVar" in repr(annotation.value)
    return "ClassVar" in last_name(annotation)
