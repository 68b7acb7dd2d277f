#!/usr/bin/env bash
# Patches a real vLLM 0.24.0 in .demo/ and restores it. It needs neither torch nor a GPU.
#
#   --serve   instead runs vLLM's own server before and after a patch, and after a reinstall.
#             It needs Linux with bubblewrap, and installs 3 GB of libraries. It needs no GPU.
set -euo pipefail
# shellcheck source=scripts/venv.sh
source "$(dirname "$0")/venv.sh"

demo=$checkout/.demo

# show TEXT COMMAND...
show() {
    printf '\n# %s\n$ %s\n' "$1" "${*:2}"
    "${@:2}"
}

# show_failure TEXT COMMAND...
# The demo goes on only if the command exits 1.
show_failure() {
    local status=0
    show "$@" || status=$?
    if ((status != 1)); then
        echo "error: that should have exited 1, and not $status" >&2
        exit 1
    fi
}

patch_and_restore() {
    export PATCHKIT_TARGET=$demo/site-packages
    if [[ ! -d $PATCHKIT_TARGET ]]; then
        echo "Downloading the vLLM 0.24.0 wheel (280 MB)" >&2
        python -m pip download --quiet --no-deps --only-binary=:all: \
            --platform manylinux_2_28_x86_64 --dest "$demo" vllm==0.24.0
        python -m zipfile --extract "$demo"/vllm-0.24.0-*.whl "$demo/unpacking"
        mv "$demo/unpacking" "$PATCHKIT_TARGET"
        rm "$demo"/vllm-0.24.0-*.whl
    fi

    show "What would change?" vllm-patchkit diff
    show "Patch it." vllm-patchkit apply
    show "A second run has nothing to do." vllm-patchkit apply
    show "Back to the release's bytes." vllm-patchkit revert
}

# Starts the server and sends it a request. Of the server's log, it shows only how a failure ends.
ask_the_server() {
    local status=0
    scripts/server.sh ask "$job/venv" 2>"$job/server.log" || status=$?
    if ((status != 0)); then
        tail -n 5 "$job/server.log"
    fi
    return "$status"
}

serve() {
    local job=.demo/server catalog=examples/cpu-server
    cd "$checkout"
    rm -rf "$job"
    show "Install vLLM 0.24.0 and a torch for the CPU." scripts/server.sh create "$job/venv"
    show_failure "Without a GPU, the server dies. This may take a minute." ask_the_server
    show "Which patch is for that?" vllm-patchkit explain "$job/server.log" --catalog "$catalog"

    show "Make a setup script that has the patch and the guard." \
        vllm-patchkit bundle -o "$job/patchkit.sh" --no-builtin-catalog --catalog "$catalog" \
        --for "$job"/venv/lib/python*/site-packages --receipts "$PWD/$job/receipts"
    PATH=$PWD/$job/venv/bin:$PATH show "Run it, as a job would." bash "$job/patchkit.sh"
    show "Now the server answers." ask_the_server
    show "The server's own process has left the proof." \
        vllm-patchkit audit "$job/receipts"

    show "A reinstall of vLLM undoes the patch." scripts/server.sh reinstall "$job/venv"
    show_failure "The guard stops the server." ask_the_server
    show_failure "The audit fails too." vllm-patchkit audit "$job/receipts"
}

case $* in
"") story=patch_and_restore ;;
--serve) story=serve ;;
*)
    echo "usage: $0 [--serve]" >&2
    exit 2
    ;;
esac
use_venv ""
"$story"
