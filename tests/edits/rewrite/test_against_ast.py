"""Seeded rewrites, each compared with a syntax tree that is built without the engine.

REWRITE_TEST_SEED picks other cases, and REWRITE_TEST_ROUNDS multiplies their number.
"""

import ast
import copy
import os
import random
import re
import textwrap
from unittest.mock import ANY

import pytest

from tests.edits.rewrite import grammar
from tests.edits.rewrite.helpers import edit
from tests.edits.rewrite.oracle import (
    Case,
    Fault,
    at,
    enclosing,
    judge,
    parse,
    put,
    restyle,
    shape,
    span,
    walk,
)
from tests.support import effort
from tests.support.releases import release
from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.rewrite import Action

SEED = os.environ.get("REWRITE_TEST_SEED", "0")
ROUNDS = int(os.environ.get("REWRITE_TEST_ROUNDS", "1"))
VALUES_IN_EACH_PLACE = effort.cases(2, long=5)
HOLE = "hole_"
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)

# Generated code such as `(a, b)()` compiles with a warning.
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")


@pytest.fixture
def rng(request):
    return random.Random(f"{SEED} {request.node.name}")


def hosted(code, *others):
    """A module with the code inside a function, which suits the other pieces of code too."""
    header = "def host():"
    everything = " ".join([code, *others])
    if "nonlocal" in everything:
        header = "def host(a, b, c, w, first):"
    if re.search("await|async", everything):
        header = f"async {header}"
    # A line that starts within a triple-quoted string is a part of its value.
    body = textwrap.indent(code, "    ").replace('"""p\n    ', '"""p\n')
    return f"{header}\n    head = 'ü😀'\n{body}\n    tail = head\n"


def hosted_paths(text):
    """The paths of the code that `hosted` was given."""
    (host,) = ast.parse(text).body
    return [("body", 0, "body", index) for index in range(1, len(host.body) - 1)]


def hole_in(template):
    """The tree of a template, and the path of its `$X` or `$$$B`."""
    tree = ast.parse(re.sub(r"\$X|\$\$\$B", HOLE, template))
    (path,) = [path for path, node in walk(tree) if node == HOLE]
    if path[-1] == "id":
        return tree, path[:-1]
    return tree, path


def position(tree, path):
    """The field that a path ends in, such as "Call.args"."""
    if isinstance(path[-1], int):
        path = path[:-1]
    return f"{type(at(tree, path[:-1])).__name__}.{path[-1]}"


def fields_of_type(*kinds):
    return {field for field, kind in grammar.fields_of_the_grammar().items() if kind in kinds}


# Expressions


def value_node(value):
    """The tree of an expression, a starred argument or a slice."""
    if value.startswith("*") and "," not in value:
        return ast.parse(f"f({value})").body[0].value.args[0]
    try:
        return ast.parse(f"({value})").body[0].value
    except SyntaxError:
        return ast.parse(f"t[{value}]").body[0].value.slice


def filled(template, value):
    """The template's tree with the value's tree as `$X`, and its plainest spelling or None."""
    tree, path = place_of(template)
    node = value_node(value)
    if isinstance(node, ast.Starred) and path[-1] == "slice":
        node = ast.Tuple([node], ast.Load())
    put(tree, path, node)
    for spelling in (value, f"({value})", f"(({value}))"):
        text = template.replace("$X", spelling)
        if shape(parse(text)) == shape(tree):
            return tree, text
    return tree, None


def place_of(template):
    """As `hole_in`, and also for the places in a `case` where a bare name is no expression."""
    if not re.search(r"case \{?\$X:", template):
        return hole_in(template)
    tree, path = hole_in(template.replace("$X", "$X.x"))
    return tree, path[:-1]


def is_in_a_string(place):
    return bool(re.search(r"= [ft]['\"]", place))


def moved(value, find, replace, rng):
    """The case in which `find` captures the value and `replace` pastes it, if `find` can."""
    source_template = hosted(find, replace, value)
    _, source = filled(source_template, value)
    if source is None:
        return None
    _, path = place_of(source_template)
    if path[-1] == "slice" and isinstance(value_node(value), ast.Starred):
        value += ","  # the index of `p[*a]` is a tuple, and that is what `$X` captures
    expected, spelling = filled(hosted(replace, find, value), value)
    case = Case(edit(find, replace=replace), restyle(source, rng), expected, hosted_paths(source))
    case.captured = [path]
    # The docs leave open whether `$` in an f-string's braces is a capture.
    case.may_refuse = spelling is None or is_in_a_string(find) or is_in_a_string(replace)
    return case


