"""Chooses the manifest for an identity, and the patches that follow from it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.builds import Identity, in_range, same_commit
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patches import Manifest, Patch
from vllm_patchkit.planner.conditions import packages_of
from vllm_patchkit.runtime.errors import (
    NoManifestError,
    PatchkitError,
    Problem,
    UsageError,
    did_you_mean,
)
from vllm_patchkit.runtime.files import ONLY_VLLM
from vllm_patchkit.runtime.images import is_moving_name, same_image
from vllm_patchkit.runtime.locate import names_of
from vllm_patchkit.runtime.provenance import PROVENANCE

# From the least specific to the most.
_RANKS = ("version", "image", "commit", "image+commit")

Manifests = Mapping[str, Manifest]  # by name
Requirements = Mapping[str, Sequence[str]]  # for each patch's id, the ids that it requires
# A selection that `submit` has made, as its bundle stores it: see `to_stored`.
StoredSelection = Mapping[str, Any]


@dataclass(frozen=True)
class Selection:
    """The patches in their forms for one build, and the manifest that lists them.

    `unmatched` is true where no manifest matched and the options allow that.
    """

    identity: Identity
    patches: tuple[Patch, ...] = ()
    manifest: Manifest | None = None
    matched_by: str | None = None
    unmatched: bool = False

    @property
    def matching_image(self) -> str | None:
        """The manifest's own spelling of the build's image, if it was matched by that."""
        if self.manifest is None or not (self.matched_by or "").startswith("image"):
            return None
        image = self.identity.image or ""
        return next(each for each in self.manifest.images if same_image(image, each))


def select(catalog: Catalog, identity: Identity, options: Options) -> Selection:
    """The patches that a build gets. Raises NoManifestError for a build that is not known."""
    selection, ids = select_ids(catalog.manifests, requirements_of(catalog), identity, options)
    patches = [catalog.patches[name] for name in ids]
    return replace(selection, patches=for_build(patches, selection.identity))


def select_ids(
    manifests: Manifests, requirements: Requirements, identity: Identity, options: Options
) -> tuple[Selection, list[str]]:
    """A build's selection with `patches` left empty, and the ids of those patches.

    It takes no catalog, so that it also works on what a bundle's settings hold.
    """
    _check_names(manifests, requirements.keys(), options)
    if options.patches:
        return Selection(identity), _chosen_ids(requirements, options.patches, options)
    identity = _checked_against_image(manifests, _with_best_hint(manifests, identity), options)
    manifest: Manifest | None
    matched_by: str | None
    if options.manifest:
        manifest, matched_by = manifests[options.manifest], "name"
    else:
        manifest, matched_by = _best_manifest(manifests, identity)
        if manifest and not _image_is_known(identity, manifest):
            _refuse_shared_commit(manifests, identity, manifest, options.profiles)
        if manifest and matched_by == "version":
            _refuse_other_architecture(manifests, identity, manifest)
    if manifest is None:
        if options.allow_unmatched:
            return Selection(identity, unmatched=True), []
        raise _no_manifest(identity)
    ids = _chosen_ids(requirements, _listed_ids(manifest, options.profiles), options)
    return Selection(identity, (), manifest, matched_by), ids


def requirements_of(catalog: Catalog) -> Requirements:
    """What each patch of the catalog requires."""
    return {name: patch.requires for name, patch in catalog.patches.items()}


def servers_for(catalog: Catalog, options: Options) -> tuple[str, ...]:
    """The packages that may be the target's server, in order of preference."""
    if options.manifest in catalog.manifests:
        return (catalog.manifests[options.manifest].package,)
    if options.patches:
        return servers_of_patches(catalog, options.patches)
    packages = [manifest.package for manifest in catalog.manifests.values()]
    return tuple(dict.fromkeys(["vllm", *packages]))


def servers_of_patches(catalog: Catalog, ids: Iterable[str]) -> tuple[str, ...]:
    """vLLM alone if one of these patches names it. Otherwise their packages follow it."""
    known_ids = [name for name in ids if name in catalog.patches]
    packages: set[str] = set()
    for patch in with_required(catalog, known_ids):
        for form in patch.forms:
            packages |= packages_of(form)
    if "vllm" in packages:
        return ONLY_VLLM
    return ("vllm", *sorted(packages))


def identity_to_patch(catalog: Catalog, options: Options, found: Sequence[Identity]) -> Identity:
    """Of the servers that were `found` in a target, the one with a manifest, or else the first."""
    if len(found) == 1 or options.patches:
        return found[0]
    matched = {}
    for identity in found:
        manifest, _ = _best_manifest(
            catalog.manifests, _with_best_hint(catalog.manifests, identity)
        )
        if manifest:
            matched[manifest.name] = identity
    if len(matched) > 1:
        message = f"{' and '.join(matched)} match this target, each by another package"
        raise UsageError(Problem(message, "choose with --manifest"))
    return next(iter(matched.values()), found[0])


