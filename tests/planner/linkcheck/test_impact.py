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
