"""Whatever happens to a tree, in whatever order, no byte of the user's is lost."""

import re
import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from tests.support.catalogs import CatalogFolder, replace
from tests.support.sites import Site
from vllm_patchkit import ConflictError, Options, apply, revert

A, B, NEW, KERNEL = PATHS = ("vllm/a.py", "vllm/b.py", "vllm/new/c.py", "vllm/k.so")
PATCHES = ("rewrite", "append", "overlay", "create", "remove")
OVERLAYS = {"overlay": B, "create": NEW}


class History(RuleBasedStateMachine):
    """`mine` is what the user has put there; `shown` is what the tree should hold now."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.site, self.catalog = Site(self.folder / "site"), CatalogFolder(self.folder / "catalog")
        self.catalog.patch("remove", {"remove": [KERNEL]})
        self.mine, self.shown, self.edited = {NEW: None}, {NEW: None}, set()
        self.edits = 0
        self.change_the_patches(2)
        self.reinstall(0)

    def teardown(self):
        shutil.rmtree(self.folder)

    @rule(value=st.integers(2, 4))
    def change_the_patches(self, value):
        self.value = value
        self.catalog.patch("rewrite", replace("x = 1", f"x = {value}"))
        self.catalog.patch("append", {"file": A, "append": f"z = {value}"})
        self.catalog.overlay("overlay", B, f"b = {value}\n", over=[f"b = {n}\n" for n in range(3)])
        self.catalog.overlay("create", NEW, f"c = {value}\n")

    @rule(release=st.integers(0, 2))
    def reinstall(self, release):
        files = {A: f"# {release}\nx = 1\n", B: f"b = {release}\n", KERNEL: f"{release // 2}"}
        self.site.install(files, version=f"9.{release}")
        self.mine |= files
        self.shown |= files
        self.edited -= files.keys()

    @rule(path=st.sampled_from(PATHS))
    def edit_by_hand(self, path):
        self.edits += 1
        patched = self.shown[path] != self.mine[path]
        self.shown[path] = f"# mine {self.edits}\n{self.shown[path] or ''}"
        self.site.write(path, self.shown[path])
        if patched or path in self.edited:
            self.edited.add(path)
        else:
            self.mine[path] = self.shown[path]

    @rule(patches=st.sets(st.sampled_from(PATCHES)))
    def apply_or_revert(self, patches):
        options = Options(target=self.site, catalogs=[self.catalog], patches=sorted(patches))
        overlaid = [path for name, path in OVERLAYS.items() if name in patches]
        would_lose_mine = any("# mine" in (self.mine[path] or "") for path in overlaid)
        try:
            (apply if patches else revert)(options)
        except ConflictError as error:
            if would_lose_mine and re.search("base_sha256 allows|exists already", str(error)):
                return
            assert self.edits and "was edited after" in str(error)
        else:
            assert not self.edited and not would_lose_mine
            self.shown = self.patched(patches)

    def patched(self, patches):
        files = dict(self.mine)
        results = {
            "rewrite": lambda: {A: files[A].replace("x = 1", f"x = {self.value}")},
            "append": lambda: {A: f"{files[A]}z = {self.value}\n"},
            "overlay": lambda: {B: f"b = {self.value}\n"},
            "create": lambda: {NEW: f"c = {self.value}\n"},
            "remove": lambda: {KERNEL: None},
        }
        for patch in patches:
            files |= results[patch]()
        return files

    @invariant()
    def the_tree_is_as_expected(self):
        found = {p: self.site.read(p) if (self.site.root / p).exists() else None for p in PATHS}
        assert found == self.shown


TestHistory = History.TestCase
TestHistory.settings = settings(
    max_examples=60, stateful_step_count=25, derandomize=True, deadline=None, database=None
)
