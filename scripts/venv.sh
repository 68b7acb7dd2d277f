# Sourced by the other scripts: installs this checkout into a venv, and puts that on PATH.
# shellcheck shell=bash

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# use_venv EXTRAS [VERSION]
# EXTRAS is for pip, such as "[dev]", or "". With a VERSION such as 3.12, the venv is .venv-3.12.
# Without one it is .venv, of $PYTHON or python3.
use_venv() {
    local extras=$1 version=${2:-}
    local venv=$checkout/.venv${version:+-$version}
    local wanted
    wanted="$(cksum <"$checkout/pyproject.toml") $checkout $extras"
    if ! grep -qsxF "$wanted" "$venv/installed"; then
        echo "Installing into $venv" >&2
        if [[ -n $version ]]; then
            create_venv_of_version "$version" "$venv"
        else
            "${PYTHON:-python3}" -m venv "$venv"
        fi
        "$venv/bin/python" -m pip install --quiet --editable "$checkout$extras"
        echo "$wanted" >>"$venv/installed"
    fi
    PATH=$venv/bin:$PATH
}

# create_venv_of_version VERSION FOLDER
# Uses the machine's Python of that version, or else gets one from conda-forge.
create_venv_of_version() {
    local version=$1 venv=$2
    local python=python$version
    # Being on PATH is not enough: pyenv leaves a stub there for each version that is not active.
    if ! "$python" -c "import ensurepip" 2>/dev/null; then
        python=$venv/conda/bin/python
        if [[ ! -x $python ]]; then
            if ! command -v micromamba >/dev/null; then
                echo "error: install python$version, or micromamba, which can fetch it" >&2
                exit 1
            fi
            micromamba create --quiet --yes --prefix "$venv/conda" --channel conda-forge \
                "python=$version"
        fi
    fi
    "$python" -m venv "$venv"
}