def carrier_of(value, rng):
    """A statement from which the value can be captured."""
    if isinstance(value_node(value), ast.Starred):
        return rng.choice(["old = w($X)", "old = w(z, $X)"])
    carriers = ["old = $X", "old = w($X)", "old = w[$X]"]
    if re.match(r"\w?:(?!=)", value):
        return "old = w[$X]"
    return rng.choice(carriers)


def captured_from(place, value, rng):
    sinks = [carrier_of(value, rng), "old = $X.w", "old = w * $X", "old = [$X, w]"]
    return moved(value, place, rng.choice(sinks), rng)


def pasted_into(place, value, rng):
    return moved(value, carrier_of(value, rng), place, rng)


def wrapped_in(place, value, rng):
    """The outline stays, so only the captured expression's text may change."""
    wrapper = rng.choice(["$X.w", "$X[w]", "w($X)", "($X, w)"])
    if "with $X:" in place:
        wrapper = "$X.w"  # `with (a, w):` would have two items, which is another outline
    replace = place.replace("$X", wrapper)
    if "\n$X\n" in place or parse(hosted(replace.replace("$X", "a"))) is None:
        return None
    case = moved(value, place, replace, rng)
    if case and not is_in_a_string(place):
        case.changed = case.captured
    return case


def replaced_in(place, value, rng):
    """The place is the file's, and `find` matches only the expression that stands in it."""
    template = hosted(place, value)
    _, path = place_of(template)
    expected, spelling = filled(template, value)
    if re.search(r"^\*|^\w?:(?!=)", value):
        return None
    rule = edit("old.w", replace=f"({value})")
    if parse(hosted(value)) and "\n" not in value:
        rule = edit("old.w", replace=value)
    _, source = filled(template, "old.w")
    if source is None:
        return None
    case = Case(rule, restyle(source, rng), expected, [path], may_refuse=spelling is None)
    if "\n$X\n" in place:
        case.changed = [path[:-1]]
    return case


def unwrapped_in(place, value, rng):
    """As `replaced_in`, with a capture as the new expression."""
    template = hosted(place, value)
    _, path = place_of(template)
    _, inner = filled("old[$X]", value)
    if inner is None or value == "*a or b":
        return None
    _, source = filled(template, inner)
    if source is None or value == "*a":
        return None
    expected, spelling = filled(template, value)
    case = Case(edit("old[$X]", replace="$X"), restyle(source, rng), expected, [path])
    case.captured = [(*path, "slice")]
    case.may_refuse = spelling is None
    case.leaves_no_proof = True
    if "\n$X\n" in place:
        case.changed = [path[:-1]]
    return case


def expression_cases(build, places, per_place, rng):
    """Cases for each place. The values take turns, and a plain name always has one."""
    cases = []
    waiting = []
    for place in places:
        values = ["a"]
        for _ in range(per_place * ROUNDS):
            if not waiting:
                waiting = rng.sample(grammar.VALUES, len(grammar.VALUES))
            values.append(waiting.pop())
        for value in values:
            case = build(place, value, rng)
            if case:
                cases.append(case)
    return cases


def test_the_places_cover_every_expression_of_the_grammar():
    places = grammar.EXPRESSION_PLACES + grammar.PATTERN_PLACES
    covered = {position(*place_of(hosted(place))) for place in places}
    # `ast` calls the parts of a string expressions, but no code can be written as one.
    string_parts = {"JoinedStr.values", "FormattedValue.format_spec"}
    string_parts |= {"TemplateStr.values", "Interpolation.format_spec"}
    assert covered == fields_of_type("expr", "expr*") - string_parts


def test_the_values_cover_every_kind_of_expression():
    kinds = {type(value_node(value)).__name__ for value in grammar.VALUES}
    wanted = set(re.findall(r"[=|] (\w+)", ast.expr.__doc__))
    assert kinds == wanted - {"FormattedValue", "Interpolation"}


@pytest.mark.parametrize("build", [captured_from, pasted_into, wrapped_in])
def test_a_captured_expression(build, rng):
    judge(expression_cases(build, grammar.EXPRESSION_PLACES, VALUES_IN_EACH_PLACE, rng))


