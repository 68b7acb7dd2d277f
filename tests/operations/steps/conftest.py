import pytest

from tests.runtime.venvs import Venv
from tests.support.cli import THIS_PYTHON, patchkit, run
from tests.support.wheelhouse import Wheelhouse, with_uv


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    return Wheelhouse(tmp_path / "wheelhouse", monkeypatch)


class Container:
    """A venv with vLLM 9, whose manifest has every patch of the catalog."""

    def __init__(self, folder, catalog):
        self.folder = folder
        self.catalog = catalog
        self.venv = Venv(folder / "venv")
        self.site = self.venv.site

    def words(self):
        ids = sorted(path.name for path in (self.catalog.root / "patches").iterdir())
        self.catalog.manifest("all", ids, versions=">=9")
        return ["--no-builtin-catalog", "--catalog", self.catalog]

    def run(self, command, *words, **options):
        target = ["--target", self.venv] if command not in ("verify", "report") else [self.venv]
        return patchkit(command, *self.words(), *target, *words, **options)

    def apply(self, *words, **options):
        return self.run("apply", "--json", *words, **options)

    def bundle(self, *words, code=0):
        script = self.folder / "out/hook.sh"
        if "--for" not in words:
            words += ("--python", THIS_PYTHON)
        result = patchkit("bundle", "-o", script, *self.words(), *words).exits(code)
        return result if code else script

    def launch(self, script, *words, **variables):
        environment = {**self.venv.path, "TMPDIR": str(self.folder), "PATCHKIT_JSON": "1"}
        return run("bash", script, *words, env=environment | variables)

    def has(self, wheel):
        """Installs a wheel as the image's maker would."""
        install = ["pip", "install", "--no-deps", "--no-cache", "--python", self.venv.python]
        run(self.venv.folder / "bin/uv", *install, wheel).exits(0)

    def shows(self, expression, *modules):
        code = f"import {', '.join(modules)}; print({expression})"
        return self.venv.runs(code).exits(0).out.strip()


@pytest.fixture
def container(tmp_path, catalog, wheels):
    made = Container(tmp_path, catalog)
    with_uv(made.venv)
    return made
