"""Each message that docs/troubleshooting.md quotes is one that the package can print."""

import ast
import re

from tests.support.cli import CHECKOUT

VARIES = "…"


def messages_in(node):
    """The strings below a node, less docstrings, with VARIES for each field of an f-string."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.JoinedStr):
        parts = (part.value if isinstance(part, ast.Constant) else VARIES for part in node.values)
        yield "".join(parts)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from messages_in(child)


def test_each_quoted_message_stands_in_the_source():
    source = "\n".join(
        message
        for file in CHECKOUT.glob("vllm_patchkit/**/*.py")
        for message in messages_in(ast.parse(file.read_text()))
    )
    first_cells = re.findall(
        r"(?m)^\| (`.*?) \|", (CHECKOUT / "docs/troubleshooting.md").read_text()
    )
    quoted = re.findall(r"`(.*?)`", " ".join(first_cells))
    assert len(quoted) > 50
    assert [text for text in quoted if text not in source] == []