@pytest.mark.parametrize("build", [captured_from, pasted_into])
def test_every_place_has_a_case_that_must_apply(build, rng):
    for place in grammar.EXPRESSION_PLACES:
        assert is_in_a_string(place) or not build(place, "a", rng).may_refuse, place


@pytest.mark.parametrize("build", [replaced_in, unwrapped_in])
def test_an_expression_within_the_files_code(build, rng):
    places = grammar.EXPRESSION_PLACES + grammar.PATTERN_PLACES
    judge(expression_cases(build, places, VALUES_IN_EACH_PLACE, rng))


def test_a_capture_gains_parentheses_only_where_it_would_bind_differently(rng):
    def build(place, value, rng):
        _, source = filled(hosted("old = $X", place, value), value)
        expected, spelling = filled(hosted(place, value), value)
        # Parentheses that the capture has in the source may come with it.
        if spelling is None or f"old = {value}" not in (source or "") or is_in_a_string(place):
            return None
        rule = edit("old = $X", replace=place)
        limits[rule, source.encode()] = spelling.count("(")
        return Case(rule, source.encode(), expected, [])

    def check(case, result):
        if result.count(b"(") > limits[case.rule, case.source]:
            raise Fault("needless parentheses", result.decode())

    limits = {}
    judge(expression_cases(build, grammar.EXPRESSION_PLACES, 2, rng), check)


# Names


def test_the_places_cover_every_name_of_the_grammar():
    places = grammar.NAME_PLACES + grammar.OTHER_NAME_PLACES
    covered = {position(*hole_in(hosted(place))) for place in places}
    assert covered - {"List.elts"} == fields_of_type("identifier", "identifier*") - {"Name.id"}


def test_a_captured_name(rng):
    cases = []
    for place in grammar.NAME_PLACES + grammar.OTHER_NAME_PLACES:
        for _ in range(3 * ROUNDS):
            other = rng.choice(["old = w.$X", "old = w($X=z)", "old = $X", "def old($X): w"])
            for find, replace in [(place, other), (other, place)]:
                name = rng.choice(["é", "match", "_n1"])
                if "nonlocal" in place:
                    name = "first"
                source = hosted(find.replace("$X", name), replace)
                expected = parse(hosted(replace.replace("$X", name), find))
                rule = edit(find, replace=replace)
                case = Case(rule, restyle(source, rng), expected, hosted_paths(source))
                case.may_refuse = place in grammar.OTHER_NAME_PLACES
                cases.append(case)
    judge(cases)


def test_only_a_name_is_pasted_as_a_name(rng):
    cases = []
    for place in grammar.NAME_PLACES + grammar.OTHER_NAME_PLACES:
        if place != "v = [$X]":
            for value in ["a + b", "a, b", "a(b)", "1"]:
                source = restyle(hosted(f"old = {value}"), rng)
                cases.append(Case(edit("old = $X", replace=place), source, None, []))
    judge(cases, least_applied=0)


# Runs


NEIGHBOURS = {"entries": "w: z", "pairs": "0: w"}


def with_items(place, items, is_tuple=False):
    """The place's code with the items. `is_tuple` keeps one item a tuple."""
    text = place.separator.join(items)
    if is_tuple and len(items) == 1:
        text += ","
    return place.code.replace("$$$", text)


def parenthesised(item):
    """The item in parentheses, if it is an expression that could bind to its surroundings."""
    if item in grammar.VALUES and not re.search(r"^\*a( or b)?$|^\w?:(?!=)|^a$", item):
        return f"({item})"
    return item


def runs_for(place, rng):
    runs = list(grammar.RUNS[place.family])
    if place.family == "values":
        plain = [
            value for value in grammar.VALUES if value != parenthesised(value) and "\n" not in value
        ]
        runs.append([parenthesised(value) for value in rng.sample(plain, 3)])
        runs.append([parenthesised(rng.choice(plain)), "a"])
    return runs


def paths_of_value_names(source):
    """The paths of the nodes named a, b or c in hosted code. They lie within the captured run."""
    tree = ast.parse(source)
    paths = []
    for statement in hosted_paths(source):
        for path, node in walk(at(tree, statement), statement):
            if node in ("a", "b", "c") and path[-1] in ("id", "arg", "name"):
                paths.append(path[:-1])
    return paths


