"""Stand-ins for the builds in the images, made from 0.24.0: it has the same code at both edits."""

from tests.support.releases import release
from tests.support.sites import MSA_KERNEL

ARM_IMAGE = "vllm/vllm-openai:minimax-m3-perf-arm64-13.0.1-7a67223"
X86_IMAGE = "vllm/vllm-openai:vllm-minimax-m3-perf-x86_64-13.0.1-7a67223"
NVFP4_COMMIT = "6c08558112acd2fd8b4bfc270104d556eb77f9bf"
NVFP4_FILES = [
    "vllm/model_executor/layers/fused_moe/experts/trtllm_nvfp4_moe.py",
    "vllm/model_executor/layers/quantization/modelopt.py",
    "vllm/model_executor/layers/quantization/utils/flashinfer_utils.py",
]


def as_image_build(site, commit="7a672233e", arch="x86_64"):
    """The images are older than the kernel's fix, so its sign is taken out."""
    kernel = site.read(MSA_KERNEL).replace("q2k_indices.stride(2) != 1", "False")
    return site.rebuild(f"0.1.dev19262+g{commit}", commit, arch, {MSA_KERNEL: kernel})


def serve_nvfp4(server):
    """Serves files that fit 0.24.0 in place of the pull request's. Returns them by path."""
    files = {path: (release("0.24.0") / path).read_bytes() + b"NVFP4 = 1\n" for path in NVFP4_FILES}
    for path, data in files.items():
        server.serve(f"/vllm-project/vllm/{NVFP4_COMMIT}/{path}", data)
    return files
