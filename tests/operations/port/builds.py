"""Small builds of vLLM, and a catalog that a maintainer carries from one to the next."""

import tomllib

from tests.support.cli import patchkit
from tests.support.sites import Site
from vllm_patchkit import Options, continue_port, lock, port, verify

A = "vllm/a.py"
SOURCE = """\
def scale(value):
    size = 512
    first = 1
    second = 2
    return value * size
"""
DIFF = """\
--- a/vllm/a.py
+++ b/vllm/a.py
@@ -1,5 +1,5 @@
 def scale(value):
-    size = 512
+    size = 4096
     first = 1
     second = 2
     return value * size
"""
PATCH = """\
# Found on the night of the launch.
format = 1
summary = "A larger size"  # for the waiver

[[edit]]
diff = "fix.diff"
"""
DRIFTED = SOURCE.replace("second = 2", "second = 22")
REWRITTEN = SOURCE.replace("512", "pick(value)").replace("def ", "pick = abs\ndef ")


class Maintainer:
    """The build `old` has the manifest `old`, which gives it the patch `size`."""

    def __init__(self, folder, catalog):
        self.folder = folder
        self.catalog = catalog
        self.work = folder / "work"
        self.count = 0
        self.old = self.build(SOURCE)
        self.file = catalog.write("patches/size/patch.toml", PATCH)
        catalog.write("patches/size/fix.diff", DIFF)
        catalog.manifest("old", ["size"], commits=[self.old.commit])

    def build(self, source, files=(), **identity):
        """The next build, with a version and a commit of its own."""
        self.count += 1
        identity = {"version": f"9.{self.count}.0", "commit": f"{self.count:03x}abcdef"} | identity
        site = Site(self.folder / f"build{self.count}")
        site.install({A: source, **dict(files)}, **identity)
        site.commit = identity["commit"]
        return site

    def options(self, **options):
        return Options(**{"catalogs": [self.catalog], "builtin_catalog": False, **options})

    def port(self, new, *ids, old=None, **keywords):
        source = old or self.old
        return port(ids, self.options(), source=source, target=new, work=self.work, **keywords)

    def resume(self, **keywords):
        return continue_port(self.work, **keywords)

    def lock(self, *builds, **options):
        return lock(builds, self.options(**options))

    def patchkit(self, command, *words, **options):
        words = ["--no-builtin-catalog", "--catalog", self.catalog, *words]
        return patchkit(command, *words, **options)

    def planned(self, build, **options):
        """The hashes of the files that the build gets."""
        [report] = verify([build], self.options(**options)).results
        assert not report.error, report.error
        return report.planned

    def variants(self):
        return tomllib.loads(self.file.read_text("utf-8-sig")).get("variant", [])

    def snapshot(self):
        return Site(self.catalog.root).snapshot()


def outcomes(result):
    return {patch.id: patch.outcome for patch in result.patches}