def for_build(patches: Iterable[Patch], identity: Identity) -> tuple[Patch, ...]:
    """The patches in their forms for a build."""
    return tuple(patch.for_build(identity) for patch in patches)


def to_stored(selection: Selection) -> StoredSelection:
    """A selection as a bundle stores it, so that its build gets these patches and no others."""
    return {
        "build": selection.identity.label,
        "patches": [patch.id for patch in selection.patches],
        "manifest": selection.manifest.name if selection.manifest else None,
        "matched_by": selection.matched_by,
        "unmatched": selection.unmatched,
        "named": _names_build(selection.manifest, selection.identity),
    }


def select_submitted(
    catalog: Catalog, identity: Identity, submitted: Sequence[StoredSelection]
) -> Selection:
    """The selection that `submit` has made for this build."""
    stored = stored_for(identity, submitted)
    patches = for_build((catalog.patches[name] for name in stored["patches"]), identity)
    manifest = catalog.manifests.get(stored["manifest"])
    return Selection(identity, patches, manifest, stored["matched_by"], stored["unmatched"])


def stored_for(identity: Identity, submitted: Sequence[StoredSelection]) -> StoredSelection:
    """The one of these that is for the build. Raises NoManifestError if there is none."""
    for stored in submitted:
        if stored["build"] == identity.label:
            return stored
    builds = " or ".join(dict.fromkeys(stored["build"] for stored in submitted))
    message = f"this is {identity.label}, but the job was submitted for {builds}"
    remedy = (
        "submit again if the image has changed; if the recipe's script installs this vLLM, write "
        "the setup script with `bundle --before` instead"
    )
    raise NoManifestError(Problem(message, remedy))


def pinned_patches(
    catalog: Catalog,
    identity: Identity,
    options: Options,
    submitted: Sequence[StoredSelection] = (),
) -> tuple[str, ...]:
    """The ids of the patches that the catalog gives to this very build, by commit or image.

    A variant does so for its own patch, and the build's manifest for those that it lists.
    """
    ids = set()
    for patch in catalog.patches.values():
        if any(_has_commit(variant.commits, identity) for variant in patch.variants):
            ids.add(patch.id)
    if manifest := _manifest_naming(catalog, identity, options, submitted):
        ids.update(patch.id for patch in with_required(catalog, manifest.listed))
    return tuple(sorted(ids))


def _manifest_naming(
    catalog: Catalog, identity: Identity, options: Options, submitted: Sequence[StoredSelection]
) -> Manifest | None:
    """The manifest that the build gets, if it names that very build."""
    for stored in submitted:
        if stored["build"] == identity.label:
            return catalog.manifests[stored["manifest"]] if stored.get("named") else None
    try:
        selection = select(catalog, identity, replace(options, profiles=()))
    except PatchkitError:
        return None
    return selection.manifest if _names_build(selection.manifest, selection.identity) else None


def _names_build(manifest: Manifest | None, identity: Identity) -> bool:
    """Whether the manifest matches by a name that no other build has."""
    if manifest is None:
        return False
    matched_by = how_matched(manifest, identity)
    if matched_by == "image":
        names = [each for each in manifest.images if same_image(identity.image or "", each)]
        return not all(map(is_moving_name, names))
    return matched_by in ("commit", "image+commit")


def selectable(catalog: Catalog, options: Options) -> tuple[list[Manifest], list[Patch]]:
    """The manifests and patches that these options can select, on any target."""
    if options.patches:
        return [], list(chosen_patches(catalog, options.patches, options))
    manifests = [
        manifest
        for manifest in catalog.manifests.values()
        if options.manifest in (None, manifest.name)
        and manifest.profiles.keys() >= set(options.profiles)
    ]
    if not manifests:
        message = "the catalog has no such manifest"
        if options.profiles:
            message += f" with the profile {' and '.join(options.profiles)}"
        remedy = "correct --profile or --manifest, or choose patches with --patch"
        raise UsageError(Problem(message, remedy))
    ids = [name for manifest in manifests for name in _listed_ids(manifest, options.profiles)]
    return manifests, list(chosen_patches(catalog, ids, options))


def check_options(catalog: Catalog, options: Options) -> None:
    """Refuses names that the catalog lacks, and options that contradict each other."""
    _check_names(catalog.manifests, catalog.patches.keys(), options)


