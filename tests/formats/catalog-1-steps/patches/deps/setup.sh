#!/usr/bin/env bash
echo "x = 5" >"$(python3 -c 'import site; print(site.getsitepackages()[0])')/vllm/a.py"
