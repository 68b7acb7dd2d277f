"""Summaries of `def` and `class` statements."""

from __future__ import annotations

import ast

from vllm_patchkit.planner.linkcheck.summary import Call, Class, Field, Signature

Function = ast.FunctionDef | ast.AsyncFunctionDef

_KEEP_THE_SIGNATURE = {
    *("abstractmethod", "classmethod", "staticmethod", "final", "override", "deprecated"),
    "instrument",  # vLLM's tracing
    *("cache", "lru_cache", "contextmanager", "asynccontextmanager", "no_grad", "inference_mode"),
}
_KEEP_THE_CONSTRUCTOR = {"dataclass", "final", "total_ordering", "runtime_checkable"}
_IMPLICIT_RECEIVERS = {"__new__": "", "__init_subclass__": "cls", "__class_getitem__": "cls"}


def last_word(node: ast.AST | None) -> str:
    """`c` for `a.b.c`, `a.b.c(...)` and `a.b.c[...]`."""
    if isinstance(node, ast.Call):
        node = node.func
    elif isinstance(node, ast.Subscript):
        node = node.value
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def receiver_of(node: Function) -> str:
    decorators = set(map(last_word, node.decorator_list))
    if "staticmethod" in decorators:
        return ""
    return "cls" if "classmethod" in decorators else _IMPLICIT_RECEIVERS.get(node.name, "self")


def signature_of(node: Function) -> Signature | None:
    if not _KEEP_THE_SIGNATURE.issuperset(map(last_word, node.decorator_list)):
        return None
    given = node.args
    positional = tuple(each.arg for each in (*given.posonlyargs, *given.args))
    keywords = tuple(each.arg for each in (*given.args, *given.kwonlyargs))
    defaults = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    required = positional[: len(positional) - len(given.defaults)]
    required += tuple(each.arg for each, default in defaults if default is None)
    rest = bool(given.vararg), bool(given.kwarg), receiver_of(node), _is_stub(node)
    return Signature(node.name, positional, keywords, required, *rest)


def _is_stub(node: Function) -> bool:
    first = next((each for each in node.body if not isinstance(each, ast.Expr)), None)
    refuses = isinstance(first, ast.Raise) and last_word(first.exc) == "NotImplementedError"
    return refuses or "abstractmethod" in map(last_word, node.decorator_list)


def call_of(node: ast.Call) -> Call:
    plain = sum(not isinstance(each, ast.Starred) for each in node.args)
    keywords = tuple(each.arg for each in node.keywords if each.arg)
    return Call(plain, keywords, plain < len(node.args), len(keywords) < len(node.keywords))


def class_of(node: ast.ClassDef) -> Class:
    plain = _KEEP_THE_CONSTRUCTOR.issuperset(map(last_word, node.decorator_list))
    plain &= all(last_word(each.value) == "ABCMeta" for each in node.keywords)
    decorator = next((each for each in node.decorator_list if last_word(each) == "dataclass"), None)
    if decorator is None and "NamedTuple" not in map(last_word, node.bases):
        return Class(node.name, plain, None)
    options = _options(decorator)
    plain &= "init" not in options and "config" not in options and ... not in options.values()
    plain &= not any(isinstance(each, ast.If | ast.Try) for each in node.body)
    return Class(node.name, plain, _fields(node, bool(options.get("kw_only"))))


def _options(node: ast.expr | None) -> dict[str | None, object]:
    """A call's keywords, with `...` for each value that is not a literal."""
    keywords = node.keywords if isinstance(node, ast.Call) else []
    return {k.arg: k.value.value if isinstance(k.value, ast.Constant) else ... for k in keywords}


def _fields(node: ast.ClassDef, keyword_only: bool) -> tuple[Field, ...]:
    fields = []
    for each in node.body:
        if not isinstance(each, ast.AnnAssign) or not isinstance(each.target, ast.Name):
            continue
        if last_word(each.annotation) == "KW_ONLY":
            keyword_only = True
        else:
            fields.append(_field(each.target.id, each, keyword_only))
    return tuple(fields)


def _field(name: str, node: ast.AnnAssign, keyword_only: bool) -> Field:
    is_field = isinstance(node.value, ast.Call) and last_word(node.value) == "field"
    options = _options(node.value) if is_field else {}
    optional = options.keys() & {"default", "default_factory", None} if is_field else node.value
    quoted = node.annotation.value if isinstance(node.annotation, ast.Constant) else ""
    shared = "ClassVar" in f"{last_word(node.annotation)} {quoted!r}"
    taken = bool(options.get("init", True)) and not shared
    return Field(name, not optional, options.get("kw_only", keyword_only) is True, taken)