def spliced(origin, destination, items, rng):
    """The case in which a run moves from one place to another, perhaps between other items."""
    neighbour = NEIGHBOURS.get(destination.family, "w")
    before, after = rng.choice([([neighbour], []), ([], [neighbour]), ([], [])])
    is_bare = destination.is_tuple and "($$$)" not in destination.code
    # A lone short run could be read as a tuple or not, and an empty `{}` is no set.
    is_unclear = len(items) < 2 and (is_bare or "{$$$}" in destination.code)
    if not before and not after and (is_unclear or origin.code == destination.code):
        after = [neighbour]
    capture = rng.choice(["$$$", "$$$R"])
    find = with_items(origin, [capture])
    replace = with_items(destination, [*before, capture, *after])
    if origin != destination:
        replace = f"moved = here\n{replace}"

    # `t[a]` holds a run of one subscript, but `return a` holds no tuple.
    old = with_items(origin, items, origin.is_tuple and "p[" not in origin.code)
    new = with_items(destination, [*before, *items, *after], destination.is_tuple)
    if origin != destination:
        new = f"moved = here\n{new}"
    source = hosted(old, new)
    if parse(source) is None or (not items and not re.search(r"[(\[]\$|lambda", origin.code)):
        return None
    rule = edit(find, replace=replace)
    case = Case(rule, restyle(source, rng), parse(hosted(new, old)), hosted_paths(source))
    are_promised = origin.is_promised and destination.is_promised
    case.may_refuse = not are_promised or origin.family != destination.family
    if origin.separator == destination.separator:
        case.captured = paths_of_value_names(source)
    return case


def lists_that_differ(one, other):
    """The fields in which two trees have lists of different lengths."""
    fields = set()
    if isinstance(one, ast.AST) and type(one) is type(other):
        for field, value in ast.iter_fields(one):
            counterpart = getattr(other, field)
            if not isinstance(value, list):
                fields |= lists_that_differ(value, counterpart)
            elif len(value) != len(counterpart):
                fields.add(f"{type(one).__name__}.{field}")
            else:
                for pair in zip(value, counterpart, strict=True):
                    fields |= lists_that_differ(*pair)
    return fields


def test_the_places_cover_every_list_of_the_grammar():
    covered = set()
    for place in grammar.RUN_PLACES:
        for items in grammar.RUNS[place.family]:
            whole = parse(hosted(with_items(place, items, place.is_tuple)))
            part = parse(hosted(with_items(place, items[:1], place.is_tuple)))
            covered |= lists_that_differ(whole, part)
    for place in grammar.BLOCK_PLACES:
        tree, path = hole_in(place)
        covered.add(position(tree, path[:-1]))
    lists = {name for name, kind in grammar.fields_of_the_grammar().items() if kind.endswith("*")}
    # Clauses, operators and the parts of strings cannot be written as `$$$`. `$$$ = v` is a tuple.
    assert lists - covered - {"TemplateStr.values"} == {
        "Assign.targets",
        "Compare.comparators",
        "Compare.ops",
        "DictComp.generators",
        "GeneratorExp.generators",
        "JoinedStr.values",
        "ListComp.generators",
        "Match.cases",
        "MatchOr.patterns",
        "Module.type_ignores",
        "SetComp.generators",
        "Try.handlers",
        "TryStar.handlers",
    }


def test_a_run_is_spliced_where_it_stood(rng):
    cases = []
    for place in grammar.RUN_PLACES * 2 * ROUNDS:
        for items in runs_for(place, rng):
            cases.append(spliced(place, place, items, rng))
    judge([case for case in cases if case])


def test_a_run_is_spliced_into_another_place(rng):
    cases = []
    for place in grammar.RUN_PLACES * ROUNDS:
        family = [other for other in grammar.RUN_PLACES if other.family == place.family]
        for items in runs_for(place, rng):
            cases.append(spliced(place, rng.choice(family), items, rng))
            cases.append(spliced(rng.choice(family), place, items, rng))
        if place.family not in ("entries", "pairs"):
            call = grammar.RunPlace("old = z($$$)", "values")
            cases.append(spliced(call, place, ["a", "b"], rng))
            cases.append(spliced(place, call, ["a", "b"], rng))
    judge([case for case in cases if case])


# Statements


