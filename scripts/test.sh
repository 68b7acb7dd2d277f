#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/venv.sh
source "$(dirname "$0")/venv.sh"

use_venv "[dev]"
cd "$checkout"
unset PYTHONDONTWRITEBYTECODE # the tests start the command hundreds of times
exec python -m pytest -n auto "$@"
