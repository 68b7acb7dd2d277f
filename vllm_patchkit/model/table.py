"""Typed access to a TOML table, collecting every problem instead of stopping at the first."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from vllm_patchkit.model.file_io import read_bytes
from vllm_patchkit.runtime.errors import Problem, UsageError, did_you_mean
from vllm_patchkit.runtime.files import path_fault

FORMAT = 1
LARGEST_TOML = 4 << 20


class Table:
    """One table of a TOML file.

    A getter that meets a wrong value adds a problem to `problems`, which all tables of a catalog
    share, and returns a default. `name` is the table's header in messages, such as "[match]".
    """

    def __init__(self, values: dict[str, Any], path: Path, problems: list[Problem], name: str = ""):
        self.values = values
        self.path = path
        self.problems = problems
        self.name = name

    @classmethod
    def load(cls, path: Path, problems: list[Problem]) -> Table | None:
        """The file's top table, or None if it cannot be understood at all."""
        table = cls({}, path, problems)
        try:
            text = read_bytes(path, LARGEST_TOML).decode("utf-8-sig")
            table.values = tomllib.loads(text)
        except UnicodeDecodeError as error:
            table.fail(f"is not UTF-8 text ({error.reason})", "save the file as UTF-8")
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            table.fail(*_syntax_problem(error, text))
        except ValueError as error:
            table.fail(str(error), "correct the file, or take it out of the catalog")
        else:
            if table._check_format():
                return table
        return None

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def fail(self, message: str, remedy: str) -> None:
        """Adds a problem that names this table and its file."""
        if self.name:
            message = f"{self.name}: {message}"
        self.problems.append(Problem(message, remedy, file=str(self.path)))

    def check(self, validate: Callable[[], object]) -> None:
        """Calls `validate`, and adds the problems of any UsageError as this table's.

        A problem that names a file is about one beside the TOML file, and goes on naming that file.
        """
        try:
            validate()
        except UsageError as error:
            for problem in error.problems:
                if problem.file is None:
                    self.fail(problem.message, problem.remedy)
                else:
                    self.problems.append(problem.changed(file=str(self.path.parent / problem.file)))

    def allow(self, keys: Collection[str]) -> None:
        """Adds a problem for each key of the table that is not one of these."""
        for key in self.values:
            if key not in keys:
                self.fail(f"unknown key {key!r}", did_you_mean(key, keys))

    def require(self, *keys: str) -> None:
        """Adds a problem for each of these keys that the table lacks."""
        for key in keys:
            if key not in self.values:
                self.fail(f"the key {key!r} is missing", "add it")

    def code(self, key: str) -> str | None:
        """A string exactly as written, since its indentation may matter. None if it is absent."""
        value = self.values.get(key)
        if value is None or isinstance(value, str):
            return value
        self.fail(f"{key} = {value!r} is not a string", "put the value in quotes")
        return None

    def text(self, key: str) -> str | None:
        """A string that must not be empty, without the space around it. None if it is absent."""
        value = self.code(key)
        if value is None:
            return None
        if not value.strip():
            self.fail(f"{key} is empty", "give it a value")
            return None
        return value.strip()

    def texts(self, key: str) -> tuple[str, ...]:
        """A list of strings, stripped and without repeats. One string counts as a list of one."""
        value = self.values.get(key, [])
        items = _as_list(value)
        if all(isinstance(item, str) and item.strip() for item in items):
            return tuple(dict.fromkeys(item.strip() for item in items))
        self.fail(f"{key} = {value!r} is not a list of non-empty strings", 'write ["a", "b"]')
        return ()

    def count(self, key: str) -> int:
        """A whole number above 0, which is 1 if it is absent."""
        value = self.values.get(key, 1)
        if type(value) is int and value > 0:  # `isinstance` would let `true` pass.
            return value
        self.fail(f"{key} = {value!r} is not a whole number above 0", f"write {key} = 2, or so")
        return 1

    def number(self, key: str) -> int | None:
        """A whole number from 0 up. None if it is absent."""
        value = self.values.get(key)
        if value is None or (type(value) is int and value >= 0):
            return value
        self.fail(f"{key} = {value!r} is not a whole number from 0 up", f"write {key} = 1, or so")
        return None

    def flag(self, key: str) -> bool:
        """True or false, which is false if it is absent."""
        value = self.values.get(key, False)
        if isinstance(value, bool):
            return value
        self.fail(f"{key} = {value!r} is not true or false", f"write {key} = true, without quotes")
        return False

    def hashes(self, key: str) -> tuple[str, ...]:
        """A list of SHA-256 hashes, in lower case and without a `sha256:` prefix."""
        hashes = tuple(text.lower().removeprefix("sha256:") for text in self.texts(key))
        for value in hashes:
            if not re.fullmatch(r"[0-9a-f]{64}", value):
                self.fail(f"{key} = {value!r} is not 64 hex digits", "copy it from sha256sum")
        return hashes

    def file(self, key: str) -> str:
        """A path within site-packages. Empty if it is absent."""
        return self.site_path(key, self.text(key))

    def attachment(self, key: str, name: str, limit: int) -> bytes | None:
        """The bytes of the file `name`, which is the value of `key`; None if it cannot be read.

        It must be in the patch's own folder, so that a catalog can be copied whole.
        """
        remedy = "name a file beside patch.toml"
        if name.startswith("/") or ".." in name.split("/"):
            self.fail(f"{key} = {name!r} lies outside the patch's folder", remedy)
            return None
        try:
            return read_bytes(self.path.parent / name, limit)
        except ValueError as error:
            self.fail(f"{key} = {name!r} {error}", remedy)
            return None

    def site_path(self, key: str, value: str | None) -> str:
        """The `value` of a key, checked as a path within site-packages. Empty if there is none."""
        if not value:
            return ""
        path = value.removeprefix("./")
        fault = path_fault(path)
        if "\\" in path:
            fault = "has a backslash"
        if fault:
            remedy = 'write it relative to site-packages, as "vllm/envs.py"'
            self.fail(f"{key} = {value!r} {fault}", remedy)
        return path

    def table(self, key: str) -> Table:
        """A table within this one, which is empty if it is absent."""
        value = self.values.get(key, {})
        name = _nested_header(self.name, key)
        if not isinstance(value, dict):
            self.fail(f"{key} is not a table", f"write it as a {name} section")
            value = {}
        return Table(value, self.path, self.problems, name)

    def tables(self, key: str) -> list[Table]:
        """An array of tables. One table counts as an array of one."""
        items = _as_list(self.values.get(key, []))
        if not all(isinstance(item, dict) for item in items):
            self.fail(f"{key} is not a list of tables", f"write each as a [[{key}]] section")
            return []
        within = f"{self.name}, " if self.name else ""
        return [
            Table(item, self.path, self.problems, f"{within}[[{key}]] {number}")
            for number, item in enumerate(items, start=1)
        ]

    def _check_format(self) -> bool:
        """Checks the `format` key. False for a newer format, whose other keys we cannot judge."""
        self.require("format")
        value = self.values.get("format", FORMAT)
        if type(value) is int and value > FORMAT:
            message = f"format = {value} is newer than this vllm-patchkit reads ({FORMAT})"
            self.fail(message, "upgrade vllm-patchkit")
            return False
        if type(value) is not int or value != FORMAT:
            self.fail(f"format = {value!r} is not a known format", f"write format = {FORMAT}")
        return True


def _syntax_problem(error: Exception, text: str) -> tuple[str, str]:
    """The message and the remedy for text that is not TOML."""
    from vllm_patchkit.model.characters import stray_character  # late, for a quick `apply`

    if place := re.search(r"at line (\d+)", str(error)):
        number = int(place[1])
        if stray := stray_character(text.split("\n")[number - 1]):
            what, remedy = stray
            return f"is not valid TOML: {error}; line {number} {what}", remedy
    return f"is not valid TOML: {error}", "correct the syntax"


def _nested_header(parent: str, key: str) -> str:
    """The header of a table within another: "[a]" and "b" give "[a.b]". The top table's is ""."""
    if not parent:
        return f"[{key}]"
    if not parent.endswith("]"):  # one of an array, such as "[[build]] 2"
        return f"{parent}, [{key}]"
    return f"{parent.removesuffix(']')}.{key}]"


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value]