def moved_statements(find, replace, statements, rng):
    """The case in which statements move from one block to another."""
    templates = [find, replace]
    if "async" in find + replace or rng.random() < 0.5:
        templates = [hosted(find, replace), hosted(replace, find)]
    source_template, result_template = templates
    indent = re.search(r"( *)\$\$\$B", source_template)[1]
    block = textwrap.indent("\n".join(statements), indent)
    source = source_template.replace(f"{indent}$$$B", block) + "\n"

    _, hole = hole_in(source_template)
    *body, first, _ = hole
    count = len(ast.parse("\n".join(statements)).body)
    captured = [(*body, first + offset) for offset in range(count)]
    tree = ast.parse(source)
    expected, hole = hole_in(result_template)
    *body, first, _ = hole
    at(expected, body)[first : first + 1] = [at(tree, path) for path in captured]

    changed = [("body", index) for index in range(len(tree.body))]
    if source_template != find:
        changed = hosted_paths(source)
    if count == 1 and rng.random() < 0.5:
        find = find.replace("$$$B", "$B")
        replace = replace.replace("$$$B", "$B")
    case = Case(edit(find, replace=replace), restyle(source, rng), expected, changed, captured)
    # Under one header, the new code may match the old: `with p: $$$B` matches any `with p`.
    case.leaves_no_proof = find.splitlines()[0] == replace.splitlines()[0]
    return case


def test_captured_statements(rng):
    cases = []
    for place in grammar.BLOCK_PLACES * 5 * ROUNDS:
        other = rng.choice([other for other in grammar.BLOCK_PLACES if other != place])
        for find, replace in [(place, other), (other, place)]:
            statements = rng.sample(grammar.STATEMENTS, rng.randint(1, 3))
            cases.append(moved_statements(find, replace, statements, rng))
    judge(cases)


# Every action, on any module

NEW_VALUES = [
    "probe_",
    "probe_ or z",
    "lambda y, z: probe_",
    "(probe_, '#)é')",
    "probe_(\n    z,\n)",
]
NEW_STATEMENTS = [
    "probe_()",
    "probe_ = 1  # why\ndel probe_",
    "if probe_:\n    probe_('''\n é''')  # why",
    "@z\ndef probe_():\n    return 1",
]


def written(node):
    """A node's code as a `find`, or None if `ast.unparse` does not write it faithfully."""
    for call in ast.walk(node):
        if isinstance(call, ast.Call) and call.keywords and call.args:
            last = call.args[-1]
            keyword = call.keywords[0]
            if (last.lineno, last.col_offset) > (keyword.lineno, keyword.col_offset):
                return None
    try:
        code = ast.unparse(node)
        (parsed,) = ast.parse(code).body
    except (SyntaxError, ValueError):
        return None
    if isinstance(node, ast.expr):
        parsed = parsed.value
    if shape(parsed) != shape(node):
        return None
    return code


