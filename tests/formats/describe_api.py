"""Prints, as JSON, what a caller can rely on in the API that this Python has installed.

`promises` is a list of sentences, which a later release may only add to. `required` has, for each
function and method, the parameters that a caller must give.
"""

import dataclasses
import enum
import inspect
import json

import vllm_patchkit as patchkit

PLAIN_VALUE = type(None) | bool | int | float | str | tuple


class Description:
    """The promises and the required parameters that were found so far."""

    def __init__(self):
        self.promises = []
        self.required = {}

    def add_function(self, name, function):
        self.required[name] = []
        for position, parameter in enumerate(inspect.signature(function).parameters.values()):
            if parameter.kind is parameter.VAR_POSITIONAL:
                self.promises.append(f"{name} takes any number of arguments")
            elif parameter.kind is parameter.VAR_KEYWORD:
                self.promises.append(f"{name} takes any keyword")
            else:
                self._add_parameter(name, position, parameter)

    def _add_parameter(self, name, position, parameter):
        if parameter.kind is not parameter.KEYWORD_ONLY:
            self.promises.append(f"{name} takes {parameter.name} at position {position}")
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            self.promises.append(f"{name} takes {parameter.name} as a keyword")
        if parameter.default is parameter.empty:
            self.required[name].append(parameter.name)
        elif isinstance(parameter.default, PLAIN_VALUE):
            self.promises.append(f"{name} has the default {parameter.name}={parameter.default!r}")

    def add_class(self, name, kind):
        for base in kind.__mro__:
            if base.__module__ == "builtins" or base.__name__ in patchkit.__all__:
                self.promises.append(f"{name} is a {base.__name__}")
        if issubclass(kind, enum.Enum):
            self.promises += [f"{name}.{member.name} is {member.value!r}" for member in kind]
            return
        if issubclass(kind, patchkit.PatchkitError):
            self.promises.append(f"{name}.exit_code is {kind.exit_code}")
        self.add_function(name, kind)
        for member in public_members(kind):
            value = getattr(kind, member, None)
            if inspect.isfunction(value):
                self.add_function(f"{name}.{member}", value)
                self.promises.append(f"{name}.{member} is a method")
            else:
                self.promises.append(f"{name}.{member} is an attribute")


def public_members(kind):
    """The names of a class's fields and methods, with those that only an instance has."""
    problem = patchkit.Problem("message", "remedy")
    names = set(dir(kind))
    if dataclasses.is_dataclass(kind):
        names.update(field.name for field in dataclasses.fields(kind))
    if kind is patchkit.Problem:
        names.update(dir(problem))
    if issubclass(kind, patchkit.PatchkitError):
        names.update(dir(kind(problem)))
    return sorted(name for name in names if not name.startswith("_"))


def main():
    description = Description()
    for name in patchkit.__all__:
        value = getattr(patchkit, name)
        description.promises.append(f"{name} is public")
        if inspect.isclass(value):
            description.add_class(name, value)
        else:
            description.add_function(name, value)
    print(json.dumps({"package": patchkit.__file__, **vars(description)}))


if __name__ == "__main__":
    main()
