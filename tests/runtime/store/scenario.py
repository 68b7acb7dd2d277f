"""One tree and two selections that, between them, take every kind of step that the writer has."""

import py_compile
import shutil

from tests.support.catalogs import CatalogFolder
from tests.support.sites import STATE_FOLDER, Site
from vllm_patchkit import Options, apply, revert

FILES = {"vllm/a.py": "a = 1\n", "vllm/b.py": "b = 1\n", "vllm/old/kernel.so": "\0binary"}
SELECTIONS = {"none": [], "first": ["a", "new"], "second": ["a2", "b", "gone"]}
GUARDED = "first"  # the selection that comes with the guard


class Scenario:
    def __init__(self, folder):
        self.site, self.catalog = Site(folder / "site"), CatalogFolder(folder / "catalog")
        self.catalog.overlay("a", "vllm/a.py", "a = 2\n", over=FILES["vllm/a.py"])
        self.catalog.overlay("a2", "vllm/a.py", "a = 3\n", over=FILES["vllm/a.py"])
        self.catalog.overlay("b", "vllm/b.py", "b = 2\n" + "#" * 9000, over=FILES["vllm/b.py"])
        self.catalog.overlay("new", "vllm/sub/new.py", "new = 1\n")
        self.catalog.patch("gone", {"remove": ["vllm/old/*.so"]})
        self.expected = {name: self.reset(name).sources() for name in SELECTIONS}

    def reset(self, selection):
        shutil.rmtree(self.site.root)
        Site(self.site.root).install(FILES)
        self.reach(selection)
        self.compile()
        return self

    def reach(self, selection):
        if SELECTIONS[selection]:
            apply(self.options(selection), guard=selection == GUARDED)
        else:
            revert(self.options(selection))

    def options(self, selection):
        return Options(target=self.site, catalogs=[self.catalog], patches=SELECTIONS[selection])

    def arguments(self, selection):
        patches = [f"--patch={name}" for name in SELECTIONS[selection]]
        places = ["--target", self.site.root, "--catalog", self.catalog.root]
        guard = ["--no-guard"] if patches and selection != GUARDED else []
        return ["apply" if patches else "revert", *places, *patches, *guard]

    def compile(self):
        """Bytecode that Python never checks against the source, as an import would leave it."""
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        for source in self.site.root.glob("vllm/**/*.py"):
            py_compile.compile(source, invalidation_mode=unchecked)

    def sources(self):
        snapshot = self.site.snapshot()
        wanted = [path for path in snapshot if not path.startswith(STATE_FOLDER)]
        return {path: snapshot[path] for path in wanted if "__pycache__" not in path}

    def assert_is(self, selection):
        """The right bytes, no litter and no stale bytecode."""
        assert self.sources() == self.expected[selection]
        bytecode = {path: path.read_bytes()[:16] for path in self.site.root.rglob("*.pyc")}
        for path in bytecode:
            path.unlink()
        self.compile()
        assert {path: path.read_bytes()[:16] for path in bytecode} == bytecode
        state = self.site.root / ".vllm-patchkit"
        if SELECTIONS[selection]:
            assert {path.name for path in state.iterdir()} == {"baselines", "lock", "state.json"}
            assert not list(state.glob("baselines/*.new"))
        else:
            assert not state.exists()
