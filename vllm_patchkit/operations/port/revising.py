"""Gives a patch a variant for the new build. All else in its patch.toml stays, comments too."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from vllm_patchkit.catalog.toml_text import saved_like, text_of, to_toml
from vllm_patchkit.catalog.writing import files_in, read_back
from vllm_patchkit.model.builds import Identity, normal_commit, same_commit
from vllm_patchkit.model.patch_digest import patch_digest
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.runtime.errors import Problem, UsageError

_PATCH_FILE = "patch.toml"


@dataclass(frozen=True)
class Revision:
    """A patch with a new variant, not saved yet. `files` has every file of its folder."""

    patch: Patch
    files: Mapping[str, bytes]


class Reviser:
    """Makes the revisions of one patch that change what the new build gets, and not the old."""

    def __init__(self, patch: Patch, old: Identity, new: Identity) -> None:
        self.patch = patch
        self.old = old
        self.new = new
        self.builds = _keys_for_new_build(old, new)
        self.files = files_in(Path(patch.origin).parent)
        self.text = text_of(self.files[_PATCH_FILE])

    @property
    def name(self) -> str:
        """The commit or the version by which the variant names the new build."""
        if "commits" in self.builds:
            return str(self.new.commit)
        return str(self.new.version)

    def free_folder(self) -> str:
        """An unused place in the patch's folder for the variant's diff and overlays."""
        stem = "variants/" + re.sub(r"[^\w.+]", "_", self.name)
        folder, number = f"{stem}/", 1
        while any(path.startswith(folder) for path in self.files):
            number += 1
            folder = f"{stem}-{number}/"
        return folder

    def would_drop_a_variant(self) -> bool:
        """Whether a variant is for the new build alone, so that ours would take its place."""
        kept = _as_list(self._without_new_build().get("variant", []))
        return len(kept) < len(self.patch.variants)

    def with_variant(self, form: Mapping[str, Any], files: Mapping[str, bytes]) -> Revision:
        """The patch with this form, which has `edit` or `fixed`, for the new build."""
        text = tomlkit.dumps(self._without_new_build()).rstrip("\n")
        addition = "\n\n" + to_toml({"variant": [{**self.builds, **form}]})
        return self._revision(text + addition, files)

    def without_edits(self, number: int, dropped: Collection[int]) -> Revision:
        """The patch in which the new build gets the form with this number, less some edits."""
        document = tomllib.loads(self.text)
        form = [document, *_as_list(document.get("variant", []))][number]
        edits = enumerate(_as_list(form["edit"]), start=1)
        kept = [edit for place, edit in edits if place not in dropped]
        return self.with_variant({"edit": kept}, {})

    def with_shared_variant(self, number: int) -> Revision:
        """The patch in which the new build also gets the variant with this number, from 1."""
        new_number, _ = self.patch.variant_for(self.new)
        if "commits" not in self.builds or new_number > 0:
            # Adding a commit to that variant would not do, so the new build gets a copy of it.
            table = _as_list(tomllib.loads(self.text)["variant"])[number - 1]
            return self.with_variant({key: table.get(key) for key in ("fixed", "edit")}, {})
        document = tomlkit.parse(self.text)
        variant = _as_list(document["variant"])[number - 1]
        if isinstance(variant.get("commits"), list):
            variant["commits"].append(self.new.commit)
        else:
            variant["commits"] = [*_as_list(variant.get("commits", [])), self.new.commit]
        return self._revision(tomlkit.dumps(document), {})

    def _without_new_build(self) -> tomlkit.TOMLDocument:
        """patch.toml, with no variant that names the new build as ours will."""
        document = tomlkit.parse(self.text)
        variants = _as_list(document.get("variant", []))
        for number, variant in reversed(list(enumerate(variants))):
            if "commits" in self.builds and "commits" in variant:
                commits = _as_list(variant["commits"])
                for commit in [each for each in commits if self._is_new_commit(each)]:
                    commits.remove(commit)
                if not commits:
                    del variant["commits"]
            elif "versions" in self.builds and variant.get("versions") == self.builds["versions"]:
                del variant["versions"]
            if "commits" not in variant and "versions" not in variant:
                del variants[number]
        if not variants:
            document.pop("variant", None)
        return document

    def _is_new_commit(self, text: str) -> bool:
        return same_commit(normal_commit(text) or text, self.new.commit or "")

    def _revision(self, text: str, added: Mapping[str, bytes]) -> Revision:
        """The revision with this patch.toml.

        Raises UsageError if it changes the old build's form, or the new build would not get it.
        """
        files = {**self.files, **added, _PATCH_FILE: saved_like(self.files[_PATCH_FILE], text)}
        try:
            revised = replace(read_back(self.patch.id, files), origin=self.patch.origin)
        except UsageError as error:
            message = f"cannot take another [[variant]] section: {error.problems[0].message}"
            remedy = "write its variants as [[variant]] sections"
            raise UsageError(Problem(message, remedy, file=self.patch.origin)) from None
        _, name = revised.variant_for(self.new)
        before, after = (patch_digest(each.for_build(self.old)) for each in (self.patch, revised))
        if before != after or name not in (self.new.commit, self.builds.get("versions")):
            message = f"a variant for {self.name} cannot be kept apart from those that it has"
            raise UsageError(Problem(message, "narrow those variants", file=self.patch.origin))
        return Revision(revised, files)


def _keys_for_new_build(old: Identity, new: Identity) -> dict[str, Any]:
    """The `commits` or `versions` of a variant that matches the new build, and not the old one."""
    if new.commit and not (old.commit and same_commit(old.commit, new.commit)):
        return {"commits": [new.commit]}
    if new.version and new.version != old.version:
        return {"versions": f"==={new.version}"}
    message = f"no variant can tell the new build from the old one, which is {old.label}"
    raise UsageError(Problem(message, "write a second patch for it, and select that by its image"))


def _as_list(value: Any) -> list[Any]:
    """A TOML array. One value counts as an array of one, as it does when the file is read."""
    return value if isinstance(value, list) else [value]
