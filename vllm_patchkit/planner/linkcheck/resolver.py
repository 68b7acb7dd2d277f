"""Follows a name through imports, re-exports and base classes to what it stands for.

A look-up gives `Missing` only if the name is certainly not there. Whenever it cannot tell, it
gives None, and the rules let the code pass.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.sources import Sources
from vllm_patchkit.planner.linkcheck.summary import (
    THIS_FILE,
    Base,
    Class,
    Field,
    Module,
    Signature,
    Symbol,
    top_package,
)

_LONGEST_IMPORT_CHAIN = 40
_LONGEST_ANCESTRY = 60
# Every module has these, whatever its source says.
_MODULE_ATTRIBUTES = (
    set(dir(object))
    | {"__name__", "__dict__", "__file__", "__path__", "__spec__", "__package__"}
    | {"__loader__", "__cached__", "__builtins__", "__annotations__"}
)
# Bases from outside that add no member. `object` is not imported, so it starts with a dot.
_EMPTY_BASES = {
    ".object",
    "abc.ABC",
    "typing.Generic",
    "typing.NamedTuple",
    "typing.Protocol",
    "typing_extensions.Generic",
    "typing_extensions.NamedTuple",
    "typing_extensions.Protocol",
}
# The members that those bases and their metaclasses do add, besides the double-underscore ones.
_STANDARD_MEMBERS = {"mro", "_abc_impl", "_is_protocol", "_is_runtime_protocol"}
_NAMED_TUPLE_MEMBERS = {
    "_asdict",
    "_field_defaults",
    "_fields",
    "_make",
    "_replace",
    "count",
    "index",
}
# The members of torch.nn.Module in torch 2.13.
_TORCH_MEMBERS = {
    "T_destination", "_apply", "_backward_hooks", "_backward_pre_hooks", "_buffers", "_call_impl",
    "_compiled_call_impl", "_forward_hooks", "_forward_hooks_always_called",
    "_forward_hooks_with_kwargs", "_forward_pre_hooks", "_forward_pre_hooks_with_kwargs",
    "_get_backward_hooks", "_get_backward_pre_hooks", "_get_name", "_is_full_backward_hook",
    "_load_from_state_dict", "_load_state_dict_post_hooks", "_load_state_dict_pre_hooks",
    "_maybe_warn_non_full_backward_hook", "_modules", "_named_members",
    "_non_persistent_buffers_set", "_parameters", "_register_load_state_dict_pre_hook",
    "_register_state_dict_hook", "_replicate_for_data_parallel", "_save_to_state_dict",
    "_slow_forward", "_state_dict_hooks", "_state_dict_pre_hooks", "_version", "_wrapped_call_impl",
    "add_module", "apply", "bfloat16", "buffers", "call_super_init", "children", "compile", "cpu",
    "cuda", "double", "dump_patches", "eval", "extra_repr", "float", "forward", "get_buffer",
    "get_extra_state", "get_parameter", "get_submodule", "half", "ipu", "load_state_dict",
    "modules", "mtia", "named_buffers", "named_children", "named_modules", "named_parameters",
    "parameters", "register_backward_hook", "register_buffer", "register_forward_hook",
    "register_forward_pre_hook", "register_full_backward_hook", "register_full_backward_pre_hook",
    "register_load_state_dict_post_hook", "register_load_state_dict_pre_hook", "register_module",
    "register_parameter", "register_state_dict_post_hook", "register_state_dict_pre_hook",
    "requires_grad_", "set_extra_state", "set_submodule", "share_memory", "state_dict", "to",
    "to_empty", "train", "training", "type", "xpu", "zero_grad",
}  # fmt: skip


class Missing(NamedTuple):
    """A name that the module or class `owner` lacks. Without a name, the module is missing."""

    owner: str
    name: str = ""


class FoundModule(NamedTuple):
    """A module that exists, by its dotted name."""

    name: str


class FoundClass(NamedTuple):
    """A class, and the module that defines it."""

    module: Module
    summary: Class


class ExternalClass(Enum):
    """A base class whose source the check does not read."""

    TORCH_MODULE = auto()  # torch.nn.Module, the base of most of vLLM's classes
    ENUM = auto()
    STRUCT = auto()  # msgspec.Struct
    UNKNOWN = auto()

    def may_have(self, name: str) -> bool:
        """Whether it may have a member of this name, which has no double underscores."""
        if self is ExternalClass.TORCH_MODULE:
            return name in _TORCH_MEMBERS
        if self is ExternalClass.ENUM:
            return name in ("name", "value") or name.endswith("_")  # as in `_missing_`
        return self is ExternalClass.UNKNOWN


_KNOWN_BASES = {
    "torch.nn.Module": ExternalClass.TORCH_MODULE,
    "enum.Enum": ExternalClass.ENUM,
    "msgspec.Struct": ExternalClass.STRUCT,
}


Value = FoundModule | FoundClass | Signature | Missing | None
Ancestor = FoundClass | ExternalClass


class Resolver:
    """Looks up the names of modules, and the names in them, in one tree."""

    def __init__(self, sources: Sources) -> None:
        self.consulted: list[str] = []  # the paths that look-ups passed, to find one to blame
        self._sources = sources
        self._visited: set[tuple[str, str]] = set()  # paths and names, since imports have cycles
        self._depth = 0

    def follow(self, symbol: Symbol, module: Module) -> Value:
        """What a symbol that occurs in the file `module` stands for."""
        if symbol.module == THIS_FILE:
            return self._global(module, symbol.name)
        return self.follow_absolute(symbol)

    def follow_absolute(self, symbol: Symbol) -> Value:
        """What a symbol that names its module stands for."""
        found = self._find_module(symbol.module)
        if isinstance(found, FoundModule) and symbol.name:
            return self.attribute(found, symbol.name)
        return found

    def attribute(self, owner: FoundModule, name: str) -> Value:
        """What `owner.name` stands for: one of the module's globals, or else a submodule."""
        path = self._sources.locate(owner.name) or ""
        module = self._sources.module(path)
        if module:
            found = self._global(module, name)
        elif path.endswith("/"):
            found = Missing(owner.name, name)  # a namespace package has only submodules
        else:
            return None  # an extension, or source that does not parse
        if not isinstance(found, Missing):
            return found

        submodule = f"{owner.name}.{name}"
        may_be_lazy = module and (module.lazy_names is None or name in module.lazy_names)
        if name in _MODULE_ATTRIBUTES or may_be_lazy:
            if self._sources.locate(submodule):
                return FoundModule(submodule)
            return None
        if path.endswith(("/", "/__init__.py")):
            child = self._find_module(submodule)
            if not isinstance(child, Missing):
                return child
        return found

    def _global(self, module: Module, name: str) -> Value:
        """What a global of the module stands for, whether it binds or star-imports the name."""
        self.consulted.append(module.path)
        if self._depth == 0:
            self._visited.clear()
        step = (module.path, name)
        if step in self._visited:
            return Missing(module.name, name)
        if self._depth > _LONGEST_IMPORT_CHAIN:
            return None
        self._visited.add(step)
        self._depth += 1
        if name in module.names:
            found = self._bound_global(module, name)
        else:
            found = self._star_imported_global(module, name)
        self._depth -= 1
        return found

    def _bound_global(self, module: Module, name: str) -> Value:
        binding = module.names[name]
        if isinstance(binding, Class):
            return FoundClass(module, binding)
        if not isinstance(binding, Symbol):
            return binding
        found = self.follow(binding, module)
        if isinstance(found, Missing):
            return None  # the broken import is reported, and not each use of its name as well
        return found

    def _star_imported_global(self, module: Module, name: str) -> Value:
        if module.writes_globals:
            return None
        candidates: list[Value] = []
        for source in module.star_imports:
            found = self.follow(Symbol(source, name), module)
            if not isinstance(found, Missing):
                candidates.append(found)
            elif not found.name:
                candidates.append(None)  # the module itself is missing, so its names are unknown
        if not candidates:
            return Missing(module.name, name)
        if len(candidates) > 1:
            return None
        return candidates[0]

    def _find_module(self, name: str) -> FoundModule | Missing | None:
        if top_package(name) not in self._sources.packages:
            return None
        if path := self._sources.locate(name):
            self.consulted.append(path)
            return FoundModule(name)
        if self._may_import_without_file(name):
            return None
        return Missing(name)

    def _may_import_without_file(self, name: str) -> bool:
        """Whether a module that has no file in this tree could be imported all the same."""
        package = top_package(name)
        package_path = self._sources.locate(package)
        if package_path is None:
            return True  # it is installed elsewhere
        if package_path.endswith("/") and package != "vllm":
            return True  # a namespace package, which other folders may add to
        parent, _, stem = name.rpartition(".")
        if stem.startswith("_") and "C" in stem.split("_"):
            return True  # an extension like `_rocm_C`, and each platform builds its own

        # The nearest parent that exists may supply it. At the latest that is the package.
        while not (parent_path := self._sources.locate(parent)):
            parent = parent.rpartition(".")[0]
        parent_module = self._sources.module(parent_path)
        if parent_module is None and not parent_path.endswith("/"):
            return True  # an extension, or source that does not parse
        if parent_module and parent_module.alters_imports:
            return True
        return self._sources.was_shipped(name)


