#!/usr/bin/env bash
# Sets up a venv and runs the tests: test.sh [OPTION...] [pytest's arguments]
#
#   --quick        a cross-section that needs no network and takes under a minute
#   --serve        also runs vLLM's own server, for which it installs torch and 3 GB in all
#   --coverage     prints how much of the package ran, in the tests' subprocesses too
#   --python 3.N   runs on that Python, in .venv-3.N
#
# With LONG_TESTS=1, random tests try more cases, and each run of the command starts a new Python.
set -euo pipefail
# shellcheck source=scripts/venv.sh
source "$(dirname "$0")/venv.sh"

version=""
coverage=no
arguments=(-n auto --dist worksteal)
while (($#)); do
    case $1 in
    --python)
        version=${2:?--python takes a version such as 3.12}
        shift
        ;;
    --python=*) version=${1#*=} ;;
    --coverage) coverage=yes ;;
    # One worker gets all cases of a test, so that it is the same case that runs each time.
    --quick) arguments+=(--quick --dist loadfile) ;;
    *) arguments+=("$1") ;;
    esac
    shift
done

if [[ -z $version ]]; then
    use_venv "[dev]"
elif [[ $version =~ ^3\.[0-9]+$ ]]; then
    use_venv "[test]" "$version"
else
    echo "error: --python takes a version such as 3.12" >&2
    exit 2
fi
cd "$checkout"
unset PYTHONDONTWRITEBYTECODE # the tests start the command hundreds of times

if [[ $coverage == no ]]; then
    exec python -m pytest "${arguments[@]}"
fi

# An absolute path, since the tests start the command in many folders.
export COVERAGE_FILE=$checkout/.coverage-data/coverage
rm -rf .coverage-data
mkdir .coverage-data
status=0
python -m coverage run -m pytest "${arguments[@]}" || status=$?
python -m coverage combine --quiet
python -m coverage report
exit "$status"
