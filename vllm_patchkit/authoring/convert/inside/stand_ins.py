"""Stand-ins for the values that cannot be had on this machine, such as all that torch defines."""

from __future__ import annotations

from types import FunctionType
from typing import Any, NoReturn

from .channel import log_event  # noqa: TID252

MARK = "<vllm-patchkit stand-in"

loading: list[str] = []  # the target's modules whose import is under way
made: list[str] = []  # the name of each stand-in so far


class UnavailableError(Exception):
    """Raised where the real value is needed, and there is only a stand-in."""


class StandIn:
    """A value that can be passed around, called and subclassed, but not tested or compared.

    What the script itself does with one is logged.
    """

    def __init__(self, name: str) -> None:
        self.__name = name
        made.append(name)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_StandIn") or name in ("__class__", "__mro_entries__"):
            return object.__getattribute__(self, name)
        if loading and name.startswith("__") and name != "__version__":
            raise AttributeError(name)  # typing, dataclasses and enum look for these
        return self.__derived(f".{name}")

    def __call__(self, *arguments: object, **keywords: object) -> object:
        if loading and len(arguments) == 1 and isinstance(arguments[0], FunctionType | type):
            return arguments[0]  # as a decorator, it leaves the definition to be looked at
        return self.__derived("()")

    def __getitem__(self, key: object) -> StandIn:
        return self.__derived("[]")

    def __or__(self, other: object) -> StandIn:
        return self.__derived("")

    def __mro_entries__(self, bases: object) -> tuple[()]:
        return ()

    def __repr__(self) -> str:
        return f"{MARK} for {self.__derived('').__name}>"

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        if not loading:
            self.__refuse()
        return self is other

    def __derived(self, suffix: str) -> StandIn:
        """A stand-in for an attribute, an item or a result of this one."""
        if not loading:
            log_event("used", self.__name + suffix)
        return StandIn(self.__name + suffix)

    def __refuse(self, *_: object) -> NoReturn:
        if not loading:
            log_event("needed", self.__name)
        raise UnavailableError(f"the value of {self.__name} cannot be had on this machine")

    __ror__ = __or__
    __bool__ = __len__ = __iter__ = __contains__ = __index__ = __float__ = __fspath__ = __refuse
    __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __refuse
