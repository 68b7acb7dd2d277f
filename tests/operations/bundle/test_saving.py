"""A bundle overwrites no file of the user's, and shows nobody what its inputs would not."""

import os
import stat

import pytest

from tests.support.catalogs import replace
from tests.support.system import needs
from vllm_patchkit import Options, UsageError, make_bundle


@pytest.fixture
def make(site, catalog, tmp_path):
    """Makes hook.sh under the usual umask, and returns its mode."""
    site.install({"vllm/a.py": "x = 1\n"})
    umask = os.umask(0o022)
    catalog.patch("x", replace("x = 1", "x = 2"))
    (tmp_path / "own.sh").write_text("export KEY=secret\n")

    def call(**keywords):
        options = Options(catalogs=[catalog], builtin_catalog=False, patches=["x"])
        make_bundle(tmp_path / "hook.sh", options, targets=[site], **keywords)
        return stat.S_IMODE((tmp_path / "hook.sh").stat().st_mode)

    yield call
    os.umask(umask)


@pytest.mark.parametrize(("mode", "expected"), [(0o600, 0o700), (0o640, 0o750), (0o644, 0o755)])
def test_it_is_no_more_open_than_a_script_or_a_patch(make, catalog, tmp_path, mode, expected):
    assert make() == 0o755
    (tmp_path / "own.sh").chmod(mode)
    assert make(before=[tmp_path / "own.sh"]) == make(after=[tmp_path / "own.sh"]) == expected
    (catalog.root / "patches/x/patch.toml").chmod(mode)
    assert make() == expected


@needs(root=True)
def test_another_groups_script_is_not_shown_to_ours(make, tmp_path):
    (tmp_path / "own.sh").chmod(0o640)
    os.chown(tmp_path / "own.sh", -1, 3000)
    assert make(before=[tmp_path / "own.sh"]) == 0o700


def test_only_a_bundle_or_an_empty_file_is_replaced(make, tmp_path):
    output = tmp_path / "hook.sh"
    output.write_text("#!/bin/bash\necho mine\n")
    with pytest.raises(UsageError, match="is no bundle"):
        make()
    assert output.read_text() == "#!/bin/bash\necho mine\n"
    output.write_text("")
    make()
    made = output.read_bytes()
    output.write_bytes(made[:1000])
    make()
    assert output.read_bytes() == made
