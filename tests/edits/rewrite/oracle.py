"""The judge of a rewrite: syntax trees built with `ast` alone, and layouts that keep a tree.

A *path* leads from a module to one of its nodes: a tuple of field names and list indexes. It holds
for every layout of that module.
"""

import ast
import difflib
import functools
import io
import re
import sys
import tokenize
import warnings
from collections import Counter
from dataclasses import dataclass

from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.rewrite import Rewrite
from vllm_patchkit.runtime.errors import ConflictError, UsageError

# These follow from a node's place or spelling. `str` is the source text of a t-string's field.
IGNORED_FIELDS = {"ctx", "kind", "simple", "str", "type_comment"}


def parse(text):
    """The tree of the text, or None if it does not compile."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            compile(text, "<case>", "exec", dont_inherit=True)
            return ast.parse(text)
        except SyntaxError:
            return None


def shape(node):
    """A tree as nested tuples, equal for equal code. `mock.ANY` in a tree equals anything."""
    if isinstance(node, list):
        return tuple([shape(item) for item in node])
    if isinstance(node, ast.Constant):
        return ("Constant", repr(node.value))
    if isinstance(node, ast.AST):
        fields = [field for field in node._fields if field not in IGNORED_FIELDS]
        return (type(node).__name__, *[shape(getattr(node, field, None)) for field in fields])
    return node


def walk(node, path=()):
    """Each node and each identifier within a node, with its path."""
    yield path, node
    if not isinstance(node, ast.AST) or isinstance(node, ast.Constant):
        return
    for field, value in ast.iter_fields(node):
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from walk(item, (*path, field, index))
        elif value is not None and field not in IGNORED_FIELDS:
            yield from walk(value, (*path, field))


def at(node, path):
    """What stands at the path."""
    for step in path:
        if isinstance(step, int):
            node = node[step]
        else:
            node = getattr(node, step)
    return node


def put(tree, path, value):
    """Replaces what stands at the path."""
    holder = at(tree, path[:-1])
    if isinstance(holder, list):
        holder[path[-1]] = value
    else:
        setattr(holder, path[-1], value)


def enclosing(tree, path, kind):
    """The paths of the nodes of that kind on the way down the path, outermost first."""
    steps = [path[:length] for length in range(len(path) + 1)]
    return [step for step in steps if isinstance(at(tree, step), kind)]


def span(source, node):
    """The offsets at which a node starts and ends in the source's bytes, decorators included."""
    lines = source.splitlines(keepends=True)
    start = len(b"".join(lines[: node.lineno - 1])) + node.col_offset
    end = len(b"".join(lines[: node.end_lineno - 1])) + node.end_col_offset
    if getattr(node, "decorator_list", None):
        first, _ = span(source, node.decorator_list[0])
        start = source.rindex(b"@", 0, first)
    return start, end


# Each is (a regular expression, what one of its matches becomes).
RESPELLINGS = [
    (rb"(?<=[(\[{,]) ?| (?=\w)", b"  # note %d: ), 'x\n            "),
    (rb"(?=[)\]}.])", b"  # note %d\n  "),
    (rb"(?=[)\]}])", b","),
    (rb"(?<=\S) (?=\S)", b" \\\n      "),
    (rb"(?<=\S) (?=\S)", b""),
    (rb"(?<=[^:\n])\n +", b"; "),
    (rb"(?<=:)\n +", b" "),
    (rb"(?=\n)", "  # note %d: é (".encode()),
    (rb"(?=\n)", b"\n\n    # note %d"),
]


