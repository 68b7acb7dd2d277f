"""A frozen bundle's code is the runtime's, less only its type hints."""

import ast

from vllm_patchkit.operations.bundle.hints import without_hints
from vllm_patchkit.operations.bundle.script import PACKAGE, own_sources


class DropHints(ast.NodeTransformer):
    def visit_If(self, node):
        if getattr(node.test, "id", None) == "TYPE_CHECKING" and not node.orelse:
            return None
        return self.generic_visit(node)

    def visit_arg(self, node):
        node.annotation = None
        return node

    def visit_FunctionDef(self, node):
        node.returns = None
        return self.generic_visit(node)


def test_nothing_but_the_hints_goes():
    for name, code in own_sources(PACKAGE / "runtime").items():
        expected = ast.dump(DropHints().visit(ast.parse(code)))
        assert ast.dump(ast.parse(without_hints(code))) == expected, name


def test_comments_and_layout_stay():
    code = b"def f(\n    a: int,  # why\n) -> dict[str, int]:\n    return {}\n"
    assert without_hints(code) == b"def f(\n    a,  # why\n):\n    return {}\n"
