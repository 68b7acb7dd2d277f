"""The action `add_import`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.rewrite.actions import BaseAction, action_for
from vllm_patchkit.edits.rewrite.expected import Expectation, view
from vllm_patchkit.edits.rewrite.matching import search
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern
from vllm_patchkit.edits.rewrite.rule import Action, RewriteRule

if TYPE_CHECKING:
    from vllm_patchkit.edits.rewrite.cst.draft import Draft

Import = ast.Import | ast.ImportFrom


class _Binding(NamedTuple):
    """A name that an import binds, and the dotted path of what it loads."""

    name: str
    target: str


class AddImport(BaseAction):
    """Adds an import to the top of the module, for the names that it does not bind in time."""

    has_find = False
    adds_statements = True

    @classmethod
    def parse_code(cls, code: str) -> Pattern:
        """One import statement."""
        pattern = parse_pattern(code)
        match pattern.statements:
            case [ast.Import() | ast.ImportFrom()] if not pattern.captures:
                return pattern
        remedy = "write `import a` or `from a import b`, one to an edit, without captures"
        raise RefusalError("is not one import statement", remedy)

    @classmethod
    def check_inside(cls, inside: str | None) -> None:
        """The import goes into the module."""
        if inside is not None:
            remedy = "remove it, or use `insert_before` for an import within a function"
            raise RefusalError("is not allowed with `add_import`", remedy)

    def survey(self) -> None:
        """The result is the same import at the top level, above all code that needs it."""
        self._code = self.parse_code(self.rewrite.code)
        new = self._code.statements[0]
        assert isinstance(new, Import)
        self._new = new
        found = {alias: self._import_in_time(alias) for alias in new.names}
        self._missing = [alias for alias in new.names if found[alias] is None]
        present = [] if self._missing else [each for each in dict.fromkeys(found.values()) if each]
        self.note_only_place(self.source.tree, present[:1])
        self.added += [[each] for each in present[1:]]

    def _import_in_time(self, alias: ast.alias) -> ast.AST | None:
        """What imports the name in time: a statement, or one name of a longer one."""
        wanted = self._loaded(self._new, alias)
        for index, statement in enumerate(self.source.tree.body):
            if not isinstance(statement, Import):
                continue
            for each in statement.names:
                if self._loaded(statement, each) != wanted:
                    continue
                if self._first_need({wanted.name}, stop=index) != index:
                    return None
                return statement if len(statement.names) <= len(self._new.names) else each
        return None

    def _loaded(self, statement: Import, alias: ast.alias) -> _Binding:
        """What one name of an import binds and loads. A relative import is made absolute."""
        if isinstance(statement, ast.ImportFrom):
            package = self.rewrite.file.split("/")[: -statement.level] if statement.level else []
            parts = [*package, statement.module, alias.name]
            return _Binding(alias.asname or alias.name, ".".join(filter(None, parts)))
        return _Binding(alias.asname or alias.name.partition(".")[0], alias.name)

    # Where it must stand

    def _first_need(self, names: set[str], stop: int) -> int:
        """The index of the first top-level statement that reads one of the names on import.

        It is `stop` if none before that does. Code that the neighbours are still to add counts.
        """
        body = self.source.tree.body[:stop]
        coming = self._coming_code(names)
        needed = set(names)  # and the definitions that read these when they are called
        for index, statement in enumerate(body):
            if isinstance(statement, Import) and statement not in coming:
                continue
            if _names_read(_run_on_import(statement), coming) & needed:
                return index
            if _names_read(nodes.all_clauses(statement), coming) & needed:
                needed |= self._callers(body[: index + 1], needed, coming)
        return len(body)

    def _callers(
        self, body: list[ast.stmt], needed: set[str], coming: dict[ast.AST, set[str]]
    ) -> set[str]:
        """These names, and those of the definitions that read one, even through each other."""
        reads = {
            each.name: _names_read(nodes.all_clauses(each), coming)
            for each in nodes.own_statements(ast.Module(body, []))
            if isinstance(each, nodes.Definition)
        }
        found = set(needed)
        while more := {name for name in reads.keys() - found if reads[name] & found}:
            found |= more
        return found

    def _coming_code(self, names: set[str]) -> dict[ast.AST, set[str]]:
        """For each clause, which of the names the code that neighbours will add there reads."""
        coming: dict[ast.AST, set[str]] = {}
        for other in self.neighbours:
            if other.action is Action.ADD_IMPORT or not any(name in other.code for name in names):
                continue
            code = action_for(other.action).parse_code(other.code)
            if other.inside:
                clauses = nodes.all_clauses(code.tree)
            else:
                clauses = [clause for each in code.statements for clause in _run_on_import(each)]
            if read := _names_read(clauses, {}) & names:
                for clause in self._places_of(other, code):
                    coming.setdefault(clause, set()).update(read)
        return coming

    def _places_of(self, other: RewriteRule, code: Pattern) -> list[ast.AST]:
        """The clauses that a neighbour changes or adds to, unless it has done so."""
        scopes = scope.lookup(self.source, other.inside)
        if action_for(other.action).adds_statements and search(code, scopes, as_statements=True):
            return []
        if other.find is not None:
            return [match.clause for match in search(parse_pattern(other.find), scopes)]
        definitions = [each for each in scopes if each is not self.source.tree]
        if action_for(other.action).adds_statements:
            return [definition.body[-1] for definition in definitions]
        return list(definitions)

    def _index(self) -> int:
        """The index that the import gets: after the first run of imports, if that is in time."""
        body = self.source.tree.body
        head = 0 if ast.get_docstring(self.source.tree, clean=False) is None else 1
        head = _past(body, head, _is_future)
        if _is_future(self._new):
            return head
        start = _past(body, head, _is_metadata)
        end = _past(body, start, lambda statement: isinstance(statement, Import))
        if end == start:
            return head
        names = {self._loaded(self._new, alias).name for alias in self._missing}
        return max(head, self._first_need(names, stop=end))

    # The edit

    def edit(self, draft: Draft) -> None:
        """Writes the import as the patch has it, or on one line if some names are left out."""
        body = self.source.tree.body
        index = self._index()
        line = self.source.last_line(body[index - 1]) if index else 1
        new = draft.code(self._code, line).lines()
        if self._missing != self._new.names:
            new = [self._line_of_missing_names(new[0].body[0])]
        if index:
            blank_lines = 0 if isinstance(body[index - 1], Import) else 1
            draft.insert(body[index - 1], new, after=True, blank_above=blank_lines)
        elif body:
            draft.insert(body[0], new, after=False)
        else:
            draft.insert_at_end(new)

    def _line_of_missing_names(self, whole: Any) -> Any:
        """libcst's line that imports just the missing names of the statement `whole`."""
        import libcst as cst

        from vllm_patchkit.edits.rewrite.cst import brackets, trees

        aliases = zip(self._new.names, whole.names, strict=True)
        kept = [written for alias, written in aliases if alias in self._missing]
        shorter = brackets.write(whole, brackets.Layout(entries=brackets.on_one_line(kept)))
        if isinstance(shorter, cst.ImportFrom):
            shorter = shorter.with_changes(
                lpar=None, rpar=None, whitespace_after_import=trees.SPACE
            )
        return cst.SimpleStatementLine([shorter])

    def expect(self, expectation: Expectation) -> None:
        """One statement imports the missing names."""
        new = [view(self._new).changed(names=self._missing)]
        if following := self.source.tree.body[self._index() :]:
            expectation.insert(following[0], new, after=False)
        else:
            expectation.append(self.source.tree, new)


ACTION = AddImport


def _past(body: list[ast.stmt], start: int, is_kind: Callable[[ast.stmt], bool]) -> int:
    """The index past the run of statements of a kind that begins at `start`."""
    while start < len(body) and is_kind(body[start]):
        start += 1
    return start


def _is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _is_metadata(node: ast.stmt) -> bool:
    """Whether it assigns a constant, as `__version__ = "1"` does above a module's imports."""
    return isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)


def _run_on_import(statement: ast.stmt) -> list[nodes.Clause]:
    """The clauses of a top-level statement whose headers run with it: not those in a function."""
    found: list[nodes.Clause] = [statement]
    for clause in found:
        if not isinstance(clause, nodes.Function):
            found += nodes.inner_clauses(clause)
    return found


def _names_read(clauses: Iterable[ast.AST], coming: dict[ast.AST, set[str]]) -> set[str]:
    """The variables that these clauses' headers read, or are to read."""
    names: set[str] = set()
    for clause in clauses:
        names.update(coming.get(clause, ()))
        names.update(node.id for node in nodes.header_nodes(clause) if isinstance(node, ast.Name))
    return names
