#!/usr/bin/env bash
# Runs vLLM 0.24.0's own server without a GPU, for demo.sh --serve and tests/serving/.
#
#   server.sh prepare          downloads the wheel, its libraries and a tokenizer into the cache
#   server.sh create VENV      prepares, and makes a new venv with vLLM in it
#   server.sh reinstall VENV   installs the same wheel over that vLLM
#   server.sh ask VENV         starts the server with no network but loopback, and sends one request
set -euo pipefail
unset PYTHONDONTWRITEBYTECODE # compiling the libraries takes longer than loading them

example=$(cd "$(dirname "$0")/../examples/cpu-server" && pwd)
python=${PYTHON:-python3}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/vllm-patchkit-tests
home=$cache/server-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
libraries=$home/libraries

version=0.24.0
torch=2.13.0
model=HuggingFaceTB/SmolLM2-135M-Instruct
# The requirements of vLLM's that only a GPU, or the running of a model, has use for.
unused='torch|numba|opencv|flashinfer|nvidia|tilelang|apache-tvm|fastsafetensors|quack|tokenspeed|humming'

stop() {
    echo "error: $*" >&2
    exit 1
}

wheel() {
    compgen -G "$cache/wheels/vllm-$version-*$(uname -m).whl"
}

pip() {
    "$python" -m pip --quiet "$@"
}

# uv installs these libraries many times faster than pip, but does not read pip's settings.
uv() {
    local index=${UV_DEFAULT_INDEX:-${UV_INDEX_URL:-${PIP_INDEX_URL:-}}}
    if [[ -z $index ]]; then
        index=$(pip config list --verbose | sed -nE "s/^(global|install)\.index-url='(.*)'/\2/p" | tail -n 1)
    fi
    env ${index:+"UV_DEFAULT_INDEX=$index"} "$home/uv/bin/uv" --quiet --cache-dir "$home/uv-cache" "$@"
}

download_torch() {
    if ! pip download --no-deps --dest "$home/torch" "torch==$torch+cpu" 2>/dev/null; then
        echo "pip finds no CPU build of torch $torch, so it takes the usual one, which may bring" \
            "several GB of CUDA. To avoid that, set PIP_EXTRA_INDEX_URL to PyTorch's CPU index." >&2
        pip download --no-deps --dest "$home/torch" "torch==$torch"
    fi
}

requirements() {
    "$python" - "$(wheel)" "vllm-$version.dist-info/METADATA" <<'END' | grep -vE "^($unused)|extra =="
import email, sys, zipfile
metadata = email.message_from_bytes(zipfile.ZipFile(sys.argv[1]).read(sys.argv[2]))
print(*metadata.get_all("Requires-Dist"), "uvloop", sep="\n")
END
}

install_libraries() {
    echo "Installing vLLM's libraries into $home (3 GB)" >&2
    rm -rf "$home"
    pip install --target "$home/uv" uv
    download_torch
    requirements >"$home/requirements.txt"
    uv pip install --python "$python" --target "$libraries" \
        --requirements "$home/requirements.txt" "$home"/torch/*.whl
    rm -r "$home/torch"
    # The render server reads no weights.
    PYTHONPATH=$libraries "$python" -s "$libraries/bin/hf" download --quiet "$model" \
        config.json generation_config.json tokenizer.json tokenizer_config.json \
        --local-dir "$home/model" >/dev/null
}

prepare() {
    mkdir -p "$cache"
    (
        flock 9 # the tests download this wheel too
        wheel >/dev/null ||
            pip download --no-deps --only-binary=:all: --dest "$cache/wheels" "vllm==$version"
    ) 9>"$cache/wheel-$version.lock"
    (
        flock 9
        wanted="$version $torch $model $unused"
        if ! grep -qsxF "$wanted" "$home/installed"; then
            install_libraries
            echo "$wanted" >"$home/installed"
        fi
    ) 9>"$home.lock"
}

install_vllm() {
    uv pip install --python "$venv/bin/python" --offline --no-deps "$@" "$(wheel)"
}

# The venv has vLLM alone, and borrows the libraries, so that no run changes the cached ones.
create() {
    prepare
    "$python" -m venv --clear --without-pip "$venv"
    local site=("$venv"/lib/python*/site-packages)
    echo "$libraries" >"${site[0]}/libraries.pth"
    install_vllm
}

ask() {
    command -v bwrap >/dev/null || stop "install bubblewrap, which keeps the server off the network"
    export HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1
    export VLLM_CACHE_ROOT=$venv/cache VLLM_CONFIG_ROOT=$venv/config
    exec bwrap --dev-bind / / --unshare-net --die-with-parent \
        "$python" "$example/ask.py" "$venv/bin/vllm" "$home/model"
}

venv=${2:-}
case ${1:-}/$# in
prepare/1) prepare ;;
create/2) create ;;
reinstall/2) install_vllm --reinstall ;;
ask/2) ask ;;
*)
    echo "usage: $0 prepare | create VENV | reinstall VENV | ask VENV" >&2
    exit 2
    ;;
esac
