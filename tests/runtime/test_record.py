"""RECORD files, as installers write them."""

import base64
import csv
import hashlib

import pytest

from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Directory

PATHS = ["vllm/a.py", "vllm/a.pyi", "vllm/configs/E=8,N=64.json", 'vllm/a "b".txt']


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_every_row_is_read_as_csv_wrote_it(tmp_path, line_end, quoting):
    hashes = {path: hashlib.sha256(path.encode()) for path in PATHS}
    (tmp_path / "vllm-1.0.dist-info").mkdir()
    with open(tmp_path / "vllm-1.0.dist-info/RECORD", "w", newline="") as stream:
        stream.write(f"vllm/unhashed.pyc,,{line_end}")
        writer = csv.writer(stream, lineterminator=line_end, quoting=quoting)
        for path, sha256 in hashes.items():
            encoded = base64.urlsafe_b64encode(sha256.digest()).decode().rstrip("=")
            writer.writerow([path, f"sha256={encoded}", len(path)])

    record = Record(Directory(str(tmp_path)))

    assert sorted(record.listed("vllm")) == sorted([*PATHS, "vllm/unhashed.pyc"])
    assert record.shipped("vllm/unhashed.pyc") is None
    for path, sha256 in hashes.items():
        assert record.shipped(path) == sha256.hexdigest()
