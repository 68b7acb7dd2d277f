import ast
from collections import defaultdict
from pathlib import Path

import vllm_patchkit


def test_no_two_classes_have_one_name():
    """A leading underscore does not tell two classes apart for a reader who searches."""
    package = Path(vllm_patchkit.__file__).parent
    places = defaultdict(list)
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(f"{path.relative_to(package)}:{node.lineno}")
    assert "Patch" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
