"""Makes captured code an entry of another kind of list, as when a parameter becomes an argument."""

from __future__ import annotations

from typing import Any

import libcst as cst

from vllm_patchkit.edits.python.refusal import quote, would_not_compile
from vllm_patchkit.edits.rewrite.cst import trees
from vllm_patchkit.edits.rewrite.cst.trees import NO_SPACE

# These may have had no parentheses where they were captured, but need them in a list.
_MAY_BE_BARE = (cst.GeneratorExp, cst.NamedExpr, cst.Yield, cst.Tuple)


def as_entry_of(container: Any, item: Any) -> Any:
    """A captured item as an entry of the container, with the parentheses that it may need there."""
    entry = converted(item, container)
    value = getattr(entry, "value", None)
    if isinstance(value, _MAY_BE_BARE) and not value.lpar:
        return entry.with_changes(value=trees.guarded(value))
    return entry


def as_element(item: Any) -> Any:
    """An entry or an expression as an item of a list, tuple or set."""
    return converted(item, cst.List([]))


def converted(item: Any, container: Any) -> Any:
    """An entry or an expression as an entry of `container`: an argument as an item, say."""
    if isinstance(item, _entry_kinds(container)):
        return item
    star, name, value = _parts(item)
    if value is None:
        entry = None
    elif name is not None:
        entry = _named_entry(container, name, value)
    else:
        entry = _plain_entry(container, star, value)
    if entry is None:
        raise would_not_compile(f"a capture holds {shown(item)}, which cannot stand there")
    return entry


def _named_entry(container: Any, name: Any, value: Any) -> Any:
    """`name=value` as an entry of the container, or None if that has no such entries."""
    equal = cst.AssignEqual(NO_SPACE, NO_SPACE)
    if isinstance(container, cst.Call | cst.ClassDef):
        return cst.Arg(value, name, equal)
    if isinstance(container, cst.FunctionDef | cst.Lambda):
        return cst.Param(name, equal=equal, default=value, star="")
    return None


def _plain_entry(container: Any, star: Any, value: Any) -> Any:
    """A value, with no, one or two stars, as an entry of the container; None if it cannot be."""
    match container:
        case cst.Call() | cst.ClassDef():
            return cst.Arg(value, star=star)
        case cst.FunctionDef() | cst.Lambda() if isinstance(value, cst.Name):
            return cst.Param(value, star=star)
        case cst.Set() | cst.Dict() if star == "**":
            return cst.StarredDictElement(value)
        case cst.List() | cst.Set() | cst.Tuple() | cst.Subscript() | cst.Del() if star != "**":
            return cst.StarredElement(value) if star else cst.Element(value)
        case cst.With() if not star:
            return cst.WithItem(value)
        case cst.Import() | cst.ImportFrom() if isinstance(value, cst.Name | cst.Attribute):
            return cst.ImportAlias(value)
    return None


def shown(item: Any) -> str:
    """An entry's code for a message."""
    return quote(cst.Module([]).code_for_node(item).strip().removesuffix(","))


def _entry_kinds(container: Any) -> tuple[type, ...]:
    """The types of node that the container takes as they are."""
    match container:
        case cst.Call() | cst.ClassDef():
            return (cst.Arg,)
        case cst.FunctionDef() | cst.Lambda():
            return cst.Param, cst.ParamStar, cst.ParamSlash
        case cst.Dict():
            return (cst.BaseDictElement,)
        case cst.Set():
            return cst.BaseElement, cst.BaseDictElement
        case cst.With():
            return (cst.WithItem,)
        case cst.Import() | cst.ImportFrom():
            return (cst.ImportAlias,)
    return (cst.BaseElement,)


def _parts(item: Any) -> tuple[Any, Any, Any]:
    """An entry's stars, the name before its `=`, and its value. That is None for other forms."""
    match item:
        case cst.Arg():
            return item.star, item.keyword, item.value
        case cst.StarredElement():
            return "*", None, item.value
        case cst.StarredDictElement():
            return "**", None, item.value
        case cst.Element():
            return "", None, item.value
        case cst.Param(annotation=None, default=None):
            return item.star, None, item.name
        case cst.Param(annotation=None):
            return "", item.name, item.default
        case cst.ImportAlias(asname=None):
            return "", None, item.name
        case cst.WithItem(asname=None):
            return "", None, item.item
        case cst.BaseExpression() | cst.Slice():
            return "", None, item
    return "", None, None
