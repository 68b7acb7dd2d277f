"""The shipped catalog on every release, read from the index that pip is set up with."""

import hashlib

from tests.support.cli import CHECKOUT, patchkit
from tests.support.releases import wheel

RELEASES = [
    *("0.22.1", "0.23.0", "0.24.0", "0.25.0", "0.25.1", "0.26.0", "0.27.0", "0.27.1"),
    *(f"0.{minor}.0" for minor in range(28, 36)),
]


def test_the_matrix_of_all_releases_is_right_and_is_the_one_in_the_docs():
    targets = ["--arch", "x86_64", *(f"pypi:{version}" for version in RELEASES)]
    results = patchkit("verify", "--json", *targets).exits(0).json["results"]
    assert [result["target"]["version"] for result in results] == RELEASES
    states = [[patch["state"] for patch in result["patches"]] for result in results]
    assert states == [  # NVFP4, MNNVL, MSA
        *[["conflict", "applies", "conflict"]] * 2,
        ["conflict", "applies", "fixed"],
        *[["fixed", "fixed", "fixed"]] * 13,
    ]
    assert (
        patchkit("verify", "--markdown", *targets).out
        in (CHECKOUT / "docs/maintaining.md").read_text()
    )


def test_a_wheel_and_a_folder_plan_the_bytes_that_apply_writes(vllm_024):
    words = ["verify", "--json", "--ignore-fixed", wheel("0.24.0"), vllm_024]
    from_wheel, from_folder = patchkit(*words).exits(0).json["results"]
    changed = patchkit("apply", "--json", "--ignore-fixed", "--target", vllm_024).json["changed"]
    written = {path: hashlib.sha256(vllm_024.read(path).encode()).hexdigest() for path in changed}
    assert from_wheel["planned"] == from_folder["planned"] == written
    assert from_wheel["patches"] == from_folder["patches"]


def test_an_image_bump_is_three_commands(vllm_024, tmp_path):
    image, catalog = "vllm/vllm-openai:next-1234abc", tmp_path / "new/catalog"
    target = vllm_024.rebuild("0.1.dev9+g1234abcde", "1234abcde", "aarch64")
    patchkit("verify", target).exits(0).says("no manifest matches", "applies", "fixed")

    words = [target, "--catalog", catalog, "--image", image]
    patchkit("pin", *words, "--like", "minimax-m3-perf-arm64-7a67223", "--name", "next").exits(0)
    assert (catalog / "manifests/next.toml").read_text() == (
        "format = 1\n"
        f'summary = "{image}, pinned like minimax-m3-perf-arm64-7a67223"\n'
        'patches = ["mnnvl-oneshot-workspace"]\n\n'
        f'[match]\nimages = ["{image}"]\ncommits = ["1234abcde"]\narch = "aarch64"\n'
    )

    disclosure = patchkit("report", *words).exits(0)
    disclosure.says(
        image, "## mnnvl-oneshot-workspace", "4,325,376", "pull/47589", "Once the image"
    )
    disclosure.says("flashinfer_all_reduce.py")
    assert "msa-topk" not in disclosure.out
