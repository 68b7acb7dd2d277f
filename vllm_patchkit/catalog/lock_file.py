"""Reads and writes patchkit.lock. docs/formats.md describes it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from vllm_patchkit.catalog.toml_text import to_toml
from vllm_patchkit.model.lock import LockedBuild, LockedSelection
from vllm_patchkit.model.table import FORMAT, Table

_BUILD_KEYS = ("manifest", "package", "version", "commit", "arch", "image", "by_name", "profiles")
_SELECTION_KEYS = ("patches", "files", "fixed", "requires", "link_check_allows")
_REMOVED = "removed"
_HEAD = """\
# What each build gets from this catalog. `vllm-patchkit lock TARGET` writes an entry, and
# `vllm-patchkit lock --check` says whether an edit of the catalog reaches one.
"""


def read_lock(table: Table) -> list[LockedBuild]:
    """The entries of a lock. They are usable only if the table gains no problem."""
    table.allow(("format", "build"))
    builds = [_read_build(section) for section in table.tables("build")]
    keys = [build.key for build in builds]
    for key in dict.fromkeys(keys):
        if keys.count(key) > 1:
            table.fail(f"has two entries for {' '.join(filter(None, key))}", "delete one of them")
    return builds


def lock_text(builds: Iterable[LockedBuild]) -> str:
    """The text of a lock with these entries, sorted so that a review shows only what changed."""
    tables = []
    for build in sorted(builds, key=lambda build: build.key):
        profiles = {name: _as_table(build.profiles[name]) for name in sorted(build.profiles)}
        tables.append(
            {
                "manifest": build.manifest,
                "package": None if build.package == "vllm" else build.package,
                "version": build.version,
                "commit": build.commit,
                "arch": build.arch,
                "image": build.image,
                "by_name": build.by_name or None,
                **_as_table(build.own),
                "profiles": profiles,
            }
        )
    return _HEAD + to_toml({"format": FORMAT, "build": tables or None})


def _as_table(selection: LockedSelection) -> dict[str, Any]:
    files = {path: selection.files[path] or _REMOVED for path in sorted(selection.files)}
    return {
        # The patches keep their order, which decides the bytes of a file that two of them edit.
        # An empty table is not written, so `[]` keeps a profile without patches in the lock.
        "patches": dict(selection.patches) or [],
        "files": files,
        "fixed": selection.fixed or None,
        "requires": selection.requires,
        "link_check_allows": selection.link_check_allows,
    }


def _read_build(table: Table) -> LockedBuild:
    table.allow((*_BUILD_KEYS, *_SELECTION_KEYS))
    table.require("manifest", "arch")
    profiles = table.table("profiles")
    for name in profiles.values:
        profiles.table(name).allow(_SELECTION_KEYS)
    return LockedBuild(
        manifest=table.text("manifest") or "",
        version=table.text("version"),
        commit=table.text("commit"),
        arch=table.text("arch") or "",
        image=table.text("image"),
        by_name=table.flag("by_name"),
        own=_read_selection(table),
        profiles={name: _read_selection(profiles.table(name)) for name in profiles.values},
        origin=str(table.path),
        package=table.text("package") or "vllm",
    )


def _read_selection(table: Table) -> LockedSelection:
    patches = {}
    if table.values.get("patches") != []:
        patches = _texts_by_key(table.table("patches"))
    files: dict[str, str | None] = {}
    for path, text in _texts_by_key(table.table("files")).items():
        files[path] = None if text == _REMOVED else text
    return LockedSelection(
        patches=patches,
        files=files,
        fixed=table.texts("fixed"),
        requires=_lists_by_key(table.table("requires")),
        link_check_allows=_lists_by_key(table.table("link_check_allows")),
    )


def _lists_by_key(table: Table) -> dict[str, tuple[str, ...]]:
    return {key: table.texts(key) for key in table.values}


def _texts_by_key(table: Table) -> dict[str, str]:
    return {key: table.text(key) or "" for key in table.values}
