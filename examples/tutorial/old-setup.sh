#!/usr/bin/env bash
# Log a forced all-reduce backend as a warning.
set -euo pipefail
pip install msgpack==1.1.2
cd /usr/local/lib/python3.12/dist-packages/vllm
sed -i 's/info_once(f"Using flashinfer/warning_once(f"Using flashinfer/' \
    distributed/device_communicators/flashinfer_all_reduce.py