class Subject:
    """A module to edit. `tree` is changed into the expected result."""

    def __init__(self, source, rng):
        self.source = source
        self.rng = rng
        self.tree = ast.parse(source)
        self.nodes = [pair for pair in walk(self.tree) if isinstance(pair[1], ast.AST)]

    def pick(self, *kinds):
        """The path of a random node of one of the kinds."""
        paths = [path for path, node in self.nodes if isinstance(node, kinds)]
        if not paths:
            raise Unsuitable
        return self.rng.choice(paths)

    def dotted_name(self, path):
        steps = enclosing(self.tree, path, DEFINITIONS)
        return ".".join(at(self.tree, step).name for step in steps)

    def is_ambiguous(self, path):
        """Whether another definition has the same dotted name."""
        names = [self.dotted_name(p) for p, node in self.nodes if isinstance(node, DEFINITIONS)]
        return names.count(self.dotted_name(path)) > 1

    def is_in_a_string(self, path):
        outer = [at(self.tree, step) for step in enclosing(self.tree, path[:-1], ast.expr)]
        return any(type(node).__name__ in ("JoinedStr", "TemplateStr") for node in outer)

    def is_elif(self, path):
        start, _ = span(self.source, at(self.tree, path))
        return self.source.startswith(b"elif", start)

    def matches(self, path, pattern):
        """The paths of the nodes that equal the pattern, and an `inside` that holds just those."""
        wanted = shape(pattern)
        found = [p for p, node in self.nodes if type(node) is type(pattern)]
        found = [p for p in found if shape(at(self.tree, p)) == wanted]
        inside = None
        scopes = enclosing(self.tree, path[:-1], DEFINITIONS)
        if scopes and not self.is_ambiguous(scopes[-1]) and self.rng.random() < 0.7:
            scope = scopes[-1]
            within = [p for p in found if p[: len(scope)] == scope]
            # The docs do not say whether a definition's header is inside it.
            if all(p[len(scope) : len(scope) + 1] == ("body",) for p in within):
                found = within
                inside = self.dotted_name(scope)
        if len(found) > 3 or not all(self.is_code(p) for p in found):
            raise Unsuitable
        return found, inside

    def is_code(self, path):
        """False for the parts of strings and patterns, and for `f"{x=}"`, which prints its code."""
        if enclosing(self.tree, path, ast.pattern) or path[-1] == "format_spec":
            return False
        if position(self.tree, path) in ("JoinedStr.values", "TemplateStr.values"):
            return False
        for string in enclosing(self.tree, path, ast.JoinedStr):
            for part in at(self.tree, string).values:
                if isinstance(part, ast.Constant) and part.value.rstrip().endswith("="):
                    return False
        return True

    def anchor(self, path):
        """A node's `find`, the paths that it matches, and its `inside`."""
        node = at(self.tree, path)
        if isinstance(node, ast.Expr):
            return self.anchor((*path, "value"))
        find = written(node)
        if find is None or isinstance(node, ast.Starred | ast.Name):
            raise Unsuitable
        return find, *self.matches(path, node)

    def case(self, rule, changed, **options):
        """The case that expects `tree`, or a refusal if that does not compile."""
        expected = self.tree
        try:
            compile(ast.fix_missing_locations(expected), "<case>", "exec", dont_inherit=True)
        except SyntaxError:
            expected = None
        return Case(rule, self.source, expected, changed, **options)

    def refusal(self, rule):
        return Case(rule, self.source, None, [])


class Unsuitable(Exception):
    """The chosen node makes no case whose result the docs settle."""


def replace_expression(subject):
    find, paths, inside = subject.anchor(subject.pick(ast.expr))
    code = subject.rng.choice(NEW_VALUES)
    for path in paths:
        if isinstance(getattr(at(subject.tree, path), "ctx", None), ast.Store | ast.Del):
            raise Unsuitable
        # Python 3.11 allows no line break and not every quote in an f-string.
        if subject.is_in_a_string(path):
            code = "probe_ or z"
    for path in paths:
        put(subject.tree, path, value_node(code))
    return subject.case(edit(find, replace=code, inside=inside, count=len(paths)), paths)


def replace_statement(subject):
    find, paths, inside = subject.anchor(subject.pick(ast.stmt))
    if not isinstance(at(subject.tree, paths[0]), ast.stmt) or any(map(subject.is_elif, paths)):
        raise Unsuitable
    code = subject.rng.choice([*NEW_STATEMENTS, ""])
    for *block, index in reversed(paths):
        body = at(subject.tree, block)
        body[index : index + 1] = ast.parse(code).body
        if not body and block != ["body"]:
            body.append(ast.Pass())
    rule = edit(find, replace=code, inside=inside, count=len(paths))
    return subject.case(rule, paths, leaves_no_proof=not code)


def replace_capture(subject):
    """One expression of a statement is captured, and gains an attribute."""
    tree = subject.tree
    path = subject.pick(ast.expr)
    node = at(tree, path)
    statement = enclosing(tree, path, ast.stmt)[-1]
    is_target = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
    is_no_value = written(node) is None or isinstance(node, ast.Starred)
    if is_target or is_no_value or isinstance(at(tree, statement), (ast.Expr, *DEFINITIONS)):
        raise Unsuitable
    if not subject.is_code(path) or subject.is_in_a_string(path):
        raise Unsuitable
    pattern = copy.deepcopy(at(tree, statement))
    hole = path[len(statement) :]
    put(pattern, hole, ast.copy_location(ast.Name(HOLE, ast.Load()), node))
    code = written(pattern)
    put(pattern, hole, ANY)
    if hole[-2:-1] == ("args",):
        # The capture would match a keyword argument too.
        put(pattern, hole[:-1], ANY)
        put(pattern, (*hole[:-2], "keywords"), ANY)
    paths, inside = subject.matches(statement, pattern)
    if code is None or len(paths) > 1:
        raise Unsuitable
    put(tree, path, ast.Attribute(node, "probe_", ast.Load()))
    rule = edit(code.replace(HOLE, "$X"), replace=code.replace(HOLE, "$X.probe_"), inside=inside)
    return subject.case(rule, [path], captured=[path], only_adds=True)


