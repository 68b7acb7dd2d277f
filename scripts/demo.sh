#!/usr/bin/env bash
# Patches a real vLLM 0.24.0 in .demo/ and restores it. It needs neither torch nor a GPU.
set -euo pipefail
# shellcheck source=scripts/venv.sh
source "$(dirname "$0")/venv.sh"

use_venv ""
demo=$checkout/.demo
export VLLM_PATCHKIT_TARGET=$demo/site-packages

if [[ ! -d $VLLM_PATCHKIT_TARGET ]]; then
    echo "Downloading the vLLM 0.24.0 wheel (280 MB)" >&2
    python -m pip download --quiet --no-deps --only-binary=:all: \
        --platform manylinux_2_28_x86_64 --dest "$demo" vllm==0.24.0
    python -m zipfile --extract "$demo"/vllm-0.24.0-*.whl "$demo/unpacking"
    mv "$demo/unpacking" "$VLLM_PATCHKIT_TARGET"
    rm "$demo"/vllm-0.24.0-*.whl
fi

show() {
    printf '\n# %s\n$ vllm-patchkit %s\n' "$1" "${*:2}"
    vllm-patchkit "${@:2}"
}

show "What would change?" diff
show "Patch it." apply
show "A second run has nothing to do." apply
show "Back to the release's bytes." revert
