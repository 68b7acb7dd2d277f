"""Places in a release where a constant could stand, and whose code a later release has changed.

Nothing here uses patchkit, so neither the sample nor the truth about it depends on its rules.
"""

import ast
import textwrap
from collections import Counter, defaultdict
from difflib import SequenceMatcher
from typing import NamedTuple

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
CONSTANTS = {
    "value": ["None", "False", "True", "0", "1"],
    "condition": ["False", "True"],
    "return": ["None", "False", "True"],
}


class Site(NamedTuple):
    """An expression of a statement. `lead` is the code that introduces it, such as `x = `."""

    kind: str
    scope: str
    statement: ast.stmt
    expression: ast.expr
    lead: str

    @property
    def key(self):
        """What is equal in two releases if the site has not changed."""
        return self.scope, self.lead, ast.dump(self.expression)


class Workaround(NamedTuple):
    """A site of the file `before`, and the constant that takes the place of its expression."""

    path: str
    before: bytes
    later: bytes
    site: Site
    constant: str


def statements(owner, scope=""):
    """Each statement below a node, with the dotted path of the definitions around it."""
    for node in ast.iter_child_nodes(owner):
        if isinstance(node, ast.stmt):
            yield scope, node
        if isinstance(node, Definition):
            yield from statements(node, f"{scope}.{node.name}".lstrip("."))
        elif not isinstance(node, ast.expr):
            yield from statements(node, scope)


def sites(tree):
    """The assigned values, the keywords of a statement's call, the conditions and the returns."""
    for scope, node in statements(tree):
        value = getattr(node, "value", None)
        if isinstance(node, ast.If):
            yield Site("condition", scope, node, node.test, "if ")
        elif isinstance(node, ast.Return) and value:
            yield Site("return", scope, node, value, "return ")
        elif isinstance(node, ast.Assign | ast.AnnAssign) and value:
            lead = ast.unparse(node).removesuffix(ast.unparse(value))
            yield Site("value", scope, node, value, lead)
        if isinstance(value, ast.Call):
            for keyword in value.keywords:
                if keyword.arg:
                    yield Site("value", scope, node, keyword.value, f"{keyword.arg}=")


def drifted(path, before, later, rng):
    """A workaround for each site that has changed in `later`, in a scope that is still there."""
    later_tree = ast.parse(later)
    later_scopes = {scope for scope, _ in statements(later_tree)}
    unchanged = {site.key for site in sites(later_tree)}
    found = []
    for site in sites(ast.parse(before)):
        if site.scope in later_scopes and site.key not in unchanged:
            found.append(Workaround(path, before, later, site, rng.choice(_constants_for(site))))
    return found


def drifted_beside_a_look_alike(path, before, later, rng):
    """The hard cases: in `later`, the scope has that constant after the same lead."""
    in_later = {
        (site.scope, site.lead, ast.unparse(site.expression))
        for site in sites(ast.parse(later))
        if isinstance(site.expression, ast.Constant)
    }
    found = []
    for workaround in drifted(path, before, later, rng):
        site = workaround.site
        for constant in _constants_for(site):
            if (site.scope, site.lead, constant) in in_later:
                found.append(workaround._replace(constant=constant))
    return found


def _constants_for(site):
    return [each for each in CONSTANTS[site.kind] if each != ast.unparse(site.expression)]


def edited(workaround):
    """The old file with the constant put in."""
    node = workaround.site.expression
    lines = workaround.before.splitlines(keepends=True)
    head = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    tail = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
    return head + workaround.constant.encode() + tail


def as_expression(workaround):
    """`find` and `replace` that name the bare expression."""
    return ast.unparse(workaround.site.expression), workaround.constant


def as_statement(workaround):
    """`find` and `replace` that name the whole statement, with runs for the blocks of an `if`."""
    site = workaround.site
    old = site.lead + ast.unparse(site.expression)
    new = site.lead + workaround.constant
    if site.kind != "condition":
        find = ast.unparse(site.statement)
        return find, find.replace(old, new, 1)
    blocks = ":\n    $$$BODY"
    if site.statement.orelse:
        blocks += "\nelse:\n    $$$ELSE"
    return old + blocks, new + blocks


def upstream_hunk(workaround):
    """The lines that a plain diff of the site's scope removes around it, and those that it adds."""
    site = workaround.site
    old = _lines_by_scope(workaround.before)[site.scope]
    new = _lines_by_scope(workaround.later)[site.scope]
    position = list(old).index((site.statement.lineno, site.statement.col_offset))
    old_lines = list(old.values())
    new_lines = list(new.values())
    matcher = SequenceMatcher(None, old_lines, new_lines, autojunk=False)
    for _, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if old_start <= position < old_stop:
            return old_lines[old_start:old_stop], new_lines[new_start:new_stop]
    raise AssertionError("the opcodes cover every line")


def upstream_made_it(workaround):
    """Whether upstream put the constant in the expression's place, and nothing else.

    That is so if both scopes have a single site with that lead and the later one has the constant,
    or else if the constant is all that the site's hunk adds after that lead.
    """
    site = workaround.site
    old = _expressions(site.lead, _lines_by_scope(workaround.before)[site.scope].values())
    new = _expressions(site.lead, _lines_by_scope(workaround.later)[site.scope].values())
    if old.total() == 1 and new == Counter([workaround.constant]):
        return True
    removed, added = upstream_hunk(workaround)
    gained = _expressions(site.lead, added) - _expressions(site.lead, removed)
    return list(gained) == [workaround.constant]


def describe(workaround):
    """The workaround beside upstream's own change of that place, for a person to read."""
    site = workaround.site
    removed, added = upstream_hunk(workaround)
    hunk = [f"- {line[:200]}" for line in removed] + [f"+ {line[:200]}" for line in added]
    change = f"{site.lead}{ast.unparse(site.expression)[:200]} -> {workaround.constant}"
    place = f"{workaround.path}:{site.statement.lineno} in {site.scope or 'the module'}"
    return f"{place}\n" + textwrap.indent("\n".join([change, *hunk]), "    ")


def _expressions(lead, lines):
    """How often each expression follows that lead on these lines."""
    found = Counter()
    for line in lines:
        if line.startswith("if "):
            line += " pass"
        if not line.endswith(":"):
            for site in sites(ast.parse(line)):
                if site.lead == lead:
                    found[ast.unparse(site.expression)] += 1
    return found


def _lines_by_scope(data):
    """For each scope, one line for each statement or header, by its position in the file."""
    lines = defaultdict(dict)
    for scope, node in statements(ast.parse(data)):
        if isinstance(node, Definition):
            line = f"def {node.name}:"
        else:
            line = ast.unparse(node).partition("\n")[0]
        lines[scope][node.lineno, node.col_offset] = line
    return lines