def insert(subject, action, offset):
    find, paths, inside = subject.anchor(subject.pick(subject.rng.choice([ast.stmt, ast.expr])))
    code = subject.rng.choice(NEW_STATEMENTS)
    rule = edit(find, inside=inside, count=len(paths), **{action: code})
    statements = {enclosing(subject.tree, path, ast.stmt)[-1]: None for path in paths}
    if any(map(subject.is_elif, statements)):
        return subject.refusal(rule)
    places = [(at(subject.tree, path[:-1]), at(subject.tree, path)) for path in statements]
    for body, statement in places:
        index = body.index(statement) + offset
        body[index:index] = ast.parse(code).body
    return subject.case(rule, list(statements), only_adds=True)


def insert_before(subject):
    return insert(subject, "insert_before", 0)


def insert_after(subject):
    return insert(subject, "insert_after", 1)


def holder_anchor(subject, path):
    """As `anchor`, with perhaps the assignment or `return` that holds the node as `find`."""
    tail = ("value",)
    if isinstance(at(subject.tree, path[:-1]), ast.Await):
        tail = ("value", "value")
    statement = path[: -len(tail)]
    is_held = isinstance(at(subject.tree, statement), ast.Assign | ast.AnnAssign | ast.Return)
    if is_held and path == statement + tail and subject.rng.random() < 0.6:
        find, paths, inside = opened_anchor(subject, statement, tail)
        return find, [match + tail for match in paths], inside
    return opened_anchor(subject, path, ())


def opened_anchor(subject, path, tail):
    """As `anchor`, with perhaps `$$$` for the entries of the node at `tail` within it."""
    pattern = copy.deepcopy(at(subject.tree, path))
    node = at(pattern, tail)
    if not isinstance(node, ast.Call | ast.List | ast.Subscript) or subject.rng.random() < 0.4:
        return subject.anchor(path)
    hole = ast.Name(HOLE, ast.Load())
    entries = {"args": [hole], "keywords": [], "elts": [hole], "slice": hole}
    fields = [field for field in node._fields if field in entries]
    for field in fields:
        setattr(node, field, entries[field])
    find = written(pattern)
    if find is None:
        raise Unsuitable
    for field in fields:
        setattr(node, field, ANY)
    return find.replace(HOLE, "$$$"), *subject.matches(path, pattern)


def add_argument(subject):
    find, paths, inside = holder_anchor(subject, subject.pick(ast.Call))
    value = subject.rng.choice(NEW_VALUES)
    if any(map(subject.is_in_a_string, paths)):
        value = "probe_"
    for path in paths:
        keywords = at(subject.tree, path).keywords
        named = [keyword for keyword in keywords if keyword.arg]
        if keywords[: len(named)] != named:
            raise Unsuitable
        keywords.insert(len(named), ast.keyword("new_", value_node(value)))
    rule = edit(find, add_argument=f"new_={value}", inside=inside, count=len(paths))
    return subject.case(rule, paths, only_adds=True)


def add_item(subject):
    kinds = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript)
    find, paths, inside = holder_anchor(subject, subject.pick(*kinds))
    code = subject.rng.choice(NEW_VALUES)
    for path in paths:
        is_target = isinstance(getattr(at(subject.tree, path), "ctx", None), ast.Store | ast.Del)
        if is_target or subject.is_in_a_string(path):
            code = "probe_"
    for path in paths:
        node = at(subject.tree, path)
        item = value_node(code)
        if isinstance(node, ast.Subscript):
            if not isinstance(node.slice, ast.Tuple):
                node.slice = ast.Tuple([node.slice], ast.Load())
            node.slice.elts.append(item)
        elif isinstance(node, ast.Dict):
            node.keys.append(ast.Name("new_", ast.Load()))
            node.values.append(item)
        else:
            item.ctx = getattr(node, "ctx", ast.Load())
            node.elts.append(item)
    if isinstance(node, ast.Dict):
        code = f"new_: {code}"
    rule = edit(find, add_item=code, inside=inside, count=len(paths))
    return subject.case(rule, paths, only_adds=True)