def restyle(text, rng, changes=8):
    """The same code in a random layout. A change that alters the tree is left out."""
    source = text.encode()
    tree = ast.parse(source)
    wanted = shape(tree)
    for number in range(rng.randint(0, changes)):
        if rng.random() < 0.25:
            attempt = _with_parentheses(source, tree, rng, number)
        else:
            attempt = _respelled(source, rng, number)
        new_tree = parse(attempt)
        if shape(new_tree) == wanted:
            source = attempt
            tree = new_tree
    if rng.random() < 0.2:
        attempt = re.sub(rb"(?m)^(    )+", lambda run: b"\t" * (len(run[0]) // 4), source)
        if shape(parse(attempt)) == wanted:
            source = attempt
    if rng.random() < 0.1:
        source = source.removesuffix(b"\n")
    if rng.random() < 0.2:
        source = source.replace(b"\n", b"\r\n")
    return source


def _with_parentheses(source, tree, rng, number):
    expressions = [node for node in ast.walk(tree) if isinstance(node, ast.expr)]
    for node in ast.walk(tree):
        # Parentheses are not redundant in `(x): int`: they keep `x` out of `__annotations__`.
        if isinstance(node, ast.AnnAssign):
            expressions.remove(node.target)
    if not expressions:
        return source
    start, end = span(source, rng.choice(expressions))
    opening, closing = rng.choice([(b"(", b")"), (b"(  # note %d\n        " % number, b"\n    )")])
    return source[:start] + opening + source[start:end] + closing + source[end:]


def _respelled(source, rng, number):
    pattern, new = rng.choice(RESPELLINGS)
    places = list(re.finditer(pattern, source))
    if not places:
        return source
    place = rng.choice(places)
    return source[: place.start()] + new.replace(b"%d", b"%d" % number) + source[place.end() :]


@dataclass
class Case:
    """An edit, a source, and what the docs promise about the result."""

    rule: Rewrite
    source: bytes
    expected: ast.Module | None  # None if no result is right
    changed: list  # the paths of the nodes whose text may change, or beside which text goes
    captured: tuple = ()  # the paths of neighbouring nodes whose text must be in the result
    may_refuse: bool = False  # the tree has no spelling, or the docs do not promise the edit
    only_adds: bool = False
    leaves_no_proof: bool = False  # the new code is part of the old: a second run may conflict


class Fault(Exception):
    """A broken promise. Its arguments are the kind of fault and the details."""


def result_of(case):
    """The edited source, or None after a refusal that the case allows."""
    try:
        rewrite.validate(case.rule)
        return rewrite.apply(case.rule, case.source)
    except (ConflictError, UsageError) as error:
        if case.expected is None or case.may_refuse or _is_beyond_python_311(case):
            return None
        raise Fault("refused", str(error)) from error


def check(case, result):
    """Raises a Fault unless the result keeps every promise."""
    if case.expected is None:
        raise Fault("not refused", _difference(case.source, result))
    tree = parse(result)
    if tree is None:
        raise Fault("does not compile", _difference(case.source, result))
    if shape(tree) != shape(case.expected):
        wanted = ast.dump(case.expected, indent=1).encode()
        trees = _difference(wanted, ast.dump(tree, indent=1).encode())
        edited = _difference(case.source, result)
        raise Fault("wrong tree", f"{edited}\nthe expected tree (-) and the result's (+):\n{trees}")
    lost = _lost_text(case, result)
    if lost:
        raise Fault(lost, _difference(case.source, result))
    _check_second_run(case, result)


def _check_second_run(case, result):
    try:
        again = rewrite.apply(case.rule, result)
    except ConflictError as error:
        if case.leaves_no_proof:
            return
        raise Fault("second run conflicts", str(error)) from error
    if again != result:
        raise Fault("applies twice", _difference(result, again))
    if not rewrite.is_present(case.rule, result):
        raise Fault("not present afterwards", _difference(case.source, result))


def _is_beyond_python_311(case):
    """Whether the edit touches a multi-line f-string, in which 3.11 cannot always locate code."""
    if sys.version_info >= (3, 12):
        return False
    tree = ast.parse(case.source)
    for path in case.changed:
        for node in ast.walk(at(tree, _locatable(tree, path))):
            if isinstance(node, ast.JoinedStr) and node.lineno != node.end_lineno:
                return True
    return False


def _locatable(tree, path):
    """The path; on 3.11, whose offsets within f-strings are unreliable, that of its f-string."""
    strings = enclosing(tree, path, ast.JoinedStr)
    if strings and sys.version_info < (3, 12):
        return strings[0]
    return path


def _outer_span(source, tree, paths):
    """The offsets at which the first of the nodes starts and the last ends."""
    if not paths:
        return 0, len(source)
    starts, ends = zip(*[span(source, at(tree, _locatable(tree, p))) for p in paths], strict=True)
    return min(starts), max(ends)


def _lost_text(case, result):
    """What the edit should have kept of the source's text and has not, or None."""
    source = case.source
    tree = ast.parse(source)
    start, end = _outer_span(source, tree, case.changed)
    if any(isinstance(at(tree, path), ast.stmt) for path in case.changed):
        lost = _lost_around_statements(case, result, start, end)
        if lost:
            return lost
    elif case.changed and not (result.startswith(source[:start]) and result.endswith(source[end:])):
        return "bytes outside the expression changed"
    if b"\r\n" in source and result.count(b"\r\n") != result.count(b"\n"):
        return "mixed line ends"
    if case.only_adds and not _is_subsequence(_without_layout(source), _without_layout(result)):
        return "old text is gone"
    if case.captured and _locatable(tree, case.captured[0]) == case.captured[0]:
        start, end = _outer_span(source, tree, case.captured)
        if _without_layout(source[start:end]) not in _without_layout(result):
            return "a capture's text changed"
    return None


def _lost_around_statements(case, result, start, end):
    """Statements may re-flow the logical lines that they share, but no others."""
    source = case.source
    lines = source.splitlines(keepends=True)
    logical_lines, comments = _tokens(source)
    first = source.count(b"\n", 0, start) + 1
    last = source.count(b"\n", 0, end) + 1
    touched = [line for line in logical_lines if line.start <= last and line.stop > first]
    above = lines[: touched[0].start - 1]
    below = lines[touched[-1].stop - 1 :]
    if not _is_subsequence(b"".join(above + below).splitlines(), result.splitlines()):
        return "a line outside the edit changed"
    # New code may go on either side of the blank lines and comments next to it.
    while above and above[-1].strip()[:1] in (b"", b"#"):
        above.pop()
    while below and below[0].strip()[:1] in (b"", b"#"):
        below.pop(0)
    if not result.startswith(b"".join(above).rstrip()) or not result.endswith(b"".join(below)):
        return "a line outside the edit changed"
    is_deletion = not case.rule.code
    for number, comment in comments.items():
        is_within = first <= number < last or (is_deletion and number == last)
        if not is_within and comment not in result:
            return "a comment outside the edit is gone"
    return None


@functools.lru_cache(maxsize=4)
def _tokens(source):
    """The line numbers of each logical line, as a range, and the comments by line number."""
    logical_lines = []
    comments = {}
    first = None
    no_code = (tokenize.ENCODING, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)
    for token in tokenize.tokenize(io.BytesIO(source).readline):
        number, _ = token.start
        if token.type == tokenize.COMMENT:
            comments[number] = token.string.rstrip().encode()
        elif token.type == tokenize.NEWLINE and first:
            logical_lines.append(range(first, number + 1))
            first = None
        elif token.type not in no_code and not first:
            first = number
    return logical_lines, comments


def _without_layout(text):
    return text.translate(None, b" \t\r\n\\;,()")


def _is_subsequence(old, new):
    rest = iter(new)
    return all(item in rest for item in old)


def _difference(old, new):
    lines = difflib.unified_diff(old.decode().split("\n"), new.decode().split("\n"), n=1)
    return "\n".join([line.rstrip() for line in lines][2:24])


def describe(case, kind, details):
    """A fault, with all that is needed to repeat it."""
    source = case.source
    if len(source) > 500:
        start, end = _outer_span(source, ast.parse(source), case.changed)
        source = b"..." + source[max(start - 60, 0) : min(end + 60, start + 400)] + b"..."
    return f"=== {kind}\n{case.rule}\nsource: {source.decode()!r}\n{details}"


def judge(cases, check=check, least_applied=0.5):
    """Fails if any case has a fault, showing the shortest of each kind, or if few cases apply."""
    faults = []
    applied = 0
    for case in cases:
        try:
            result = result_of(case)
            if result is not None:
                applied += 1
                check(case, result)
        except Fault as fault:
            faults.append((case, *fault.args))
        except Exception as error:  # noqa: BLE001 (a crash is reported with its case)
            faults.append((case, "crashed", repr(error)))
    print(f"{len(cases)} cases, {applied} applied")
    kinds = Counter()
    shown = []
    for case, kind, details in sorted(faults, key=_source_length):
        kinds[kind] += 1
        if kinds[kind] <= 3:
            shown.append(describe(case, kind, details))
    if faults:
        raise AssertionError("\n".join([f"of {len(cases)} cases: {dict(kinds)}", *shown]))
    assert cases
    assert applied >= least_applied * len(cases), f"only {applied} of {len(cases)} cases applied"


def _source_length(fault):
    case, _, _ = fault
    return len(case.source)
