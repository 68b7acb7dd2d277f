"""Opens a TARGET for planning. A recipe stands for each image that its jobs run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import TypeVar

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.options import Options, Progress, StrPath, filled_in, options_from
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.planning import Request, baseline_of, error_report, given_image
from vllm_patchkit.planner.conditions import other_paths_of, projects_of
from vllm_patchkit.planner.selection import servers_for
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import NoManifestError, NoVllmError, Problem, UsageError
from vllm_patchkit.runtime.files import package_of
from vllm_patchkit.runtime.images import DOCKER_SCHEME, are_other_images, same_image, without_login
from vllm_patchkit.runtime.locate import names_of
from vllm_patchkit.runtime.store.access import interrupted
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.store.formats import has_journal
from vllm_patchkit.srtctl.recipe import Recipe, RecipeImage, is_recipe, read_recipe
from vllm_patchkit.targets import open_target
from vllm_patchkit.targets.base import GIT_PREFIX, shown_name
from vllm_patchkit.targets.identity import MACHINE, RECIPE_GPU, Container, Fact, given_arch

Result = TypeVar("Result")


@dataclass(frozen=True)
class TargetSource:
    """A TARGET to open, or one `image` of a `recipe`. `location` is its name in reports."""

    target: str
    location: str
    recipe: Recipe | None = None
    image: RecipeImage | None = None

    @property
    def may_lack_vllm(self) -> bool:
        """Whether it need not have vLLM, since only a frontend or another engine runs it."""
        return self.image is not None and not self.image.serves

    @property
    def leader(self) -> TargetSource:
        """The source whose patches this one gets in a bundle.

        That is itself, unless it needs no vLLM: it then follows the workers in the same image.
        """
        if self.recipe and self.may_lack_vllm:
            for other in sources_in(self.recipe):
                if other.target == self.target and not other.may_lack_vllm:
                    return other
        return self

    @property
    def notes(self) -> list[str]:
        """The first notes of a report on this source."""
        if self.image is None:
            return []
        return [f"the recipe's image is {without_login(self.target)}"]

    def with_variables(self, options: Options) -> Options:
        """The options, with what the recipe's variables select in place of those not given."""
        if self.image is None:
            return options
        asked = job_options(Choices({}, self.image.variables))
        self._refuse_unread_catalogs(options)
        return filled_in(options, asked)

    @property
    def catalogs(self) -> tuple[tuple[Path, ...], bool]:
        """The catalogs that the recipe's variables name, and whether the shipped one counts."""
        if self.image is None:
            return (), True
        return self.image.catalogs, self.image.builtin_catalog

    def _refuse_unread_catalogs(self, options: Options) -> None:
        """Refuses the recipe's catalogs where `with_recipes_catalogs` could not take them."""
        folders, builtin = self.catalogs
        why = "but not for every worker and target, and one run has one set of catalogs"
        if folders and not options.catalogs:
            if missing := [folder for folder in folders if not folder.is_dir()]:
                why = f"but this machine has no folder {missing[0]}"
            message, remedy = f"sets PATCHKIT_CATALOG, {why}", "give --catalog here"
        elif options.builtin_catalog and not builtin:
            message = f"sets PATCHKIT_NO_BUILTIN_CATALOG, {why}"
            remedy = "give --no-builtin-catalog here"
        else:
            return
        raise UsageError(Problem(message, remedy, file=self.location))


@dataclass(frozen=True)
class FrontendOnly:
    """A frontend's or another engine's image without vLLM. `python` is as in NoVllmError."""

    report: Report
    python: str | None


def sources_of(name: str) -> list[TargetSource]:
    """The sources that a TARGET stands for."""
    if name.startswith(GIT_PREFIX) or not is_recipe(name):
        return [TargetSource(name, shown_name(name))]
    with error_report(Report(location=name)):
        return sources_in(read_recipe(name))


def sources_of_builds(targets: Sequence[StrPath]) -> list[TargetSource]:
    """The sources of targets that a job must find again, file for file. A revision is refused."""
    names = [os.fspath(target) for target in targets]
    for name in names:
        if name.startswith(GIT_PREFIX):
            message = "is only the sources of a build, so no job would match it"
            remedy = "name the image, or its wheel"
            raise UsageError(Problem(message, remedy, file=shown_name(name)))
    return [source for name in names for source in sources_of(name)]


def sources_in(recipe: Recipe) -> list[TargetSource]:
    """A source for each image of a recipe."""
    return [
        TargetSource(image.target, recipe.label(image), recipe, image) for image in recipe.images
    ]


def without_followers(sources: list[TargetSource]) -> list[TargetSource]:
    """The sources that need a plan of their own in a bundle."""
    return [source for source in sources if source.leader is source]


def with_recipes_catalogs(options: Options, sources: Sequence[TargetSource]) -> Options:
    """The options, with the catalogs that the recipe's variables name if none is given.

    All workers must name the same ones. Otherwise `with_variables` refuses.
    """
    asked = [source.catalogs for source in sources if not source.may_lack_vllm]
    if asked and not any(builtin for _, builtin in asked):
        options = replace(options, builtin_catalog=False)
    choices = {folders for folders, _ in asked}
    if len(choices) == 1 and not options.catalogs:
        [folders] = choices
        if all(folder.is_dir() for folder in folders):
            options = replace(options, catalogs=folders)
    return options


