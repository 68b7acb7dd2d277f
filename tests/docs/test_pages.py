"""The docs' other examples, links and option names."""

import json
import re
import sys
import tomllib

import pytest
import yaml

from tests.docs.pages import PAGES, examples
from tests.support.catalogs import replace
from tests.support.cli import CHECKOUT, patchkit, run
from vllm_patchkit import load_catalog
from vllm_patchkit.cli import cli

HEAD = 'format = 1\nsummary = "An example"\n'
OPTIONS = {flag for command in cli.commands.values() for p in command.params for flag in p.opts}


@pytest.mark.parametrize("name", examples("toml"))
def test_each_toml_example_is_a_valid_entry(name, catalog):
    text = examples("toml")[name]
    keys = tomllib.loads(text)
    if "patches" in keys:
        catalog.patch("msa-topk", replace("a", "b"))
        catalog.write("manifests/example.toml", text)
    else:
        section = "" if keys.keys() & {"edit", "install"} else '[[edit]]\nfile = "vllm/a.py"\n'
        catalog.write("patches/example/patch.toml", HEAD * ("format" not in keys) + section + text)
        catalog.write("patches/example/setup.sh", "true\n")
        for diff in re.findall(r'diff = "(.*?)"', text):
            catalog.write(
                f"patches/example/{diff}", "--- a/vllm/a\n+++ b/vllm/a\n@@ -1 +1 @@\n-a\n+b\n"
            )
    loaded = load_catalog([catalog])
    assert "example" in loaded.patches.keys() | loaded.manifests.keys()


def test_the_readmes_catalog_patches_a_real_release(catalog, vllm_024):
    catalog.write("patches/msa-topk/patch.toml", examples("toml")["README-1"])
    catalog.write("manifests/my-image.toml", examples("toml")["README-2"])
    result = patchkit("apply", "--catalog", catalog, "--target", vllm_024)
    result.exits(0).says("my-image", "2 files changed")


def test_the_python_example_runs(vllm_024):
    code = examples("python")["commands-1"]
    result = run(sys.executable, "-c", code, env={"PYTHONPATH": str(vllm_024.root)})
    result.exits(0).says("applied mnnvl-oneshot-workspace")


def test_the_json_example_has_the_real_keys(vllm_024):
    shown = json.loads(examples("json")["commands-1"])
    real = patchkit("apply", "--target", vllm_024, "--json").json
    for part in (lambda d: d, lambda d: d["target"], lambda d: d["patches"][0]):
        assert part(shown).keys() == part(real).keys()


@pytest.mark.parametrize("name", examples("yaml"))
def test_each_yaml_example_parses_and_uses_real_options(name):
    text = examples("yaml")[name]
    assert yaml.safe_load(text)
    assert set(re.findall(r"--[a-z][a-z-]*", text)) <= OPTIONS


def test_every_command_and_option_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert [word for word in OPTIONS - {"--output"} if word[0] == "-" and word not in manual] == []
    assert [name for name in cli.commands if f"`{name}" not in manual] == []


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page.parent == CHECKOUT or f"(docs/{page.name})" in PAGES[0].read_text()
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (path or page.name)).read_text())
        slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in slugs
