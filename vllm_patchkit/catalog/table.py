"""Typed access to a TOML table, collecting every problem instead of stopping at the first."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from vllm_patchkit.runtime.errors import Problem, UsageError, did_you_mean
from vllm_patchkit.runtime.file_io import read_bytes
from vllm_patchkit.runtime.files import path_fault

FORMAT = 1
LARGEST_TOML = 4 << 20


class Table:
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
            table.values = tomllib.loads(read_bytes(path, LARGEST_TOML).decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            table.fail(f"is not UTF-8 text ({error.reason})", "save the file as UTF-8")
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            table.fail(f"is not valid TOML: {error}", "correct the syntax")
        except ValueError as error:
            table.fail(str(error), "mend the file, or take it out of the catalog")
        else:
            return table if table._has_known_format() else None
        return None

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def fail(self, message: str, remedy: str) -> None:
        where = f"{self.name}: " if self.name else ""
        self.problems.append(Problem(where + message, remedy, file=str(self.path)))

    def check(self, validate: Callable[[], None]) -> None:
        """Takes over the problems that `validate` raises, as this table's."""
        try:
            validate()
        except UsageError as error:
            for problem in error.problems:
                self.fail(problem.message, problem.remedy)

    def allow(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key not in keys:
                self.fail(f"unknown key {key!r}", did_you_mean(key, keys))

    def require(self, *keys: str) -> None:
        for key in keys:
            if key not in self.values:
                self.fail(f"the key {key!r} is missing", "add it")

    def code(self, key: str) -> str | None:
        """A string exactly as written, where its indentation may matter."""
        value = self.values.get(key)
        if value is None or isinstance(value, str):
            return value
        self.fail(f"{key} = {value!r} is not a string", "put the value in quotes")
        return None

    def text(self, key: str) -> str | None:
        value = self.code(key)
        if value is not None and not value.strip():
            self.fail(f"{key} is empty", "give it a value")
        return value.strip() or None if value else None

    def texts(self, key: str) -> tuple[str, ...]:
        """A list of strings; one string counts as a list of one."""
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if all(isinstance(item, str) and item.strip() for item in items):
            return tuple(dict.fromkeys(item.strip() for item in items))
        self.fail(f"{key} = {value!r} is not a list of non-empty strings", 'write ["a", "b"]')
        return ()

    def count(self, key: str) -> int:
        value = self.values.get(key, 1)
        if type(value) is int and value > 0:
            return value
        self.fail(f"{key} = {value!r} is not a whole number above 0", f"write {key} = 2, or so")
        return 1

    def hashes(self, key: str) -> tuple[str, ...]:
        hashes = tuple(text.lower().removeprefix("sha256:") for text in self.texts(key))
        for value in hashes:
            if not re.fullmatch(r"[0-9a-f]{64}", value):
                self.fail(f"{key} = {value!r} is not 64 hex digits", "copy it from sha256sum")
        return hashes

    def site_path(self, key: str, value: str | None) -> str:
        """`value`, checked as a path within site-packages."""
        path = (value or "").removeprefix("./")
        if value and (fault := "has a backslash" if "\\" in path else path_fault(path)):
            remedy = 'write it relative to site-packages, as "vllm/envs.py"'
            self.fail(f"{key} = {value!r} {fault}", remedy)
        return path

    def table(self, key: str) -> Table:
        value = self.values.get(key, {})
        name = f"{self.name[:-1]}.{key}]" if self.name else f"[{key}]"
        if not isinstance(value, dict):
            self.fail(f"{key} is not a table", f"write it as a {name} section")
            value = {}
        return Table(value, self.path, self.problems, name)

    def tables(self, key: str) -> list[Table]:
        """An array of tables; one table counts as an array of one."""
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, dict) for item in items):
            self.fail(f"{key} is not a list of tables", f"write each as a [[{key}]] section")
            return []
        numbered = enumerate(items, start=1)
        return [Table(item, self.path, self.problems, f"[[{key}]] {n}") for n, item in numbered]

    def _has_known_format(self) -> bool:
        value = self.values.get("format", FORMAT)
        self.require("format")
        if type(value) is int and value > FORMAT:
            message = f"format = {value} is newer than this vllm-patchkit reads ({FORMAT})"
            self.fail(message, "upgrade vllm-patchkit")
            return False
        if type(value) is not int or value != FORMAT:
            self.fail(f"format = {value!r} is not a known format", f"write format = {FORMAT}")
        return True