def job_options(choices: Choices) -> Options:
    """The options of a job's setup script, without its paths, which are the container's."""
    choices.check()
    image = choices.text("image")
    return replace(
        options_from(choices), catalogs=(), builtin_catalog=True, target=None, image=image
    )


def work_on(
    source: TargetSource,
    catalog: Catalog,
    options: Options,
    progress: Progress,
    work: Callable[[Request, Baseline], Result],
    notes: Sequence[str] = (),
) -> Result | FrontendOnly:
    """Opens a source and returns what `work` makes of it, unless it rightly has no vLLM."""
    try:
        with open_source(source, catalog, options, progress, notes) as request:
            return work(request, baseline_of(request))
    except NoVllmError as error:
        if not source.may_lack_vllm:
            raise
        notes = [*source.notes, "it has no vLLM, which a frontend or another engine does not need"]
        report = Report(location=source.location, notes=notes, no_vllm=True)
        return FrontendOnly(report, error.python)


def open_request(
    name: str, catalog: Catalog, options: Options, progress: Progress, servers: Sequence[str] = ()
) -> AbstractContextManager[Request]:
    """Like `open_source`, for a command that works on one vLLM."""
    return open_source(only_source(name, options), catalog, options, progress, servers=servers)


def only_source(name: str, options: Options) -> TargetSource:
    """The one vLLM that a TARGET stands for. Raises UsageError for a recipe that has several."""
    source, *others = [each for each in sources_of(name) if not each.may_lack_vllm]
    if any(other.target != source.target for other in others):
        remedy = "pick an override with RECIPE:OVERRIDE, or name the image itself"
        raise UsageError(Problem("this recipe runs several images", remedy, file=name))
    # A tag in a registry may hold another build for each architecture.
    architectures = {each.image.arch for each in (source, *others) if each.image}
    if source.target.startswith(DOCKER_SCHEME) and len(architectures) > 1 and not options.arch:
        message = "this recipe runs its image on several architectures"
        remedy = "pick an override with RECIPE:OVERRIDE, or give --arch"
        raise UsageError(Problem(message, remedy, file=name))
    return source


@contextmanager
def open_source(
    source: TargetSource,
    catalog: Catalog,
    options: Options,
    progress: Progress,
    notes: Sequence[str] = (),
    servers: Sequence[str] = (),
) -> Iterator[Request]:
    """The request for a source, whose target is read and never written.

    It must hold one of `servers`; by default, of those that the catalog and the options name.
    """
    servers = list(dict.fromkeys(servers or servers_for(catalog, options)))
    notes = [*notes, *catalog.notes, *source.notes]
    # An image is read only as far as vLLM's layer, unless other packages are asked for.
    packages = set(map(package_of, other_paths_of(catalog.patches.values())))
    projects = {each for patch in catalog.patches.values() for each in projects_of(patch)}
    with error_report(Report(location=source.location, notes=notes)):
        _refuse_contradicting_names(source, options)
        arch = given_arch(options.arch) or _arch_of_recipe(source)
        if not arch and source.image and source.target.startswith(DOCKER_SCHEME):
            notes.append("the recipe's gpu_type names no architecture, so this machine's is read")
        arch_name = arch.value if arch else None
        with open_target(source.target, arch_name, progress, packages, projects, servers) as opened:
            if not any(map(opened.tree.names, servers)):
                message, remedy = f"holds no {names_of(servers)}", "name a vLLM wheel or image"
                raise NoVllmError(Problem(message, remedy, file=source.location))
            if has_journal(opened.tree):
                raise interrupted(source.location)
            target = replace(
                opened,
                container=_with_arch_of_recipe(opened.container, source),
                image=opened.image or _image_by_file_or_alias(source, catalog),
            )
            dynamo = source.recipe.dynamo if source.recipe else None
            yield Request(
                options, catalog, target, source.location, tuple(notes), servers, dynamo=dynamo
            )


def _refuse_contradicting_names(source: TargetSource, options: Options) -> None:
    """Refuses a recipe's image if two of its names certainly belong to different images."""
    if source.image is None:
        return
    names = list(source.image.names)
    if given := given_image(options):
        names.insert(0, given.value)
    for one, other in combinations(names, 2):
        if are_other_images(one, other):
            message = f"the image is given as {one}, but the recipe runs {other}"
            remedy = "correct --image or its variable, or the alias in srtslurm.yaml"
            raise NoManifestError(Problem(message, remedy))


def _arch_of_recipe(source: TargetSource) -> Fact | None:
    if source.image and source.image.arch:
        return Fact(source.image.arch, f"{RECIPE_GPU} {source.image.gpu_type}")
    return None


def _with_arch_of_recipe(container: Container, source: TargetSource) -> Container:
    """The container with the recipe's architecture, if its own was only that of this machine."""
    arch = _arch_of_recipe(source)
    if arch and container.machine.source == MACHINE:
        return replace(container, machine=arch)
    return container


def _image_by_file_or_alias(source: TargetSource, catalog: Catalog) -> Fact | None:
    """The image that the source's file or alias is named after.

    Those may be called anything, so only an image that a manifest knows counts.
    """
    names = {}
    if os.path.isfile(source.target):
        names[source.target] = "the file's name"
    if source.image and source.image.alias:
        names[source.image.alias] = "the recipe's alias"
    known = [image for manifest in catalog.manifests.values() for image in manifest.images]
    for name, where in names.items():
        for image in known:
            if same_image(name, image):
                return Fact(image, where)
    return None
