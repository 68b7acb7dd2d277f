"""manifests/<name>.toml"""

from __future__ import annotations

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from vllm_patchkit.catalog.table import Table
from vllm_patchkit.model.builds import ARCHITECTURES, normal_arch, normal_commit
from vllm_patchkit.model.patches import Manifest
from vllm_patchkit.runtime.errors import did_you_mean

MANIFEST_KEYS = ("format", "summary", "patches", "match", "profiles")
MATCH_KEYS = ("images", "commits", "versions", "arch")
PROFILE_KEYS = ("patches",)


def read_manifest(name: str, table: Table, layer: int) -> Manifest:
    table.allow(MANIFEST_KEYS)
    table.require("patches")
    match, profiles = table.table("match"), table.table("profiles")
    match.allow(MATCH_KEYS)
    return Manifest(
        name=name,
        summary=table.text("summary") or "",
        patches=table.texts("patches"),
        origin=str(table.path),
        layer=layer,
        images=match.texts("images"),
        commits=_commits(match),
        versions=_versions(match),
        arch=_arch(match),
        profiles={key: _profile(profiles.table(key)) for key in profiles.values},
    )


def _profile(table: Table) -> tuple[str, ...]:
    table.allow(PROFILE_KEYS)
    table.require("patches")
    return table.texts("patches")


def _commits(match: Table) -> tuple[str, ...]:
    commits = {text: normal_commit(text) for text in match.texts("commits")}
    for text, commit in commits.items():
        if commit is None:
            message = f"commits has {text!r}, which is not 7 to 40 hex digits"
            match.fail(message, "copy the commit that `vllm-patchkit status` prints")
    return tuple(filter(None, commits.values()))


def _versions(match: Table) -> str | None:
    versions = match.text("versions")
    try:
        SpecifierSet(versions or "")
    except InvalidSpecifier:
        message = f"versions = {versions!r} is not a PEP 440 range"
        match.fail(message, 'write it as ">=0.24,<0.25" or "==0.24.0"')
    return versions


def _arch(match: Table) -> str | None:
    text = match.text("arch")
    if text and normal_arch(text) not in ARCHITECTURES:
        match.fail(f"arch = {text!r} is not an architecture", did_you_mean(text, ARCHITECTURES))
    return normal_arch(text) if text else None
