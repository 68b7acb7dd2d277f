"""The summary of a Python file: what it defines and what it uses.

The link check keeps these small values in place of syntax trees, because a large change makes it
read thousands of files.
"""

from __future__ import annotations

from enum import StrEnum, auto
from typing import NamedTuple

THIS_FILE = ""
ANY_NAME = "*"  # what a star import binds


class Position(NamedTuple):
    """A place in a file."""

    line: int
    column: int


class Symbol(NamedTuple):
    """A name in a module, or the module itself if `name` is empty.

    `from a.b import c` binds `c` to Symbol("a.b", "c"). Symbol(THIS_FILE, "c") is the global `c` of
    the file that holds the symbol.
    """

    module: str
    name: str = ""

    def last_name(self) -> str:
        """The name, or else the last part of the module's."""
        return self.name or self.module.rpartition(".")[2]


class Receiver(StrEnum):
    """What Python passes as a method's first argument."""

    INSTANCE = auto()
    CLASS = auto()
    NOTHING = auto()


class Signature(NamedTuple):
    """The parameters of a function, by name."""

    name: str
    positional: tuple[str, ...]  # those that can be given by position
    keywords: tuple[str, ...]  # those that can be given by keyword
    required: tuple[str, ...]  # those without a default
    has_var_positional: bool = False  # *args
    has_var_keyword: bool = False  # **kwargs
    receiver: Receiver = Receiver.INSTANCE  # matters only if the function is a method
    is_abstract: bool = False  # only an override would run


class Field(NamedTuple):
    """A field of a dataclass or a NamedTuple."""

    name: str
    required: bool
    keyword_only: bool
    in_constructor: bool


class Base(NamedTuple):
    """A base class as it is spelled: `nn.Module` is the symbol of `nn` and one attribute."""

    root: Symbol
    attributes: tuple[str, ...]

    def last_name(self) -> str:
        """The name after the last dot."""
        if self.attributes:
            return self.attributes[-1]
        return self.root.name

    def dotted_name(self) -> str:
        """The whole name, such as `torch.nn.Module`. One that is not imported starts with a dot."""
        parts = [self.root.module]
        if self.root.name:
            parts.append(self.root.name)
        return ".".join([*parts, *self.attributes])


class Class:
    """A class at the top level of a file."""

    __slots__ = (
        "bases",
        "fields",
        "has_plain_constructor",
        "members",
        "modifiers",
        "name",
        "sets_computed_members",
    )

    def __init__(
        self, name: str, has_plain_constructor: bool, fields: tuple[Field, ...] | None
    ) -> None:
        self.name = name
        # False if a decorator or a metaclass may have changed what the constructor takes.
        self.has_plain_constructor = has_plain_constructor
        self.fields = fields  # None unless `__init__` is generated from them
        self.bases: list[Base | None] = []  # None for a base that is not a dotted name
        self.members: dict[str, Binding] = {}
        self.modifiers: list[Base | None] = []  # the decorators and metaclass that may add members
        self.sets_computed_members = False  # as with `setattr(self, name, value)`


# What a name is bound to. None means that it is bound, but to something unknown.
Binding = Symbol | Signature | Class | None


class Call(NamedTuple):
    """The arguments of a call, without their values."""

    positional_count: int
    keywords: tuple[str, ...]
    unpacks_positional: bool  # f(*values)
    unpacks_keywords: bool  # f(**values)


class ReferenceKind(StrEnum):
    """How a reference starts."""

    IMPORT = auto()  # an import statement
    BOUND = auto()  # a name that the file binds to an import, a function or a class
    FREE = auto()  # a name that the file does not bind; a star import may supply it
    UNBOUND_LOCAL = auto()  # `x += 1` or `del x` in a function that never assigns `x`
    # A use at import time of a name that is bound further down. If a function that is called needs
    # the name, the reference has that function as its one attribute.
    EARLY = auto()
    # For these three, the root of the reference is the enclosing class.
    SELF = auto()
    CLS = auto()
    SUPER = auto()


class Reference(NamedTuple):
    """One use of a name, in the form `root.attributes(call)`.

    The root is a Signature only for a function that is defined inside another function.
    """

    kind: ReferenceKind
    root: Symbol | Signature
    attributes: tuple[str, ...] = ()
    call: Call | None = None

    def names(self) -> list[str]:
        """The names that it depends on. For an import, those include each part of the module's."""
        names = [self.root.name, *self.attributes]
        if self.kind is ReferenceKind.IMPORT and isinstance(self.root, Symbol):
            names += self.root.module.split(".")
        return names

    def subject(self) -> str:
        """The name that it is about, which serves to find the same use in other code."""
        if self.attributes and self.kind not in (ReferenceKind.FREE, ReferenceKind.EARLY):
            return self.attributes[0]
        if isinstance(self.root, Symbol) and not self.root.name:
            return self.root.module
        return self.root.name


class Handler(NamedTuple):
    """The exceptions that a `try` or a `suppress` catches, and the end of the block it covers."""

    exceptions: frozenset[str]
    resumes_at: Position


class ImportStep(NamedTuple):
    """What a file does to a module at import time: import `symbol`, or read its `attributes`."""

    position: Position
    symbol: Symbol
    attributes: tuple[str, ...]
    is_conditional: bool
    handlers: tuple[Handler, ...]  # the innermost first


class ImportTime(NamedTuple):
    """The steps of a file in their order, and the place after which each global may be bound."""

    steps: list[ImportStep]
    bound_at: dict[str, Position]


class Module:
    """The summary of one file."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = module_name(path)
        self.names: dict[str, Binding] = {}  # its globals at run time
        self.typing_only: tuple[str, ...] = ()  # the globals bound under `if TYPE_CHECKING:`
        self.declared_names: tuple[str, ...] = ()  # in a `global` or `nonlocal` statement
        self.star_imports: list[str] = []  # the modules in `from module import *`
        # The names that its `__getattr__` supplies, or None if that could be any name.
        self.lazy_names: frozenset[str] | None = frozenset()
        self.writes_globals = False  # it may create globals that its source does not spell
        self.alters_imports = False  # it may make modules importable that have no file
        # The attributes that it sets, or tests with `hasattr` or `getattr`, on any object.
        self.dynamic_attributes: tuple[str, ...] = ()
        self.class_names: tuple[str, ...] = ()  # of all its classes, at any depth
        self.import_time = ImportTime([], {})  # filled only for a changed file
        self.references: dict[Reference, int] = {}  # each with the first line that has it


def module_name(path: str) -> str:
    """The dotted name that imports the file: `a.b` for `a/b.py`, `a/b.so` or `a/b/__init__.py`."""
    folder, _, file = path.rpartition("/")
    parts = folder.split("/")
    stem = file.partition(".")[0]
    if stem != "__init__":
        parts.append(stem)
    return ".".join(part for part in parts if part)


def top_package(dotted_name: str) -> str:
    """`a` for the module `a.b.c`."""
    return dotted_name.partition(".")[0]