class ClassResolver:
    """Looks up the ancestors, members and constructors of classes.

    With `via_super`, a look-up starts after the class itself, as `super()` does.
    """

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._mros: dict[Class, list[Ancestor]] = {}

    def mro(self, start: FoundClass, depth: int = 0) -> list[Ancestor]:
        """The class and its ancestors in Python's order of look-up, up to the first unknown one."""
        if start.summary in self._mros:
            return self._mros[start.summary]
        if depth >= _LONGEST_ANCESTRY:
            return [ExternalClass.UNKNOWN]
        self._mros[start.summary] = [ExternalClass.UNKNOWN]  # what a cycle of bases will find
        ancestors: list[Ancestor] = [start]
        for base in start.summary.bases:
            ancestors += self._mro_of_base(base, start.module, depth + 1)
        self._mros[start.summary] = _in_lookup_order(ancestors)
        return self._mros[start.summary]

    def member(self, owner: FoundClass, name: str, via_super: bool) -> Signature | Missing | None:
        """The signature of the method `name`, or Missing if no ancestor has such a member."""
        if name == "__init__":
            return self._init_signature(self._searched(owner, via_super))
        if "__" in name.removeprefix("__") or name in _STANDARD_MEMBERS:
            return None  # Python's own, or a private name in its mangled form
        is_supplied = False
        for ancestor in self._searched(owner, via_super):
            if isinstance(ancestor, ExternalClass):
                if ancestor.may_have(name):
                    return None
                continue
            if name in ancestor.module.dynamic_attributes:
                return None
            self._resolver.consulted.append(ancestor.module.path)
            if name in ancestor.summary.members:
                return _method(ancestor.summary, name)
            if _may_have_implicitly(ancestor.summary, name):
                is_supplied = True
        if is_supplied:
            return None
        return Missing(owner.summary.name, name)

    def declares(self, owner: FoundClass, name: str, via_super: bool = False) -> bool:
        """Whether the body of the class, or of a known ancestor, binds `name`."""
        for ancestor in self._searched(owner, via_super):
            if isinstance(ancestor, FoundClass) and name in ancestor.summary.members:
                return True
        return False

    def may_derive_from(self, subclass: FoundClass, base: FoundClass) -> bool:
        """Whether `base` is among the ancestors of a class, or some of those are unknown."""
        ancestors = self.mro(subclass)
        return base in ancestors or ExternalClass.UNKNOWN in ancestors

    def constructor(self, owner: FoundClass) -> Signature | None:
        """The signature that a call of the class must fit. Its first parameter is `self`."""
        ancestors = self.mro(owner)
        external = {each for each in ancestors if isinstance(each, ExternalClass)}
        if external - {ExternalClass.TORCH_MODULE} or self.declares(owner, "__new__"):
            return None
        signature = self._init_signature(ancestors)
        if signature is None:
            return None
        return signature._replace(name=owner.summary.name)

    def _searched(self, owner: FoundClass, via_super: bool) -> list[Ancestor]:
        """The classes in which a member is looked for, in order."""
        if via_super:
            return self.mro(owner)[1:]
        return self.mro(owner)

    def _mro_of_base(self, base: Base | None, module: Module, depth: int) -> list[Ancestor]:
        """The ancestors that one base contributes to a class in the file `module`."""
        if base is None:
            return [ExternalClass.UNKNOWN]
        if base.dotted_name() in _EMPTY_BASES:
            return []
        if base.dotted_name() in _KNOWN_BASES:
            return [_KNOWN_BASES[base.dotted_name()]]
        value = self._resolver.follow(base.root, module)
        for name in base.attributes:
            if not isinstance(value, FoundModule):
                return [ExternalClass.UNKNOWN]
            value = self._resolver.attribute(value, name)
        if isinstance(value, FoundClass):
            return self.mro(value, depth)
        return [ExternalClass.UNKNOWN]

    def _init_signature(self, ancestors: list[Ancestor]) -> Signature | None:
        """The signature of the first `__init__` in these classes, be it written or generated."""
        for ancestor in ancestors:
            if isinstance(ancestor, ExternalClass) or not ancestor.summary.has_plain_constructor:
                return None
            if "__init__" in ancestor.module.dynamic_attributes:
                return None
            self._resolver.consulted.append(ancestor.module.path)
            if "__init__" in ancestor.summary.members:
                return _method(ancestor.summary, "__init__")
            if ancestor.summary.fields is not None:
                return self._generated_init_signature(ancestor)
        return None

    def _generated_init_signature(self, owner: FoundClass) -> Signature | None:
        """The `__init__` that a dataclass or a NamedTuple gets from its and its bases' fields."""
        fields: dict[str, Field] = {}
        inherited: set[str] = set()
        for ancestor in reversed(self.mro(owner)):
            if isinstance(ancestor, ExternalClass) or not ancestor.summary.has_plain_constructor:
                return None
            self._resolver.consulted.append(ancestor.module.path)
            for field in ancestor.summary.fields or ():
                # An inherited attribute of the same name serves as a default.
                required = field.required and field.name not in inherited
                fields[field.name] = field._replace(required=required)
            inherited.update(ancestor.summary.members)
        parameters = [field for field in fields.values() if field.in_constructor]
        positional = [field.name for field in parameters if not field.keyword_only]
        return Signature(
            name="__init__",
            positional=("(self)", *positional),  # spelled so that no field has the same name
            keywords=tuple(field.name for field in parameters),
            required=tuple(field.name for field in parameters if field.required),
        )


def _may_have_implicitly(owner: Class, name: str) -> bool:
    """Whether a class may have the member `name` although its body does not bind it."""
    if "__getattr__" in owner.members or "__getattribute__" in owner.members:
        return True
    bases = {base.last_name() for base in owner.bases if base}
    if "NamedTuple" in bases:
        return name in _NAMED_TUPLE_MEMBERS
    return name == "register" and not bases.isdisjoint(["ABC", "Protocol"])


def _method(owner: Class, name: str) -> Signature | None:
    """The signature of one of the class's own members, if that is a known function."""
    member = owner.members[name]
    if isinstance(member, Signature):
        return member
    return None


def _in_lookup_order(ancestors: list[Ancestor]) -> list[Ancestor]:
    """Turns a depth-first list of ancestors into the order of look-up, as far as it is certain."""
    # A base that several classes share comes after all of them, so its last place counts.
    ordered = list(dict.fromkeys(reversed(ancestors)))
    ordered.reverse()
    if ExternalClass.UNKNOWN not in ancestors:
        return ordered
    uncertain = ancestors[ancestors.index(ExternalClass.UNKNOWN) :]
    certain = [ancestor for ancestor in ordered if ancestor not in uncertain]
    return [*certain, ExternalClass.UNKNOWN]
