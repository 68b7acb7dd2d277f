"""Runs atheris from seeds. Any exception, or an input that takes 10 s, is a finding."""

import tempfile
from pathlib import Path

import atheris


def fuzz(one_input, seeds, arguments):
    corpus = Path(tempfile.mkdtemp(prefix="fuzz-"))
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    program, *options = arguments
    defaults = ["-timeout=10", "-max_len=2048", f"-artifact_prefix={corpus}/"]
    atheris.Setup([program, *defaults, *options, str(corpus)], one_input)
    atheris.Fuzz()