def _check_names(manifests: Manifests, patch_ids: Collection[str], options: Options) -> None:
    wanted = {"--patch": options.patches, "--with": options.with_patches}
    not_misspelt = "name its catalog with --catalog; `new ID --from-diff FILE` makes a diff a patch"
    problems = []
    for flag, names in {**wanted, "--without": options.without_patches}.items():
        for name in names:
            if name not in patch_ids:
                message = f"{flag} names the unknown patch {name!r}"
                problems.append(Problem(message, did_you_mean(name, patch_ids, not_misspelt)))
    if options.manifest and options.manifest not in manifests:
        message = f"--manifest names the unknown manifest {options.manifest!r}"
        problems.append(Problem(message, did_you_mean(options.manifest, manifests)))
    if options.patches and (options.manifest or options.profiles):
        message = "--patch stands in place of a manifest, so it takes no --manifest or --profile"
        problems.append(Problem(message, "use --with to add a patch to a manifest"))
    for flag, names in wanted.items():
        for name in sorted(set(names) & set(options.without_patches)):
            problems.append(Problem(f"{flag} and --without both name {name}", "drop one of them"))
    if problems:
        raise UsageError(*problems)


def _with_best_hint(manifests: Manifests, identity: Identity) -> Identity:
    """The identity with the first of the container's names for its image that a manifest fits."""
    for image, source in identity.hints:
        named = replace(identity, image=image, sources={**identity.sources, "image": source})
        for manifest in manifests.values():
            if _image_agrees(manifest, named) and not _difference(manifest, named):
                return named
    return identity


def _checked_against_image(manifests: Manifests, identity: Identity, options: Options) -> Identity:
    """The identity, checked against the manifests that name its image.

    An image that the catalog knows as another build stops the run. If the image was a mere hint,
    it is dropped instead.
    """
    named = [each for each in manifests.values() if _image_agrees(each, identity)]
    if options.manifest:
        named = [each for each in named if each.name == options.manifest]
    differences = [_difference(manifest, identity) for manifest in named]
    if not named or None in differences:
        return identity
    if identity.image_is_hint:
        sources = {key: source for key, source in identity.sources.items() if key != "image"}
        return replace(identity, image=None, image_is_hint=False, sources=sources)
    remedy = (
        "the tag was moved, or this is the wrong image: run the build that the manifest names, "
        "or write a manifest for this one"
    )
    problems = (Problem(f"image {identity.image}: {text}", remedy) for text in differences)
    raise NoManifestError(*problems)


def _difference(manifest: Manifest, identity: Identity) -> str | None:
    """How the build's architecture or commit differs from the manifest's; None if neither does."""
    expects = f"manifest {manifest.name} expects"
    if manifest.arch not in (None, identity.arch):
        return f"{expects} {manifest.arch}, but the target is {identity.arch}"
    if manifest.commits and identity.commit and not _has_commit(manifest.commits, identity):
        commits = " or ".join(manifest.commits)
        return f"{expects} commit {commits}, but the target is commit {identity.commit}"
    return None


def _best_manifest(manifests: Manifests, identity: Identity) -> tuple[Manifest | None, str | None]:
    """The most specific manifest that matches, and by what. A later catalog wins a tie."""
    matches = []
    for manifest in manifests.values():
        if matched_by := how_matched(manifest, identity):
            matches.append((manifest, matched_by))
    if not matches:
        return None, None

    def rank(match: tuple[Manifest, str]) -> tuple[int, int]:
        manifest, matched_by = match
        return _RANKS.index(matched_by), manifest.layer

    top_rank = max(map(rank, matches))
    best = [match for match in matches if rank(match) == top_rank]
    manifest, matched_by = best[0]
    if len(best) > 1:
        files = " and ".join(each.origin for each, _ in best)
        message = f"{files} match this target equally well, by {matched_by}"
        raise UsageError(Problem(message, "narrow a [match] section, or choose with --manifest"))
    return manifest, matched_by


def _image_is_known(identity: Identity, manifest: Manifest) -> bool:
    """Whether the user, enroot or a hint that fits the manifest has named the build's image."""
    if identity.image is None:
        return False
    is_from_enroot = identity.sources.get("image", "").endswith(PROVENANCE)
    return not identity.image_is_hint or is_from_enroot or _image_agrees(manifest, identity)


def _refuse_shared_commit(
    manifests: Manifests, identity: Identity, best: Manifest, profiles: Sequence[str]
) -> None:
    """Refuses a build whose image is not known, if its patches depend on which image it is."""

    def ids_of(manifest: Manifest) -> set[str]:
        return set(_listed_ids(manifest, [name for name in profiles if name in manifest.profiles]))

    for other in manifests.values():
        if not (other.match_all and other.images) or ids_of(other) in (set(), ids_of(best)):
            continue
        if how_matched(other, replace(identity, image=other.images[0])) == "image+commit":
            message = (
                f"the image is not known, and commit {identity.commit} gets the manifest "
                f"{other.name} in {other.images[0]}, but {best.name} in any other"
            )
            remedy = "name the image with --image, or choose with --manifest"
            raise NoManifestError(Problem(message, remedy))


