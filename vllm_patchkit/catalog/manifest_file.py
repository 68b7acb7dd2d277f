"""Reads manifests/<name>.toml: which builds get which patches.

Each reader adds its problems to the table and goes on, so that one run reports them all.
"""

from __future__ import annotations

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from vllm_patchkit.model.builds import ARCHITECTURES, normal_arch, normal_commit
from vllm_patchkit.model.patches import Manifest
from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import did_you_mean

MANIFEST_KEYS = ("format", "summary", "patches", "match", "profiles")
MATCH_KEYS = ("images", "commits", "versions", "arch", "all", "package")
PROFILE_KEYS = ("patches",)


def read_manifest(name: str, table: Table, layer: int) -> Manifest:
    """The manifest that a file describes. `layer` is its catalog's position among the catalogs."""
    table.allow(MANIFEST_KEYS)
    table.require("patches")
    match = table.table("match")
    profiles = table.table("profiles")
    match.allow(MATCH_KEYS)
    return Manifest(
        name=name,
        summary=table.text("summary") or "",
        patches=table.texts("patches"),
        origin=str(table.path),
        layer=layer,
        images=match.texts("images"),
        commits=read_commits(match),
        versions=read_versions(match),
        arch=_read_arch(match),
        profiles={key: _read_profile(profiles.table(key)) for key in profiles.values},
        match_all=match.flag("all"),
        package=_read_package(match),
    )


def _read_package(match: Table) -> str:
    """The `package` of [match]: the server that its versions and commits belong to."""
    package = match.text("package") or "vllm"
    if not package.isidentifier():
        message = f"package = {package!r} is not the name of a top-level package"
        match.fail(message, 'write it as it is imported, such as "sglang"')
    return package


def _read_profile(table: Table) -> tuple[str, ...]:
    """The patch ids of one [profiles.<name>] section."""
    table.allow(PROFILE_KEYS)
    table.require("patches")
    return table.texts("patches")


def read_commits(match: Table) -> tuple[str, ...]:
    """The `commits` of [match] or of a variant, as plain hex digits in lower case."""
    commits = []
    for text in match.texts("commits"):
        commit = normal_commit(text)
        if commit is None:
            message = f"commits has {text!r}, which is not 7 to 40 hex digits"
            match.fail(message, "copy the commit that `vllm-patchkit status` prints")
        else:
            commits.append(commit)
    return tuple(commits)


def read_versions(match: Table) -> str | None:
    """The `versions` of [match] or of a variant: a PEP 440 range, as it is written."""
    versions = match.text("versions")
    try:
        SpecifierSet(versions or "")
    except InvalidSpecifier:
        message = f"versions = {versions!r} is not a PEP 440 range"
        match.fail(message, 'write it as ">=0.24,<0.25" or "==0.24.0"')
    return versions


def _read_arch(match: Table) -> str | None:
    """The `arch` of [match], under its usual name: "arm64" gives "aarch64"."""
    text = match.text("arch")
    if text is None:
        return None
    arch = normal_arch(text)
    if arch not in ARCHITECTURES:
        match.fail(f"arch = {text!r} is not an architecture", did_you_mean(text, ARCHITECTURES))
    return arch
