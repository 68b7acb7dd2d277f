import pytest

from tests.support.cli import COMMAND, THIS_PYTHON, patchkit, run
from tests.support.releases import CACHE, wheel


@pytest.fixture(scope="session")
def headline_bundles(tmp_path_factory):
    """Both forms, with the two rewrites forced into 0.24.0."""
    folder = tmp_path_factory.mktemp("bundles")
    forms = {"engine": [], "frozen": ["--for", wheel("0.24.0")]}
    for form, words in forms.items():
        cache = {"PATCHKIT_CACHE": str(CACHE / "libcst")}
        patchkit("bundle", "-o", folder / form, "--ignore-fixed", *words, env=cache).exits(0)
    return {form: folder / form for form in forms}


@pytest.fixture(params=["engine", "frozen"])
def form(request):
    return request.param


@pytest.fixture
def bundle(form, site, catalog, tmp_path):
    """Makes a bundle of `catalog` for `site` and this Python."""

    def make(*words, code=0, name="hook.sh", **options):
        kind = ["--for", site] if form == "frozen" else ["--python", THIS_PYTHON]
        sources = ["--no-builtin-catalog", "--catalog", catalog]
        cache = {"PATCHKIT_CACHE": str(CACHE / "libcst")}
        command = ["bundle", "-o", tmp_path / name, *kind, *sources, *words]
        result = patchkit(*command, env=cache, **options).exits(code)
        return result if code else tmp_path / name

    return make


@pytest.fixture
def launch(site, tmp_path):
    """Runs a bundle as srtctl does: `bash FILE`, with no arguments."""

    def start(script, on=site, **variables):
        (tmp_path / "tmp").mkdir(exist_ok=True)
        path = f"{COMMAND.parent}:/usr/bin:/bin"
        seen = {"PATH": path, "PYTHONPATH": str(on.root), "TMPDIR": str(tmp_path / "tmp")}
        return run("bash", script, env={**seen, **variables}, cwd=tmp_path)

    return start
