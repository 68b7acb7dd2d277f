"""What a patch asks for: `fixed_when`, `needs`, `conflicts`, and the packages that it is about."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.python.tokens import comments_in
from vllm_patchkit.model.builds import in_range
from vllm_patchkit.model.edit import Edit
from vllm_patchkit.model.patches import Patch, Probe
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.planner.prebuilt import prebuilt_folders
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.files import package_of
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.trees import Tree


def fix_is_there(patch: Patch, tree: Tree) -> bool:
    """Whether the patch has probes in `fixed_when`, and they all match."""
    return bool(patch.fixed_when) and not any_probe_fails(patch, tree)


def any_probe_fails(patch: Patch, tree: Tree) -> bool:
    """Whether the patch has a probe that does not match."""
    return any(not probe_matches(probe, tree) for probe in patch.fixed_when)


def describe_fix(patch: Patch) -> str:
    """What the patch's probes have found, for the report."""
    first, *others = patch.fixed_when
    code = " ".join((first.find or first.text or "").split())
    description = f"{first.file} has `{code}`"
    if len(others) == 1:
        description += ", and 1 more fixed_when entry matches"
    elif others:
        description += f", and {len(others)} more fixed_when entries match"
    return description


def unmet_needs(patch: Patch, tree: Tree, vllm_version: str | None) -> list[Problem]:
    """A problem for each entry of the patch's `needs` that the tree does not satisfy."""
    problems = []
    for need in patch.needs:
        project, specifier = _parse_need(need)
        versions = list(dist_infos(tree, project).values())
        if project == "vllm" and vllm_version:
            versions = [vllm_version]  # a checkout has no dist-info
        if versions and all(in_range(version, specifier) for version in versions):
            continue
        found = f"has {' and '.join(versions)}" if versions else "does not have it"
        remedy = "install that version first, or leave the patch out with --without"
        problems.append(Problem(f"needs {need}, but the target {found}", remedy))
    return problems


def declared_conflicts(active: Sequence[Patch]) -> Iterator[tuple[str, str]]:
    """The ids of each patch and another that its `conflicts` names, both among these.

    A patch that is `fixed` conflicts with nothing, so the caller leaves those out.
    """
    ids = {patch.id for patch in active}
    for patch in active:
        for other in patch.conflicts:
            if other in ids:
                yield patch.id, other


def packages_of(patch: Patch) -> set[str]:
    """The top-level folders that the patch edits or probes."""
    packages = {package_of(probe.file) for probe in patch.fixed_when}
    for edit in patch.edits:
        packages |= _edited_packages(edit)
    return packages


def other_paths_of(patches: Iterable[Patch]) -> set[str]:
    """The paths outside vLLM that the patches edit or probe, with their prebuilt kernels."""
    paths = set()
    for patch in patches:
        paths |= {probe.file for probe in patch.fixed_when}
        for form in patch.forms:
            for edit in form.edits:
                paths.update(edit.files, edit.globs)
    paths |= set(prebuilt_folders(paths))
    return {path for path in paths if package_of(path) != "vllm"}


def preconditions_of(
    patches: Iterable[Patch], results: Iterable[PatchResult], tree: Tree
) -> dict[str, list[str]]:
    """The files outside vLLM that the patches' states depend on, each with their ids.

    They show that a patch is `fixed`, has what it `needs`, or is hidden by no prebuilt kernel.
    """
    preconditions: dict[str, list[str]] = {}
    for patch, result in zip(patches, results, strict=True):
        if result.state is State.FIXED:
            paths = [probe.file for probe in patch.fixed_when] + list(result.files)
            paths = [path for path in paths if package_of(path) != "vllm" and tree.read(path)]
        else:
            needed = sorted(projects_of(patch) - {"vllm"})
            paths = [f"{folder}/WHEEL" for each in needed for folder in dist_infos(tree, each)]
            if not patch.allow_prebuilt:
                folders = prebuilt_folders(result.files)
                paths += [f"{package_of(folder)}/__init__.py" for folder in folders]
        for path in dict.fromkeys(paths):
            preconditions.setdefault(path, []).append(patch.id)
    return preconditions


def projects_of(patch: Patch) -> set[str]:
    """The distributions that the patch needs."""
    return {_project_of(need) for need in patch.needs}


def apart_from(patch: Patch, packages: Collection[str], projects: Collection[str]) -> Patch:
    """The part of the patch that can be judged without these packages and distributions."""
    return replace(
        patch,
        edits=tuple(edit for edit in patch.edits if _edited_packages(edit).isdisjoint(packages)),
        fixed_when=tuple(
            each for each in patch.fixed_when if package_of(each.file) not in packages
        ),
        needs=tuple(need for need in patch.needs if _project_of(need) not in projects),
    )


def probe_matches(probe: Probe, tree: Tree) -> bool:
    """Whether the tree has what one probe of `fixed_when` looks for."""
    file = tree.read(probe.file)
    if file is None:
        return False
    if probe.find is not None:
        return rewrite.contains(file.data, probe.file, probe.find, probe.inside)
    content = file.data.replace(b"\r\n", b"\n").decode(errors="surrogateescape")
    return _has_text(content, probe.text or "", is_python=probe.file.endswith((".py", ".pyi")))


def _has_text(content: str, text: str, *, is_python: bool) -> bool:
    """Whether the content holds the text, with no name or number cut in two.

    A comment of Python's counts only for a text with a `#`, since it may speak of a fix to come.
    """
    pattern = re.escape(text)
    # An end of the text must not lie within a word, or within a number such as 1.5.
    if re.match(r"\w", text):
        pattern = rf"(?<!\w)(?!(?<=\d\.)\d){pattern}"
    if re.match(r"\w", text[-1:]):
        pattern += r"(?!\w|(?<=\d)\.\d)"
    starts = [match.start() for match in re.finditer(pattern, content)]
    if not starts or not is_python or "#" in text:
        return bool(starts)
    comments = comments_in(content)
    return any(not any(each.start <= start < each.end for each in comments) for start in starts)


def _edited_packages(edit: Edit) -> set[str]:
    return {package_of(path) for path in edit.files + edit.globs}


def _project_of(need: str) -> str:
    project, _ = _parse_need(need)
    return project


def _parse_need(need: str) -> tuple[str, str]:
    """The project and the range of versions in an entry such as "flashinfer-python>=0.6"."""
    from packaging.requirements import Requirement

    requirement = Requirement(need)
    return requirement.name.lower(), str(requirement.specifier)