def add_parameter(subject):
    path = subject.pick(*FUNCTIONS)
    code = subject.rng.choice(["probe_", "probe_: z[1, 2]", "probe_=')'", "probe_: z | None = 1"])
    rule = edit(inside=subject.dotted_name(path), add_parameter=code)
    if subject.is_ambiguous(path):
        return subject.refusal(rule)
    new = ast.parse(f"def f(*, {code}): pass").body[0].args
    (default,) = new.kw_defaults
    old = at(subject.tree, path).args
    if old.vararg or old.kwonlyargs or (old.defaults and default is None):
        old.kwonlyargs += new.kwonlyargs
        old.kw_defaults.append(default)
    else:
        old.args += new.kwonlyargs
        if default:
            old.defaults.append(default)
    return subject.case(rule, [path], only_adds=True)


def add_import(subject):
    code = subject.rng.choice(["import probe_.z", "from .z import y as probe_, new_"])
    body = subject.tree.body
    is_import = [isinstance(node, ast.Import | ast.ImportFrom) for node in body]
    index = 0
    if ast.get_docstring(subject.tree) is not None:
        index = 1
    if any(is_import) and not is_import[index]:
        raise Unsuitable  # code above the first import: either side of it would do
    while index < len(body) and is_import[index]:
        index += 1
    beside = [("body", other) for other in (index - 1, index) if 0 <= other < len(body)]
    body[index:index] = ast.parse(code).body
    return subject.case(edit(add_import=code), beside[:1], only_adds=True)


def append(subject):
    path = subject.pick(ast.Module, *DEFINITIONS)
    code = subject.rng.choice(NEW_STATEMENTS)
    rule = edit(inside=subject.dotted_name(path) or None, append=code)
    if subject.is_ambiguous(path):
        return subject.refusal(rule)
    body = at(subject.tree, path).body
    if not body:
        raise Unsuitable
    last = (*path, "body", len(body) - 1)
    body += ast.parse(code).body
    return subject.case(rule, [last], only_adds=True)


BUILDERS = [
    replace_expression,
    replace_statement,
    replace_capture,
    insert_before,
    insert_after,
    add_argument,
    add_item,
    add_parameter,
    add_import,
    append,
]


def case_on(source, build, rng):
    """A case that edits the source, or None if a few tries find no place for one."""
    for _ in range(4):
        try:
            return build(Subject(source, rng))
        except Unsuitable:
            continue
    return None


def test_every_action_has_a_builder():
    for action in Action:
        assert any(build.__name__.startswith(action.value) for build in BUILDERS)


@pytest.mark.parametrize("build", BUILDERS)
def test_an_action_on_written_modules(build, rng):
    cases = []
    for module in grammar.MODULES * effort.cases(4, long=8) * ROUNDS:
        cases.append(case_on(restyle(module, rng, changes=12), build, rng))
    judge([case for case in cases if case], least_applied=0.75)


@pytest.fixture(scope="module")
def real_files():
    paths = sorted((release("0.24.0") / "vllm").rglob("*.py"))
    return [path for path in paths if 1_000 < path.stat().st_size < 12_000]


@pytest.mark.parametrize("build", BUILDERS)
def test_an_action_on_real_files(build, real_files, rng):
    cases = []
    for path in rng.choices(real_files, k=20 * ROUNDS):
        source = path.read_bytes().replace(b"\n", rng.choice([b"\n", b"\n", b"\r\n"]))
        cases.append(case_on(source, build, rng))
    judge([case for case in cases if case], least_applied=0.75)


@pytest.mark.parametrize("above", ["", "'doc'\n", "import sys\n"])
@pytest.mark.parametrize("use", ["x = os.sep", "class C:\n    x = os.sep", "def f(x=os.sep): pass"])
@pytest.mark.parametrize("below", ["import os", "import re", "import re, os.path"])
def test_an_added_import_is_bound_before_its_use(above, use, below):
    source = f"{above}{use}\n{below}\n"
    result = rewrite.apply(edit(add_import="import os"), source.encode())
    expected = f"{above}import os\n{use}\n{below}\n"
    assert ast.unparse(ast.parse(result)) == ast.unparse(ast.parse(expected))
