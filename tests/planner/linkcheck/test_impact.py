"""Which unchanged files are checked when a change removes a name."""

import pytest

from tests.planner.linkcheck.support import A, Trial
from vllm_patchkit.planner.linkcheck.impact import impact_of
from vllm_patchkit.planner.linkcheck.sources import Sources
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Directory, Layered

MODEL = "vllm/lib/model.py"
LIBRARY = {
    "vllm/lib/__init__.py": "",
    MODEL: "size = größe = 1\n",
    "vllm/everything.py": "from vllm.lib import model\n",
}


@pytest.mark.parametrize(
    "user",
    [
        "from vllm.lib.model import size",
        "from .lib.model \\\n    import size",
        "from vllm.lib.model import *\nsize",
        "import vllm.lib.model\nvllm.lib.model.size",
        "import vllm.lib.model as other\nother.size",
        "from vllm.lib import (model\n    as other)\nother.size",
        "from vllm.lib import model\n(model) . size",
        "from vllm.lib import model\n(model  # the module\n    .size)",
        "from vllm.lib import model\nmodel.größe",
        "from vllm.everything import *\nmodel.size",
    ],
)
def test_a_user_is_found_however_it_names_the_module(tmp_path, user):
    trial = Trial(tmp_path, {**LIBRARY, A: user + "\n"}, {MODEL: ""})
    assert [finding.problem.file for finding in trial.findings] == [A]
    assert trial.error()


def test_a_variable_with_the_name_of_the_module_makes_no_user(tmp_path):
    Trial(tmp_path, {**LIBRARY, A: "def f(model, size):\n    return model.run(size)\n"}, {})
    before = Directory(str(tmp_path))
    after = Layered(before, {MODEL: File(b"")})
    impact = impact_of(Sources(before, [MODEL]), Sources(after, [MODEL]))
    assert "size" in impact.altered_names
    assert impact.users == []


CONFIG = "class Config:\n    size = 1\n    def __init__(self, a): ...\n"
ALTERED = "class Config:\n    def __init__(self, a, b): ...\n"
IMPORT = "from vllm.lib.model import Config\n"


@pytest.mark.parametrize(
    "user",
    [
        IMPORT + "Config(1)",
        IMPORT + "(Config\n  )(1)",
        IMPORT + "(Config  # the class\n  .size)",
        IMPORT + "Config \\\n  .size",
        IMPORT + "class Own(Config): ...\nOwn(1)",
        IMPORT + "class Own(\n  # (first):\n  Config,\n): ...\nOwn(1)",
        "from vllm.lib.model import Config as Other\nOther(1)",
        "from vllm.lib import model\nmodel.Config(1)",
        "from vllm.between import Config\nConfig(1)",
        "from vllm.between import *\nConfig(1)",
        "from vllm.subclass import Own\nOwn(1)",
    ],
)
def test_a_user_of_an_altered_class_is_found_behind_files_that_only_mention_it(tmp_path, user):
    files = {
        **LIBRARY,
        MODEL: CONFIG,
        "vllm/between.py": IMPORT + "def f(config: Config): ...\n",
        "vllm/subclass.py": "from vllm.between import Config\nclass Own(\n  Config,\n): ...\n",
        A: user + "\n",
    }
    trial = Trial(tmp_path, files, {MODEL: ALTERED})
    assert [finding.problem.file for finding in trial.findings] == [A]
    assert trial.error()


@pytest.mark.parametrize(("changed", "users"), [(ALTERED, []), ("", [A])])
def test_a_file_that_only_mentions_a_name_is_parsed_only_if_that_is_gone(tmp_path, changed, users):
    user = IMPORT + "class Own(dict):\n    def f(self, config: Config) -> list[Config]: ...\n"
    Trial(tmp_path, {**LIBRARY, MODEL: CONFIG, A: user}, {})
    before = Directory(str(tmp_path))
    after = Layered(before, {MODEL: File(changed.encode())})
    impact = impact_of(Sources(before, [MODEL]), Sources(after, [MODEL]))
    assert [module.path for module in impact.users] == users
