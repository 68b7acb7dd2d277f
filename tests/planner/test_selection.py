"""Which manifest wins, and which patches follow."""

import pytest

from tests.support.catalogs import CatalogFolder
from vllm_patchkit import NoManifestError, Options, UsageError, load_catalog, status
from vllm_patchkit.planner.selection import select
from vllm_patchkit.runtime.trees import Directory
from vllm_patchkit.targets.identity import Container, Fact, identify

IMAGE, COMMIT = "me/vllm:tag", "abcdef123"
MATCHES = {
    "image+commit": {"images": [IMAGE], "commits": [COMMIT[:7]]},
    "commit": {"commits": [COMMIT + "0" * 31]},
    "image": {"images": [IMAGE]},
    "version": {"versions": ">=9"},
}


@pytest.fixture
def chosen(site, catalog):
    site.install({"vllm/a.py": ""}, commit=COMMIT)
    for name in "abcd":
        requires = ["c"] if name == "d" else []
        catalog.patch(name, {"file": "vllm/a.py", "append": f"{name} = 1"}, requires=requires)
    return lambda **options: status(Options(**{"target": site, "catalogs": [catalog], **options}))


def test_the_most_specific_manifest_wins(chosen, catalog):
    files = {name: catalog.manifest(name, **match) for name, match in MATCHES.items()}
    catalog.manifest("other-arch", **MATCHES["commit"], arch="arm64")
    for name, file in files.items():
        report = chosen(image=IMAGE)
        assert (report.manifest, report.matched_by) == (name, name)
        file.unlink()


@pytest.mark.parametrize("wide", ["commit", "version"])
def test_an_image_that_shares_a_commit_must_be_named(chosen, catalog, monkeypatch, wide):
    catalog.manifest("wide", ["a"], **MATCHES[wide])
    catalog.manifest("narrow", ["b"], **MATCHES["image+commit"], all=True)
    for hint in ("", "some/other:tag"):
        monkeypatch.setenv("VLLM_IMAGE_TAG", hint)
        with pytest.raises(NoManifestError, match="--image"):
            chosen()
    assert chosen(image=IMAGE).manifest == "narrow"
    assert chosen(image="me/vllm:other").manifest == chosen(manifest="wide").manifest == "wide"
    for patches in ([], ["a"]):
        catalog.manifest("narrow", patches, **MATCHES["image+commit"], all=True)
        assert chosen().manifest == "wide"


def test_a_manifest_for_another_architecture_is_not_passed_over(chosen, catalog, tmp_path):
    catalog.manifest("wide", ["a"], **MATCHES["version"])
    own = CatalogFolder(tmp_path / "own")
    own.manifest("x86", ["a", "b"], commits=[COMMIT], arch="x86_64")
    assert chosen(catalogs=[catalog, own], arch="x86_64").manifest == "x86"
    with pytest.raises(NoManifestError, match="on aarch64 this build would get wide"):
        chosen(catalogs=[catalog, own], arch="aarch64")
    own.manifest("arm", ["a"], commits=[COMMIT], arch="aarch64")
    assert chosen(catalogs=[catalog, own], arch="aarch64").manifest == "arm"


def test_a_tie_goes_to_the_later_catalog_or_is_refused(chosen, catalog, tmp_path):
    catalog.manifest("one", commits=[COMMIT])
    catalog.manifest("two", commits=[COMMIT])
    with pytest.raises(UsageError, match=r"one\.toml and .*two\.toml"):
        chosen()
    later = CatalogFolder(tmp_path / "later")
    later.manifest("three", commits=[COMMIT])
    assert chosen(catalogs=[catalog, later]).manifest == "three"
    assert chosen(manifest="two").matched_by == "name"


@pytest.mark.parametrize("version", ["0.24.1rc1.dev12+gabcdef123.d20260701", "0.24.0+cu129"])
def test_dev_and_local_versions_are_in_range(chosen, site, version):
    site.install({}, version)
    assert chosen().manifest == "release-0.24"


