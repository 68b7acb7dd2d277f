"""What is kept of a Python file once its syntax tree is gone."""

from __future__ import annotations

from typing import NamedTuple


class Link(NamedTuple):
    """A module, or a name in one. An empty `module` is the file that holds the link."""

    module: str
    name: str = ""


class Signature(NamedTuple):
    name: str
    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    required: tuple[str, ...]
    any_positional: bool = False
    any_keyword: bool = False
    receiver: str = "self"  # what it is given as a method: "self", "cls" or ""
    stub: bool = False  # only an override would run


class Field(NamedTuple):
    name: str
    required: bool
    keyword_only: bool
    in_constructor: bool


class Class:
    """A base is None where it is not a dotted name. `fields` is None unless they make __init__."""

    __slots__ = ("bases", "fields", "members", "name", "plain")

    def __init__(self, name: str, plain: bool, fields: tuple[Field, ...] | None) -> None:
        self.name = name
        self.plain = plain  # no decorator or metaclass can have changed its constructor
        self.fields = fields
        self.bases: list[tuple[Link, tuple[str, ...]] | None] = []
        self.members: dict[str, Binding] = {}


Binding = Link | Signature | Class | None  # None: bound, but to what is not known


class Call(NamedTuple):
    positional: int
    keywords: tuple[str, ...]
    unpacks_positional: bool
    unpacks_keywords: bool


class Reference(NamedTuple):
    """One use of a name: `root.attributes(call)`.

    `kind` is "import", "bound", "free" (the file does not bind it), "unbound" (a local that is
    never assigned), or "self", "cls" or "super" with the enclosing class as the root.
    """

    kind: str
    root: Link | Signature
    attributes: tuple[str, ...] = ()
    call: Call | None = None

    def words(self) -> list[str]:
        imported = self.kind == "import" and isinstance(self.root, Link)
        modules = str(self.root[0]).split(".") if imported else []
        return [self.root.name, *self.attributes, *modules]


class Module:
    def __init__(self, path: str) -> None:
        self.path = path
        self.name = module_name(path)
        self.names: dict[str, Binding] = {}
        self.typing_only: tuple[str, ...] = ()
        self.stars: list[str] = []
        self.lazy: frozenset[str] | None = frozenset()  # what __getattr__ gives; None: anything
        self.writes_globals = False
        self.alters_imports = False
        self.assigned: tuple[str, ...] = ()  # attributes that it sets or probes, on any object
        self.references: dict[Reference, int] = {}  # each with its first line


def module_name(path: str) -> str:
    folder, _, file = path.rpartition("/")
    stem = file.partition(".")[0]
    parts = [*folder.split("/"), "" if stem == "__init__" else stem]
    return ".".join(filter(None, parts))
