"""Writes catalogs for tests."""

import hashlib
import json

from tests.support.sites import as_bytes


def toml(values, prefix=""):
    """Scalars and lists first, then tables and arrays of tables."""
    plain, sections = [], []
    for key, value in values.items():
        if isinstance(value, dict):
            sections.append(f"[{prefix}{key}]\n{toml(value, f'{prefix}{key}.')}")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            sections += [f"[[{key}]]\n{toml(item)}" for item in value]
        else:
            plain.append(f"{key} = {json.dumps(value, ensure_ascii=False)}\n")
    return "".join(plain + sections)


def replace(find, code, file="vllm/a.py", **keys):
    return {"file": file, "find": find, "replace": code, **keys}


def replacing(content):
    """The key with which an overlay replaces this content, or one of several. None is no file."""
    if content is None:
        return {"creates": True}
    contents = content if isinstance(content, list) else [content]
    return {"base_sha256": [hashlib.sha256(as_bytes(each)).hexdigest() for each in contents]}


class CatalogFolder:
    def __init__(self, root):
        self.root = root
        (root / "patches").mkdir(parents=True)

    def __fspath__(self):
        return str(self.root)

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(as_bytes(content))
        return file

    def patch(self, name, *edits, **keys):
        values = {"format": 1, "summary": f"The patch {name}", "edit": list(edits), **keys}
        return self.write(f"patches/{name}/patch.toml", toml(values))

    def steps(self, name, *install, setup=None, **keys):
        """A patch of steps. `setup` is the text of its script."""
        values = {"format": 1, "summary": f"The patch {name}", "install": list(install), **keys}
        if setup is not None:
            self.write(f"patches/{name}/setup.sh", setup)
            values["setup"] = "setup.sh"
        return self.write(f"patches/{name}/patch.toml", toml(values))

    def overlay(self, name, file, content, over=None, **keys):
        """`over` is the content that it replaces, or a list of those. Without it, it creates."""
        self.write(f"patches/{name}/payload", content)
        return self.patch(name, {"file": file, "overlay": "./payload", **replacing(over)}, **keys)

    def manifest(self, name, patches=(), profiles=None, **match):
        profiles = {key: {"patches": ids} for key, ids in (profiles or {}).items()}
        values = {"format": 1, "patches": list(patches), "match": match, "profiles": profiles}
        return self.write(f"manifests/{name}.toml", toml(values))
