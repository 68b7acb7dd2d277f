#!/usr/bin/env bash
# The setup script for an image that has vllm-patchkit installed. Copy it into srtctl's configs/
# and pass its name to --setup-script. A non-zero exit stops the worker before vLLM starts.
set -euo pipefail

# srtctl passes no arguments, and may pass no variables, so a job's choices go here. For example:
#   options=(--image vllm/vllm-openai:minimax-m3-0618-x86_64-cu130 --catalog /configs/catalog)
options=()

if command -v vllm-patchkit >/dev/null; then
    exec vllm-patchkit apply ${options[@]+"${options[@]}"} "$@"
fi
echo "error: vllm-patchkit is not on PATH in this container, so vLLM would start unpatched" >&2
echo "  next: install it into the image" >&2
exit 4
