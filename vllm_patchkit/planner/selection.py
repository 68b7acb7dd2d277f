"""Chooses the manifest for an identity, and the patches that follow from it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from vllm_patchkit.catalog import Catalog, load_catalog
from vllm_patchkit.model.builds import Identity, in_range, same_commit
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patches import Manifest, Patch
from vllm_patchkit.runtime.errors import NoManifestError, Problem, UsageError, did_you_mean
from vllm_patchkit.runtime.images import same_image

# From the least specific to the most.
_RANKS = ("version", "image", "commit", "image+commit")


@dataclass(frozen=True)
class Selection:
    """`unmatched` is true where no manifest matched and the options allow that."""

    identity: Identity
    patches: tuple[Patch, ...] = ()
    manifest: Manifest | None = None
    matched_by: str | None = None
    unmatched: bool = False


def select(catalog: Catalog, identity: Identity, options: Options) -> Selection:
    check_options(catalog, options)
    if options.patches:
        return Selection(identity, _patches(catalog, options.patches, options))
    identity = _checked_against_image(catalog, identity, options)
    manifest, matched_by = _manifest(catalog, identity, options.manifest)
    if manifest is None:
        if options.allow_unmatched:
            return Selection(identity, unmatched=True)
        raise _no_manifest(identity)
    ids = [*manifest.patches, *_profile_patches(manifest, options.profiles)]
    return Selection(identity, _patches(catalog, ids, options), manifest, matched_by)


def reachable(catalog: Catalog, options: Options) -> tuple[list[Manifest], list[Patch]]:
    """The manifests and patches that these options can select, on any target."""
    if options.patches:
        return [], list(_patches(catalog, options.patches, options))
    named = [m for m in catalog.manifests.values() if options.manifest in (None, m.name)]
    manifests = [m for m in named if m.profiles.keys() >= set(options.profiles)]
    if not manifests:
        wanted = f" with the profile {' and '.join(options.profiles)}" if options.profiles else ""
        remedy = "correct --profile or --manifest, or choose patches with --patch"
        raise UsageError(Problem(f"the catalog has no such manifest{wanted}", remedy))
    ids = [n for m in manifests for n in (*m.patches, *_profile_patches(m, options.profiles))]
    return manifests, list(_patches(catalog, ids, options))


def catalog_for(options: Options) -> Catalog:
    """The catalog that the options name, with the options checked against it."""
    catalog = load_catalog(options.catalogs, options.builtin_catalog)
    check_options(catalog, options)
    return catalog


def check_options(catalog: Catalog, options: Options) -> None:
    """Refuses names that the catalog lacks, and options that contradict each other."""
    wanted = {"--patch": options.patches, "--with": options.with_patches}
    problems = [
        Problem(f"{flag} names the unknown patch {name!r}", did_you_mean(name, catalog.patches))
        for flag, names in {**wanted, "--without": options.without_patches}.items()
        for name in names
        if name not in catalog.patches
    ]
    if options.manifest and options.manifest not in catalog.manifests:
        message = f"--manifest names the unknown manifest {options.manifest!r}"
        problems.append(Problem(message, did_you_mean(options.manifest, catalog.manifests)))
    if options.patches and (options.manifest or options.profiles):
        message = "--patch stands in place of a manifest, so it takes no --manifest or --profile"
        problems.append(Problem(message, "use --with to add a patch to a manifest"))
    for flag, names in wanted.items():
        for name in sorted(set(names) & set(options.without_patches)):
            problems.append(Problem(f"{flag} and --without both name {name}", "drop one of them"))
    if problems:
        raise UsageError(*problems)


def _checked_against_image(catalog: Catalog, identity: Identity, options: Options) -> Identity:
    """An image that the catalog knows as another build stops the run; a mere hint is dropped."""
    named = [each for each in catalog.manifests.values() if _image_agrees(each, identity)]
    if options.manifest:
        named = [each for each in named if each.name == options.manifest]
    differences = [_difference(manifest, identity) for manifest in named]
    if not named or not all(differences):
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
    if manifest.arch not in (None, identity.arch):
        expected, found = manifest.arch, identity.arch
    elif manifest.commits and identity.commit and not _commit_agrees(manifest, identity):
        expected, found = f"commit {' or '.join(manifest.commits)}", f"commit {identity.commit}"
    else:
        return None
    return f"manifest {manifest.name} expects {expected}, but the target is {found}"


def _manifest(
    catalog: Catalog, identity: Identity, name: str | None
) -> tuple[Manifest | None, str | None]:
    if name:
        return catalog.manifests[name], "name"
    ranked: dict[tuple[int, int], list[Manifest]] = {}
    for manifest in catalog.manifests.values():
        if reason := _match(manifest, identity):
            ranked.setdefault((_RANKS.index(reason), manifest.layer), []).append(manifest)
    if not ranked:
        return None, None
    best = max(ranked)
    if len(ranked[best]) > 1:
        files = " and ".join(manifest.origin for manifest in ranked[best])
        message = f"{files} match this target equally well, by {_RANKS[best[0]]}"
        raise UsageError(Problem(message, "narrow a [match] section, or choose with --manifest"))
    return ranked[best][0], _RANKS[best[0]]


def _match(manifest: Manifest, identity: Identity) -> str | None:
    if manifest.arch not in (None, identity.arch):
        return None
    image = _image_agrees(manifest, identity) and not _difference(manifest, identity)
    if _commit_agrees(manifest, identity):
        return "image+commit" if image else "commit"
    if image:
        return "image"
    by_version = manifest.versions and in_range(identity.version, manifest.versions)
    return "version" if by_version else None


def _image_agrees(manifest: Manifest, identity: Identity) -> bool:
    image = identity.image
    return image is not None and any(same_image(image, each) for each in manifest.images)


def _commit_agrees(manifest: Manifest, identity: Identity) -> bool:
    commit = identity.commit
    return commit is not None and any(same_commit(commit, each) for each in manifest.commits)


def _no_manifest(identity: Identity) -> NoManifestError:
    build = (
        f"vLLM {identity.version or 'of unknown version'}, commit {identity.commit or 'unknown'}, "
        f"image {identity.image or 'unknown'}, {identity.arch}"
    )
    remedy = (
        "name the image with --image, write a manifest for this build, choose with --manifest or "
        "--patch, or run unpatched with --allow-unmatched"
    )
    return NoManifestError(Problem(f"no manifest matches {build}", remedy))


def _profile_patches(manifest: Manifest, profiles: Iterable[str]) -> list[str]:
    offered = ", ".join(manifest.profiles) or "none"
    remedy = f"drop --profile, or add it to {manifest.origin} (its profiles: {offered})"
    if missing := [profile for profile in profiles if profile not in manifest.profiles]:
        message = f"manifest {manifest.name} has no profile"
        raise UsageError(*(Problem(f"{message} {name!r}", remedy) for name in missing))
    return [patch for profile in profiles for patch in manifest.profiles[profile]]


def _patches(catalog: Catalog, ids: Iterable[str], options: Options) -> tuple[Patch, ...]:
    wanted = [name for name in (*ids, *options.with_patches) if name not in options.without_patches]
    patches = with_required(catalog, wanted)
    problems = [
        Problem(f"{patch.id} requires {name}, which --without leaves out", "leave out both or none")
        for patch in patches
        for name in patch.requires
        if name in options.without_patches
    ]
    if problems:
        raise UsageError(*problems)
    return patches


def with_required(catalog: Catalog, ids: Iterable[str]) -> tuple[Patch, ...]:
    """The patches in the order given, each after those that it requires."""
    ordered: dict[str, Patch] = {}
    pending = list(ids)[::-1]
    while pending:
        patch = catalog.patches[pending[-1]]
        if missing := [name for name in patch.requires if name not in ordered]:
            pending += missing[::-1]
        else:
            ordered.setdefault(pending.pop(), patch)
    return tuple(ordered.values())
