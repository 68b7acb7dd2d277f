"""The way from one real release to another, as one patch."""

import re
import tempfile
from pathlib import Path

from tests.edits.diff.helpers import git
from tests.support.catalogs import CatalogFolder
from tests.support.cli import on
from tests.support.releases import release
from tests.support.sites import Site


def python_files(root):
    paths = (path for path in (root / "vllm").rglob("*.py") if path != root / "vllm/_version.py")
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def release_diff(old, new):
    with tempfile.TemporaryDirectory() as folder:
        git(folder, "init", "-q")
        trees = [_stored_tree(Path(folder), release(version)) for version in (old, new)]
        return git(folder, "diff", "-M", "-l0", *trees).stdout


def _stored_tree(folder, root):
    words = ["-c", "core.compression=0", f"--git-dir={folder}/.git", f"--work-tree={root}"]
    git(root, *words, "read-tree", "--empty")
    git(root, *words, "add", "-f", "--", "vllm/*.py", ":!vllm/_version.py")
    return git(root, *words, "write-tree").stdout.decode().strip()


def round_trip(folder, old, new, extra=(), hashes=True):
    """Applies, reruns without stored state, and reverts. Returns the diff and the changed files."""
    site, catalog = Site(folder / "site").install_release(old), CatalogFolder(folder / "catalog")
    text = release_diff(old, new)
    if not hashes:
        text = re.sub(rb"(?m)^index \w+\.\.\w+.*\n", b"", text)
    catalog.write("patches/upgrade/p.diff", text)
    catalog.patch("upgrade", {"diff": "p.diff"})
    changed = on("apply", site, catalog, "upgrade", extra=extra).exits(0).json["changed"]
    assert python_files(site.root) == python_files(release(new))
    _rerun_without_state(folder, site, catalog, extra)
    on("revert", site, catalog).exits(0)
    assert python_files(site.root) == python_files(release(old))
    return text, changed


def _rerun_without_state(folder, site, catalog, extra):
    state = site.root / ".vllm-patchkit"
    kept = state.rename(folder / "state")
    before = site.fingerprint()
    rerun = on("apply", site, catalog, "upgrade", extra=extra).exits(0)
    assert (rerun.states, rerun.json["changed"]) == ({"upgrade": "applied"}, [])
    assert site.fingerprint() == before
    kept.rename(state)
