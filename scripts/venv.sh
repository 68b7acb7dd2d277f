# Sourced by demo.sh and test.sh: installs this checkout into .venv, and puts that on PATH.
# shellcheck shell=bash

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Takes pip's extras, such as "[dev]", or "".
use_venv() {
    local venv=$checkout/.venv
    local wanted
    wanted="$(cksum <"$checkout/pyproject.toml") $checkout $1"
    if ! grep -qsxF "$wanted" "$venv/installed"; then
        echo "Installing into $venv" >&2
        "${PYTHON:-python3}" -m venv "$venv"
        "$venv/bin/python" -m pip install --quiet --editable "$checkout$1"
        echo "$wanted" >>"$venv/installed"
    fi
    PATH=$venv/bin:$PATH
}