@pytest.mark.parametrize("version", ["0.23.0", "0.35.1", "dev"])
def test_there_is_no_nearest_manifest(chosen, site, version):
    site.install({}, version)
    with pytest.raises(NoManifestError):
        chosen()
    assert chosen(allow_unmatched=True).manifest is None


def test_a_moved_tag_stops_the_run_but_a_wrong_hint_is_dropped(chosen, catalog, monkeypatch):
    catalog.manifest("old", images=[IMAGE], commits=["1234567"])
    catalog.manifest("any", versions=">=9")
    monkeypatch.setenv("VLLM_IMAGE_TAG", IMAGE)
    assert (chosen().manifest, chosen().target.image) == ("any", None)

    monkeypatch.setenv("PATCHKIT_IMAGE", IMAGE)
    with pytest.raises(NoManifestError, match="expects commit 1234567"):
        chosen(allow_unmatched=True)
    catalog.manifest("new", images=[IMAGE], commits=[COMMIT])
    assert (chosen().manifest, chosen().target.sources["image"]) == ("new", "PATCHKIT_IMAGE")


def test_a_hint_can_select(chosen, catalog, monkeypatch):
    catalog.manifest("m", images=[IMAGE])
    monkeypatch.setenv("VLLM_IMAGE_TAG", IMAGE)
    assert chosen().matched_by == "image"


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({}, "a"),
        ({"profiles": ["more"]}, "ab"),
        ({"with_patches": ["d", "a"]}, "acd"),
        ({"profiles": ["more"], "without_patches": ["a"]}, "b"),
        ({"patches": ["d", "b"]}, "cdb"),
    ],
)
def test_options_shape_the_selection(chosen, catalog, options, ids):
    catalog.manifest("m", ["a"], {"more": ["b"]}, versions=">=9")
    assert "".join(patch.id for patch in chosen(**options).patches) == ids


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"profiles": ["mor"]}, "has no profile 'mor'"),
        ({"without_patches": ["aa"]}, "unknown patch 'aa'"),
        ({"patches": ["aa"]}, "did you mean 'a'"),
        ({"patches": ["fix.diff"]}, "--catalog; `new ID --from-diff"),
        ({"manifest": "n"}, "unknown manifest"),
        ({"patches": ["a"], "profiles": ["more"]}, "in place of a manifest"),
        ({"with_patches": ["b"], "without_patches": ["b"]}, "both name b"),
        ({"with_patches": ["d"], "without_patches": ["c"]}, "d requires c"),
        ({"arch": "sparc"}, "not an architecture"),
        ({"patches": "a"}, "not a list"),
    ],
)
def test_wrong_options_are_refused(chosen, catalog, options, reason):
    catalog.manifest("m", ["a"], {"more": ["b"]}, versions=">=9")
    with pytest.raises(UsageError, match=reason):
        chosen(**options)


@pytest.mark.parametrize(
    "labels",
    [
        {"enroot-provenance": "dockerd://vllm/vllm-openai:good"},
        {"enroot-provenance": "docker://registry.example#hub/proxy/vllm/vllm-openai:good"},
        {"enroot-provenance": "podman://local:1", "VLLM_IMAGE_TAG": "vllm/vllm-openai:good"},
        {"VLLM_IMAGE_TAG": "vllm/vllm-openai:arm", "ai.vllm.image.tag": "vllm/vllm-openai:good"},
    ],
)
def test_every_hint_of_the_container_is_tried(site, catalog, labels):
    catalog.manifest("arm", [], images=["vllm/vllm-openai:arm"], arch="aarch64")
    catalog.manifest("good", [], images=["vllm/vllm-openai:good"])
    container = Container(Fact("x86_64", "the test"), labels=labels)
    identity = identify(Directory(str(site.root)), container)
    assert select(load_catalog([catalog], False), identity, Options()).manifest.name == "good"