def _refuse_other_architecture(manifests: Manifests, identity: Identity, best: Manifest) -> None:
    """Refuses to go by version, where a later catalog has this commit for another architecture.

    A manifest that was pinned on an x86 laptop would otherwise be passed over on an ARM node.
    """
    for other in manifests.values():
        if other.layer <= best.layer or set(other.patches) <= set(best.patches):
            continue
        if how_matched(replace(other, arch=None), identity) in ("commit", "image+commit"):
            message = (
                f"manifest {other.name} is for commit {identity.commit} on {other.arch}, so on "
                f"{identity.arch} this build would get {best.name}, which lacks its patches"
            )
            remedy = (
                f"take `arch` out of {other.origin}, pin this build with --arch {identity.arch}, "
                "or choose with --manifest"
            )
            raise NoManifestError(Problem(message, remedy))


def how_matched(manifest: Manifest, identity: Identity) -> str | None:
    """By what the manifest matches the build, as one of _RANKS. None if it does not match."""
    if manifest.package != identity.package or manifest.arch not in (None, identity.arch):
        return None
    by_image = _image_agrees(manifest, identity) and not _difference(manifest, identity)
    by_commit = _has_commit(manifest.commits, identity)
    by_version = manifest.versions and in_range(identity.version, manifest.versions)
    if manifest.match_all and (
        (manifest.images and not by_image)
        or (manifest.commits and not by_commit)
        or (manifest.versions and not by_version)
    ):
        return None
    if by_image and by_commit:
        return "image+commit"
    if by_commit:
        return "commit"
    if by_image:
        return "image"
    if by_version:
        return "version"
    return None


def _image_agrees(manifest: Manifest, identity: Identity) -> bool:
    if identity.image is None or manifest.package != identity.package:
        return False
    return any(same_image(identity.image, each) for each in manifest.images)


def _has_commit(commits: Iterable[str], identity: Identity) -> bool:
    commit = identity.commit
    return commit is not None and any(same_commit(commit, each) for each in commits)


def _no_manifest(identity: Identity) -> NoManifestError:
    build = (
        f"{names_of([identity.package])} {identity.version or 'of unknown version'}, "
        f"commit {identity.commit or 'unknown'}, "
        f"image {identity.image or 'unknown'}, {identity.arch}"
    )
    remedy = (
        "name the image with --image, write a manifest for this build, choose with --manifest or "
        "--patch, or run unpatched with --allow-unmatched"
    )
    return NoManifestError(Problem(f"no manifest matches {build}", remedy))


def _listed_ids(manifest: Manifest, profiles: Sequence[str]) -> list[str]:
    """The ids of the manifest's own patches, and then those of these profiles."""
    if missing := [profile for profile in profiles if profile not in manifest.profiles]:
        offered = ", ".join(manifest.profiles) or "none"
        message = f"manifest {manifest.name} has no profile"
        remedy = f"drop --profile, or add it to {manifest.origin} (its profiles: {offered})"
        raise UsageError(*(Problem(f"{message} {name!r}", remedy) for name in missing))
    ids = list(manifest.patches)
    for profile in profiles:
        ids += manifest.profiles[profile]
    return ids


def chosen_patches(catalog: Catalog, ids: Iterable[str], options: Options) -> tuple[Patch, ...]:
    """The patches with these ids, adjusted by --with and --without, with what they require."""
    chosen = _chosen_ids(requirements_of(catalog), ids, options)
    return tuple(catalog.patches[name] for name in chosen)


def with_required(catalog: Catalog, ids: Iterable[str]) -> tuple[Patch, ...]:
    """The patches in the order given, each after those that it requires."""
    return tuple(catalog.patches[name] for name in _in_order(requirements_of(catalog), ids))


def _chosen_ids(requirements: Requirements, ids: Iterable[str], options: Options) -> list[str]:
    wanted = [name for name in (*ids, *options.with_patches) if name not in options.without_patches]
    chosen = _in_order(requirements, wanted)
    problems = []
    for name in chosen:
        for required in requirements[name]:
            if required in options.without_patches:
                message = f"{name} requires {required}, which --without leaves out"
                problems.append(Problem(message, "leave out both or none"))
    if problems:
        raise UsageError(*problems)
    return chosen


def _in_order(requirements: Requirements, ids: Iterable[str]) -> list[str]:
    ordered: dict[str, None] = {}
    pending = list(ids)[::-1]  # a stack, with the next patch on top
    while pending:
        if missing := [name for name in requirements[pending[-1]] if name not in ordered]:
            pending += missing[::-1]
        else:
            ordered.setdefault(pending.pop())
    return list(ordered)
